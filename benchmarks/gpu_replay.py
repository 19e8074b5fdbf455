"""The GPU engine beside pycachesim, and one large launch beside the first release.

Run `python -m benchmarks.gpu_replay`.

The peer has the H100's L2 behind a single L1, with a line per sector, and is given the sectors ready coalesced in NumPy
arrays. Our time includes sorting the rows by warp, coalescing, 132 L1s, clocks and attribution.
"""

import gc
from pathlib import Path

import numpy as np
from cachesim import Cache, CacheSimulator, MainMemory

from benchmarks.cpu_replay import PEER_BATCH, seconds, show
from benchmarks.h100.compare import cases_of
from benchmarks.h100.programs import executions, program_of
from benchmarks.peer import peer_pairs
from benchmarks.release import replay_beside_release
from tracekit_replay.machines.machine import load_machine
from tracekit_replay.machines.values import SECTOR
from tracekit_replay.timing.gpu.engine import simulate_gpu

MACHINE = load_machine("h100")
TARGETS = {"copy.4B": 3, "gather.16MiB": 2}
LARGE_LAUNCHES, LARGE_TARGET = ("copy", "gather", "transpose"), 1.6


def sectors_of(case):
    """The address of each warp instruction's distinct sectors, and which are stores."""
    addresses, stores = [], []
    for number, _, lanes in executions(case):
        by_warp = np.sort(lanes.reshape(-1, 32) // SECTOR, axis=1)
        addresses.append(by_warp[np.diff(by_warp, axis=1, prepend=np.uint64(0)) != 0] * SECTOR)
        stores.append(np.full(len(addresses[-1]), case.steps[number].op == "store"))
    return np.concatenate(addresses), np.concatenate(stores)


def run_peer(addresses, stores):
    memory, below = MainMemory(), None
    for level in ("l2", "l1"):
        ways = MACHINE.integer(f"{level}_ways")
        sets = MACHINE.integer(f"{level}_size") // ways // SECTOR
        cache = Cache(level, sets, ways, SECTOR, "LRU", store_to=below, load_from=below)
        if below is None:
            memory.load_to(cache)
            memory.store_from(cache)
        below = cache
    peer = CacheSimulator(below, memory)
    for start in range(0, len(addresses), PEER_BATCH):
        batch = slice(start, start + PEER_BATCH)
        peer.loadstore(peer_pairs(addresses[batch], 1, stores[batch], SECTOR), length=1)


def compare(case, target):
    program, (addresses, stores) = program_of(case), sectors_of(case)
    effects, ours, our_elapsed = seconds(lambda: simulate_gpu(program, MACHINE))
    if effects.counters["l1_load_sectors"] + effects.counters["l1_store_sectors"] != len(addresses):
        raise SystemExit(f"{case.name}: the peer was not given the same sectors")
    _, theirs, their_elapsed = seconds(lambda: run_peer(addresses, stores))
    show(f"{case.name}, sectors, CPU time", len(addresses), ours, "pycachesim", theirs, target)
    show(f"{case.name}, sectors, elapsed", len(addresses), our_elapsed, "pycachesim", their_elapsed, target)
    instructions = case.iterations * len(case.steps) * len(program.streams)
    print(f"{case.name + ', warp instructions':<34}{instructions / ours / 1e6:6.2f} M/s")


def beside_pycachesim():
    gc.disable()
    simulate_gpu(program_of(cases_of("reference")["fence-latency.none"]), MACHINE)  # loads the compiled engine
    for name, target in TARGETS.items():
        compare(cases_of("reference")[name], target)


def beside_the_release(names=LARGE_LAUNCHES):
    kernels = Path(__file__).resolve().with_name("large_launches.py")
    for name in names:
        replay_beside_release(f"one large {name}", ["emulate", f"{kernels}:{name}"], LARGE_TARGET)


if __name__ == "__main__":
    beside_the_release()  # first, since a child's peak memory starts from that of this process
    beside_pycachesim()
