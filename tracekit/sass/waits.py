"""Names the write that ended each folded spin.

A record is made before its access, so the write that a spin saw is recorded ahead of the warp's next instruction,
which is where folding puts the spin. With no such write while its launch runs, it is only a load in a loop.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from tracekit.sass.rows import CONTINUES, LANES
from tracekit_replay.jit import compiled, inlined
from tracekit_replay.lanes import lane_address
from tracekit_schemas.events import Array, Events, make_events

OTHER, POLLS, WRITES, WRITES_UNLESS_FAILED = range(4)
_FLAG = np.dtype([("writes", "i8"), ("writer", "i8"), ("launch", "i8")])


class _State(NamedTuple):
    roles: Array  # of each static instruction
    unmet: Array  # the instruction repeated somewhere with nothing to wait for
    polled: Array
    flags: Array
    launch_of: Array
    block_of: Array
    oldest_peer: Array  # of each launch: those before this one had ended when it began
    in_order: bool


class WaitNamer:
    def __init__(self, roles: Array, polled: Array, tables: Mapping[str, pl.DataFrame], *, in_order: bool) -> None:
        """Unless rows are `in_order`, only a write from an earlier block can be waited for without risk of deadlock."""
        launch, block = (tables["streams"][name].to_numpy().astype(np.int64) for name in ("launch", "block"))
        self.unmet = np.zeros(len(roles), bool)
        peers = tables["launches"]["after"].list.max().cast(pl.Int64).fill_null(-1).to_numpy() + 1
        flags = np.zeros(len(polled), _FLAG)
        self._state = _State(roles.astype(np.uint8), self.unmet, polled.copy(), flags, launch, block, peers, in_order)

    def name(self, events: Events) -> Events:
        """A poll's value becomes the number of the write that it waits for, or 0 if it is a load."""
        return make_events(*events._replace(value=_name(self._state, events)))


@compiled
def _name(state: _State, events: Events) -> Array:
    values, head, met = events.value.copy(), 0, True
    for row in range(len(values)):
        stream, role = np.int64(events.stream[row]), state.roles[events.request[row]]
        launch = state.launch_of[stream]
        if not events.flags[row] & CONTINUES:
            head, met = row, True
        if role == OTHER or (role == WRITES_UNLESS_FAILED and values[row] == 0):
            continue
        earliest = 1 << 62
        for lane in range(LANES):
            if not np.int64(events.mask[row]) >> lane & 1:
                continue
            found = _find(state.polled, lane_address(events.addr[row], events.stride[row], events.mask[row], lane))
            flag = state.flags[max(found, 0)]
            if role == POLLS:
                earliest = min(earliest, flag.writes)
                met &= (
                    found >= 0
                    and flag.writes > 0
                    and flag.launch >= state.oldest_peer[launch]
                    and flag.writer != stream
                )
                met &= state.in_order or state.block_of[flag.writer] < state.block_of[stream]
            elif found >= 0:
                flag.writes, flag.writer, flag.launch = flag.writes + 1, stream, launch
        if role == POLLS:
            values[row] = earliest
            for part in range(head, head if met else row + 1):
                values[part] = 0
                state.unmet[events.request[row]] |= events.value[part] > 1
    return values


@inlined
def _find(addresses: Array, address: int) -> int:
    low, high = 0, len(addresses)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if addresses[middle] < address else (low, middle)
    return low if low < len(addresses) and addresses[low] == address else -1
