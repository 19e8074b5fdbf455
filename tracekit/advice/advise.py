"""The fastest policy that adds no race and no stale read."""

from collections.abc import Sequence
from dataclasses import dataclass

from tracekit.advice.edits import source_edits
from tracekit.advice.repair import cheapest_repair, is_faulty
from tracekit.advice.speedup import Search
from tracekit.advice.trials import Chain, Trials
from tracekit.analysis.findings.finding import listing
from tracekit.runs.replay import listed
from tracekit.runs.run import Run
from tracekit.runs.stored import run_table
from tracekit.store import DEFAULT_TRACE, AnyPath
from tracekit.wording import counted, gain, percent

_MOST_REFUSED = 3
_MOST_NAMED = 8


@dataclass(frozen=True, kw_only=True)
class Step:
    policy: str
    time_ns: float  # with this step and those before it
    speedup: float  # over the step before
    clear_change: bool
    edits: dict[str, str]  # what to change in the source, by language


@dataclass(frozen=True)
class Proposal:
    run: Run
    steps: list[Step]


@dataclass(frozen=True)
class Refusal:
    run: Run
    reason: str


@dataclass(frozen=True, kw_only=True)
class Advice:
    machine: str
    summary: str
    policy: str  # the one to use: `fastest` if it gains clearly, or else `repair`, or else the baseline
    baseline: Run
    repair: Proposal | None  # the cheapest, where the baseline has a race or a stale read that a policy can mend
    # None unless it gains over half the model's error. Its steps follow the repair's, except where a GPU program races
    # by the book and is fresh on its machine: tuned libraries choose to do that, so there they start from the baseline.
    fastest: Proposal | None
    refused: list[Refusal]  # clearly faster, but unsafe, unproven or unknown
    tried: int


def advise(
    trace: AnyPath = DEFAULT_TRACE, machines: Sequence[str] = (), *, jobs: int | None = None, cluster: str | None = None
) -> list[Advice]:
    """For each machine. Of the runs that it tries, only those that it proposes stay in the trace."""
    advice = []
    for spec in [[spec] for spec in dict.fromkeys(listed(machines))] or [[]]:
        trials, kept = Trials(trace, spec, jobs, cluster), []
        try:
            advice.append(_advice(trials))
            kept = [proposal.run.policy for proposal in (advice[-1].repair, advice[-1].fastest) if proposal]
        finally:
            trials.forget_all_but(kept)
    return advice


def _advice(trials: Trials) -> Advice:
    baseline, error = trials.baseline, trials.machine.error
    mended = cheapest_repair(trials) if is_faulty(baseline) else None
    repair = mended and Proposal(mended[1], _steps(trials, (), mended[0]))
    relies_on_machine = trials.machine.kind == "gpu" and baseline.visibility == "fresh"
    start, start_run = mended if mended and not relies_on_machine else ((), baseline)
    search = Search(trials, start, start_run)
    search.improve()
    clear = start_run.time_ns > search.run.time_ns * (1 + error)
    worth_measuring = start_run.time_ns > search.run.time_ns * (1 + error / 2)
    fastest = Proposal(search.run, _steps(trials, start, search.chain)) if worth_measuring else None
    best = search.run
    refused = sorted((Refusal(*found) for found in search.refused.values()), key=lambda refusal: refusal.run.time_ns)
    chosen = fastest if clear else repair
    return Advice(
        machine=baseline.machine,
        summary=" ".join(filter(None, [_about_faults(trials, repair), _about_speed(trials, start_run, search, clear)])),
        policy=(chosen.run if chosen else baseline).policy,
        baseline=baseline,
        repair=repair,
        fastest=fastest,
        refused=[refusal for refusal in refused if best.time_ns > refusal.run.time_ns * (1 + error)][:_MOST_REFUSED],
        tried=len(trials.tried),
    )


def _steps(trials: Trials, start: Chain, chain: Chain) -> list[Step]:
    runs = trials.runs([chain[:length] for length in range(len(start), len(chain) + 1)], check=False)
    steps, before = [], runs[start].time_ns
    for length in range(len(start) + 1, len(chain) + 1):
        policy, time_ns = chain[length - 1], runs[chain[:length]].time_ns
        speedup, before = before / time_ns if time_ns else 1.0, time_ns
        clear, edits = trials.machine.is_clear(speedup), source_edits(policy, trials.machine)
        if policy in ("pad", "split-fields") and (data := _falsely_shared(trials)):
            edits = {language: f"for {data}, {edit}" for language, edit in edits.items()}
        steps.append(Step(policy=policy, time_ns=time_ns, speedup=speedup, clear_change=clear, edits=edits))
    return steps


def _falsely_shared(trials: Trials) -> str:
    pairs = run_table(trials.trace, trials.baseline, "sharing").filter("is_false").sort("hits", "line", descending=True)
    return listing((name for pair in pairs.select("symbol", "other_symbol").iter_rows() for name in pair), _MOST_NAMED)


def _about_faults(trials: Trials, repair: Proposal | None) -> str:
    baseline = trials.baseline
    if not is_faulty(baseline):
        return "The trace cannot show whether the program is safe." if baseline.verdict == "unknown" else ""
    if baseline.visibility != "stale":
        fault = "The baseline races" + (", though no read is stale on this machine" * (baseline.visibility == "fresh"))
    else:
        fault = f"The baseline {'races and ' * (baseline.verdict == 'race')}can read stale data"
    if repair is None:
        return f"{fault}, and no policy repairs that: `tracekit check` says what is missing."
    if is_faulty(repair.run):
        return f"{fault}. {repair.run.policy} repairs part of that: `tracekit check --policy` shows the rest."
    return f"{fault}. The cheapest repair is {repair.run.policy}."


def _about_speed(trials: Trials, start: Run, search: Search, clear: bool) -> str:
    run = search.run
    if clear:
        cost = f"{gain(run)} against the baseline"
        if run.verdict == "safe" and run.visibility == "fresh":
            return f"The fastest safe policy is {run.policy}: {cost}."
        if "unknown" in (run.verdict, run.visibility):
            return f"The fastest policy that leaves the order of accesses alone is {run.policy}: {cost}."
        return f"The fastest policy that adds no race and no stale read is {run.policy}: {cost}."
    if run.policy != start.policy:
        return (
            f"Nothing helps clearly: the best, {run.policy}, gains {percent(start.time_ns / run.time_ns - 1)}, "
            f"which is within the model's error of {percent(trials.machine.error)}."
        )
    if not trials.tried:
        return "Nothing helps: no policy addresses what this program's time goes to."
    return f"Nothing makes it faster safely, of {counted(len(trials.tried), 'policy', 'policies')} tried."
