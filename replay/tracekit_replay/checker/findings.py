"""Races and stale reads, one record for each pair of requests in each launch."""

from typing import Any

from tracekit_replay.checker.clocks import known
from tracekit_replay.checker.meanings import DRAINED, FLUSHED, ISSUED
from tracekit_replay.checker.state import OUT_OF_ROOM, PAST_L1, TABLES, State
from tracekit_replay.checker.table import add, find, wide
from tracekit_replay.jit import inlined, step

KEPT_BY_LAUNCH = 2048  # findings; later launches then share theirs


@inlined
def report(state: State, table: int, entry: Any, thread: int, column: int) -> None:
    """The access in hand is not behind `thread`'s in `entry`, going by that column of its sheet."""
    control = state.control[0]
    one, other = state.meanings[entry.request], state.meanings[control.request]
    perhaps_atomic = one.perhaps_strong and other.perhaps_strong and not (one.strong and other.strong)
    if state.doubtful[control.stream] or perhaps_atomic:
        control.doubted = 1
        return
    key, space = wide(entry.request) << 32 | control.request, table
    if control.findings < KEPT_BY_LAUNCH:
        space += TABLES * (1 + state.layout.streams[control.stream].launch)
    finding = state.findings[state.names.slots[find(state.names, space, key)].item]
    if finding.accesses < control.width:
        _describe(state, table, space, key, entry, thread, column)
    elif finding.serial != control.serial:
        finding.accesses += 1
        finding.serial = control.serial


@step
def _describe(state: State, table: int, space: int, key: int, entry: Any, thread: int, column: int) -> None:
    control, clocks = state.control[0], state.clocks
    if control.stop or clocks.forest[0].full or state.pages.pool[0].full or state.names.pool[0].full:
        return  # knowledge has been lost, so this may be no race
    index = add(state.names, space, key)
    slot = state.names.slots[index]
    if index == 0 or (slot.item == 0 and control.findings + 1 == len(state.findings)):
        control.stop = OUT_OF_ROOM
        return
    if slot.item == 0:
        control.findings += 1
        slot.item = control.findings
    finding = state.findings[slot.item]
    # Lane 0 is often the one that signals, so the last lane of the instruction shows more of what is missing.
    if finding.accesses == 0 or (
        finding.other_thread & -state.layout.span == control.first and finding.other_time == control.time
    ):
        time = known(clocks, entry.time, thread)
        finding.table, finding.addr, finding.logged = table, control.addr, control.logged
        finding.request, finding.thread, finding.time = entry.request, thread, time
        finding.other_request, finding.other_thread = control.request, control.first + control.lane
        finding.other_time, finding.stage = control.time, _first_lacking(state, thread, time, column)
    finding.accesses += finding.serial != control.serial
    finding.serial = control.serial


@inlined
def _first_lacking(state: State, thread: int, time: int, column: int) -> int:
    """Of the columns that lead up to the required one, the first that does not hold the access."""
    control = state.control[0]
    stage = column if column <= FLUSHED else DRAINED + (column - DRAINED) % PAST_L1
    for earlier in (ISSUED, DRAINED, stage):
        lacking = known(state.clocks, state.sheets[control.unit, earlier], thread) < time
        if earlier < column and lacking and not control.coherent:
            return earlier
    return column
