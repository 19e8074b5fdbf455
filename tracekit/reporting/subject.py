"""All that the parts of a report are made from."""

from dataclasses import dataclass
from typing import Any

from tracekit.analysis.findings.finding import Finding
from tracekit.analysis.info import Info
from tracekit.queries import run_rows
from tracekit.runs.run import BASELINE, Run
from tracekit.store.database import Database
from tracekit_replay.machine import Machine


@dataclass(frozen=True)
class Subject:
    name: str
    made: float  # when the trace was written, in seconds since the epoch
    info: Info
    database: Database
    machines: list[Machine]
    runs: list[Run]  # each machine's baseline, then its policies; samples have none
    findings: list[Finding]  # of the first run

    @property
    def baseline(self) -> Run:
        """The run that the details describe."""
        return self.runs[0]

    @property
    def what_ifs(self) -> list[Run]:
        """Those on the first machine."""
        return [run for run in self.runs if run.machine == self.baseline.machine and run.policy != BASELINE]

    def view(self, name: str, **equal: str | int | None) -> str:
        return run_rows(name, self.baseline, **equal)

    def rows(self, query: str) -> list[dict[str, Any]]:
        return self.database.rows(query)
