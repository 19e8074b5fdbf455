"""Loads and stores that are served from far away."""

from collections.abc import Iterator
from typing import Any

from tracekit.analysis.findings.costs import costly_sites, located
from tracekit.analysis.findings.finding import Evidence, Finding, at, listing, of_data, place
from tracekit.wording import byte_size, counted, percent

SECTOR_BYTES = 32
_LEVELS = {"l1": "L1", "l2": "L2", "l3": "the last-level cache", "dram": "DRAM", "link": "another device"}
_PLURALS = {"cas": "CAS operations", "prefetch": "prefetches", "flush": "flushes"}


def memory_traffic(evidence: Evidence) -> Iterator[Finding]:
    # Every access passes through a CPU's L1, so its cost there says nothing.
    levels = [level for level in _LEVELS if level != "l1" or evidence.on_gpu]
    for cost in costly_sites(evidence, *levels):
        what = _PLURALS.get(cost["op"], f"{cost['op']}s") + of_data("of", cost["symbols"])
        advice, policy = _remedy(evidence, cost)
        level = (
            "a cache behind another L3" if cost["cause"] == "link" and not evidence.on_gpu else _LEVELS[cost["cause"]]
        )
        yield evidence.finding(
            cost["time_ns"],
            kind="traffic",
            title=f"Memory: {what} at {place(cost['site'])} wait for {level}",
            why=_figures(evidence, cost),
            advice=advice,
            try_policy=policy and at(policy, cost["site"]),
            **located(evidence, cost, "site_counters"),
        )


def _figures(evidence: Evidence, cost: dict[str, Any]) -> str:
    parts = []
    if not evidence.on_gpu and cost["l1_misses"]:
        parts.append(f"miss L1 {counted(cost['l1_misses'], 'time')}")
    if evidence.on_gpu and cost["l1_load_sectors"]:
        hits = percent(cost["l1_load_hit_sectors"] / cost["l1_load_sectors"])
        parts.append(f"load {counted(cost['l1_load_sectors'], 'sector')} ({hits} from L1)")
    if evidence.on_gpu and cost["l1_store_sectors"]:
        parts.append(f"store {counted(cost['l1_store_sectors'], 'sector')}")
    moves = {
        "dram_read_bytes": "read {} from DRAM",
        "dram_write_bytes": "write {} to DRAM",
        "link_bytes": "send {} over links",
    }
    parts += [words.format(byte_size(cost[counter])) for counter, words in moves.items() if cost[counter]]
    return f"They {listing(parts, 5)}." if parts else "They queue behind other accesses."


def _remedy(evidence: Evidence, cost: dict[str, Any]) -> tuple[str, str | None]:
    asked = evidence.asked_at(cost["site"], cost["op"])
    streams = asked["hint"].str.contains("streaming").any()
    if evidence.on_gpu and cost["l1_load_requests"] and len(asked):
        lanes = evidence.machine.integer("warp_size")
        needed = max(1.0, max(asked["size"]) * lanes / SECTOR_BYTES)
        touched = cost["l1_load_sectors"] / cost["l1_load_requests"]
        if touched >= 2 * needed:
            return (
                f"A warp touches {touched:.3g} sectors where {needed:.3g} would do: "
                "let neighbouring lanes read neighbouring addresses."
            ), None
    if cost["op"] == "store" and not streams and cost["cause"] in ("dram", "l3", "l2"):
        return "If nothing reads this data soon, streaming stores keep it from evicting what is reused.", "nt-stores"
    if cost["op"] == "load" and asked["hint"].is_not_null().any() and cost["cause"] == "l2":
        return "The hints keep this data out of L1: see whether it is reused.", "cached"
    if evidence.run.bottleneck == "latency" and cost["op"] == "load":
        return "No bandwidth is near its limit, so have more loads in flight: unroll, widen or prefetch.", None
    if evidence.on_gpu and cost["op"] == "load" and cost["cause"] == "dram" and not streams:
        return "If this data is read once, streaming loads leave the cache to what is reused.", "nt-loads"
    return "Move fewer bytes, or use them again while they are still cached.", None
