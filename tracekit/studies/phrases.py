"""Wording that the cases share."""

from collections.abc import Iterable

from tracekit.studies.results import StudyRun


def ratio(value: float) -> str:
    return f"{value:,.0f}x" if value >= 20 else f"{value:.1f}x" if value >= 2 else f"{value:.2f}x"


def change(run: StudyRun) -> str:
    """A predicate: how it compares with the first run of its table."""
    if not run.clear_change:
        return f"makes no clear change ({ratio(run.speedup)})"
    return f"is {ratio(run.speedup)} as fast" if run.speedup > 1 else f"takes {ratio(1 / run.speedup)} as long"


def listing(words: Iterable[str]) -> str:
    *most, last = list(words) or ["none"]
    return f"{', '.join(most)} and {last}" if most else last


def by_machine(runs: Iterable[StudyRun]) -> str:
    """Their visibility, as in `fresh on mi300x and stale on mi300x-cpx`."""
    machines: dict[str, list[str]] = {}
    for run in runs:
        machines.setdefault(run.visibility, []).append(run.machine)
    return listing(f"{visibility} on {listing(names)}" for visibility, names in machines.items())
