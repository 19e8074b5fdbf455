"""The short way for plain accesses that a core's own caches serve, which are most rows of most traces."""

from typing import Any

import numpy as np

from tracekit_replay.cpu.access import use_l2
from tracekit_replay.cpu.cache import (
    DIRTY,
    LATE,
    SHARED,
    find,
    holds,
    line_of,
    locate,
    put_first,
    put_last,
    set_of,
    use,
)
from tracekit_replay.cpu.pipeline import charge
from tracekit_replay.cpu.state import Rows, signed
from tracekit_replay.jit import inlined, step
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Cause, Counter


@step
def run_hits(
    control: Any, core: Any, plans: Array, caches: Array, tags: Array, rows: Rows, at: int, end: int, horizon: float
) -> int:
    """Returns the first row that needs more than this, or that would issue after `horizon`."""
    l1, l2 = caches[3 * core.number], caches[3 * core.number + 1]
    line_bytes, shift = control.line, np.uint64(control.line_shift)
    clock, instructions, stores = core.clock, core.instructions, core.stores
    while at < end:
        row = np.uint64(at)
        plan, addr, work = plans[rows.request[row]], rows.addr[row], signed(rows.work[row])
        writes, issue_ns = plan.writes, work * control.instruction_ns + plan.issue_ns
        if (signed(addr) & (line_bytes - 1)) + plan.reach > line_bytes or rows.flags[row]:
            break
        if (
            instructions + work + 1 >= core.loads_due
            or stores + writes >= core.stores_due
            or clock + issue_ns > horizon
        ):
            break
        line, blocking = signed(addr >> shift), LATE | writes * SHARED
        first = set_of(l1, line)
        entry = use(tags, first, l1.ways, line)
        if holds(entry, line):
            tags[np.uint64(first)] = entry if entry & blocking else entry | writes * DIRTY
            if entry & blocking:
                break
            clock += issue_ns
        elif _move_up(plan, l2, tags, first, line, entry, blocking):
            core.clock = clock + issue_ns
            use_l2(control, core, plan)
            clock = core.clock
        else:
            put_last(tags, first, first + l1.ways - 1, entry)
            break
        charge(control, plan, Cause.ISSUE.value, issue_ns)
        instructions += work + 1
        stores += writes
        at += 1
    core.clock, core.instructions, core.stores = clock, instructions, stores
    return at


@inlined
def _move_up(plan: Any, l2: Any, tags: Array, first: int, line: int, victim: int, blocking: int) -> bool:
    """Fill L1 from L2, if that has both the line and any dirty victim. Otherwise change nothing."""
    below = set_of(l2, line)
    slot = find(tags, below, l2.ways, line)
    if slot < 0 or tags[slot] & blocking:
        return False
    entry = tags[np.uint64(slot)]
    if victim & DIRTY:
        kept = locate(tags, l2, line_of(victim))
        if kept < 0:
            return False
        tags[kept] = victim & ~LATE
        plan.counts[Counter.L1_DIRTY_EVICTIONS.value] += 1
    put_first(tags, below, slot, entry)
    tags[np.uint64(first)] = entry & ~DIRTY | plan.writes * DIRTY
    plan.counts[Counter.L1_MISSES.value] += 1
    return True
