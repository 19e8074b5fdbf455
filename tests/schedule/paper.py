"""Small programs, and a consumer whose times can be worked out on paper."""

import numpy as np

from tracekit_replay.compiled.decorators import compiled
from tracekit_replay.schedule.cursor import position
from tracekit_replay.schedule.loop import pick, retire
from tracekit_replay.schedule.run import run_to_end, with_schedule
from tracekit_replay.schedule.state import Capacity
from tracekit_schemas.builder import ProgramBuilder
from tracekit_schemas.events import make_events
from tracekit_schemas.vocabulary import Op, Role


@compiled
def _advance(schedule, started, spans, units, turns):
    """Each instruction takes 1 ns and its `work`."""
    while True:
        stream = pick(schedule)
        if stream < 0:
            return False
        cursor, row = schedule.cursors[stream], position(schedule, stream)
        started[row], spans[row], units[row] = cursor.clock, cursor.span, cursor.unit
        turns[row] = schedule.control[0].retired
        end = cursor.clock + 1 + schedule.rows[cursor.at].work
        retire(schedule, stream, end, end)


def play(program, order="clock", **capacity):
    def attempt(schedule):
        columns = np.full((4, program.rows), -1.0)
        run_to_end(schedule, "", lambda: _advance(schedule, *columns))
        return columns.tolist()

    (started, spans, units, turns), caveats = with_schedule(program, order, Capacity(**capacity), attempt)
    return {"started": started, "spans": spans, "units": units, "turns": turns, "caveats": caveats}


def emit(builder, stream, op, addr=0, value=0, work=0, **request):
    builder.write(make_events(stream, builder.request(op, **request), addr=addr, value=value, work=work))


def threads(count):
    builder = ProgramBuilder()
    for number in range(count):
        builder.thread(number)
    return builder


def gpu(blocks, warps):
    builder = ProgramBuilder("gpu")
    builder.warps(builder.launch("k", blocks, 32 * warps), *np.divmod(np.arange(blocks * warps), warps))
    return builder


def section(builder, stream, work, addr=64, roles=(Role.LOCK, Role.UNLOCK)):
    emit(builder, stream, Op.CAS, addr, work=work, role=roles[0])
    emit(builder, stream, Op.ATOMIC, addr, role=roles[1])
