"""The compiled loops: one for a single thread's batches, and one that follows the scheduler."""

import numpy as np

from tracekit_replay.compiled.decorators import compiled, inlined, internal
from tracekit_replay.compiled.integers import signed
from tracekit_replay.compiled.pointers import by_reference
from tracekit_replay.schedule.cursor import fetch, move_on, position_ahead
from tracekit_replay.schedule.loop import pick, postpone, retire
from tracekit_replay.schedule.queue import earliest_key
from tracekit_replay.schedule.state import Cursor, Schedule
from tracekit_replay.timing.cpu.cores import seat, vacate
from tracekit_replay.timing.cpu.locks import is_waking, try_lock, wake_waiter
from tracekit_replay.timing.cpu.orders import seen_at
from tracekit_replay.timing.cpu.state import NOBODY, UNISSUED, Cpu
from tracekit_replay.timing.cpu.thread import run_rows
from tracekit_schemas.events import Events
from tracekit_schemas.vocabulary import Spin

_ROWS_PER_CALL = 1 << 20


@compiled
def feed(cpu: Cpu, rows: Events, at: int, last: int) -> int:
    return run_rows(by_reference(cpu), cpu.threads[0], rows, at, len(rows.addr), last, np.inf, True)


@compiled
def advance(schedule: Schedule, cpu: Cpu) -> bool:
    """False once no thread can run."""
    return _run(by_reference(schedule), by_reference(cpu))


@internal
def _run(schedule: Schedule, cpu: Cpu) -> bool:
    spec, progress, control, rows = cpu.spec, cpu.progress, schedule.control[0], schedule.rows
    stop = control.retired + _ROWS_PER_CALL
    while control.retired < stop and progress.capacity > 0:
        stream = pick(schedule) if progress.paused == NOBODY else progress.paused
        if stream < 0:
            return False
        thread, cursor = cpu.threads[stream], schedule.cursors[stream]
        request = cpu.requests[rows[cursor.at].request]
        rival = earliest_key(schedule) if control.ready else np.inf
        if progress.paused == NOBODY:
            if (thread.lag or request.spin) and spec.by_clock and is_waking(schedule, cpu, stream, request):
                continue
            core = seat(cpu, thread, request, cursor.clock)
            core.awaited = cursor.awaited
            if thread.phase == UNISSUED:
                thread.held_up = cursor.clock > thread.left
                core.shadow *= not thread.held_up
            progress.weight = 1 / min(control.ready + 1, spec.used_cores)
            progress.horizon = max(rival, core.clock) if spec.by_clock else np.inf
        core, horizon, progress.paused = cpu.cores[thread.core], progress.horizon, NOBODY
        while True:
            at = signed(cursor.at)
            end = at + 1 if request.synchronises else at + cursor.buffered
            if control.ready and not spec.by_clock:
                end = _recorded_turn_end(schedule, cpu, cursor, end, rival)
            reached = run_rows(cpu, thread, rows, at, end, at + cursor.left - 1, horizon, request.synchronises)
            if request.synchronises and reached == end:
                cursor.span, seen = 1, seen_at(cpu, core, request, rows[at].addr)
                if request.frees_lock and spec.sleeps:
                    wake_waiter(schedule, cpu, stream, core, request)
                # Those at a barrier sleep, and the last to come is as long in waking them.
                sleeps = request.spin == Spin.SLEEP and not request.size and rows[at].value > 1 and spec.by_clock
                retire(schedule, stream, core.clock + sleeps * spec.wake_ns, seen)
                if sleeps:
                    schedule.waited[request.number] += spec.wake_ns
                break
            if thread.at_lock:
                if try_lock(schedule, cpu, stream, core, request):
                    continue
                break
            cursor.span = reached - at
            control.retired += cursor.span
            if cursor.span:
                move_on(cursor)
            # Ending the turn here would make the result depend on when the tables grow.
            if progress.capacity <= 0 and thread.phase != UNISSUED:
                progress.paused, cursor.span = stream, 1  # as `pick` would have left it
                return True
            # Going on past the end of the window keeps the result free of how the rows were batched.
            goes_on = reached == end and cursor.left > 0 and core.clock >= horizon
            if goes_on:
                fetch(schedule, stream)
            if not goes_on or cpu.requests[rows[cursor.at].request].synchronises:
                postpone(schedule, stream, core.clock)
                break
        thread.left = core.clock
        if cursor.left == 0:
            vacate(cpu, stream)
    return True


@inlined
def _recorded_turn_end(schedule: Schedule, cpu: Cpu, cursor: Cursor, limit: int, rival: float) -> int:
    """The first row in the window that synchronises, or that the source put after another thread's."""
    end = cursor.at + 1
    while end < limit and position_ahead(schedule, cursor, end - cursor.at) < rival:
        if cpu.requests[schedule.rows[end].request].synchronises:
            break
        end += 1
    return end
