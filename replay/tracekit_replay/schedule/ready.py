"""The streams that can run, earliest first. Equal keys go in order of arrival."""

from tracekit_replay.compiled.decorators import inlined, internal
from tracekit_replay.compiled.integers import signed
from tracekit_replay.schedule.cursor import fetch, position, position_unfetched
from tracekit_replay.schedule.queue import earliest_key, pop, push
from tracekit_replay.schedule.state import Action, Cursor, Schedule


@inlined
def _key(schedule: Schedule, stream: int, may_fetch: bool) -> float:
    cursor = schedule.cursors[stream]
    if not schedule.control[0].recorded:
        return cursor.clock
    if cursor.left == 0:
        return -1.0
    if not may_fetch:
        return float(position_unfetched(schedule, stream))
    fetch(schedule, stream)
    return float(position(schedule, stream))


@internal
def make_ready(schedule: Schedule, stream: int) -> None:
    push(schedule, stream, _key(schedule, stream, False))


@inlined
def take_ready(schedule: Schedule) -> int:
    """The earliest stream, counting the one that ran last, which is kept out of the queue."""
    control = schedule.control[0]
    running, control.running = control.running, -1
    if running >= 0:
        key = _key(schedule, running, True)
        if control.ready == 0 or key < earliest_key(schedule):
            return running
        push(schedule, running, key)
    return pop(schedule) if control.ready else -1


@internal
def wake(schedule: Schedule, parked: int, time: float) -> None:
    """Make a list of parked streams ready, no earlier than `time`."""
    while parked >= 0:
        cursor = schedule.cursors[parked]
        delay(schedule, cursor, cursor.parked_on, time)
        cursor.parked_on = -1
        make_ready(schedule, signed(parked))
        parked = cursor.next_parked


@inlined
def delay(schedule: Schedule, cursor: Cursor, request: int, time: float) -> None:
    if time > cursor.clock:
        schedule.waited[request] += time - cursor.clock
        action = schedule.actions[request].action
        if action != Action.LOCK and action != Action.LOCK_SHARED:
            cursor.idled += time - cursor.clock
        cursor.clock = time
