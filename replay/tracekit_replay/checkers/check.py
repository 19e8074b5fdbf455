"""Every checker's answer for one program and machine."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
import polars as pl

from tracekit_replay.checkers import limits
from tracekit_replay.checkers.contested import survey
from tracekit_replay.checkers.layout import new_layout
from tracekit_replay.checkers.lock_order import in_other_lock_orders
from tracekit_replay.checkers.meanings import hardware_of, meanings_of
from tracekit_replay.checkers.pools import GROWTH, OutrunError, Room
from tracekit_replay.checkers.reordering.answer import with_reorderings, without_search
from tracekit_replay.checkers.reordering.atoms import atoms_of
from tracekit_replay.checkers.reordering.on_machine import MachineOrder
from tracekit_replay.checkers.reordering.search import Search
from tracekit_replay.checkers.shortening import shortened_check
from tracekit_replay.checkers.sweep import Outcome, Plan, sweep
from tracekit_replay.machines.machine import Machine
from tracekit_replay.passes.launch_order import phases_of
from tracekit_replay.passes.processes import with_processes_apart
from tracekit_replay.passes.tables import matching
from tracekit_replay.passes.transfers import emptied, transfers_of
from tracekit_replay.passes.volatile import all_relaxed, relaxed_where_polled
from tracekit_schemas.events import Array
from tracekit_schemas.meanings import IS_VOLATILE
from tracekit_schemas.program import Program
from tracekit_schemas.results import Safety, Verdict, Visibility
from tracekit_schemas.vocabulary import Blind

BUDGET = 1280 << 20  # bytes, which keeps the whole process under 2 GiB
FIRST_FRACTION = GROWTH**3  # of the budget, at which each pool starts

Result = TypeVar("Result")

_SAFE = Safety("safe", "fresh", {}, robust=True, robust_on_machine=True)
_BY_CHANCE = (
    "Data reaches other devices only through what device scope does to L2 on a device that has several. "
    "Nothing promises this, and with one L2 to a device the data can be stale."
)
_NO_MEMORY = "Safety is unknown: the system gave the checker too little memory. Free some, or raise the limit."
_STREAMING_FLAG = "Visibility is unknown: an atomic store is a streaming one, so it can pass the stores before it."


@with_processes_apart
def check_program(
    program: Program, machine: Machine, budget: int = BUDGET, accepted: Array | None = None, *, reuse: bool = True
) -> Safety:
    """`accepted` says of each request whether to pass over its races and stale reads. It synchronises all the same.

    With `reuse`, launches that only repeat earlier ones are not looked at again.
    """
    if reason := limits.why_unknown(program):
        return _unknown(reason)
    if program.streams.is_empty() or (program.kind == "cpu" and len(program.streams) == 1):
        return limits.within_blind_spots(program, _SAFE)

    def check(part: Program) -> Safety:
        part = _without_lone_transfers(part)
        if (safety := _either_way(part, machine, budget, accepted)).verdict != "safe":
            return safety
        return in_other_lock_orders(part, safety, lambda other: _by_the_rules(other, machine, budget, accepted))

    try:
        return limits.within_blind_spots(program, shortened_check(program, check) if reuse else check(program))
    except MemoryError:
        return Safety("unknown", "unknown", {}, (_NO_MEMORY,), lasting=False)


def _without_lone_transfers(program: Program) -> Program:
    """Most of the host's copies run beside nothing, so they cannot race, and they are large."""
    if not (transfers := transfers_of(program)).any():
        return program
    phases = phases_of(program)
    return emptied(program, transfers & (np.bincount(phases)[phases] == 1))


def _either_way(program: Program, machine: Machine, budget: int, accepted: Array | None) -> Safety:
    """Where a volatile access may have been a relaxed atomic, a race stands only if it does both ways."""
    safety = _by_the_rules(program, machine, budget, accepted)
    if safety.verdict != "race" or Blind.VOLATILE not in program.blind or not matching(program, IS_VOLATILE).any():
        return safety
    relaxed = with_room(lambda room: _check(all_relaxed(program), machine, room, accepted), budget)
    return limits.doubting_volatile(program, safety, relaxed)


def _by_the_rules(program: Program, machine: Machine, budget: int, accepted: Array | None) -> Safety:
    split, origins = relaxed_where_polled(program)
    safety = with_room(
        lambda room: _check(split, machine, room, None if accepted is None else accepted[origins]), budget
    )
    if split is program:
        return safety
    return replace(safety, tables={name: _renumbered(table, origins) for name, table in safety.tables.items()})


def _renumbered(table: pl.DataFrame, origins: Array) -> pl.DataFrame:
    requests = (table[name] for name in table.columns if name.endswith("request"))
    return table.with_columns(pl.Series(one.name, origins).cast(one.dtype).gather(one) for one in requests)


def with_room(passes: Callable[[Room], Result], budget: int) -> Result:
    """They start again with larger pools if one instruction outruns them."""
    fraction = FIRST_FRACTION
    while True:
        try:
            return passes(Room.one(budget=budget, fraction=fraction))
        except OutrunError:
            fraction //= GROWTH


def _check(program: Program, machine: Machine, room: Room, accepted: Array | None) -> Safety:
    l2_count = machine.integer("l2_count") if program.kind == "gpu" else 1
    layout, hardware = new_layout(program, l2_count), hardware_of(machine)
    meanings = meanings_of(program, machine, hardware, layout.widest, accepted)
    if not meanings["writes"].any():
        return _SAFE
    atoms = atoms_of(program, meanings)
    found = survey(program, layout, meanings, atoms, room)
    if found is None:
        return _unknown(_over_budget("Safety is unknown", room.budget))
    could_reorder = bool(found.overall.leads and found.overall.pairs)
    plan = Plan(program, layout, meanings, atoms, hardware, found, room, None)
    if not could_reorder or limits.hides_order(program):
        safety = _races(plan, machine, sweep(plan), accepted) if found.contests else _SAFE
        return without_search(safety, program, could_reorder)
    order = MachineOrder(program, machine, hardware, meanings)
    order.add_fences_to(atoms)
    outcome = sweep(plan._replace(new_search=partial(Search, program, layout, atoms, room.budget)))
    safety = _races(plan, machine, outcome, accepted) if found.contests else _SAFE
    return with_reorderings(safety, program, outcome, order)


def _races(plan: Plan, machine: Machine, outcome: Outcome, accepted: Array | None) -> Safety:
    """The answers of the first two checkers."""
    safety = _judge(plan, outcome)
    if (
        safety.visibility == "fresh"
        and outcome.relied_on_l2
        and machine.kind == "gpu"
        and machine.integer("l2_count") > 1
    ):
        machine = replace(machine, values={**machine.values, "l2_count": 1})
        with_one_l2 = _check(plan.program, machine, plan.room, accepted)
        if with_one_l2.visibility in ("stale", "unknown"):
            caveats = (_BY_CHANCE,) if with_one_l2.visibility == "stale" else with_one_l2.caveats
            # Beside a race it says why the program works here all the same. On its own it must not pass a check.
            visibility: Visibility = "fresh" if (safety.verdict, caveats) == ("race", (_BY_CHANCE,)) else "unknown"
            return replace(safety, visibility=visibility, caveats=caveats)
    return safety


def _judge(plan: Plan, outcome: Outcome) -> Safety:
    races, stale_reads = "races" in outcome.tables, "stale_reads" in outcome.tables
    if races and limits.hides_atomics(plan.program):
        return _unknown(limits.HIDDEN_ATOMICS)
    caveats = [limits.UNRECORDED_HANDOVER] if outcome.doubted else []
    if not outcome.model_finished:
        caveats.append(_over_budget("The check ended early" if races else "Safety is unknown", plan.room.budget))
    elif not outcome.machine_finished:
        consequence = "There may be more stale reads" if stale_reads else "Visibility is unknown"
        caveats.append(_over_budget(consequence, plan.room.budget))
    if (plan.meanings["escapes_release"] & plan.meanings["strong"]).any() and not stale_reads:
        caveats.append(_STREAMING_FLAG)
    verdict: Verdict = "race" if races else "safe" if outcome.model_finished and not outcome.doubted else "unknown"
    visibility: Visibility = "stale" if stale_reads else "unknown" if caveats else "fresh"
    return Safety(verdict, visibility, outcome.tables, tuple(caveats))


def _unknown(reason: str) -> Safety:
    return Safety("unknown", "unknown", {}, (reason,))


def _over_budget(consequence: str, budget: int) -> str:
    return (
        f"{consequence}: what these threads share outgrows the checker's budget of {budget / (1 << 20):,.0f} MiB, "
        "or of time. Check a smaller run."
    )
