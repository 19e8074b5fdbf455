"""A finding offers a policy only once that has been replayed, gains, and adds no fault."""

from collections.abc import Sequence
from dataclasses import replace

from tracekit.analysis.advice.candidates import Candidate, Candidates
from tracekit.analysis.advice.trials import Trials, budget_for
from tracekit.analysis.findings.finding import SMALLEST_GAIN, Evidence, Finding
from tracekit.analysis.findings.traffic import FEWER_BYTES
from tracekit.store.run import Run
from tracekit_replay.policies.registry import BUILT_IN
from tracekit_schemas import BASELINE
from tracekit_schemas.words import sentence

_LARGE_SHARE = 0.1
_PASSES = 4  # every trace ends in an analysis, so that gets half of what `advise` does
_MOST_EACH = 4
_IN_A_LIBRARY = "It is in a library's kernel: change what that is given, call it less often, or write your own."
_SLIGHT = "That was not replayed, as it could gain little in this run."
_WITHOUT_POLICY = {
    "traffic": FEWER_BYTES,
    "false_sharing": "Lines of their own would end this, but gain nothing here, as other costs then set the pace.",
    "true_sharing": "Update it less often, or split it among the threads.",
    "cas_retries": "Let fewer threads compete for it at once.",
    "atomic": "Make fewer of them: combine updates, or do more work between one and the next.",
    "fence": "Do more work between one and the next.",
    "cache_flush": "Do more work between one and the next.",
}


def with_offers(findings: Sequence[Finding], evidence: Evidence, trials: Trials) -> list[Finding]:
    """The largest come first, and so get the replays. The user's own policies are left to `advise`."""
    candidates, offers = Candidates(evidence, findings, BUILT_IN), _Offers(trials, evidence.run)
    with trials.spending("trying suggestions", budget_for(trials.job, _PASSES)):
        return [
            replace(finding, advice=_IN_A_LIBRARY, try_policy=None)
            if finding.site in candidates.foreign and finding.kind != "occupancy"
            else offers.to(finding, candidates.of(finding))
            for finding in findings
        ]


def without_policy(finding: Finding) -> Finding:
    """With what is left to say once its own suggestion has failed."""
    advice = _WITHOUT_POLICY.get(finding.kind, finding.advice) if finding.try_policy else finding.advice
    return replace(finding, try_policy=None, advice=advice)


class _Offers:
    def __init__(self, trials: Trials, run: Run) -> None:
        self._trials, self._run, self._check = trials, run, trials.job.check
        self._start = () if run.policy == BASELINE else (run.policy,)
        self._budget = budget_for(trials.job, _PASSES)

    def to(self, finding: Finding, candidates: Sequence[Candidate]) -> Finding:
        trials, timed, failed = self._trials, dict[str, tuple[Run, Candidate]](), set[str]()
        for candidate in filter(self._may_gain, candidates):
            best = min((run.time_ns for run, _ in timed.values()), default=self._run.time_ns)
            # One that may yet be refused rules out no other.
            is_beaten = 1 - candidate.saving >= best / self._run.time_ns and all(map(trials.is_harmless, timed))
            # A cautious policy that gains spares the checks of bolder ones, most of which are races.
            is_beaten |= candidate.form.tried.by_site and any(not one.form.tried.by_site for _, one in timed.values())
            if is_beaten or len(timed) + len(failed) == _MOST_EACH or not self._affords(candidate):
                continue
            if (run := self._timed(candidate)) and self._run.time_ns > run.time_ns * SMALLEST_GAIN:
                timed[candidate.policy] = run, candidate
            else:
                failed.add(candidate.policy)
        for rank, (run, candidate) in enumerate(self._best_first(list(timed.values()))):
            if (not rank or self._affords(candidate)) and (offered := self._offered(finding, candidate, run)):
                return offered
            failed.add(candidate.policy)
        if finding.try_policy in failed:
            return self._hidden(finding, candidates) or without_policy(finding)
        is_slight = finding.try_policy and not any(one.saving > 1 - 1 / SMALLEST_GAIN for one in candidates)
        return replace(finding, try_policy=None, advice=f"{finding.advice} {_SLIGHT}" if is_slight else finding.advice)

    def _hidden(self, finding: Finding, candidates: Sequence[Candidate]) -> Finding | None:
        """Contended lines hide each other's cost. So the padding that ends one's is kept, to be joined with others."""
        own = next(one for one in candidates if one.policy == finding.try_policy)
        if finding.kind != "false_sharing" or (finding.share or 0) < _LARGE_SHARE or not (run := self._timed(own)):
            return None
        before, after = (one.counters["false_sharing_hits"] for one in (self._run, run))
        if 10 * after >= before or self._run.time_ns > run.time_ns * SMALLEST_GAIN:
            return None
        return self._offered(finding, replace(own, advice=without_policy(finding).advice), run)

    def _may_gain(self, candidate: Candidate) -> bool:
        can_be_judged = self._check or self._trials.is_harmless(candidate.policy)
        return can_be_judged and (1 - candidate.saving) * SMALLEST_GAIN < 1

    def _affords(self, candidate: Candidate) -> bool:
        return self._trials.knows((*self._start, candidate.policy)) or self._trials.passes + self._check < self._budget

    def _timed(self, candidate: Candidate) -> Run | None:
        if not self._trials.can_change(self._start, candidate.policy):
            return None
        return self._trials.run((*self._start, candidate.policy), check=False)

    def _best_first(self, timed: list[tuple[Run, Candidate]]) -> list[tuple[Run, Candidate]]:
        """Of near equals the earliest goes first."""
        fastest = min((run.time_ns for run, _ in timed), default=0)
        return sorted(timed, key=lambda pair: max(pair[0].time_ns, fastest * SMALLEST_GAIN))

    def _offered(self, finding: Finding, candidate: Candidate, timed: Run) -> Finding | None:
        trials, advice, verdict = self._trials, candidate.advice or finding.advice, None
        if self._check:
            before, run = (trials.run(chain, check=True) for chain in (self._start, (*self._start, candidate.policy)))
            if not before or not run or trials.objection(before, candidate.policy, run, on_condition=True):
                return None
            doubts = [doubt for doubt in trials.conditions(run).values() if doubt not in before.doubts]
            advice, verdict = " ".join([advice, *map(sentence, dict.fromkeys(doubts))]), run.verdict
        speedup = self._run.time_ns / timed.time_ns
        return replace(finding, advice=advice, try_policy=candidate.policy, try_speedup=speedup, try_verdict=verdict)
