"""This machine's side: how far each write has come, and which caches the reader has emptied since.

It asks what is guaranteed. A cache that may hold a stale copy is taken to hold one, and no eviction helps.
"""

from typing import Any

import numpy as np

from tracekit_replay.checker.clocks import join_within, learn
from tracekit_replay.checker.layout import APART, SAME_BLOCK, SAME_L2
from tracekit_replay.checker.meanings import DRAINED, FLUSHED, IN_BLOCK, ISSUED
from tracekit_replay.checker.state import OWN, PAST_L1, PAST_L2, State
from tracekit_replay.checker.table import wide
from tracekit_replay.jit import inlined, step
from tracekit_schemas.events import Array


@step
def settle(state: State, sheet: int, stage: int, time: int, cumulative: bool) -> None:
    """A wait or fence brings a lane's writes up to `time` as far as `stage`."""
    sheets, near = state.sheets, state.layout.ranges[state.control[0].block]
    for reached in range(IN_BLOCK, stage + 1):
        sheets[sheet, OWN + reached] = time
    if cumulative:
        # It covers what went ahead of it through its compute unit, and a write-back all that has reached its L2.
        for reached in range(DRAINED, stage + 1):
            low, high = near[SAME_BLOCK if reached == DRAINED else SAME_L2]
            ahead = wide(sheets[sheet, reached - 1])
            sheets[sheet, reached] = join_within(state.clocks, wide(sheets[sheet, reached]), ahead, low, high)


@inlined
def invalidate(sheets: Array, sheet: int, meaning: Any) -> None:
    for stage in range(DRAINED, FLUSHED + 1):
        if meaning.invalidates_l1:
            sheets[sheet, stage + PAST_L1] = sheets[sheet, stage]
        if meaning.invalidates_l2:
            sheets[sheet, stage + PAST_L2] = sheets[sheet, stage]


@step
def vouched(state: State, sheet: int, lane: int, stage: int) -> int:
    """The writes that a lane knows to have reached a stage, its own included."""
    control, clock = state.control[0], wide(state.sheets[sheet, stage])
    time = wide(state.sheets[sheet, OWN + stage])
    if control.coherent and stage != DRAINED:
        return 0
    if stage == ISSUED or (stage == IN_BLOCK and control.lockstep):
        time = control.time
    if control.lockstep:
        return join_within(state.clocks, clock, time, control.first, control.first + state.layout.span)
    return learn(state.clocks, clock, control.first + lane, time)


@inlined
def required(state: State, write: Any, access: Any, near: int) -> int:
    """The column that must hold a write for a later access to be sure of seeing it, or of replacing it."""
    control = state.control[0]
    if control.coherent:
        return DRAINED
    if near == SAME_BLOCK:
        return IN_BLOCK
    stage = DRAINED if near == SAME_L2 or write.passes_l2 else FLUSHED
    control.relied_on_flush |= near == APART and stage == FLUSHED
    if not access.reads:
        return stage
    # A write to a device's own memory probes its L2s. Nothing drops their copies of other devices' memory.
    cached = near != SAME_L2 and control.private_l2 and not access.passes_l2
    if cached and _home(state.homes, control.addr) != state.layout.streams[control.stream].device:
        return stage + PAST_L2
    return stage if access.misses_l1 else stage + PAST_L1


@inlined
def _home(homes: Array, addr: int) -> int:
    low, high = 0, len(homes)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if homes[middle, 0] <= np.uint64(addr) else (low, middle)
    return wide(homes[low - 1, 2]) if low and np.uint64(addr) <= homes[low - 1, 1] else 0
