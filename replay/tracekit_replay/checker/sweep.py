"""The second pass: its starting state, and the Python around its compiled loop."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from tracekit_replay.checker import state as records
from tracekit_replay.checker.clocks import NODE_BYTES, collect, new_clocks
from tracekit_replay.checker.contested import Survey
from tracekit_replay.checker.explain import Explainer
from tracekit_replay.checker.layout import Layout, predecessors
from tracekit_replay.checker.meanings import Hardware
from tracekit_replay.checker.rows import advance
from tracekit_replay.checker.state import CELLS, COLUMNS, LOG_ENTRIES, NEEDS_MACHINE, State
from tracekit_replay.checker.table import SLOT, Table, add, new_table, wide
from tracekit_replay.jit import compiled
from tracekit_replay.program import Program
from tracekit_replay.schedule.run import run_to_end, with_schedule
from tracekit_replay.schedule.state import Capacity, Schedule
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Op

WORK_PER_CALL = LOG_ENTRIES // 4  # lane accesses
MAX_FINDINGS = 1 << 16
FEWEST_NODES_COLLECTED = 1 << 20
# Visits to clock nodes: a few seconds' worth, and some tens of microseconds for each access. The machine's clocks get
# a fifth of that, since every relaxed atomic tangles them and the model's verdict can do without.
FREE_EFFORT, EFFORT_PER_ACCESS, MACHINE_SHARE = 100_000_000, 1000, 0.2
_PAGE_BYTES, _SHEET_BYTES = CELLS * 2 * 4 + SLOT.itemsize, COLUMNS * 4


@dataclass(frozen=True)
class Plan:
    program: Program
    layout: Layout
    meanings: Array
    hardware: Hardware
    survey: Survey
    follows_flags: bool  # the trace shows which write each read saw
    budget: int


@dataclass(frozen=True)
class Outcome:
    tables: dict[str, pl.DataFrame]
    model_finished: bool
    machine_finished: bool
    doubted: bool  # a finding was left out, because a hand-over that the trace does not show may order it
    relied_on_flush: bool


class _StoppedError(Exception):
    pass


def sweep(plan: Plan) -> Outcome:
    return with_schedule(plan.program, "recorded", Capacity(), lambda schedule: _attempts(plan, schedule))[0]


def _attempts(plan: Plan, schedule: Schedule) -> Outcome:
    """The machine's clocks cost more than the model's, and few programs need them: it starts again when one does."""
    # `rows` is only a window on the spool, which a restored cursor fills again.
    start = {name: array.copy() for name, array in schedule._asdict().items() if name != "rows"}

    def attempt(*, machine: bool, may_restart: bool) -> Outcome | None:
        for name, array in start.items():
            getattr(schedule, name)[:] = array
        return _Run(plan, schedule, machine=machine, may_restart=may_restart).finish()

    if outcome := attempt(machine=False, may_restart=True):
        return outcome
    both = attempt(machine=True, may_restart=False)
    assert both is not None
    model = None if both.model_finished else attempt(machine=False, may_restart=False)
    return replace(model, tables=both.tables | model.tables) if model else both


class _Run:
    def __init__(self, plan: Plan, schedule: Schedule, *, machine: bool, may_restart: bool) -> None:
        self._plan, self._schedule = plan, schedule
        self._state = _new_state(plan, schedule)
        self._control = self._state.control[0]
        self._control["machine"], self._control["may_restart"] = machine, may_restart
        self._explainer = Explainer(plan.program, plan.layout, plan.meanings, plan.hardware)
        self._collect_at, self._most_nodes, self._explained_at = FEWEST_NODES_COLLECTED, 0, 0

    def finish(self) -> Outcome | None:
        """None if it must run again with the machine's clocks."""
        control, finished = self._control, True
        try:
            run_to_end(self._schedule, "checking", self._advance)
        except _StoppedError:
            if control["stop"] == NEEDS_MACHINE:
                return None
            finished = False
        self._explain()
        return Outcome(
            tables=self._explainer.tables(self._state.findings[1 : control["findings"] + 1]),
            model_finished=finished,
            machine_finished=finished and bool(control["machine"] or control["may_restart"]),
            doubted=bool(control["doubted"]),
            relied_on_flush=bool(control["relied_on_flush"]),
        )

    def _advance(self) -> bool:
        state, control = self._state, self._control
        busy = advance(self._schedule, state, WORK_PER_CALL)
        forest = state.clocks.forest[0]
        if control["stop"] or forest["full"] or state.pages.pool["full"] or state.names.pool["full"]:
            raise _StoppedError
        if control["logged"] >= self._explained_at + WORK_PER_CALL:
            self._explain()
        room = (self._plan.budget - self._other_bytes()) // NODE_BYTES
        self._most_nodes = max(self._most_nodes, int(forest["used"]))
        if busy and forest["used"] > min(self._collect_at, room * 0.9):
            collect(
                state.clocks, state.sheets[: control["sheets"] + 1].ravel(), state.entries[: control["entries"] + 1]
            )
            self._collect_at = max(FEWEST_NODES_COLLECTED, 2 * int(forest["used"]), int(control["entries"]))
        crowded = forest["used"] > room * 0.75 or self._most_nodes > room * 1.2
        allowed = (FREE_EFFORT + EFFORT_PER_ACCESS * control["serial"]) * (MACHINE_SHARE if control["machine"] else 1)
        if busy and (crowded or forest["effort"] > allowed):
            raise _StoppedError
        return busy

    def _other_bytes(self) -> int:
        state, control = self._state, self._control
        return int(
            control["entries"] * records.ENTRY.itemsize
            + control["sheets"] * _SHEET_BYTES
            + state.pages.used * _PAGE_BYTES
            + state.names.used * SLOT.itemsize
        )

    def _explain(self) -> None:
        """Before the log forgets their hand-overs."""
        logged = int(self._control["logged"])
        self._explainer.explain(self._state.findings[1 : self._control["findings"] + 1], self._state.log, logged)
        self._explained_at = logged


def _new_state(plan: Plan, schedule: Schedule) -> State:
    program, layout, budget = plan.program, plan.layout, plan.budget
    pages, names = new_table(budget // _PAGE_BYTES, program.rows), new_table(budget // SLOT.itemsize, program.rows)
    _copy_slots(plan.survey.pages.slots, pages)
    _copy_slots(plan.survey.names.slots[1 : plan.survey.names.used], names)
    has_rows = schedule.cursors["left"] > 0
    blocks = np.zeros(len(layout.ranges), records.BLOCK)
    blocks["live"] = np.bincount(layout.streams["block"][has_rows], minlength=len(blocks))
    blocks["irregular"] = plan.survey.irregular
    launched = np.bincount(layout.streams["launch"][has_rows], minlength=len(program.launches))
    waits_from, waits_for = predecessors(program, launched > 0)
    regions = program.regions.filter(pl.col("size") > 0).sort("base")
    return State(
        control=_new_control(plan),
        layout=layout,
        meanings=plan.meanings,
        clocks=new_clocks(len(layout.streams) * layout.span, budget // NODE_BYTES),
        sheets=np.zeros((len(program.launches) + 1 + budget // _SHEET_BYTES, COLUMNS), np.int32),
        warps=np.zeros(len(layout.streams), records.WARP),
        blocks=blocks,
        waits_from=waits_from,
        waits_for=waits_for,
        doubtful=plan.survey.hands_over[layout.streams["phase"]] & (not plan.follows_flags),
        homes=np.array(
            regions.select("base", last=pl.col("base") + (pl.col("size") - 1), device="device"), np.uint64, order="C"
        ),
        pages=pages,
        heads=np.zeros((len(pages.slots) * CELLS, 2), np.int32),
        entries=np.zeros(budget // records.ENTRY.itemsize + 1, records.ENTRY),
        names=names,
        log=np.zeros(LOG_ENTRIES, records.LOGGED),
        findings=np.zeros(MAX_FINDINGS + 1, records.FINDING),
    )


def _new_control(plan: Plan) -> Array:
    program, meanings = plan.program, plan.meanings
    scopes = np.unique(meanings["scope"][meanings["strong"]]).tolist() or [0]
    # A barrier is of a whole warp, so a lane needs clocks only if it has rows.
    lanes = int(np.bitwise_or.reduce(plan.survey.tallies["lanes"]))
    settings: dict[str, Any] = {
        "width": min(lanes.bit_length(), plan.layout.span),
        "scopes": sum(1 << scope for scope in scopes),
        "narrowest": scopes[0],
        "follows_flags": plan.follows_flags,
        "has_waits": (meanings["op"] == Op.WAIT).any(),
        "keeps_ended": (meanings["op"] == Op.JOIN).any(),
        "sheets": len(program.launches),
        **plan.hardware._asdict(),
    }
    return np.array([tuple(settings.get(name, 0) for name in records.CONTROL.names or ())], records.CONTROL)


@compiled
def _copy_slots(slots: Array, table: Table) -> None:
    for slot in slots:
        table.slots[add(table, wide(slot.space), slot.key)].count = slot.count
