"""The fastest policy that adds no race, stale read or reordering."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from tracekit.analysis.advice.edits import edited_sites, source_edits
from tracekit.analysis.advice.foreign import polls_for_outsider
from tracekit.analysis.advice.offers import without_policy
from tracekit.analysis.advice.repair import Repaired, by_hand, cheapest_order, cheapest_repair, is_faulty
from tracekit.analysis.advice.speedup import Search
from tracekit.analysis.advice.trials import UNPROVEN, Chain, Trials, budget_for, is_only_doubted
from tracekit.analysis.findings.finding import MOSTLY, most_telling
from tracekit.runs.accept import Accepted
from tracekit.runs.replay import listed, machines_for, plan_jobs
from tracekit.store import DEFAULT_TRACE, AnyPath
from tracekit.store.run import Run, gain
from tracekit.store.runs import forget, run_table, stored_requests
from tracekit_replay.policies.parse import parse_policy
from tracekit_replay.progress import stage
from tracekit_schemas import BASELINE
from tracekit_schemas.vocabulary import Cause
from tracekit_schemas.words import counted, listing, percent

_PASSES = 8  # beside the baseline's two
_MOST_REFUSED = 3
_MINOR_SHARE = 0.01
_MOST_NAMED = 8
_OUTSIDER = (
    "The program polls data that nothing in the trace writes atomically. If the host or another device does, narrow "
    "a scope only where the code does not rely on that writer."
)


@dataclass(frozen=True, kw_only=True)
class ProposalStep:
    policy: str
    time_ns: float  # with this step and those before it
    speedup: float  # over the step before
    clear_change: bool
    edits: dict[str, str]  # what to change in the source, by language


@dataclass(frozen=True)
class Proposal:
    run: Run
    steps: list[ProposalStep]


@dataclass(frozen=True)
class Refusal:
    run: Run
    reason: str
    edits: dict[str, str]  # as a step's, where it is only unproven and the user may know better; otherwise empty


@dataclass(frozen=True, kw_only=True)
class Advice:
    machine: str
    summary: str
    policy: str  # the one to use: `fastest` if it gains clearly, or else `repair`, or else the baseline
    baseline: Run
    repair: Proposal | None  # the cheapest, where the baseline has a fault that a policy can mend
    # None unless it gains over half the model's error. Its steps follow the repair of races and stale reads, but not
    # that of what may be meant: a reordering, or a race of a GPU program that is fresh on its machine.
    fastest: Proposal | None
    refused: list[Refusal]  # clearly faster, but unsafe, unproven or unknown
    tried: int
    complete: bool  # false while it is under way, and where it ran out of passes with policies left to try


def advise(
    trace: AnyPath = DEFAULT_TRACE,
    machines: Sequence[str] = (),
    *,
    accept: Sequence[str] = (),
    jobs: int | None = None,
    cluster: str | None = None,
    passes: int | None = None,
    so_far: Callable[[Advice], None] = lambda _advice: None,
) -> list[Advice]:
    """For each machine. Of the runs that it tries, only those that it proposes stay in the trace.

    The faults at each WHERE in `accept` need no repair. The search for speed makes about `passes` timings and checks,
    by default fewer for a larger trace. `so_far` is given the advice whenever that changes.
    """
    wanted = plan_jobs(trace, [], machines_for(trace, machines), check=True, schedule="clock")
    trials = (Trials(job, Accepted(listed(accept)), jobs, cluster) for job in wanted)
    return [_searched(one, budget_for(one.job, _PASSES) if passes is None else passes, so_far) for one in trials]


def _searched(trials: Trials, passes: int, so_far: Callable[[Advice], None]) -> Advice:
    baseline = trials.baseline
    stored = {policy for policy, machine, _ in stored_requests(trials.trace) if machine.name == baseline.machine}
    with stage("looking for a repair"):
        mended = cheapest_repair(trials) if is_faulty(baseline) else None
        ordered = cheapest_order(trials, mended or ((), baseline)) or mended
    repair = ordered and Proposal(ordered[1], _steps(trials, (), ordered[0]))
    relies_on_machine = trials.machine.kind == "gpu" and baseline.visibility in ("fresh", "unproven")
    start = mended if mended and not relies_on_machine else ((), baseline)
    search = Search(trials, *start, budget=trials.passes + passes)
    search.on_gain = lambda: so_far(_advice(repair, start, search, ended=False))
    try:
        search.on_gain()
        with trials.spending("searching for speed", passes):
            search.improve()
    finally:
        advice = _advice(repair, start, search, ended=True)
        proposed = [proposal.run.policy for proposal in (advice.repair, advice.fastest) if proposal]
        forget(trials.trace, [run for run in search.kept if run.policy not in (*stored, *proposed)])
    for policy in proposed:
        trials.keep((policy,))
    return advice


def _advice(repair: Proposal | None, start: Repaired, search: Search, *, ended: bool) -> Advice:
    trials, best, error = search.trials, search.run, search.trials.machine.error
    clear = start[1].time_ns > best.time_ns * (1 + error)
    worth_measuring = start[1].time_ns > best.time_ns * (1 + error / 2)
    fastest = Proposal(best, _steps(trials, start[0], search.chain)) if worth_measuring else None
    refused = _refusals(search)
    chosen = fastest if clear else repair
    speed = _about_speed(start[1], search, clear) if ended or best != start[1] else "Nothing is known to be faster yet."
    doubted = next((refusal for refusal in refused if refusal.edits), None)
    sentences = [_about_faults(trials, repair), speed, _about_doubt(doubted)]
    sentences += _about_the_rest(start[1], search, clear=clear) if ended else ()
    return Advice(
        machine=best.machine,
        summary=" ".join(filter(None, sentences)),
        policy=(chosen.run if chosen else trials.baseline).policy,
        baseline=trials.baseline,
        repair=repair,
        fastest=fastest,
        refused=refused,
        tried=len(trials.tried),
        complete=ended and not search.cut_short,
    )


def _refusals(search: Search) -> list[Refusal]:
    """The fastest first, with a place kept for one that the user may be able to vouch for."""
    machine, best, found = search.trials.machine, search.run, []
    for policy, (run, reason) in sorted(search.refused.items(), key=lambda item: item[1][0].time_ns):
        if best.time_ns > run.time_ns * (1 + machine.error):
            edits = source_edits(policy, machine) if is_only_doubted(run, best) else {}
            found.append(Refusal(run, reason, edits))
    shown = found[:_MOST_REFUSED]
    doubted = [one for one in found if one.edits and not any(other.edits for other in shown)][:1]
    return [*shown[: _MOST_REFUSED - len(doubted)], *doubted]


def _steps(trials: Trials, start: Chain, chain: Chain) -> list[ProposalStep]:
    runs = trials.runs([chain[:length] for length in range(len(start), len(chain) + 1)], check=False)
    steps, before = [], runs[start].time_ns
    for length in range(len(start) + 1, len(chain) + 1):
        policy, time_ns = chain[length - 1], runs[chain[:length]].time_ns
        speedup, before = before / time_ns if time_ns else 1.0, time_ns
        clear, edits = trials.machine.is_clear(speedup), source_edits(policy, trials.machine)
        if where := _where(trials, policy):
            edits = {language: f"{where}, {edit}" for language, edit in edits.items()}
        steps.append(ProposalStep(policy=policy, time_ns=time_ns, speedup=speedup, clear_change=clear, edits=edits))
    return steps


def _where(trials: Trials, policy: str) -> str:
    """For a policy that does not say so itself."""
    if policy in ("pad", "split-fields"):
        return (data := _falsely_shared(trials)) and f"for {data}"
    term, *more = parse_policy(policy).terms
    sites = [] if more else edited_sites(trials.job, term)
    return f"at {listing(sites, _MOST_NAMED)}" if sites else ""


def _falsely_shared(trials: Trials) -> str:
    pairs = run_table(trials.trace, trials.baseline, "sharing").filter("is_false").sort("hits", "line", descending=True)
    pairs = pairs.filter(pl.col("hits").sum().over("symbol", "other_symbol") >= _MINOR_SHARE * pl.col("hits").sum())
    return listing((name for pair in pairs.select("symbol", "other_symbol").iter_rows() for name in pair), _MOST_NAMED)


def _about_faults(trials: Trials, repair: Proposal | None) -> str:
    baseline = trials.baseline
    if baseline.visibility == "stale":
        fault = f"The baseline {'races and can' if baseline.verdict == 'race' else 'can'} read stale data"
    elif baseline.verdict == "race":
        fault = "The baseline races" + ", though no read is stale on this machine" * (baseline.visibility == "fresh")
    elif cycles := trials.cycles(baseline):
        elsewhere = ", though not on this machine" if baseline.robust_on_machine else ""
        fault = f"The baseline's atomics can swap{elsewhere}: {cycles[0]['outcome']}"
    else:
        return "The trace cannot show whether the program is safe." if baseline.verdict == "unknown" else ""
    if repair is None:
        worst = trials.table(baseline, "races").sort("accesses", "request", descending=[True, False])["missing"]
        edit = by_hand(worst[0], trials.machine.kind) if len(worst) else ""
        return f"{fault}, and no policy repairs that: `tracekit check` says what is missing. {edit}".strip()
    if any(trials.faults(repair.run)):
        return f"{fault}. {repair.run.policy} repairs part of that: `tracekit check --policy` shows the rest."
    return f"{fault}. The cheapest repair is {repair.run.policy}."


def _about_speed(start: Run, search: Search, clear: bool) -> str:
    trials, run = search.trials, search.run
    if clear:
        cost = f"{gain(run)} against the baseline"
        if run.verdict == "safe" and run.visibility == "fresh":
            return f"The fastest safe policy is {run.policy}: {cost}."
        if conditions := trials.conditions(run):
            doubts = listing(conditions.values())
            return f"The fastest policy is {run.policy}: {cost}. See that the edit can be made, as {doubts}."
        if "unknown" in (run.verdict, run.visibility):
            return f"The fastest policy that leaves the order of accesses alone is {run.policy}: {cost}."
        return f"The fastest policy that adds no race, stale read or reordering is {run.policy}: {cost}."
    if run.policy != start.policy:
        return (
            f"Nothing helps clearly: the best, {run.policy}, gains {percent(start.time_ns / run.time_ns - 1)}, "
            f"which is within the model's error of {percent(trials.machine.error)}."
        )
    if not trials.tried:
        return "Nothing helps: no policy addresses what this program's time goes to."
    return f"Nothing makes it faster safely, of {counted(len(trials.tried), 'policy', 'policies')} tried."


def _about_doubt(refusal: Refusal | None) -> str:
    if refusal is None:
        return ""
    return f"{refusal.run.policy} would give {gain(refusal.run)}, but {refusal.reason.removeprefix(UNPROVEN)}."


def _about_the_rest(start: Run, search: Search, *, clear: bool) -> Iterator[str]:
    trace = search.trials.trace
    if "scope=" in search.run.policy and polls_for_outsider(trace):
        yield _OUTSIDER
    if not clear and (top := most_telling(search.findings)):
        launches = run_table(trace, start, "costs").filter(cause=int(Cause.LAUNCH))
        launch = float(launches["time_ns"].sum()) / start.time_ns
        if launch >= MOSTLY and top.kind != "launch":
            yield f"Launch overhead is {percent(launch)} of the time."
        which = "largest cost" if top is search.findings[0] else "largest avoidable cost"
        the = "The" if start.policy == BASELINE else "With the repair, the"
        yield f"{the} {which} is {percent(top.share or 0)} of the time. {top.title}."
        is_mended = top.try_policy is not None and top.try_policy in search.chain
        yield (top if is_mended else without_policy(top)).advice
    left = most_telling(search.findings_left) if clear else None
    if left and left.kind not in ("traffic", "arithmetic", "wait") and (left.share or 0) >= MOSTLY:
        yield f"One cost is then {percent(left.share or 0)} of the time. {left.title}. {without_policy(left).advice}"
    if search.cut_short:
        yield "The search stopped with policies left to try: give --passes N for a longer one."
