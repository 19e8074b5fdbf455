"""Replaying a CPU program on a machine."""

from tracekit_replay.cpu.build import Model
from tracekit_replay.cpu.drive import advance, feed
from tracekit_replay.cpu.effects import collect_effects
from tracekit_replay.cpu.state import NEVER, Rows
from tracekit_replay.machine import Machine
from tracekit_replay.program import Program
from tracekit_replay.progress import stage
from tracekit_replay.results import Effects
from tracekit_replay.schedule import SCHEDULES
from tracekit_replay.schedule.run import run_to_end, with_schedule
from tracekit_replay.schedule.state import Capacity, Schedule
from tracekit_schemas.errors import unknown_name
from tracekit_schemas.events import Array, Events, make_events
from tracekit_schemas.vocabulary import Op


def simulate_cpu(program: Program, machine: Machine, schedule: str) -> Effects:
    if schedule not in SCHEDULES:
        raise unknown_name("schedule", schedule, SCHEDULES)
    # Building it first refuses a bad machine before the trace is read.
    models = [Model(program, machine, by_clock=schedule == "clock")]
    if len(program.streams) <= 1 and not program.requests["op"].is_in([Op.WAIT, Op.BARRIER, Op.JOIN]).any():
        _run_alone(models[0], program)
        return collect_effects(models[0], 0.0, ())

    def attempt(scheduler: Schedule) -> tuple[Model, Array]:
        model = models.pop() if models else Model(program, machine, by_clock=schedule == "clock")
        _run_scheduled(model, scheduler)
        return model, scheduler.waited

    (model, waited), caveats = with_schedule(program, schedule, Capacity(), attempt)
    if (threads := len(program.streams)) > (cores := machine.integer("cores")):
        caveats += (f"{threads:,} threads share {cores:,} cores, taking turns at no cost. Set `cores` for more.",)
    if program.streams["process"].n_unique() > 1:
        caveats += ("The processes are replayed in one address space, so equal addresses count as shared.",)
    return collect_effects(model, waited, caveats)


def _run_alone(model: Model, program: Program) -> None:
    with stage("replaying", program.rows) as report:
        for events in program.batches():
            rows, at = _rows_of(events), 0
            while at < events.rows:
                model.refuel()
                start, at = at, feed(model.cpu, model.directory, model.threads, rows, at, NEVER)
                report(at - start)
    feed(model.cpu, model.directory, model.threads, _rows_of(make_events([], [])), 0, -1)


def _run_scheduled(model: Model, scheduler: Schedule) -> None:
    rows = Rows._make(scheduler.rows[name] for name in Rows._fields)

    def proceed() -> bool:
        model.refuel()
        return advance(model.cpu, model.directory, model.threads, scheduler, rows)

    run_to_end(scheduler, "replaying", proceed)


def _rows_of(events: Events) -> Rows:
    return Rows._make(getattr(events, name) for name in Rows._fields)
