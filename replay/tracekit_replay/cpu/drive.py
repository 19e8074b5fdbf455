"""The loops that Python calls: one for a single thread's batches, and one that follows the scheduler."""

from typing import Any

import numpy as np

from tracekit_replay.cpu.instruction import run_rows
from tracekit_replay.cpu.state import STORES, Cpu, Directory, Rows, signed
from tracekit_replay.jit import compiled, inlined
from tracekit_replay.schedule.cursor import fetch, move_on
from tracekit_replay.schedule.loop import pick, postpone, retire
from tracekit_replay.schedule.state import Schedule
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Cause

_ROWS_PER_CALL = 1 << 20


@compiled
def feed(cpu: Cpu, directory: Directory, threads: Array, rows: Rows, at: int, last: int) -> int:
    return run_rows(cpu, directory, threads[0], rows, at, len(rows.addr), last, np.inf, True)


@compiled
def advance(cpu: Cpu, directory: Directory, threads: Array, schedule: Schedule, rows: Rows) -> bool:
    """`rows` views the scheduler's window. Returns false when no thread can run."""
    control, progress = cpu.control[0], schedule.control[0]
    stop = progress.retired + _ROWS_PER_CALL
    while progress.retired < stop and control.fuel > 0:
        stream = pick(schedule)
        if stream < 0:
            return False
        thread, cursor = threads[stream], schedule.cursors[stream]
        core, plan = cpu.cores[thread.core], cpu.plans[rows.request[cursor.at]]
        plan.spent[2 * Cause.WAIT.value + 1] += max(core.clock - cursor.clock, 0.0)  # for a core that threads share
        core.clock = max(core.clock, cursor.clock)
        control.weight = 1 / min(progress.ready + 1, control.used_cores)
        rival = schedule.ready[0].key if progress.ready else np.inf
        horizon = max(rival, core.clock) if control.by_clock else np.inf
        while True:
            at = signed(cursor.at)
            end = at + 1 if plan.synchronises else at + cursor.buffered
            if progress.ready and not control.by_clock:
                end = _recorded_turn_end(schedule, cpu.plans, cursor, end, rival)
            reached = run_rows(
                cpu, directory, thread, rows, at, end, at + cursor.left - 1, horizon, plan.synchronises != 0
            )
            if plan.synchronises and reached == end:
                cursor.span = 1
                retire(schedule, stream, core.clock, max(core.clock, cpu.queues[3 * core.number + STORES].last_done))
                break
            cursor.span = reached - at
            progress.retired += cursor.span
            if cursor.span:
                move_on(cursor)
            # Going on past the end of the window keeps the result free of how the rows were batched.
            if reached < end or cursor.left == 0 or core.clock < horizon:
                postpone(schedule, stream, core.clock)
                break
            fetch(schedule, stream)
            if cpu.plans[rows.request[cursor.at]].synchronises:
                postpone(schedule, stream, core.clock)
                break
    return True


@inlined
def _recorded_turn_end(schedule: Schedule, plans: Array, cursor: Any, limit: int, rival: float) -> int:
    """The first row in the window that the source put after another thread's."""
    chunk, end = schedule.segments[cursor.segment].chunk, cursor.at + 1
    while (
        end < limit and chunk + schedule.rows[end].place < rival and not plans[schedule.rows[end].request].synchronises
    ):
        end += 1
    return int(end)
