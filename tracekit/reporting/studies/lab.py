"""Where a study runs its variants. Each figure comes from a query that the page then shows."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tracekit.emulator.run import emulate
from tracekit.reporting.studies.results import StudyRun
from tracekit.runs.replay import machines_for, plan_jobs, run_jobs
from tracekit.store.connection import connected
from tracekit.store.files import DATABASE
from tracekit.store.views import quote, run_rows
from tracekit_replay.machines.machine import Machine
from tracekit_replay.progress import Advance
from tracekit_schemas import BASELINE

Variant = Mapping[str, Any]  # kernel parameters, and under `policy` a policy
Runs = dict[str, StudyRun]
# From a run and the first of its table: each figure's name, and SQL for it over the run's row of `runs`.
Figures = Callable[[StudyRun, StudyRun], Mapping[str, str]]


class Lab:
    def __init__(self, kernel: str, folder: Path, jobs: int | None, advance: Advance) -> None:
        """`advance` is told of each table."""
        self.runs: list[StudyRun] = []
        self.traces: dict[Path, dict[str, Any]] = {}  # with their settings
        self.machines: dict[str, Machine] = {}
        self.table_queries: dict[str, str] = {}
        self.asked: list[str] = []
        self.kernel = kernel
        self._folder = folder
        self._jobs = jobs
        self._advance = advance

    def trace(self, settings: Mapping[str, Any]) -> Path:
        path = next((path for path, known in self.traces.items() if known == settings), None)
        if path is None:
            path = self._folder / f"{self.kernel}-{len(self.traces) + 1}"
            self.traces[path] = dict(settings)
            emulate(self.kernel, path, settings=settings)
        return path

    def compare(
        self, title: str, machine: str, variants: Mapping[str, Variant], figures: Figures, **shared: Any
    ) -> Runs:
        """One table. `shared` are the parameters of all its variants."""
        settings = {label: shared | dict(variant) for label, variant in variants.items()}
        planned = {}
        for label, values in settings.items():
            policy, trace = values.pop("policy", BASELINE), self.trace(values)
            planned[label] = plan_jobs(trace, [policy], machines_for(trace, [machine]), check=True, schedule="clock")
        jobs = {job.key: job for pair in planned.values() for job in pair}
        done = dict(zip(jobs, run_jobs(list(jobs.values()), jobs=self._jobs, cluster=None), strict=True))
        first, title = next(iter(planned.values()))[-1], f"{title}, on {machine}"
        self.machines[machine] = first.machine
        table = {}
        for label, (*_, job) in planned.items():
            speedup = done[first.key].time_ns / done[job.key].time_ns
            fields = vars(replace(done[job.key], speedup=speedup, clear_change=job.machine.is_clear(speedup)))
            table[label] = StudyRun(**fields, table=title, variant=label, settings=settings[label], figures={})
        self._fill(list(table.values()), figures)
        self.runs += table.values()
        self._advance(1)
        return table

    def view(self, run: StudyRun, name: str, **equal: str) -> str:
        """As `run_rows`, in the run's own trace."""
        return run_rows(f"trace_{list(self.traces).index(self.trace(run.settings)) + 1}.{name}", run, **equal)

    def time(self, run: StudyRun) -> str:
        return f"(SELECT time_ns {self.view(run, 'runs')})"

    def charged(self, run: StudyRun, *causes: str, **equal: str) -> str:
        """SQL for the part of the run's time that went to these."""
        rows = f"{self.view(run, 'site_costs', **equal)} AND cause IN ({', '.join(map(quote, causes))})"
        return f"(SELECT coalesce(sum(time_ns), 0) {rows})"

    def ask(self, **figures: str) -> dict[str, Any]:
        """Figures that no table has, from SQL for each."""
        query = "SELECT\n" + ",\n".join(f"    {sql} AS {name}" for name, sql in figures.items())
        self.asked.append(self._attached(query, Path()))
        return self._rows(query)[0]

    def _fill(self, runs: list[StudyRun], figures: Figures) -> None:
        selects = []
        for run in runs:
            gain = f"{self.time(runs[0])} / time_ns"
            own = (sql if sql == name else f"{sql} AS {name}" for name, sql in figures(run, runs[0]).items())
            chosen = ", ".join([f"{quote(run.variant)} AS variant", "time_ns", f"{gain} AS gain", *own])
            selects.append(f"SELECT {chosen}, verdict, visibility {self.view(run, 'runs')}")
        query = "SELECT *, 1 / gain AS slowdown FROM (\n    " + "\n    UNION ALL ".join(selects) + "\n)"
        self.table_queries[runs[0].table] = self._attached(query, Path())
        rows = {row["variant"]: row for row in self._rows(query)}
        for run in runs:
            run.figures.update({name: rows[run.variant][name] for name in figures(run, runs[0])})

    def _rows(self, query: str) -> list[dict[str, Any]]:
        with connected(":memory:") as connection:
            result = connection.execute(self._attached(query, self._folder))
            names = [column[0] for column in result.description]
            return [dict(zip(names, row, strict=True)) for row in result.fetchall()]

    def _attached(self, query: str, folder: Path) -> str:
        files = {f"trace_{number}": folder / path.name / DATABASE for number, path in enumerate(self.traces, 1)}
        used = {alias: file for alias, file in files.items() if f"FROM {alias}." in query}
        attach = (f"ATTACH IF NOT EXISTS {quote(str(file))} AS {alias} (READ_ONLY);" for alias, file in used.items())
        return "\n".join([*attach, query])


def columns(*names: str) -> Figures:
    """Figures that are columns of `runs`."""
    return lambda _run, _first: {name: name for name in names}
