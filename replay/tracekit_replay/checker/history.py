"""The accesses to each 16-byte cell that a later one could still race with (R1, R2).

An entry goes once a later access stands in for it: one that comes after it and conflicts with all that it does.
Many entries of one request fold into a crowd, so a million readers cost each newcomer no more than a few do.
"""

from typing import Any

import numpy as np

from tracekit_replay.bits import lowest_bit
from tracekit_replay.checker.caches import required
from tracekit_replay.checker.clocks import first_unknown, join, known, learn_lanes, unknown_lanes
from tracekit_replay.checker.findings import report
from tracekit_replay.checker.layout import APART, SAME_BLOCK, SAME_L2, nearness, scope_for
from tracekit_replay.checker.meanings import ISSUED
from tracekit_replay.checker.state import (
    HISTORY,
    KNOWN,
    NEEDS_MACHINE,
    RACES,
    STALE_READS,
    State,
    drop_entry,
    new_entry,
)
from tracekit_replay.checker.table import wide
from tracekit_replay.jit import inlined, step

CROWD = 6  # entries that are alike


@inlined
def touch(state: State, meaning: Any, cell: int, start: int, touched: int) -> None:
    """Check the access in hand against a cell, and enter it there. `touched` has a bit for each of its bytes."""
    control, entries = state.control[0], state.entries
    me = 1 << control.lane
    before, index, alike, entered = 0, wide(state.heads[cell, HISTORY]), 0, False
    while index:
        entry = entries[index]
        following = wide(entry.next)
        if entry.bytes & touched and entry.lanes:
            _meet(state, meaning, entry, start, touched)
        elif entry.bytes & touched:
            _meet_crowd(state, meaning, entry, start, touched)
        if entry.bytes == 0:
            drop_entry(state, cell, HISTORY, before, index)
        else:
            before = index
            if entry.request == control.request and entry.lanes and (entry.start == start or not meaning.strong):
                alike += entry.bytes == touched
                if entry.first == control.first and entry.time == control.time:
                    if entry.bytes == touched:
                        entry.lanes, entered = entry.lanes | me, True
                    elif state.layout.span == 1:
                        entry.bytes, entered = entry.bytes | touched, True
        index = following
    if entered:
        return
    if alike >= CROWD:
        _fold(state, cell, start, touched)
    index = new_entry(state)
    if index:
        entry = entries[index]
        entry.lanes, entry.request, entry.first, entry.time = me, control.request, control.first, control.time
        entry.start, entry.bytes, entry.next = start, touched, state.heads[cell, HISTORY]
        state.heads[cell, HISTORY] = index


@inlined
def _meet(state: State, meaning: Any, entry: Any, start: int, touched: int) -> None:
    control, other, first = state.control[0], state.meanings[entry.request], wide(entry.first)
    others = entry.lanes & ~(1 << control.lane) if first == control.first else entry.lanes
    kept = _unknown(state, control.sheet, KNOWN, entry, others)
    near = nearness(state.layout.ranges, control.block, first)
    atomic = _both_atomic(meaning, other, entry, start)
    if (
        others
        and (meaning.writes or other.writes)
        and not (atomic and scope_for(near) <= min(meaning.scope, other.scope))
    ):
        if kept:
            report(state, RACES, entry, first + lowest_bit(np.uint64(kept)), KNOWN)
        # The model's order is the machine's too, wherever its fences do their job.
        unsure = others if other.overtaken or (other.writes and near > control.honoured) else kept
        in_step = control.lockstep and first == control.first
        column = _column(state, meaning, other, near) if unsure and not in_step else 0
        if column:
            unseen = _unknown(state, control.unit, column, entry, unsure)
            if not (meaning.reads or other.reads):
                unseen &= ~_unknown(state, control.unit, _sequence(control), entry, unseen)
            if unseen:
                report(state, STALE_READS, entry, first + lowest_bit(np.uint64(unseen)), column)
        kept = unsure
    if other.writes and not meaning.writes:
        return
    # A strong access stands in only if whatever matches it would also match the entry.
    if meaning.strong and not (atomic and other.scope >= meaning.scope and scope_for(near) <= control.narrowest):
        return
    if kept == 0:
        entry.bytes &= ~touched
    elif entry.bytes & ~touched == 0:
        entry.lanes = kept


@inlined
def _both_atomic(meaning: Any, other: Any, entry: Any, start: int) -> bool:
    return bool(meaning.strong and other.strong and entry.start == start and meaning.size == other.size)


@inlined
def _unknown(state: State, sheet: int, column: int, entry: Any, lanes: int) -> int:
    return unknown_lanes(state.clocks, wide(state.sheets[sheet, column]), wide(entry.first), lanes, wide(entry.time))


@inlined
def _sequence(control: Any) -> int:
    """The column that says that one write was meant to replace another. Without that, either may land last."""
    return KNOWN if control.coherent else ISSUED


@inlined
def _column(state: State, meaning: Any, other: Any, near: int) -> int:
    """The column that must hold the earlier access for no data to be stale, or 0 if none can be."""
    control = state.control[0]
    if control.coherent and not other.overtaken:
        return 0
    updates = meaning.reads and meaning.writes and other.reads and other.writes
    if updates and (near <= SAME_L2 or (meaning.passes_l2 and other.passes_l2)):
        return 0  # both are done in one place, whatever their scopes
    if not control.machine:
        control.stop = control.stop or NEEDS_MACHINE * control.may_restart
        return 0
    if other.reads and not (other.writes and meaning.reads):
        return ISSUED  # a read that came first may have done so by luck
    return required(state, other, meaning, near)


@step
def _meet_crowd(state: State, meaning: Any, entry: Any, start: int, touched: int) -> None:
    control, other = state.control[0], state.meanings[entry.request]
    if not (meaning.writes or other.writes):
        return
    matching = min(meaning.scope, other.scope) if _both_atomic(meaning, other, entry, start) else -1
    ordered = True
    for near in range(APART + 1):
        if scope_for(near) <= matching:
            continue
        thread = _stranger(state, wide(state.sheets[control.sheet, KNOWN]), wide(entry.time), near, False)
        if thread >= 0:
            report(state, RACES, entry, thread, KNOWN)
        elif not (other.overtaken or (other.writes and near > control.honoured)):
            continue
        ordered = False
        column = _column(state, meaning, other, near)
        if column:
            thread = _stranger(state, wide(state.sheets[control.unit, column]), wide(entry.time), near, True)
            issued = known(state.clocks, state.sheets[control.unit, _sequence(control)], max(thread, 0))
            if thread >= 0 and (meaning.reads or other.reads or issued >= known(state.clocks, entry.time, thread)):
                report(state, STALE_READS, entry, thread, column)
    if ordered and meaning.writes and not meaning.strong:
        entry.bytes &= ~touched


@step
def _stranger(state: State, clock: int, crowd: int, near: int, by_unit: bool) -> int:
    """A member of a crowd that is just that near and that the clock does not hold, or -1."""
    control = state.control[0]
    ranges = state.layout.ranges[control.block]
    low, high = control.first + control.lane, control.first + control.lane + 1
    if near > SAME_BLOCK:
        low, high = ranges[near - 1]
    elif by_unit and control.lockstep:
        low, high = control.first, control.first + state.layout.span
    thread = first_unknown(state.clocks, clock, crowd, ranges[near, 0], low)
    return thread if thread >= 0 else first_unknown(state.clocks, clock, crowd, high, ranges[near, 1])


@step
def _fold(state: State, cell: int, start: int, touched: int) -> None:
    """The entries that are like the access in hand become one, in the place of the first."""
    control, entries = state.control[0], state.entries
    strong = state.meanings[control.request].strong
    before, index, crowd, members = 0, wide(state.heads[cell, HISTORY]), 0, 0
    while index:
        entry = entries[index]
        following = wide(entry.next)
        alike = entry.request == control.request and entry.bytes == touched and (entry.start == start or not strong)
        if alike and entry.lanes:
            members = learn_lanes(state.clocks, members, wide(entry.first), entry.lanes, wide(entry.time))
        elif alike:
            members = join(state.clocks, members, entry.time)
        if alike and crowd:
            drop_entry(state, cell, HISTORY, before, index)
        else:
            before, crowd = index, index if alike else crowd
        index = following
    entries[crowd].lanes, entries[crowd].time = 0, members
