"""Where threads pool all that they know (R7): barriers, thread starts and joins, and the ends of launches."""

from typing import Any

from tracekit_replay.checker.clocks import FOREVER, join, learn_lanes
from tracekit_replay.checker.meanings import DRAINED, FLUSHED, IN_BLOCK
from tracekit_replay.checker.state import (
    COMMON,
    COUNTED_BARRIERS,
    ENDED,
    KNOWN,
    MEMBERS,
    OWN,
    State,
    drop_sheets,
    new_sheets,
)
from tracekit_replay.checker.table import add, wide
from tracekit_replay.jit import inlined, step

ALL_LANES = -1


@inlined
def _columns(control: Any) -> int:
    return COMMON if control.machine else 1


@inlined
def _every_lane(state: State) -> int:
    return ALL_LANES if state.layout.span > 1 else 1


@step
def prepare(state: State, stream: int, own_sheets: bool) -> None:
    """Before a stream's instruction: it starts behind the launches that it waits for, or leaves its barrier."""
    control, warp, sheets = state.control[0], state.warps[stream], state.sheets
    if warp.sheet == 0:
        warp.sheet = _open_launch(state, wide(state.layout.streams[stream].launch))
    if own_sheets and warp.stride == 0:
        launch = wide(warp.sheet)
        warp.sheet, warp.stride = new_sheets(control, sheets, control.width), 1
        _hand_out(state, stream, ALL_LANES, launch)
    if warp.meeting:
        block, meeting = state.blocks[state.layout.streams[stream].block], wide(warp.meeting)
        warp.meeting = 0
        _hand_out(state, stream, ALL_LANES, meeting)
        if block.meeting == meeting:
            block.meeting = 0
        sheets[meeting, MEMBERS] -= 1
        if sheets[meeting, MEMBERS] == 0:
            drop_sheets(control, sheets, meeting, 1)


@step
def arrive(state: State, key: int, expected: int) -> None:
    """At the block's barrier, or with `expected` at the counted one named by `key`."""
    control, sheets = state.control[0], state.sheets
    block = state.blocks[control.block]
    counted = state.names.slots[add(state.names, COUNTED_BARRIERS, key) if expected else 0]
    meeting = wide(counted.item if expected else block.meeting) or new_sheets(control, sheets, 1)
    sheets[meeting, MEMBERS] += 1
    if expected:
        counted.item = meeting if sheets[meeting, MEMBERS] < expected else 0
    else:
        block.meeting = meeting
        state.warps[control.stream].barriers += 1
    _pool(state, control.stream, _every_lane(state), meeting)
    state.warps[control.stream].meeting = meeting


@step
def meet(state: State, giver: int, taker: int, lanes: int) -> None:
    """One stream learns all that another knows. For a warp barrier they are the same."""
    control = state.control[0]
    lanes &= _every_lane(state)
    prepare(state, giver, True)
    prepare(state, taker, True)
    meeting = new_sheets(control, state.sheets, 1)
    _pool(state, giver, lanes, meeting)
    if taker != giver:
        _pool(state, taker, lanes, meeting)
    _hand_out(state, taker, lanes, meeting)
    drop_sheets(control, state.sheets, meeting, 1)


@step
def end_stream(state: State, stream: int, awaited: bool) -> None:
    """With `awaited`, some launch waits for this one's."""
    control, warp, sheets = state.control[0], state.warps[stream], state.sheets
    place = state.layout.streams[stream]
    if awaited:
        ended = wide(sheets[place.launch + 1, ENDED])
        for lane in range(control.width * warp.stride):
            if lane == 0 or sheets[warp.sheet + lane, KNOWN] != sheets[warp.sheet + lane - 1, KNOWN]:
                ended = join(state.clocks, ended, sheets[warp.sheet + lane, KNOWN])
        ended = learn_lanes(state.clocks, ended, wide(place.first), _every_lane(state), FOREVER)
        sheets[place.launch + 1, ENDED] = ended
    if control.keeps_ended:
        if not warp.stride:
            prepare(state, stream, True)
        sheets[warp.sheet, OWN + DRAINED] = FOREVER * control.coherent
    elif warp.stride:
        drop_sheets(control, sheets, wide(warp.sheet), control.width)


@inlined
def _open_launch(state: State, launch: int) -> int:
    """A launch begins with clean caches, and with every write of those before it flushed."""
    sheets, sheet = state.sheets, launch + 1
    if not sheets[sheet, MEMBERS]:
        start = 0
        for edge in range(state.waits_from[launch], state.waits_from[launch + 1]):
            start = join(state.clocks, start, sheets[state.waits_for[edge] + 1, ENDED])
        for column in range(COMMON):
            sheets[sheet, column] = start
        sheets[sheet, MEMBERS], sheets[sheet, ENDED] = 1, start
    return sheet


@step
def _pool(state: State, stream: int, lanes: int, meeting: int) -> None:
    control, sheets, clocks, warp = state.control[0], state.sheets, state.clocks, state.warps[stream]
    first = wide(state.layout.streams[stream].first)
    warp.time += 2
    for column in range(_columns(control)):
        pooled, last = wide(sheets[meeting, column]), 0
        for lane in range(control.width):
            if lanes >> lane & 1 and sheets[warp.sheet + lane, column] != last:
                last = sheets[warp.sheet + lane, column]
                pooled = join(clocks, pooled, last)
        if column <= IN_BLOCK:
            pooled = learn_lanes(clocks, pooled, first, lanes, wide(warp.time))
        elif column <= FLUSHED:
            for lane in range(1 if control.lockstep else control.width):
                if lanes >> lane & 1 and sheets[warp.sheet + lane, OWN + column]:
                    own = _every_lane(state) if control.lockstep else 1 << lane
                    pooled = learn_lanes(clocks, pooled, first, own, wide(sheets[warp.sheet + lane, OWN + column]))
                    sheets[warp.sheet + lane, OWN + column] *= control.coherent
        sheets[meeting, column] = pooled


@step
def _hand_out(state: State, stream: int, lanes: int, meeting: int) -> None:
    control, sheets, first = state.control[0], state.sheets, state.warps[stream].sheet
    for lane in range(control.width):
        for column in range(_columns(control) * (lanes >> lane & 1)):
            sheets[first + lane, column] = sheets[meeting, column]
