"""Where a study runs its variants."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from tracekit.emulator.run import emulate
from tracekit.runs.job import digest
from tracekit.runs.replay import machines_for, plan_jobs, run_jobs
from tracekit.runs.run import BASELINE
from tracekit.runs.stored import run_table
from tracekit.studies.results import StudyRun
from tracekit_schemas.vocabulary import Cause

Variant = Mapping[str, Any]  # kernel parameters, and under `policy` a policy
Runs = dict[str, StudyRun]


class Lab:
    def __init__(self, kernel: str, folder: Path, jobs: int | None) -> None:
        self.runs: list[StudyRun] = []
        self._kernel = kernel
        self._folder = folder
        self._jobs = jobs

    def trace(self, settings: Mapping[str, Any]) -> Path:
        path = self._folder / digest(settings)
        if not path.exists():
            emulate(self._kernel, path, settings=settings)
        return path

    def compare(
        self,
        title: str,
        machine: str,
        variants: Mapping[str, Variant],
        figures: Callable[[StudyRun], dict[str, float]],
        **shared: Any,
    ) -> Runs:
        """One table. `shared` are the parameters of all its variants."""
        settings = {label: shared | dict(variant) for label, variant in variants.items()}
        planned = {}
        for label, values in settings.items():
            policy, trace = values.pop("policy", BASELINE), self.trace(values)
            planned[label] = plan_jobs(trace, [policy], machines_for(trace, [machine]), check=True, schedule="clock")
        jobs = {job.key: job for pair in planned.values() for job in pair}
        done = dict(zip(jobs, run_jobs(list(jobs.values()), jobs=self._jobs, cluster=None), strict=True))
        first = next(iter(planned.values()))[-1]
        table = {}
        for label, (*_, job) in planned.items():
            speedup = done[first.key].time_ns / done[job.key].time_ns
            fields = vars(replace(done[job.key], speedup=speedup, clear_change=job.machine.is_clear(speedup)))
            run = StudyRun(
                **fields, table=f"{title}, on {machine}", variant=label, settings=settings[label], figures={}
            )
            run.figures.update(figures(run))
            table[label] = run
        self.runs += table.values()
        return table

    def effects(self, run: StudyRun, name: str) -> pl.DataFrame:
        return run_table(self.trace(run.settings), run, name)

    def charged(self, run: StudyRun, *causes: Cause) -> float:
        """The part of the run's time that went to these."""
        return float(self.effects(run, "costs").filter(pl.col("cause").is_in(list(map(int, causes))))["time_ns"].sum())
