"""pycachesim, driven so that it counts as tracekit does. The tests use it as an oracle, and the benchmarks as a peer.

A store that hits in pycachesim does not refresh the order of use, so a load goes before each store.
"""

from itertools import pairwise

import numpy as np
from cachesim import Cache, CacheSimulator, MainMemory


def new_peer(machine):
    """The simulator, and its caches from L1 down."""
    line, memory, caches = machine.integer("line"), MainMemory(), []
    for level in ("l3", "l2", "l1"):
        ways, below = machine.integer(f"{level}_ways"), caches[0] if caches else None
        sets = machine.integer(f"{level}_size") // ways // line
        caches.insert(0, Cache(level, sets, ways, line, "LRU", store_to=below, load_from=below))
    memory.load_to(caches[-1])
    memory.store_from(caches[-1])
    return CacheSimulator(caches[0], memory), caches


def peer_pairs(addr, size, is_store, line):
    """The (loads, stores) pairs for `loadstore`, by lines: each store, behind the loads since the last one."""
    first, lines = addr.astype(np.int64) // line, (addr.astype(np.int64) % line + size - 1) // line + 1
    if (lines > 1).any():
        first = np.repeat(first - np.cumsum(lines) + lines, lines) + np.arange(lines.sum())
        is_store = np.repeat(is_store, lines)
    loads, ends = (first * line).tolist(), (np.flatnonzero(is_store) + 1).tolist()
    pairs = [(loads[start:end], (loads[end - 1],)) for start, end in pairwise([0, *ends])]
    return [*pairs, (loads[ends[-1] if ends else 0 :], ())]


def peer_counts(caches):
    names = {"misses": "MISS_count", "dirty_evictions": "EVICT_count"}
    return {f"{cache.name}_{ours}": cache.stats()[theirs] for cache in caches for ours, theirs in names.items()}
