"""Both verdicts on one program and machine."""

from tracekit_replay.checker import limits
from tracekit_replay.checker.contested import survey
from tracekit_replay.checker.layout import new_layout
from tracekit_replay.checker.meanings import hardware_of, meanings_of
from tracekit_replay.checker.sweep import Outcome, Plan, sweep
from tracekit_replay.machine import Machine
from tracekit_replay.program import Program
from tracekit_replay.results import Safety, Verdict, Visibility

BUDGET = 1280 << 20  # bytes, which keeps the whole process under 2 GiB

_SAFE = Safety("safe", "fresh", {})
_BY_CHANCE = (
    "Other devices see fresh data thanks to a write-back of L2, which a device-scope release makes only because this "
    "device has several L2s. Nothing promises this, and with one L2 to a device the data can be stale."
)
_STREAMING_FLAG = "Visibility is unknown: an atomic store is a streaming one, so it can pass the stores before it."


def check_program(program: Program, machine: Machine, budget: int = BUDGET) -> Safety:
    if reason := limits.why_unknown(program):
        return _unknown(reason)
    if program.streams.is_empty() or (program.kind == "cpu" and len(program.streams) == 1):
        return _SAFE
    layout = new_layout(program, machine.integer("l2_count") if program.kind == "gpu" else 1)
    meanings = meanings_of(program, machine, layout.widest)
    if not meanings["writes"].any():
        return _SAFE
    try:
        found = survey(program, layout, meanings, budget)
        if not found.contests:
            return _SAFE
        hardware = hardware_of(program, machine, meanings)
        plan = Plan(program, layout, meanings, hardware, found, limits.shows_handovers(program), budget)
        return _judge(plan, sweep(plan))
    except MemoryError:
        return _unknown(_over_budget("Safety is unknown", budget))


def _judge(plan: Plan, outcome: Outcome) -> Safety:
    races, stale_reads = "races" in outcome.tables, "stale_reads" in outcome.tables
    if races and limits.hides_atomics(plan.program):
        return _unknown(limits.HIDDEN_ATOMICS)
    caveats = [limits.UNRECORDED_HANDOVER] if outcome.doubted else []
    if not outcome.model_finished:
        caveats.append(_over_budget("The check ended early" if races else "Safety is unknown", plan.budget))
    elif not outcome.machine_finished:
        caveats.append(
            _over_budget("There may be more stale reads" if stale_reads else "Visibility is unknown", plan.budget)
        )
    if (plan.meanings["overtaken"] & plan.meanings["strong"]).any() and not stale_reads:
        caveats.append(_STREAMING_FLAG)
    verdict: Verdict = "race" if races else "safe" if outcome.model_finished and not outcome.doubted else "unknown"
    visibility: Visibility = "stale" if stale_reads else "unknown" if caveats else "fresh"
    if visibility == "fresh" and outcome.relied_on_flush and plan.hardware.flushes_by_chance:
        caveats.append(_BY_CHANCE)
    return Safety(verdict, visibility, outcome.tables, tuple(caveats))


def _unknown(reason: str) -> Safety:
    return Safety("unknown", "unknown", {}, (reason,))


def _over_budget(consequence: str, budget: int) -> str:
    return (
        f"{consequence}: what these threads share outgrows the checker's budget of {budget / (1 << 20):,.0f} MiB, "
        "or of time. Check a smaller run."
    )
