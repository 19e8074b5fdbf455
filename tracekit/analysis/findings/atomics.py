"""Atomics that retry, queue or lock."""

from collections.abc import Iterator

from tracekit.analysis.findings.costs import costly_sites, located
from tracekit.analysis.findings.finding import Evidence, Finding, at, of_data, place
from tracekit.wording import counted


def cas_loops(evidence: Evidence) -> Iterator[Finding]:
    for cost in costly_sites(evidence, "cas_retry"):
        site, attempts, retries = cost["site"], cost["cas_attempts"], cost["cas_retries"]
        asked = evidence.asked_at(site, "atomic")
        each = f", {attempts / (attempts - retries):.3g} for each success" if attempts > retries else ""
        why = f"{retries:,} of {counted(attempts, 'attempt')} fail{each}."
        if (asked["form"] == "native").any():
            why += f" The source has one atomic, which becomes a loop on {evidence.run.machine}."
        replaceable = len(asked) > 0 and asked["role"].is_null().all()
        yield evidence.finding(
            cost["time_ns"],
            kind="cas_retries",
            title=f"CAS retries: the update{of_data('of', cost['symbols'])} at {place(site)} loops",
            why=why,
            advice="Use one atomic instruction, if the machine has it for this operation."
            if replaceable
            else "Let fewer threads compete for it at once.",
            try_policy=at("native-atomics", site) if replaceable else None,
            **located(evidence, cost, "cas_retries"),
        )


def atomic_costs(evidence: Evidence) -> Iterator[Finding]:
    for cost in costly_sites(evidence, "atomic"):
        site, data = cost["site"], of_data("on", cost["symbols"])
        asked = evidence.asked_at(site, cost["op"])
        advice, policy = "Combine updates within a thread, and make fewer atomics.", None
        if cost["op"] == "store":
            title = f"Locked store: the seq_cst store{data} at {place(site)} is an xchg"
            why = "It waits for every earlier store, which a release store does not."
            advice, policy = "Use release, unless a later load must not pass it.", at("order=release", site)
        elif evidence.on_gpu:
            title = f"Atomics: {place(site)} updates memory{data} past L1"
            why = f"They take their turns in L2: {counted(cost['l2_atomic_sectors'], 'sector')}."
            advice = "Reduce within a warp or a block first, and make fewer atomics."
        else:
            title = f"Locked operations{data} at {place(site)}"
            why = "Each holds its line and drains the store buffer, even with no other thread near."
        if asked["role"].is_not_null().any():
            advice = "It is a lock: do more each time it is taken."
        elif cost["op"] == "atomic" and cost["cas_attempts"]:
            advice, policy = "It is a CAS loop: use one atomic instruction.", at("native-atomics", site)
        yield evidence.finding(
            cost["time_ns"],
            kind="atomic",
            title=title,
            why=why,
            advice=advice,
            try_policy=policy,
            **located(evidence, cost),
        )
