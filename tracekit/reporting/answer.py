"""The report's opening: what costs most, what to change, the expected gain, and whether it is safe."""

from collections.abc import Sequence

from tracekit.analysis.findings.finding import Finding
from tracekit.runs.run import Run
from tracekit.wording import duration, gain, percent


def answer(findings: Sequence[Finding], baseline: Run | None, what_ifs: Sequence[Run]) -> str:
    cost = next((finding for finding in findings if finding.share is not None), None)
    sentences = ["No site stands out."]
    if cost is not None and cost.share is not None:
        where = f" on {baseline.machine}" if baseline else ""
        claim = cost.title.partition(": ")[2] or cost.title
        sentences = [f"The largest cost, {percent(cost.share)} of the time{where}, is that {claim}."]
    if baseline is None:
        opening = f"{findings[0].title}." if findings else sentences[0]
        return f"{opening} These are samples, which can neither price a change nor show that it is safe."
    return " ".join([*sentences, _change(baseline, what_ifs), *_hazard(baseline, what_ifs)])


def adds_a_hazard(run: Run) -> bool:
    return run.added_races + run.added_stale_reads > 0


def is_unsafe(run: Run) -> bool:
    return run.verdict == "race" or run.visibility == "stale"


def _change(baseline: Run, what_ifs: Sequence[Run]) -> str:
    gains = [run for run in what_ifs if run.clear_change and run.speedup > 1]
    if not gains:
        return "No change that was tried is a clear gain." if what_ifs else "No policy addresses it."
    best = min(gains, key=lambda run: (adds_a_hazard(run), run.verdict == "unproven", run.time_ns))
    times = f"{duration(baseline.time_ns)} to {duration(best.time_ns)}"
    return f"With {best.policy} the model expects {gain(best)} ({times}), {_safety(best)}."


def _safety(run: Run) -> str:
    if adds_a_hazard(run):
        return f"but that is not safe: it adds {'a race' if run.added_races else 'a stale read'}"
    if is_unsafe(run):
        return "and it adds no race" + (" and no stale read" if run.visibility != "unknown" else "")
    if run.verdict == "unproven":
        return "but one execution cannot prove that it is safe"
    if run.verdict == "unknown":
        return "but this trace cannot show whether that is safe"
    return "and it is safe" if run.visibility == "fresh" else "and it has no race, though stale reads are not ruled out"


def _hazard(baseline: Run, what_ifs: Sequence[Run]) -> list[str]:
    if not is_unsafe(baseline):
        return []
    if baseline.visibility == "stale":
        fault = "The program as traced can read stale data" + (" and has a race" if baseline.verdict == "race" else "")
    else:
        fault = "The program as traced has a race by the memory model"
        fault += f", though no read can be stale on {baseline.machine}" if baseline.visibility == "fresh" else ""
    repairs = [run for run in what_ifs if run.verdict == "safe" and run.visibility == "fresh"]
    return [f"{fault}; {min(repairs, key=lambda run: run.time_ns).policy} repairs that." if repairs else f"{fault}."]
