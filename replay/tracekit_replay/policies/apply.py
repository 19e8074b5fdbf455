"""From a policy's text to the rewritten program."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module

import numpy as np
import polars as pl

from tracekit_replay.frames import frame
from tracekit_replay.lowering.lower import lower
from tracekit_replay.machine import Machine
from tracekit_replay.policies.edits.address_map import relocated
from tracekit_replay.policies.parse import Term, parse_policy
from tracekit_replay.policies.plan import Plan, Scene
from tracekit_replay.policies.registry import POLICIES
from tracekit_replay.policies.where import select
from tracekit_replay.program import Program
from tracekit_replay.results import Effects
from tracekit_schemas.effects import EFFECTS

UNPROVEN = " is unproven: "  # between a policy and the reason, in the caveat that says so
_ORDERING = ["order", "scope"]


@dataclass(frozen=True)
class Rewritten:
    program: Program
    changed: bool
    caveats: tuple[str, ...]
    unproven: str | None  # why the verdict can be no better than `unproven`
    bytes_added: int


def apply_policy(text: str, program: Program, machine: Machine, baseline: Callable[[], Effects]) -> Rewritten:
    """`baseline` is called only by the layout policies, which start from the data that it found contended."""
    whole, baseline = Plan(), cache(baseline)
    for term in parse_policy(text).terms:
        whole = whole.then(_plan(term, whole.applied_to(program), machine, partial(_sharing, baseline, whole)))
    changed = whole.changes(program)
    return Rewritten(
        whole.applied_to(program),
        changed,
        tuple(dict.fromkeys(whole.caveats)),
        whole.unproven if changed else None,
        whole.bytes_added,
    )


def _plan(term: Term, program: Program, machine: Machine, sharing: Callable[[], pl.DataFrame]) -> Plan:
    selection = select(program, term.where, machine.integer("line"))
    selected = selection.plan.applied_to(program)
    module, _, function = POLICIES[term.name].function.rpartition(".")
    policy: Callable[[Scene], Plan] = getattr(import_module(f"tracekit_replay.policies.{module}"), function)
    plan = policy(Scene(selected, machine, term.value, term.where, selection.chosen, selection.names_data, sharing))
    if not plan.changes(selected):
        return Plan(caveats=(f"{term} changes no event: {'; '.join(plan.caveats) or 'it is so already'}.",))
    caveats = [f"{term}: {caveat}." for caveat in plan.caveats]
    if not plan.edits and _issues_the_same(selected, plan.applied_to(selected), machine):
        reordered = plan.requests is not None and not plan.requests[_ORDERING].equals(selected.requests[_ORDERING])
        but = ", though it can change both verdicts" if reordered else ""
        caveats.append(f"{term} means nothing on {machine.name}: its caches and fences do as they did{but}.")
    unproven = plan.unproven and f"{term}{UNPROVEN}{plan.unproven}."
    return selection.plan.then(replace(plan, caveats=tuple(caveats), unproven=unproven))


def _issues_the_same(old: Program, new: Program, machine: Machine) -> bool:
    # A fence is nothing but its steps, while any other row that is dropped saves its issue.
    addressed = [program.requests["size"] > 0 for program in (old, new)]
    return addressed[0].equals(addressed[1]) and all(map(np.array_equal, lower(old, machine), lower(new, machine)))


def _sharing(baseline: Callable[[], Effects], earlier: Plan) -> pl.DataFrame:
    table = baseline().tables.get("sharing", frame(EFFECTS["sharing"])).drop_nulls()
    pairs = table.select(
        "request",
        "other_request",
        "is_false",
        "hits",
        addr=pl.col("line") + pl.col("offset"),
        other_addr=pl.col("line") + pl.col("other_offset"),
    )
    return relocated(pairs, earlier)
