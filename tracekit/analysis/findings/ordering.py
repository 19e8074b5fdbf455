"""What ordering costs: fences, cache operations, launches, and waiting for other threads."""

from collections.abc import Iterator
from typing import Any

from tracekit.analysis.findings.costs import costly_sites, located
from tracekit.analysis.findings.finding import Evidence, Finding, at, listing, of_data, place
from tracekit.wording import counted

NOTABLE_LAUNCH_SHARE = 0.25
_VERBS = {"writeback": "writes back", "invalidate": "invalidates"}
_WAITS = {
    "barrier": ("at the barrier", "Some threads reach it late: look at what they do before it."),
    "wait": ("for the flag", "The writer is late: look at what it does before it signals."),
}
_LOCK_WAIT = ("for the lock", "Hold the lock for less time, or split what it guards.")


def fences(evidence: Evidence) -> Iterator[Finding]:
    for cost in costly_sites(evidence, "fence", "writeback", "invalidate"):
        site = cost["site"]
        asked = evidence.asked_at(site, cost["op"]).to_dicts()
        request = max(asked, key=lambda request: request["order"] != "plain", default=None)
        flushes = evidence.rows(f"{evidence.view('cache_flushes', site=site)} ORDER BY kind DESC, level")
        what = cost["op"].replace("_", " ") + of_data("on", cost["symbols"])
        if request and request["order"] != "plain":
            what = f"{request['order']} {request['scope'] + '-scope ' if evidence.on_gpu else ''}{what}"
        levels = {verb: [f["level"].upper() for f in flushes if f["kind"] == kind] for kind, verb in _VERBS.items()}
        effect = listing(f"{verb} {listing(caches)}" for verb, caches in levels.items() if caches)
        why = " ".join(map(_flush_sentence, flushes)) or "The thread stops until its earlier accesses are complete."
        advice, policy = _remedy(evidence, request, writes_back=any(f["kind"] == "writeback" for f in flushes))
        yield evidence.finding(
            cost["time_ns"],
            kind="cache_flush" if flushes else "fence",
            title=f"{'Cache flush' if flushes else 'Fence'}: the {what} at {place(site)} {effect or 'stalls'}",
            why=why,
            advice=advice,
            try_policy=policy and at(policy, site),
            **located(evidence, cost, "cache_flushes" if flushes else "site_costs"),
        )


def launches(evidence: Evidence) -> Iterator[Finding]:
    """Only where there are several, since one launch cannot be helped."""
    [count] = evidence.rows(f"SELECT count(*) AS launches {evidence.view('launch_costs')}")
    for cost in costly_sites(evidence, "launch") if count["launches"] > 1 else ():
        if cost["time_ns"] < NOTABLE_LAUNCH_SHARE * evidence.run.time_ns:
            continue
        yield evidence.finding(
            cost["time_ns"],
            kind="launch",
            title=f"Launch overhead: {count['launches']:,} launches each take time to start",
            why="The kernels are short beside it, which limits what any change within them can gain.",
            advice="Fuse kernels, give each more work, or launch them as a graph.",
            **located(evidence, cost),
        )


def waits(evidence: Evidence) -> Iterator[Finding]:
    for cost in costly_sites(evidence, "wait"):
        if cost["op"] not in (*_WAITS, "atomic", "cas"):
            continue  # a join lasts as long as the work does, which is no fault
        what, advice = _WAITS.get(cost["op"], _LOCK_WAIT)
        yield evidence.finding(
            cost["time_ns"],
            kind="wait",
            title=f"Waiting: threads wait {what}{of_data('', cost['symbols'])[1:]} at {place(cost['site'])}",
            why="This time follows from the costs of the threads that they wait for.",
            advice=advice,
            **located(evidence, cost),
        )


def _flush_sentence(flush: dict[str, Any]) -> str:
    operations = counted(flush["operations"], f"{flush['level'].upper()} {flush['kind'].replace('eb', 'e-b')}")
    if flush["kind"] == "writeback":
        return f"{operations} moved {counted(flush['lines'], 'dirty line')}."
    return f"{operations} caused {counted(flush['refetches'], 'later miss', 'later misses')}."


def _remedy(evidence: Evidence, request: dict[str, Any] | None, *, writes_back: bool) -> tuple[str, str | None]:
    if request is None or request["order"] == "plain":
        return "Do more work between one and the next.", None
    if (request["order"], request["scope"]) != (request["asked_order"], request["asked_scope"]):
        asked = f"{request['asked_order']} at {request['asked_scope']} scope"
        return f"The source asks only for {asked}, and the compiler made it stronger.", "as-requested"
    if not evidence.on_gpu:
        return "Only seq_cst costs anything here: see whether acq_rel is enough.", "order=acq_rel"
    if request["op"] == "fence" and writes_back:
        return "If the data that it publishes bypasses the cache, waiting for it is enough.", "cheap-fence"
    if request["scope"] == "system" and len(evidence.rows("SELECT DISTINCT device FROM launches")) > 1:
        return "Several devices take part, so it may need its scope: hand over more data each time.", None
    if request["scope"] == "system":
        return "Unless the host or a device that was not traced takes part, device scope is enough.", "scope=device"
    if request["scope"] == "device":
        return "If only one block takes part, block scope is enough.", "scope=block"
    return "See whether anything relies on this order.", "drop-fences" if request["op"] == "fence" else "order=relaxed"
