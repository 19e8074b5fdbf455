"""The replays of one search, on one machine."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace

from tracekit.runs.replay import machines_for, replay
from tracekit.runs.run import BASELINE, Run
from tracekit.runs.stored import forget, run_table, stored_requests
from tracekit.store import AnyPath
from tracekit_schemas.effects import SAFETY
from tracekit_schemas.errors import TracekitError

# Policies in the order in which they apply. One that makes sense only as a whole, such as `a+b`, is one item.
Chain = tuple[str, ...]


def label(chain: Chain) -> str:
    return "+".join(chain) or BASELINE


class Trials:
    def __init__(self, trace: AnyPath, machines: Sequence[str], jobs: int | None, cluster: str | None) -> None:
        self.trace, self.machines, self._jobs, self._cluster = trace, machines, jobs, cluster
        self.machine = machines_for(trace, machines)[0]
        self._stored = {policy for policy, machine, _ in stored_requests(trace) if machine.name == self.machine.name}
        self.baseline = replay(trace, (), machines, jobs=jobs, cluster=cluster)[0]
        self.tried: set[str] = set()

    def runs(self, chains: Sequence[Chain], *, check: bool) -> dict[Chain, Run]:
        """A candidate that cannot be replayed, say because it deadlocks, is left out."""
        labels = [label(chain) for chain in chains]
        self.tried |= set(labels) - {BASELINE}
        try:
            runs = replay(self.trace, labels, self.machines, check=check, jobs=self._jobs, cluster=self._cluster)
        except TracekitError as error:
            if self._cluster is not None:
                raise
            if len(chains) > 1:
                return {chain: run for one in chains for chain, run in self.runs([one], check=check).items()}
            logging.getLogger("tracekit").warning("%s is left out: %s", labels[0], error)
            return {}
        by_policy = {run.policy: run for run in runs}
        return {chain: by_policy[name] for chain, name in zip(chains, labels, strict=True) if name in by_policy}

    def run(self, chain: Chain, *, check: bool) -> Run | None:
        return self.runs([chain], check=check).get(chain)

    def faults(self, run: Run) -> tuple[int, ...]:
        """How many accesses of a checked run race, and how many may read stale data."""
        return tuple(int(run_table(self.trace, run, name)["accesses"].sum()) for name in SAFETY)

    def forget_all_but(self, policies: Collection[str]) -> None:
        """Runs that the user had stored stay too."""
        rejected = self.tried - self._stored - set(policies)
        forget(self.trace, [replace(self.baseline, policy=policy) for policy in rejected])
