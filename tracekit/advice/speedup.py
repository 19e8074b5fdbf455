"""The search for speed: time every candidate, then add those that help, best first, checking each."""

from dataclasses import dataclass, field

from tracekit.advice.candidates import candidates
from tracekit.advice.trials import Chain, Trials, label
from tracekit.analysis.analyze import analyze
from tracekit.runs.run import Run
from tracekit_replay.policies.apply import UNPROVEN
from tracekit_replay.policies.parse import parse_policy

# The second round sees the findings that the first one's gains uncovered.
_CANDIDATES_BY_ROUND = (12, 6)
_SMALLEST_STEP = 1.02
_EACH_HIDES_THE_OTHERS = {"pad", "native-atomics", "as-requested"}
# These cannot add a race or a stale read to any program, so they are safe to advise where a trace shows neither.
_HARMLESS = {"pad", "split-fields", "no-prefetch", "nt-loads", "native-atomics"}


@dataclass
class Search:
    trials: Trials
    chain: Chain
    run: Run  # of `chain`, checked
    refused: dict[str, tuple[Run, str]] = field(default_factory=dict)  # by the policy that was added, with the reason

    def improve(self) -> None:
        for most in _CANDIDATES_BY_ROUND:
            start = self.chain
            findings = analyze(self.trials.trace, label(start), self.trials.machines, check=False).findings
            fresh = [
                policy
                for policy in candidates(self.trials.trace, findings, self.trials.machine)
                if policy not in self.refused and not self._has(policy)
            ]
            timed = self.trials.runs([(*start, policy) for policy in fresh[:most]], check=False)
            helpful = {chain[-1]: run.time_ns for chain, run in timed.items() if self._gains(run)}
            while helpful:
                # Of near equals the earliest goes first: it is the findings' own suggestion, or the simpler edit.
                good_enough = min(helpful.values()) * _SMALLEST_STEP
                policy = next(policy for policy, time_ns in helpful.items() if time_ns <= good_enough)
                del helpful[policy]
                self._try(policy)
            self._try_together(
                [policy for policy in fresh[:most] if policy.partition("@")[0] in _EACH_HIDES_THE_OTHERS]
            )
            if self.chain == start:
                return

    def _try_together(self, policies: list[str]) -> None:
        """While one contended line sets the pace, mending another gains nothing. Those not needed are left out."""
        together = tuple(
            p for p in policies if not self._has(p) and ("@" not in p or p.partition("@")[0] not in policies)
        )
        best = self.trials.run((*self.chain, *together), check=False) if len(together) > 1 else None
        if best is None or not self._gains(best):
            return
        for policy in together:
            fewer = tuple(other for other in together if other != policy)
            run = self.trials.run((*self.chain, *fewer), check=False)
            together = fewer if run and run.time_ns < best.time_ns * _SMALLEST_STEP else together
        self._try(*together)

    def _try(self, *policies: str) -> None:
        chain = (*self.chain, *policies)
        if any(map(self._has, policies)) or not self._gains(self.trials.run(chain, check=False)):
            return
        if run := self.trials.run(chain, check=True):
            if reason := self._objection(label(policies), run):
                self.refused[label(policies)] = run, reason
            else:
                self.chain, self.run = chain, run

    def _has(self, policy: str) -> bool:
        return policy in self.chain or policy.partition("@")[0] in self.chain

    def _gains(self, run: Run | None) -> bool:
        return run is not None and run.time_ns * _SMALLEST_STEP < self.run.time_ns

    def _objection(self, policy: str, run: Run) -> str | None:
        names, before = {term.name for term in parse_policy(policy).terms}, self.run
        (races, stale_reads), (had_races, had_stale_reads) = self.trials.faults(run), self.trials.faults(before)
        if run.added_races > before.added_races or races > had_races:
            return "it adds a race"
        if run.added_stale_reads > before.added_stale_reads or stale_reads > had_stale_reads:
            return "it lets a reader see stale data"
        # Where a program races by the book and relies on its machine, draining keeps all that the machine promises.
        relies_on_machine = (run.verdict, run.visibility) == ("race", "fresh") and "cheap-fence" in names
        doubts = [caveat for caveat in run.caveats if UNPROVEN in caveat and caveat not in before.caveats]
        if doubts and not relies_on_machine:
            return f"it is unproven: {doubts[0].partition(UNPROVEN)[2].rstrip('.')}"
        if names <= _HARMLESS | ({"nt-stores"} if self.trials.machine.kind == "gpu" else set()):
            return None
        if "unknown" in (run.verdict, run.visibility):
            return "the trace cannot show whether it is safe"
        # A fault that is there already would hide a second cause of it.
        if run.visibility == "stale" or (run.verdict == "race" and self.trials.machine.kind == "cpu"):
            return "it cannot be judged until the baseline is repaired"
        return None
