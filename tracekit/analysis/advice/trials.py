"""The replays of one search, on one machine. None is stored unless it is kept."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from tracekit.analysis.faults import fault_views
from tracekit.analysis.findings.finding import facts_of
from tracekit.analysis.reorderings import Cycle, cycles_of
from tracekit.runs.accept import Accepted
from tracekit.runs.compute import planned
from tracekit.runs.job import Job
from tracekit.runs.replay import Judged, judge_jobs, policy_labels
from tracekit.store.run import Run
from tracekit.store.trace import read_manifest
from tracekit_replay.policies.parse import parse_policy
from tracekit_replay.policies.registry import declared, policy_name
from tracekit_replay.progress import Advance, stage
from tracekit_schemas import BASELINE
from tracekit_schemas.errors import TracekitError

# Policies in the order in which they apply. One that makes sense only as a whole, such as `a+b`, is one item.
Chain = tuple[str, ...]

UNPROVEN = "it is unproven: "
_LARGE = 1_000_000  # accesses, from which a replay takes long enough to count
_MOST_LEEWAY = 10


class FaultCounts(NamedTuple):
    races: int  # this and the next count accesses
    stale_reads: int
    swaps: int  # pairs, once for each cycle


def label(chain: Chain) -> str:
    return policy_labels(["+".join(chain) or BASELINE])[-1]


def is_only_doubted(run: Run, before: Run) -> bool:
    """Whether no fault is found that `before` lacks, though one execution cannot vouch for the run."""
    adds = run.added_races > before.added_races or run.added_stale_reads > before.added_stale_reads
    return not adds and len(run.doubts) > len(before.doubts)


def budget_for(job: Job, passes: int) -> int:
    """So many passes over a large trace, and more over a smaller one. Counting them keeps the result repeatable."""
    lanes = job.machine.integer("warp_size") if job.machine.kind == "gpu" else 1
    return int(passes * min(max(_LARGE / max(read_manifest(job.trace)["rows"] * lanes, 1), 1), _MOST_LEEWAY))


class Trials:
    """`job` gives the trace, the machine and the schedule. A timing is one pass over the trace, and a check another."""

    def __init__(self, job: Job, accepted: Accepted, jobs: int | None = None, cluster: str | None = None) -> None:
        self.trace, self.machine, self.job = job.trace, job.machine, job.baseline
        self._accepted, self._jobs, self._cluster = accepted, jobs, cluster
        self._timed: dict[str, Run] = {}
        self._checked: dict[str, Judged] = {}
        self.passes = 0
        self._advance: Advance = lambda _passes: None
        self._replay([], check=job.check)
        self.baseline = self._timed[BASELINE]

    @property
    def tried(self) -> set[str]:
        return set(self._timed) - {BASELINE}

    @contextmanager
    def spending(self, description: str, passes: int) -> Iterator[None]:
        """A stage of progress, for a search that makes about so many passes at most."""
        with stage(description, passes) as self._advance:
            yield
        self._advance = lambda _passes: None

    def runs(self, chains: Sequence[Chain], *, check: bool) -> dict[Chain, Run]:
        """A candidate that cannot be replayed, say because it deadlocks, is left out."""
        known = self._checked if check else self._timed
        if missing := [name for name in dict.fromkeys(map(label, chains)) if name not in known]:
            try:
                self._replay(missing, check=check)
            except TracekitError as error:
                if self._cluster is not None:
                    raise
                if len(missing) > 1:
                    return {chain: run for one in chains for chain, run in self.runs([one], check=check).items()}
                logging.getLogger("tracekit").warning("%s is left out: %s", missing[0], error)
        return {chain: self._timed[label(chain)] for chain in chains if label(chain) in known}

    def run(self, chain: Chain, *, check: bool) -> Run | None:
        return self.runs([chain], check=check).get(chain)

    def knows(self, chain: Chain, *, checked: bool = False) -> bool:
        """Whether the run would take no further pass."""
        return label(chain) in (self._checked if checked else self._timed)

    def can_change(self, start: Chain, policy: str) -> bool:
        """Whether some term of the policy changes what the machine does, which is known without a replay."""
        try:
            idle = planned(replace(self.job, policy=label((*start, policy)))).idle
        except TracekitError:
            return False  # its WHERE names something that the policies before it have made
        return any(str(term) not in idle for term in parse_policy(policy).terms)

    def keep(self, chain: Chain) -> Judged:
        """Stores the run, which takes no second replay."""
        wanted = [replace(self.job, policy=policy) for policy in policy_labels([label(chain)])]
        return judge_jobs(wanted, self._accepted, jobs=self._jobs, cluster=self._cluster)[-1]

    def table(self, run: Run, name: str) -> pl.DataFrame:
        """One of a checked run's SAFETY tables, without what is accepted."""
        return self._checked[run.policy].tables[name].filter(~pl.col("accepted"))

    def cycles(self, run: Run) -> list[Cycle]:
        """Likewise."""
        return cycles_of(fault_views([self._checked[run.policy]])["reorderings"].filter(~pl.col("accepted")), run)

    def faults(self, run: Run) -> FaultCounts:
        races, stale_reads = (int(self.table(run, name)["accesses"].sum()) for name in ("races", "stale_reads"))
        return FaultCounts(races, stale_reads, int(self.table(run, "reorderings")["swaps"].sum()))

    def conditions(self, run: Run) -> dict[str, str]:
        """By term, the doubts that are about what the program means, and not about the order of its accesses."""
        return planned(replace(self.job, policy=run.policy)).doubts if run.doubts and run.policy != BASELINE else {}

    def objection(self, before: Run, policy: str, run: Run, *, on_condition: bool = False) -> str | None:
        """Why the policy may not be added. Both runs are checked. `on_condition` lets any of `conditions` pass."""
        added = [declared(term.name) for term in parse_policy(policy).terms]
        faults, had = self.faults(run), self.faults(before)
        if run.added_races > before.added_races or faults.races > had.races:
            return "it adds a race"
        if run.added_stale_reads > before.added_stale_reads or faults.stale_reads > had.stale_reads:
            return "it lets a reader see stale data"
        relies_on_machine = (run.verdict, run.visibility) in (("race", "fresh"), ("race", "unproven"))
        passing = [
            doubt
            for term, doubt in self.conditions(run).items()
            if on_condition or declared(policy_name(term)).doubts_only_the_edit
        ]
        # A later term's doubt may be in the very same words as an earlier one's.
        doubts = [doubt for doubt in Counter(run.doubts) - Counter(before.doubts) if doubt not in passing]
        if doubts and not (relies_on_machine and any(term.keeps_visibility for term in added)):
            return UNPROVEN + doubts[0]
        if run.added_reorderings > before.added_reorderings:
            return f"it lets atomics swap: {self.cycles(run)[0]['outcome']}"
        return None if self.is_harmless(policy) else self.hidden_faults(run)

    def is_harmless(self, policy: str) -> bool:
        facts = facts_of(self.machine)
        return all(facts.intersection(declared(term.name).harmless_on) for term in parse_policy(policy).terms)

    def hidden_faults(self, run: Run) -> str | None:
        if "unknown" in (run.verdict, run.visibility):
            return "the trace cannot show whether it is safe"
        # A fault that is there already would hide a second cause of it.
        if run.visibility == "stale" or (run.verdict == "race" and self.machine.kind == "cpu"):
            return "it cannot be judged until the baseline is repaired"
        return None

    def _replay(self, policies: Sequence[str], *, check: bool) -> None:
        wanted = [replace(self.job, policy=policy, check=check) for policy in (BASELINE, *policies)]
        for one in judge_jobs(wanted, self._accepted, jobs=self._jobs, cluster=self._cluster, keep=not policies):
            policy = one.run.policy
            if policy != BASELINE:
                # Clearing a weakening is a search of its own.
                passes = (policy not in self._timed) + check * (1 + bool(planned(one.job).weakenings))
                self.passes += passes
                self._advance(passes)
            if check:
                self._checked[policy] = one
            if check or policy not in self._checked:
                self._timed[policy] = one.run
