"""How lines move between levels: write-back, write-allocate, and no level evicts from another.

A miss fetches from below before it evicts. A write-back that hits below only marks the line, and one that misses
counts as a miss there.
"""

from typing import Any

from tracekit_replay.cpu.cache import DIRTY, LATE, SHARED, drop, holds, line_of, locate, put_first, set_of, tag_of, use
from tracekit_replay.cpu.state import DRAM, FAR, L2, L3, NEAR
from tracekit_replay.jit import inlined, step
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Counter


@inlined
def fill(control: Any, core: Any, plan: Any, caches: Array, tags: Array, line: int, flags: int, source: int) -> int:
    """Bring a line that L1 lacks into it. `source` is where it comes from if not from L2 or L3, and is returned."""
    l1, l2, l3 = caches[3 * core.number], caches[3 * core.number + 1], caches[3 * core.number + 2]
    plan.counts[Counter.L1_MISSES.value] += 1
    source = _use_l2(control, core, plan, l2, l3, tags, line, flags & SHARED, source)
    first = set_of(l1, line)
    victim = put_first(tags, first, first + l1.ways - 1, tag_of(line) | flags)
    if victim & DIRTY:
        plan.counts[Counter.L1_DIRTY_EVICTIONS.value] += 1
        slot = locate(tags, l2, line_of(victim))
        if slot >= 0:
            tags[slot] = victim & ~LATE
        else:
            _use_l2(control, core, plan, l2, l3, tags, line_of(victim), victim & (DIRTY | SHARED), DRAM)
    return source


@step
def drop_private(caches: Array, tags: Array, core: int, line: int) -> int:
    """Returns the flags of what a core held, or 0."""
    return drop(tags, caches[3 * core], line) | drop(tags, caches[3 * core + 1], line)


@step
def drop_shared(caches: Array, tags: Array, core: int, line: int) -> int:
    return drop(tags, caches[3 * core + 2], line)


@step
def _use_l2(
    control: Any, core: Any, plan: Any, l2: Any, l3: Any, tags: Array, line: int, flags: int, source: int
) -> int:
    first = set_of(l2, line)
    entry = use(tags, first, l2.ways, line)
    if holds(entry, line):
        tags[first] = entry
        return L2 if source == DRAM else source
    tags[first] = tag_of(line) | flags
    plan.counts[Counter.L2_MISSES.value] += 1
    source = _use_l3(control, core, plan, l3, tags, line, 0, source)
    if entry & DIRTY:
        plan.counts[Counter.L2_DIRTY_EVICTIONS.value] += 1
        slot = locate(tags, l3, line_of(entry))
        if slot >= 0:
            tags[slot] |= DIRTY
        else:
            _use_l3(control, core, plan, l3, tags, line_of(entry), DIRTY, DRAM)
    return source


@inlined
def _use_l3(control: Any, core: Any, plan: Any, l3: Any, tags: Array, line: int, flags: int, source: int) -> int:
    first = set_of(l3, line)
    entry = use(tags, first, l3.ways, line)
    if holds(entry, line):
        tags[first] = entry
        return L3 if source == DRAM else source
    tags[first] = tag_of(line) | flags
    if source != NEAR:
        plan.counts[Counter.L3_MISSES.value] += 1
        plan.counts[Counter.LINK_BYTES.value if source == FAR else Counter.DRAM_READ_BYTES.value] += control.line
    if entry & DIRTY:
        plan.counts[Counter.L3_DIRTY_EVICTIONS.value] += 1
        plan.counts[Counter.DRAM_WRITE_BYTES.value] += control.line
        core.owed_lines += 1
    return source
