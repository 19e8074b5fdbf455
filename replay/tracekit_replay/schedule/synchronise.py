"""What holds a stream back, and what lets others go: flags, locks, barriers, thread starts and joins."""

from typing import Any

import numpy as np

from tracekit_replay.bits import lowest_bit
from tracekit_replay.jit import inlined, step
from tracekit_replay.lanes import lane_address
from tracekit_replay.schedule.ready import delay, make_ready, wake
from tracekit_replay.schedule.state import (
    BARRIER,
    FREE,
    JOIN,
    PER_BLOCK,
    SIGNAL,
    SPAWN,
    TAKE,
    TAKE_SHARED,
    WAIT,
    Schedule,
)
from tracekit_schemas.events import Array

BLOCK_SALT = np.uint64(0x9E3779B97F4A7C15)  # keeps the shared memory of different blocks apart


@step
def admit(schedule: Schedule, stream: int) -> bool:
    """Whether the current instruction may run now. If not, the stream is parked or queued for later."""
    control, cursor = schedule.control[0], schedule.cursors[stream]
    request = schedule.rows[cursor.at].request
    earliest = cursor.clock
    for index in range(cursor.at, cursor.at + cursor.span):
        row = schedule.rows[index]
        meaning, lanes = schedule.meanings[row.request] & ~PER_BLOCK, row.mask
        if meaning == JOIN:
            child = schedule.cursors[row.value]
            if not child.ended:
                child.joiners = _park(cursor, stream, request, child.joiners)
                return False
            earliest = max(earliest, child.clock)
        while lanes and WAIT <= meaning <= TAKE_SHARED:
            key = _key(schedule, cursor, row, lanes)
            lanes &= lanes - np.uint64(1)
            if meaning == WAIT:
                flag = schedule.flags[_find(schedule.keys, 0, control.first_lock, key)]
                mark = schedule.marks[_find_mark(schedule.marks, flag, row.value)]
                if flag.writes < row.value:
                    mark.parked = _park(cursor, stream, request, mark.parked)
                    return False
                earliest = max(earliest, mark.time)
            else:
                lock = _lock(schedule, key)
                held = lock.holders > 0 and lock.holder != stream and (lock.exclusive != 0 or meaning == TAKE)
                if held or (_has_ticket(control, row) and row.stride > lock.tickets):
                    _queue(schedule, lock, stream, request)
                    return False
                earliest = max(earliest, lock.freed)
    if earliest > cursor.clock:
        delay(schedule, cursor, request, earliest)
        make_ready(schedule, stream)
        return False
    for index in range(cursor.at, cursor.at + cursor.span):
        _take_locks(schedule, stream, schedule.rows[index])
    return True


@step
def announce(schedule: Schedule, stream: int, visible: float) -> bool:
    """Act on the instruction that has just run. False if the stream is now at a barrier."""
    control, cursor = schedule.control[0], schedule.cursors[stream]
    for index in range(cursor.at, cursor.at + cursor.span):
        row = schedule.rows[index]
        meaning, lanes = schedule.meanings[row.request] & ~PER_BLOCK, row.mask
        if meaning == SPAWN and schedule.cursors[row.value].unborn:
            child = schedule.cursors[row.value]
            child.unborn, child.clock = False, max(child.clock, visible)
            if child.unit >= 0:
                make_ready(schedule, row.value)
        while lanes and (meaning == SIGNAL or TAKE <= meaning <= FREE):
            key = _key(schedule, cursor, row, lanes)
            lanes &= lanes - np.uint64(1)
            if meaning == FREE:
                _free(schedule, _lock(schedule, key), visible)
            flag = _find(schedule.keys, 0, control.first_lock, key)
            if flag < control.first_lock and schedule.keys[flag] == key:
                _count_write(schedule, schedule.flags[flag], visible)
    return bool(schedule.meanings[schedule.rows[cursor.at].request] != BARRIER)


@step
def arrive(schedule: Schedule, stream: int, row: Any) -> None:
    """Park a stream at the barrier in `row`, and release everyone if it is the last."""
    cursor = schedule.cursors[stream]
    if row.value == 0:
        block = schedule.blocks[cursor.block]
        _join_group(block, cursor, stream, row.request)
        release_if_complete(schedule, block, block.live)
    else:
        first = schedule.control[0].first_meeting
        meeting = schedule.meetings[_find(schedule.keys, first, len(schedule.keys), row.addr) - first]
        _join_group(meeting, cursor, stream, row.request)
        release_if_complete(schedule, meeting, np.int64(row.value))


@inlined
def release_if_complete(schedule: Schedule, group: Any, expected: Any) -> None:
    if group.arrived >= expected:
        wake(schedule, group.parked, group.arrival)
        group.arrived, group.parked = 0, -1


@inlined
def _join_group(group: Any, cursor: Any, stream: int, request: int) -> None:
    group.arrived += 1
    group.arrival = max(group.arrival, cursor.clock)
    group.parked = _park(cursor, stream, request, group.parked)


@inlined
def _park(cursor: Any, stream: int, request: int, head: int) -> int:
    cursor.next_parked, cursor.parked_on = head, request
    return stream


@inlined
def _queue(schedule: Schedule, lock: Any, stream: int, request: int) -> None:
    schedule.cursors[stream].next_parked, schedule.cursors[stream].parked_on = -1, request
    if lock.parked < 0:
        lock.parked = stream
    else:
        schedule.cursors[lock.last_parked].next_parked = stream
    lock.last_parked = stream


@inlined
def _take_locks(schedule: Schedule, stream: int, row: Any) -> None:
    meaning, lanes = schedule.meanings[row.request] & ~PER_BLOCK, row.mask
    while lanes and TAKE <= meaning <= TAKE_SHARED:
        lock = _lock(schedule, _key(schedule, schedule.cursors[stream], row, lanes))
        lanes &= lanes - np.uint64(1)
        lock.holder = stream if lock.holders == 0 or lock.holder == stream else -1
        lock.holders += 1
        lock.exclusive |= meaning == TAKE
        if _has_ticket(schedule.control[0], row):
            lock.tickets += 1
            wake(schedule, lock.parked, 0.0)
            lock.parked = -1


@inlined
def _free(schedule: Schedule, lock: Any, time: float) -> None:
    lock.holders = max(lock.holders - 1, 0)
    if lock.holders > 0:
        return
    lock.exclusive, lock.freed = 0, max(lock.freed, time)
    first, lock.parked = lock.parked, -1
    if first >= 0:
        waiter = schedule.cursors[first]
        if not schedule.control[0].wake_all and schedule.meanings[waiter.parked_on] == TAKE:
            lock.parked, waiter.next_parked = waiter.next_parked, -1
        wake(schedule, first, time)


@inlined
def _count_write(schedule: Schedule, flag: Any, time: float) -> None:
    flag.writes += np.uint64(1)
    while flag.next_mark < flag.end_mark and schedule.marks[flag.next_mark].writes <= flag.writes:
        mark = schedule.marks[flag.next_mark]
        flag.next_mark += 1
        if mark.writes:
            mark.time = time
            wake(schedule, mark.parked, time)
            mark.parked = -1


@inlined
def _has_ticket(control: Any, row: Any) -> bool:
    return bool(control.ticketed != 0 and row.mask & (row.mask - np.uint64(1)) == 0)


@inlined
def _key(schedule: Schedule, cursor: Any, row: Any, lanes: Any) -> Any:
    addr = lane_address(row.addr, row.stride, row.mask, lowest_bit(lanes))
    return addr + BLOCK_SALT * np.uint64(cursor.block + 1) if schedule.meanings[row.request] & PER_BLOCK else addr


@inlined
def _lock(schedule: Schedule, key: Any) -> Any:
    control = schedule.control[0]
    return schedule.locks[_find(schedule.keys, control.first_lock, control.first_meeting, key) - control.first_lock]


@step
def _find(keys: Array, low: int, high: int, key: Any) -> int:
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
    return low


@inlined
def _find_mark(marks: Array, flag: Any, writes: Any) -> int:
    low, high = flag.first_mark, flag.end_mark
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if marks[middle].writes < writes else (low, middle)
    return int(low)
