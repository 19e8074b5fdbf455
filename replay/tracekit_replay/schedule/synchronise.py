"""What holds a stream back, and what lets others go: flags, locks, barriers, launches, thread starts and joins."""

from tracekit_replay.compiled.bits import count_bits, lowest_bit
from tracekit_replay.compiled.decorators import inlined, internal
from tracekit_replay.compiled.integers import signed, unsigned
from tracekit_replay.compiled.searching import first_at_least
from tracekit_replay.passes.lanes import lane_address
from tracekit_replay.schedule.lock_uses import note_held, note_take
from tracekit_replay.schedule.packing import Row
from tracekit_replay.schedule.phases import count_arrivals, naming_lanes, phase_of
from tracekit_replay.schedule.placement import let_dependents_start
from tracekit_replay.schedule.ready import delay, make_ready, wake
from tracekit_replay.schedule.state import Action, AwaitedFlag, Barrier, Control, Cursor, Lock, Schedule
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Space


@internal
def admit(schedule: Schedule, stream: int) -> bool:
    """Whether the current instruction may run now. If not, the stream is parked or queued for later."""
    cursor, awaited = schedule.cursors[stream], schedule.awaited_writes
    request = schedule.rows[cursor.at].request
    earliest = cursor.clock
    if cursor.asked < 0:
        cursor.asked = cursor.clock
    for index in range(cursor.at, cursor.at + cursor.span):
        row = schedule.rows[index]
        action, lanes = schedule.actions[row.request].action, row.mask
        if action == Action.JOIN:
            child = schedule.cursors[row.value]
            if not child.ended:
                child.joiners = _park(cursor, stream, request, child.joiners)
                return False
            earliest = max(earliest, child.clock)
        elif action == Action.PHASE_WAIT or action == Action.LAUNCH_WAIT:
            ended = _end_awaited(schedule, stream, row)
            if ended < 0:
                return False
            earliest = max(earliest, ended)
        while lanes and (action == Action.WAIT or _takes(action)):
            key = _key(schedule, cursor, row, lanes)
            lanes &= lanes - unsigned(1)
            if action == Action.WAIT:
                flag = schedule.flags[_find(schedule.flags["key"], key)]
                write = awaited[first_at_least(awaited["number"], row.value, flag.first_write, flag.end_write)]
                if flag.writes < row.value:
                    write.parked = _park(cursor, stream, request, write.parked)
                    write.queued, flag.queued = write.queued + 1, flag.queued + 1
                    return False
                cursor.pollers = write.pollers
                earliest, cursor.awaited = max(earliest, write.visible), write.visible
            else:
                lock = _lock(schedule, key)
                if _is_barred(schedule, lock, stream, row):
                    _queue(schedule, lock, stream, request)
                    return False
                earliest, cursor.pollers = max(earliest, lock.freed), lock.pollers
    if earliest > cursor.clock:
        delay(schedule, cursor, request, earliest)
        make_ready(schedule, stream)
        return False
    for index in range(cursor.at, cursor.at + cursor.span):
        _take_locks(schedule, stream, schedule.rows[index])
    cursor.spun, cursor.asked = cursor.clock - cursor.asked, -1.0
    return True


@inlined
def lock_named(schedule: Schedule, stream: int) -> Lock:
    """By the lowest lane of the current instruction."""
    cursor = schedule.cursors[stream]
    return _lock(schedule, _key(schedule, cursor, schedule.rows[cursor.at], schedule.rows[cursor.at].mask))


@internal
def is_free(schedule: Schedule, stream: int) -> bool:
    """Whether `admit` would give that lock to the stream now."""
    cursor, lock = schedule.cursors[stream], lock_named(schedule, stream)
    return lock.freed <= cursor.clock and not _is_barred(schedule, lock, stream, schedule.rows[cursor.at])


@internal
def announce(schedule: Schedule, stream: int, visible: float) -> None:
    """Let those go on who waited for the instruction that has just run."""
    cursor = schedule.cursors[stream]
    for index in range(cursor.at, cursor.at + cursor.span):
        row = schedule.rows[index]
        action, lanes = schedule.actions[row.request].action, row.mask
        if action == Action.SPAWN and schedule.cursors[row.value].unborn:
            child = schedule.cursors[row.value]
            child.unborn, child.clock = False, max(child.clock, visible)
            if child.unit >= 0:
                make_ready(schedule, signed(row.value))
        elif action == Action.PHASE_ARRIVE or action == Action.COPY:
            count_arrivals(schedule, cursor, row, visible)
        elif action == Action.BARRIER_ARRIVE and index == cursor.at:
            barrier = _counted_barrier(schedule, cursor, row)
            barrier.arrived, barrier.latest = barrier.arrived + 1, max(barrier.latest, cursor.clock)
            release_if_complete(schedule, barrier, signed(row.value))
        elif action == Action.LAUNCH_DEPENDENTS:
            let_dependents_start(schedule, schedule.blocks[cursor.block], cursor.clock)
        while lanes and (action == Action.SIGNAL or action == Action.UNLOCK or _takes(action)):
            key = _key(schedule, cursor, row, lanes)
            lanes &= lanes - unsigned(1)
            if action == Action.UNLOCK:
                _free(schedule, _lock(schedule, key), visible)
            flag = _find(schedule.flags["key"], key)
            if flag < len(schedule.flags) and schedule.flags[flag].key == key:
                _count_write(schedule, schedule.flags[flag], visible)


@internal
def arrive(schedule: Schedule, stream: int, row: Row) -> None:
    """Park a stream at the barrier in `row`, and release everyone if it is the last."""
    cursor = schedule.cursors[stream]
    if row.value == 0:
        block = schedule.blocks[cursor.block]
        _wait_at(block, cursor, stream, row.request)
        release_if_complete(schedule, block, block.live)
    else:
        barrier = _counted_barrier(schedule, cursor, row)
        _wait_at(barrier, cursor, stream, row.request)
        release_if_complete(schedule, barrier, signed(row.value))


@inlined
def release_if_complete(schedule: Schedule, barrier: Barrier, expected: int) -> None:
    if barrier.arrived >= expected:
        wake(schedule, barrier.parked, barrier.latest)
        barrier.arrived, barrier.parked = 0, -1


@internal
def _end_awaited(schedule: Schedule, stream: int, row: Row) -> float:
    """When the phases or the launch that a row waits for ended. If they have not, it parks the stream and gives -1."""
    cursor, ended = schedule.cursors[stream], 0.0
    launch, lanes = schedule.launches[cursor.launch], naming_lanes(schedule, row)
    if schedule.actions[row.request].action == Action.LAUNCH_WAIT:
        if launch.overlaps < 0 or schedule.launches[launch.overlaps].ended:
            return schedule.launches[launch.overlaps].end if launch.overlaps >= 0 else ended
        launch.waiters = _park(cursor, stream, row.request, launch.waiters)
        return -1.0
    while lanes:
        phase = schedule.phases[phase_of(schedule, cursor, row, lanes)]
        if phase.missing > 0:
            phase.parked = _park(cursor, stream, row.request, phase.parked)
            return -1.0
        ended, lanes = max(ended, phase.latest), lanes & (lanes - unsigned(1))
    return ended


@inlined
def _counted_barrier(schedule: Schedule, cursor: Cursor, row: Row) -> Barrier:
    key = row.addr + schedule.blocks[cursor.block].salts[Space.SHARED.value]
    return schedule.barriers[_find(schedule.barriers["key"], key)]


@inlined
def _wait_at(barrier: Barrier, cursor: Cursor, stream: int, request: int) -> None:
    barrier.arrived += 1
    barrier.latest = max(barrier.latest, cursor.clock)
    barrier.parked = _park(cursor, stream, request, barrier.parked)


@inlined
def _park(cursor: Cursor, stream: int, request: int, head: int) -> int:
    cursor.next_parked, cursor.parked_on = head, request
    return stream


@inlined
def _queue(schedule: Schedule, lock: Lock, stream: int, request: int) -> None:
    schedule.cursors[stream].next_parked, schedule.cursors[stream].parked_on = -1, request
    if lock.parked < 0:
        lock.parked = stream
    else:
        schedule.cursors[lock.last_parked].next_parked = stream
    lock.last_parked, lock.queued = stream, lock.queued + 1


@inlined
def _is_barred(schedule: Schedule, lock: Lock, stream: int, row: Row) -> bool:
    excludes = lock.exclusive or schedule.actions[row.request].action == Action.LOCK
    is_early = _has_ticket(schedule.control[0], row) and row.stride > lock.tickets
    return is_early or (lock.holders > 0 and lock.holder != stream and excludes)


@inlined
def _take_locks(schedule: Schedule, stream: int, row: Row) -> None:
    action, lanes = schedule.actions[row.request].action, row.mask
    while lanes and _takes(action):
        lock = _lock(schedule, _key(schedule, schedule.cursors[stream], row, lanes))
        lanes &= lanes - unsigned(1)
        note_take(schedule, lock, schedule.cursors[stream], signed(row.request))
        lock.holder = stream if lock.holders == 0 or lock.holder == stream else -1
        lock.holders += 1
        lock.exclusive |= action == Action.LOCK
        if _has_ticket(schedule.control[0], row):
            lock.tickets += 1
            wake(schedule, lock.parked, 0.0)
            lock.parked, lock.queued = -1, 0


@inlined
def _free(schedule: Schedule, lock: Lock, time: float) -> None:
    note_held(schedule, lock, time)
    lock.holders = max(lock.holders - 1, 0)
    if lock.holders > 0:
        return
    lock.exclusive, lock.freed = False, max(lock.freed, time)
    lock.pollers, lock.queued = lock.queued, 0
    first, lock.parked = lock.parked, -1
    if first >= 0:
        waiter = schedule.cursors[first]
        asked = schedule.actions[waiter.parked_on]
        if not schedule.control[0].wake_all and asked.action == Action.LOCK and not asked.spins:
            lock.parked, waiter.next_parked = waiter.next_parked, -1
        wake(schedule, first, time)


@inlined
def _count_write(schedule: Schedule, flag: AwaitedFlag, time: float) -> None:
    flag.writes += unsigned(1)
    while flag.next_write < flag.end_write and schedule.awaited_writes[flag.next_write].number <= flag.writes:
        write = schedule.awaited_writes[flag.next_write]
        flag.next_write += 1
        if write.number:
            write.visible, write.pollers, flag.queued = time, flag.queued, flag.queued - write.queued
            wake(schedule, write.parked, time)
            write.parked = -1


@inlined
def _takes(action: int) -> bool:
    return action == Action.LOCK or action == Action.LOCK_SHARED


@inlined
def _has_ticket(control: Control, row: Row) -> bool:
    return control.ticketed and count_bits(row.mask) == 1


@inlined
def _key(schedule: Schedule, cursor: Cursor, row: Row, lanes: int) -> int:
    """What the lowest of `lanes` names: its address, which in shared memory is salted with the block."""
    addr = lane_address(row.addr, row.stride, row.mask, lowest_bit(lanes))
    return unsigned(addr + schedule.blocks[cursor.block].salts[schedule.actions[row.request].space])


@inlined
def _lock(schedule: Schedule, key: int) -> Lock:
    return schedule.locks[_find(schedule.locks["key"], key)]


@internal
def _find(keys: Array, key: int) -> int:
    return first_at_least(keys, key, 0, len(keys))
