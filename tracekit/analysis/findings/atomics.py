"""Atomics that retry, queue or lock."""

from collections.abc import Iterator
from functools import partial

from tracekit.analysis.findings.costs import Cost, cost_finding, costs_of, counted_figures, gathered
from tracekit.analysis.findings.finding import Evidence, Finding, Remedy, facts_of, suggested
from tracekit_schemas.words import counted, three_figures


def cas_loops(evidence: Evidence) -> Iterator[Finding]:
    for cost, remedy in gathered(evidence, costs_of(evidence, "cas_retry"), partial(_loop_remedy, evidence)):
        attempts, retries = cost["cas_attempts"], cost["cas_retries"]
        each = f", {three_figures(retries / (attempts - retries))} for each success" if attempts > retries else ""
        why = f"{retries:,} of {counted(attempts, 'attempt')} fail{each}."
        why += " The threads want the same word, so padding cannot help, and with more threads more would fail."
        if evidence.asked_at(cost.site, "atomic")["form"].is_in(["native", "combined"]).any():
            why += f" The source has one atomic, which becomes a loop on {evidence.run.machine}."
        ratios = {"per_success": "cas_retries / nullif(cas_attempts - cas_retries, 0)"}
        figures = counted_figures(evidence, cost, ("cas_attempts", "cas_retries"), ratios)
        title = f"CAS retries: the update{cost.data('of')} at {cost.sites} loops"
        yield cost_finding(evidence, cost, remedy, figures, kind="cas_retries", title=title, why=why)


def atomic_costs(evidence: Evidence) -> Iterator[Finding]:
    costs = costs_of(evidence, "atomic")
    for cost, remedy in gathered(evidence, costs, partial(_remedy, evidence), lambda cost: cost.op == "store"):
        data, figures = cost.data("on"), None
        if cost.op == "store":
            title = f"Locked store: the seq_cst store{data} at {cost.sites} is an xchg"
            why = "It waits for every earlier store, which a release store does not."
        elif evidence.on_gpu:
            title = f"Atomics: the updates{cost.data('of')} at {cost.sites} go past L1"
            why = f"They take their turns in L2: {counted(cost['l2_atomic_sectors'], 'sector')}."
            figures = counted_figures(evidence, cost, ("l2_atomic_sectors",), {})
        elif "x86" not in facts_of(evidence.machine):
            title = f"Atomic updates{data} at {cost.sites}"
            why = "Each holds its line for several cycles, even with no other thread near."
        else:
            title = f"Locked operations{data} at {cost.sites}"
            why = "Each holds its line and drains the store buffer, even with no other thread near."
        yield cost_finding(evidence, cost, remedy, figures, kind="atomic", title=title, why=why)


def _loop_remedy(evidence: Evidence, cost: Cost) -> Remedy:
    asked = evidence.asked_at(cost.site, "atomic")
    replaceable = len(asked) > 0 and asked["role"].is_null().all()
    return suggested("retries") if replaceable else ("Let fewer threads compete for it at once.", None)


def _remedy(evidence: Evidence, cost: Cost) -> Remedy:
    if evidence.asked_at(cost.site, cost.op)["role"].is_not_null().any():
        return "It is a lock: do more each time it is taken.", None
    if cost.op == "store":
        return suggested("locked_store")
    if cost.op == "atomic" and cost["cas_attempts"]:
        return suggested("cas_loop")
    if evidence.on_gpu:
        return "Reduce within a warp or a block first, and make fewer atomics.", None
    return "Combine updates within a thread, and make fewer atomics.", None
