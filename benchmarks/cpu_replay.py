"""The CPU engine beside its peers and the first release. Run `python -m benchmarks.cpu_replay`."""

import gc
import os
import resource
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numba
import numpy as np
import polars as pl
import pyarrow.parquet as pq

import tracekit
from benchmarks.inputs import FOLDER, lackey_trace, real_program, tool
from benchmarks.peer import new_peer, peer_counts, peer_pairs
from benchmarks.release import CHECKOUT, RELEASE, environment_of, released_source, run_from
from tracekit.store.reader import read_program
from tracekit.store.trace import data_folder
from tracekit.store.writer import new_trace
from tracekit_replay.machines.machine import load_machine
from tracekit_replay.schedule import spool
from tracekit_replay.timing.cpu.engine import simulate_cpu
from tracekit_schemas.builder import ProgramBuilder
from tracekit_schemas.events import concat_events, make_events
from tracekit_schemas.vocabulary import Op

MACHINE = load_machine("zen3")
STORED_ACCESSES = 50_000_000
RANDOM_ACCESSES = 10_000_000
PEER_BATCH = 4096
REPEATS = 3


def seconds(work):
    """Its result, and the CPU seconds (children's included) and elapsed seconds of the best of a few runs."""

    def used():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return np.array([time.process_time() + children.ru_utime + children.ru_stime, time.perf_counter()])

    best = np.inf
    for _ in range(REPEATS):
        before, result = used(), work()
        best = np.minimum(best, used() - before)
    return result, *best


def show(work, accesses, ours, peer, theirs, target=None):
    verdict = "" if target is None else f" (target {target}x{'' if theirs / ours >= target else ', MISSED'})"
    rates = f"{accesses / ours / 1e6:6.1f} M/s; {peer} {accesses / theirs / 1e6:.1f} M/s"
    print(f"{work:<34}{rates}: {theirs / ours:.2f}x{verdict}", flush=True)


def accesses_of(requests, request, addr):
    op, size = (requests[name].to_numpy()[request] for name in ("op", "size"))
    kept = op <= Op.STORE
    return addr[kept], size[kept].astype(np.int64), op[kept] == Op.STORE


@numba.njit(cache=False)
def bare_loop(addr, sites, misses):
    """The limit: zen3's three levels, misses by site, and no write-backs, straddling or clocks."""
    tags, first = np.zeros(512 + 8192 + 524288, np.uint64), (0, 512, 512 + 8192)
    masks, ways = (63, 1023, 32767), (8, 8, 16)
    for row in range(len(addr)):
        line = addr[row] >> np.uint64(6)
        for level in range(3):
            at, carried = first[level] + (np.int64(line) & masks[level]) * ways[level], line
            for way in range(at, at + ways[level]):
                tags[way], carried = carried, tags[way]
                if carried == line:
                    break
            if carried == line:
                break
            misses[sites[row], level] += 1


def engine_alone(name, program, target):
    batches = list(program.batches())
    program, events = replace(program, batches=lambda: iter(batches)), concat_events(batches)
    effects, ours, _ = seconds(lambda: simulate_cpu(program, MACHINE, "clock"))
    columns = accesses_of(program.requests, events.request, events.addr)
    count, best = len(columns[0]), np.inf
    for _ in range(REPEATS):
        simulator, caches = new_peer(MACHINE)
        theirs = 0.0
        for start in range(0, count, PEER_BATCH):
            pairs = peer_pairs(*(column[start : start + PEER_BATCH] for column in columns), 64)
            before = time.thread_time()
            simulator.loadstore(pairs, length=1)
            theirs += time.thread_time() - before
        best = min(best, theirs)
    assert peer_counts(caches).items() <= effects.counters.items(), "the two simulators disagree"
    show(f"engine alone, {name}", count, ours, "pycachesim, lists prebuilt,", best, target)
    bare = seconds(lambda: bare_loop(events.addr, events.request, np.zeros((len(program.requests), 3), np.int64)))[1]
    show("", count, ours, "bare Numba loop", bare)
    return count, ours


def random_program():
    builder, draw = ProgramBuilder(), np.random.default_rng(0)
    requests = np.where(draw.random(RANDOM_ACCESSES) < 0.25, builder.request(Op.STORE, 8), builder.request(Op.LOAD, 8))
    builder.write(make_events(builder.thread(0), requests, addr=draw.integers(0, 8 << 20, RANDOM_ACCESSES) * 8))
    return builder.program()


def beside_release(trace):
    """Each version reads a trace of its own. They take turns, so that both meet the same weather."""
    traces = {CHECKOUT: trace.resolve(), released_source(): trace.with_suffix(".released").resolve()}
    source, old = released_source(), traces[released_source()]
    run_from(source, "ingest", lackey_trace().resolve(), "--output", old, "--force", "--no-analyze")

    def engine_seconds(source):
        command = [sys.executable, CHECKOUT / "benchmarks" / "cpu_engine.py", traces[source]]
        return float(subprocess.check_output(command, env=os.environ | environment_of(source)))

    ours, theirs = np.min([[engine_seconds(source) for source in traces] for _ in range(REPEATS)], axis=0)
    show("", read_program(trace).rows, ours, f"release {RELEASE}", theirs, 1)


def threaded(program):
    """What the spool and the scheduler add. Each thread has addresses of its own. The spool uses two cores."""
    batches = list(program.batches())
    numbers = (pl.lit(number, pl.UInt32) for number in range(4))
    streams = pl.concat(program.streams.with_columns(stream=one, thread=one.cast(pl.UInt64)) for one in numbers)

    def dealt(turn):
        made, first = [], 0
        for events in batches:
            stream = np.arange(first, first := first + events.rows, dtype=np.uint64) // turn % 4
            made.append(events.having(stream=stream, addr=events.addr + (stream << 50)))
        return replace(program, streams=streams, batches=made.__iter__)

    def compare(name, shared, target=None):
        cases = (replace(program, batches=batches.__iter__), shared)
        turns = [[seconds(partial(simulate_cpu, one, MACHINE, "clock"))[1:] for one in cases] for _ in range(REPEATS)]
        (alone, alone_elapsed), (ours, elapsed) = np.min(turns, axis=0)
        show(f"{name}, elapsed", program.rows, elapsed, "one thread", alone_elapsed, target)
        show(f"{name}, CPU time", program.rows, ours, "one thread", alone)

    compare("four threads", by_batch := dealt(batches[0].rows), 0.6)
    with patch.object(spool, "HELD_BYTES", 0):
        compare("  through a file", by_batch)
    del by_batch
    compare("  dealt by hundreds", dealt(100))


def store_repeated(program, output, rows):
    with new_trace(output, "benchmark", force=True) as writer:
        writer.thread(0)
        listed = program.requests.select("op", "size", "site").iter_rows()
        requests = np.array([writer.request(Op(op), size, site=writer.site(pc=site)) for op, size, site in listed])
        while writer.rows < rows:
            for events in program.batches():
                events = events.take(slice(rows - writer.rows))
                writer.write(events.having(request=requests[events.request]))


def peer_from_parquet(trace):
    simulator, caches = new_peer(MACHINE)
    requests = read_program(trace).requests
    for batch in pq.ParquetFile(data_folder(trace) / "events.parquet").iter_batches(
        1 << 18, columns=["request", "addr"]
    ):
        columns = accesses_of(requests, batch["request"].to_numpy(), batch["addr"].to_numpy())
        for start in range(0, len(columns[0]), PEER_BATCH):
            simulator.loadstore(peer_pairs(*(column[start : start + PEER_BATCH] for column in columns), 64), length=1)
    return peer_counts(caches)


def whole_command(program):
    trace = FOLDER / "repeated.trace"
    store_repeated(program, trace, STORED_ACCESSES)

    installed = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}

    def command():
        for record in (data_folder(trace) / "runs").glob("*/run.json"):
            shutil.rmtree(record.parent)
        subprocess.run(
            [sys.executable, "-m", "tracekit", "replay", "--no-check", trace],
            env=installed,
            check=True,
            capture_output=True,
        )

    _, ours, our_elapsed = seconds(command)
    counts, theirs, their_elapsed = seconds(lambda: peer_from_parquet(trace))
    assert counts.items() <= tracekit.replay(trace, check=False)[0].counters.items(), "the two simulators disagree"
    show("whole command, 50 M, CPU time", STORED_ACCESSES, ours, "pycachesim from Parquet", theirs, 4)
    show("whole command, 50 M, elapsed", STORED_ACCESSES, our_elapsed, "pycachesim from Parquet", their_elapsed, 4)


def stored_size(trace):
    zipped = lackey_trace().with_suffix(".gz")
    if not zipped.exists():
        zipped.write_bytes(subprocess.check_output([tool("gzip"), "-6", "--stdout", lackey_trace()]))
    ours, theirs = sum(path.stat().st_size for path in data_folder(trace).glob("*.parquet")), zipped.stat().st_size
    sizes = f"{ours / 1e6:6.1f} MB; its text under gzip -6 {theirs / 1e6:.1f} MB"
    print(f"{'Parquet of the real trace':<34}{sizes}: {ours / theirs:.2f} of it (target under 1)")


def cachegrind_seconds():
    caches = ["--cache-sim=yes", "--I1=32768,8,64", "--D1=32768,8,64", "--LL=33554432,16,64"]
    command = [tool("valgrind"), "--tool=cachegrind", *caches, "--cachegrind-out-file=/dev/null", *real_program()]
    return seconds(lambda: subprocess.run(command, env={}, check=True, capture_output=True))[1]


def main():
    gc.disable()
    trace = FOLDER / "gzip.trace"
    real = read_program(tracekit.ingest(lackey_trace(), trace, force=True))
    count, ours = engine_alone("real trace", real, 2)
    show("", count, ours, "Cachegrind, running the program,", cachegrind_seconds())
    beside_release(trace)
    engine_alone("random", random_program(), 1.5)
    threaded(real)
    whole_command(real)
    stored_size(trace)


if __name__ == "__main__":
    main()
