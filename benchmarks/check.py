"""The checker beside the replay of the same trace, then its memory on large traces.

python benchmarks/check.py [CASE...]
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

import tracekit
from tracekit.store.reader import read_program
from tracekit_replay.builder import ProgramBuilder
from tracekit_replay.checker.check import check_program
from tracekit_replay.gpu.engine import simulate_gpu
from tracekit_replay.machine import load_machine
from tracekit_replay.program import Program
from tracekit_schemas.events import Events, make_events
from tracekit_schemas.vocabulary import Op, Order, Role

REPEATS = 5
THREADS, BLOCK, WARP = 1 << 20, 256, 32
ROWS = 100_000_000
DATA, COUNTER = 1 << 32, 1 << 20


def best_cpu_seconds(*works: Callable[[], object]) -> list[float]:
    def timed(work: Callable[[], object]) -> float:
        start = time.process_time()
        work()
        return time.process_time() - start

    return [min(times) for times in zip(*([timed(work) for work in works] for _ in range(REPEATS)), strict=True)]


def beside_replay(kernel: str, machine_name: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        program, machine = read_program(tracekit.emulate(kernel, f"{folder}/trace")), load_machine(machine_name)
        check, replay = best_cpu_seconds(
            partial(check_program, program, machine), partial(simulate_gpu, program, machine, "clock")
        )
    print(f"{kernel} on {machine_name}, best of {REPEATS}: check {check:.2f} CPU-s, replay {replay:.2f} CPU-s")
    print(f"  ratio {check / replay:.2f} (target: at most 3)")


def grid(order: Order, every_thread: bool) -> Program:
    """Each thread stores a word, all meet by adding twice to one counter, and each then loads another block's word.

    Every warp is alive throughout, which is the most that a launch can ask the checker to keep.
    """
    builder = ProgramBuilder("gpu")
    warps = np.arange(THREADS // WARP)
    streams = builder.warps(builder.launch("grid", THREADS // BLOCK, BLOCK), *np.divmod(warps, BLOCK // WARP))
    lanes = (1 << WARP) - 1
    barrier = make_events(streams, builder.request(Op.BARRIER), mask=lanes)
    add = builder.request(Op.ATOMIC, order=order)
    builder.write(make_events(streams, builder.request(Op.STORE), DATA + 4 * WARP * warps, 4, lanes))
    for _ in range(2):
        if every_thread:
            builder.write(make_events(streams, add, COUNTER, 0, lanes))
        else:
            builder.write(barrier)
            builder.write(make_events(streams[:: BLOCK // WARP], add, COUNTER))
    builder.write(barrier)
    builder.write(make_events(streams, builder.request(Op.LOAD), DATA + 4 * WARP * warps[::-1], 4, lanes))
    return builder.program()


def locked_table() -> Program:
    """Eight CPU threads update random words of a 32 MiB table, each under one of 1,024 locks."""
    builder = ProgramBuilder("cpu")
    threads = np.array([builder.thread(number) for number in range(8)])
    section = [
        builder.request(Op.CAS, order=Order.ACQUIRE, role=Role.LOCK),
        builder.request(Op.LOAD, 8),
        builder.request(Op.STORE, 8),
        builder.request(Op.STORE, order=Order.RELEASE, role=Role.UNLOCK),
    ]
    sections = 250_000

    def batches() -> Iterator[Events]:
        random = np.random.default_rng(0)
        for _ in range(ROWS // len(section) // sections):
            word = random.integers(0, 1 << 22, sections)
            lock, data = COUNTER + 64 * (word % 1024), DATA + 8 * word
            addr = np.stack([lock, data, data, lock], axis=1).ravel()
            yield make_events(random.choice(threads, sections).repeat(len(section)), np.tile(section, sections), addr)

    return replace(builder.program(), rows=ROWS, batches=batches)


def at_scale(title: str, program: Callable[[], Program], machine: str) -> None:
    start = time.process_time()
    safety = check_program(program(), load_machine(machine))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{title}: {safety.verdict}, {safety.visibility}", *safety.caveats)
    print(f"  {time.process_time() - start:.1f} CPU-s, peak {peak:,.0f} MiB (target: under 2,048)")


CASES = {
    "warp-put": partial(beside_replay, "warp-put", "h100"),
    "allreduce": partial(beside_replay, "allreduce", "mi300x"),
    "blocks": partial(
        at_scale, "A million threads, one of each block adds", partial(grid, Order.ACQ_REL, False), "h100"
    ),
    "threads": partial(at_scale, "A million threads, each adds", partial(grid, Order.ACQ_REL, True), "h100"),
    "racy": partial(at_scale, "A million threads, each adds relaxed", partial(grid, Order.RELAXED, True), "h100"),
    "rows": partial(at_scale, f"{ROWS:,} rows of eight threads under locks", locked_table, "zen3"),
}

if __name__ == "__main__":
    if len(sys.argv) == 2:
        CASES[sys.argv[1]]()
    else:
        # Each in a process of its own, for its own peak.
        for case in sys.argv[1:] or CASES:
            subprocess.run([sys.executable, __file__, case], check=True)
