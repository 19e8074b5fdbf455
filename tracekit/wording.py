"""Figures and verdicts as people read them."""

from collections.abc import Mapping, Sequence
from typing import Any

from tracekit.runs.run import BASELINE, Run

RUN_COLUMNS = ("policy", "time", "speed-up", "bottleneck", "verdict", "visibility")
MEASURED_COLUMNS = ("launch", "counter", "measured", "modelled")
_MAIN_COUNTERS = {
    "false_sharing_hits": "false-sharing hits",
    "true_sharing_hits": "true-sharing hits",
    "cas_retries": "CAS retries",
    "l2_writebacks": "L2 write-backs",
    "l2_invalidates": "L2 invalidates",
    "l1_invalidates": "L1 invalidates",
    "l1_misses": "L1 misses",
    "dram_read_bytes": "DRAM reads",
    "dram_write_bytes": "DRAM writes",
    "link_bytes": "link traffic",
}


def duration(nanoseconds: float) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6), ("us", 1e3)):
        if abs(nanoseconds) >= size * 0.9995:
            return f"{_three_figures(nanoseconds / size)} {unit}"
    return f"{_three_figures(nanoseconds)} ns"


def byte_size(count: float) -> str:
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if abs(count) >= size:
            return f"{_three_figures(count / size)} {unit}"
    return f"{count:.0f} B"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def percent(share: float) -> str:
    return "under 1%" if 0 < share < 0.005 else f"{share:.0%}"


def _three_figures(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def gain(run: Run) -> str:
    """A speed-up within the model's error is not shown as one."""
    if run.policy == BASELINE:
        return ""
    return speedup_words(run.speedup, run.clear_change)


def speedup_words(speedup: float, clear_change: bool) -> str:
    return f"{_three_figures(speedup)}x" if clear_change else "no clear change"


def verdict_words(run: Run) -> str:
    return _whose(run, run.verdict, "race", run.added_races)


def visibility_words(run: Run) -> str:
    return _whose(run, run.visibility, "stale", run.added_stale_reads)


def _whose(run: Run, answer: str, fault: str, added: int) -> str:
    if answer != fault or run.policy == BASELINE:
        return answer
    return f"{answer} (new)" if added else f"{answer} (as before)"


def counter_changes(run: Run, baseline: Run) -> list[str]:
    """The main counters that moved by a twentieth or more."""
    changes = []
    for counter, label in _MAIN_COUNTERS.items():
        before, after = baseline.counters[counter], run.counters[counter]
        if abs(after - before) * 20 >= max(before, 1):
            show = byte_size if counter.endswith("_bytes") else "{:,}".format
            changes.append(f"{label} {show(before)} to {show(after)}")
    return changes + ([f"adds {byte_size(run.bytes_added)}"] if run.bytes_added else [])


def sentence(clause: str) -> str:
    """It may start with a name from a trace, whose letter case must stay."""
    first = clause.partition(" ")[0]
    return (
        (first.capitalize() if first.isalpha() and first.islower() else first) + clause[len(first) :].rstrip(".") + "."
    )


def how_much(time_ns: float | None, share: float | None) -> str:
    return "" if time_ns is None or share is None else f"It costs {percent(share)} of the time ({duration(time_ns)})."


def run_summary(run: Run) -> str:
    change = "" if run.policy == BASELINE else f" ({gain(run)})"
    return (
        f"{run.policy} on {run.machine}: {duration(run.time_ns)}{change}, bottleneck {run.bottleneck}, "
        f"verdict {verdict_words(run)}, visibility {visibility_words(run)}"
    )


def run_cells(run: Run) -> tuple[str, ...]:
    return run.policy, duration(run.time_ns), gain(run), run.bottleneck, verdict_words(run), visibility_words(run)


def caveat_lines(runs: Sequence[Run]) -> list[str]:
    """Each once, with the policies that it belongs to unless it names them or the baseline has it too."""
    lines = []
    for caveat in dict.fromkeys(caveat for run in runs for caveat in run.caveats):
        policies = list(dict.fromkeys(run.policy for run in runs if caveat in run.caveats))
        plain = BASELINE in policies or all(policy in caveat for policy in policies)
        lines.append(caveat if plain else f"({', '.join(policies)}) {caveat}")
    return lines


def measured_cells(row: Mapping[str, Any]) -> tuple[str, ...]:
    show = duration if row["counter"] == "time_ns" else "{:,.0f}".format
    figures = ("" if row[side] is None else show(row[side]) for side in ("measured", "modelled"))
    return row["kernel"] if row["launch"] is None else str(row["launch"]), row["counter"], *figures
