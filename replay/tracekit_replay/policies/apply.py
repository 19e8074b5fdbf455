"""From a policy's text to the rewritten program."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pkgutil import resolve_name

import numpy as np
import polars as pl

from tracekit_replay.machines.lowering.lower import lower
from tracekit_replay.machines.machine import Machine
from tracekit_replay.passes.repeats.likeness import note_edit
from tracekit_replay.policies.layout.address_map import relocated
from tracekit_replay.policies.parse import Term, parse_policy
from tracekit_replay.policies.plan import Plan, PolicyContext
from tracekit_replay.policies.registry import blaming_user, declared
from tracekit_replay.policies.weakening import weakening
from tracekit_replay.policies.where import select
from tracekit_schemas.effects import EFFECTS
from tracekit_schemas.frames import frame
from tracekit_schemas.program import Program
from tracekit_schemas.results import Effects, Weakening
from tracekit_schemas.words import listing

_ORDERING = ["order", "scope"]


@dataclass(frozen=True)
class Rewritten:
    original: Program
    program: Program
    terms: tuple[str, ...]
    changed: bool
    caveats: tuple[str, ...]
    doubts: dict[str, str]  # by term: why the verdict can be no better than `unproven`
    weakenings: dict[str, Weakening]  # by term: what is one more doubt, unless the checker clears it
    bytes_added: int
    idle: frozenset[str]  # the terms that change no event, or nothing that this machine does


def apply_policy(text: str, program: Program, machine: Machine, baseline: Callable[[], Effects]) -> Rewritten:
    """`baseline` is called only by the layout policies, which start from the data that it found contended."""
    whole, baseline, doubts, weakenings = Plan(), cache(baseline), {}, dict[str, Weakening]()
    active = set()
    for term in (terms := parse_policy(text).terms):
        plan, weakened, acts = _plan(term, whole.applied_to(program), machine, partial(_sharing, baseline, whole))
        active |= {term} if acts else set()
        whole = whole.then(plan)
        if plan.unproven:
            doubts[str(term)] = plan.unproven
        if weakened:
            weakenings[str(term)] = _merged(weakenings.get(str(term)), weakened)
    if not (changed := whole.changes(program)):
        doubts, weakenings = {}, {}
    caveats = tuple(dict.fromkeys(whole.caveats))
    if active and (idle := [str(term) for term in terms if term not in active]):
        # Each of those has said that it does nothing, and yet the run's time differs.
        rest = listing((str(term) for term in terms if term in active), None)
        caveats += (f"{idle[0]} is only part of the policy: any change in time is due to {rest}.",)
    note_edit(program, edited := whole.applied_to(program))
    return Rewritten(
        program,
        edited,
        tuple(map(str, terms)),
        changed,
        caveats,
        doubts,
        weakenings,
        whole.bytes_added,
        frozenset(map(str, set(terms) - active)),
    )


def _merged(earlier: Weakening | None, later: Weakening) -> Weakening:
    """A term can come twice."""
    if earlier is None:
        return later
    accesses = {site: min(kept, earlier.accesses.get(site, kept)) for site, kept in later.accesses.items()}
    fences, synchronised = earlier.fences or later.fences, earlier.synchronised or later.synchronised
    return Weakening(earlier.what, {**earlier.accesses, **accesses}, fences, synchronised)


def _plan(
    term: Term, program: Program, machine: Machine, sharing: Callable[[], pl.DataFrame]
) -> tuple[Plan, Weakening | None, bool]:
    """Also whether the term can change the time."""
    selection = select(program, term.where, machine.integer("line"))
    selected = selection.plan.applied_to(program)
    context = PolicyContext(selected, machine, term.value, term.where, selection.chosen, selection.names_data, sharing)
    context = replace(context, names_element=selection.names_element)
    policy = declared(term.name)
    with blaming_user(term.name):
        mechanism = (
            policy.mechanism if callable(policy.mechanism) else resolve_name(f"{__package__}.{policy.mechanism}")
        )
        if not isinstance(plan := mechanism(context), Plan):
            raise TypeError("a mechanism must return a Plan")
        if not plan.changes(selected):
            why = "; ".join(plan.caveats) or "it is so already"
            return Plan(caveats=(f"{term} changes no event: {why}.",)), None, False
        spoken_for = plan.unproven or policy.proves_itself
        weakened = None if plan.requests is None or spoken_for else weakening(selected, plan.requests)
    caveats = [f"{term}: {caveat}." for caveat in plan.caveats]
    if idle := not plan.edits and _issues_the_same(selected, plan.applied_to(selected), machine):
        reordered = plan.requests is not None and not plan.requests[_ORDERING].equals(selected.requests[_ORDERING])
        but = ", though it can change both verdicts" if reordered else ""
        caveats.append(f"{term} means nothing on {machine.name}: its caches and fences do as they did{but}.")
    return selection.plan.then(replace(plan, caveats=tuple(caveats))), weakened, not idle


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
