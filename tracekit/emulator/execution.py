"""Runs rows against the values of flags, to find an order that can happen and the write that each wait reads."""

from typing import Any, NamedTuple

import numpy as np

from tracekit_replay.jit import compiled, step
from tracekit_schemas.events import Array, Events
from tracekit_schemas.vocabulary import Flag, Op, Rmw

# Bits of a row's `flags` that never leave the emulator. Such a row is one lane, and its `value` is the operand.
VALUED, EXACT = 64, 128
OPERATIONS = (Rmw.ADD, Rmw.SUB, Rmw.EXCHANGE, Rmw.AND, Rmw.OR, Rmw.XOR, Rmw.MIN, Rmw.MAX)

REQUEST = np.dtype([("op", np.int64), ("rmw", np.int64)])
# `due` is the count of arrivals at which the stream's last barrier opens. A block's are counted in its first stream.
STREAM = np.dtype([(name, np.int64) for name in ("launch", "leader", "warps", "due", "arrivals", "head")])
# A flag's writes form a list, which starts with its initial value as number 0. `falls` counts those that lowered it.
WRITE = np.dtype([(name, np.int64) for name in ("value", "number", "next", "falls", "launch", "leader", "due")])
ROW = np.dtype([(name, np.int64) for name in ("flag", "seen", "next", "reads")])

_CONTINUES, _WAIT, _BARRIER = int(Flag.CONTINUES), int(Op.WAIT), int(Op.BARRIER)
_ADD, _SUB, _EXCHANGE, _AND, _OR, _XOR, _MIN, _MAX = map(int, OPERATIONS)


class State(NamedTuple):
    requests: Array
    streams: Array
    writes: Array
    used: Array  # one number: how many of `writes`
    latest: Array  # by flag: its last write
    views: Array  # by flag and lane: the write that the lane made or read last, before which it cannot read
    edges: Array  # (launch, one that it follows), in rising order
    left: Array  # by launch: rows that have not run
    held: Array  # by launch: one that it follows has not ended
    reached: Array  # by launch: scratch


@compiled
def execute(events: Events, rows: Array, state: State) -> Array:
    """The rows that can run, in their own order except where a wait holds some back. Sets each wait's `reads`."""
    streams, order, done = state.streams, np.empty(len(rows), np.int64), 0
    for row in range(len(rows) - 1, -1, -1):
        stream = streams[events.stream[row]]
        rows[row].next = stream.head
        stream.head = row
        state.left[stream.launch] += 1
    _hold_launches(state)
    waiting, count = np.empty(len(streams), np.int64), 0
    for row in range(len(rows)):
        if streams[events.stream[row]].head == row:
            before, done = done, _try(events, rows, state, row, order, done)
            if done == before:
                waiting[count] = events.stream[row]
                count += 1
    swept = -1
    while swept != done:
        swept = done
        for number in waiting[:count]:
            before = -1
            while streams[number].head >= 0 and before != done:
                before, done = done, _try(events, rows, state, streams[number].head, order, done)
    return order[:done]


@step
def _try(events: Events, rows: Array, state: State, first: int, order: Array, done: int) -> int:
    """Runs the instruction that starts at this row, if it can run."""
    stream, request = state.streams[events.stream[first]], state.requests[events.request[first]]
    if state.held[stream.launch] or state.streams[stream.leader].arrivals < stream.due:
        return done
    end = first + 1
    while end < len(rows) and events.flags[end] & _CONTINUES:
        end += 1
    for row in range(first, end):
        operand: Any = np.int64(events.value[row])
        if request.op == _WAIT:
            rows[row].reads = _read(state, stream, rows[row], operand, events.flags[row] & EXACT != 0)
            if rows[row].reads < 0:
                return done
        elif events.flags[row] & VALUED:
            _write(state, stream, rows[row], request.rmw, operand)
        order[done + row - first] = row
    if request.op == _BARRIER:
        state.streams[stream.leader].arrivals += 1
        stream.due += stream.warps
    stream.head = rows[end - 1].next
    state.left[stream.launch] -= end - first
    if state.left[stream.launch] == 0:
        _hold_launches(state)
    return done + end - first


@step
def _read(state: State, stream: Any, row: Any, wanted: int, exact: bool) -> Any:
    """The number of the earliest write that satisfies the wait and was not undone before it began, or -1."""
    while True:
        write = state.writes[state.views[row.seen]]
        later = write.next
        if _satisfies(write, wanted, exact):
            if not exact and write.falls == state.writes[state.latest[row.flag]].falls:
                return write.number
            while later and _satisfies(state.writes[later], wanted, exact):
                later = state.writes[later].next
            if not later or not _precedes(state, state.writes[later], stream):
                return write.number
        if not later:
            return -1
        state.views[row.seen] = later


@step
def _satisfies(write: Any, wanted: int, exact: bool) -> Any:
    return write.value == wanted or (write.value > wanted and not exact)


@step
def _precedes(state: State, write: Any, stream: Any) -> Any:
    """By a barrier or by the order of launches."""
    if write.launch == stream.launch:
        return write.leader == stream.leader and write.due < stream.due
    for launch in range(len(state.reached)):
        state.reached[launch] = launch == write.launch
    for edge in range(len(state.edges)):
        state.reached[state.edges[edge, 0]] |= state.reached[state.edges[edge, 1]]
    return state.reached[stream.launch]


@step
def _write(state: State, stream: Any, row: Any, rmw: int, operand: int) -> None:
    at = state.used[0]
    last, new = state.writes[state.latest[row.flag]], state.writes[at]
    new.value, new.number = _combine(rmw, last.value, operand), last.number + 1
    new.falls = last.falls + (new.value < last.value)
    new.launch, new.leader, new.due = stream.launch, stream.leader, stream.due
    last.next = state.latest[row.flag] = state.views[row.seen] = at
    state.used[0] += 1


@step
def _combine(rmw: int, old: int, operand: int) -> int:
    if rmw in (_ADD, _SUB):
        return old + operand if rmw == _ADD else old - operand
    if rmw in (_MIN, _MAX):
        return min(old, operand) if rmw == _MIN else max(old, operand)
    if rmw in (_AND, _OR):
        return old & operand if rmw == _AND else old | operand
    return old ^ operand if rmw == _XOR else operand


@step
def _hold_launches(state: State) -> None:
    for launch in range(len(state.held)):
        state.held[launch] = False
    for edge in range(len(state.edges)):
        earlier = state.edges[edge, 1]
        if state.left[earlier] or state.held[earlier]:
            state.held[state.edges[edge, 0]] = True
