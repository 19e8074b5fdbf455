"""From a trace and its runs to a page."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tracekit.analysis.analyze import analyze, findings_of
from tracekit.analysis.info import info
from tracekit.reporting import DEFAULT_PAGE
from tracekit.reporting.answer import answer
from tracekit.reporting.html import check_page_output, write_page
from tracekit.reporting.markdown import summary
from tracekit.reporting.page import Page
from tracekit.reporting.sections.findings import findings
from tracekit.reporting.sections.flushes import flushes
from tracekit.reporting.sections.hazards import hazards
from tracekit.reporting.sections.limits import limits, measured
from tracekit.reporting.sections.lines import contended_lines
from tracekit.reporting.sections.retries import retries
from tracekit.reporting.sections.source import source
from tracekit.reporting.sections.what_ifs import what_ifs
from tracekit.reporting.subject import Subject
from tracekit.runs.job import Job
from tracekit.runs.replay import machines_for, plan_jobs, run_jobs
from tracekit.runs.run import BASELINE
from tracekit.runs.stored import stored_requests
from tracekit.store import DEFAULT_TRACE, AnyPath
from tracekit.store.database import open_database
from tracekit.store.trace import MANIFEST
from tracekit_replay.machine import Machine, reloaded
from tracekit_schemas.vocabulary import Blind

SECTIONS = (what_ifs, hazards, findings, contended_lines, retries, flushes, source, measured, limits)
SECTIONS_OF_SAMPLES = (findings, limits)
MOST_MACHINES = 8
MOST_POLICIES = 16
SUGGESTIONS_TRIED = 3


@dataclass(frozen=True)
class Report:
    answer: str  # the opening sentences
    markdown: str  # a summary for a pull request comment
    path: Path | None


def report(
    trace: AnyPath = DEFAULT_TRACE,
    output: AnyPath | None = DEFAULT_PAGE,
    policies: Sequence[str] = (),
    machines: Sequence[str] = (),
    *,
    force: bool = False,
    jobs: int | None = None,
) -> Report:
    """Write one self-contained page, unless `output` is None.

    It shows the policies and machines given, or else the stored runs, or else the policies that the findings suggest.
    """
    path = None if output is None else Path(output)
    if path:
        check_page_output(path, force=force)
    page = trace_page(trace, policies, machines, jobs=jobs)
    if path:
        write_page(page, path)
    return Report(page.answer, summary(page), path)


def trace_page(
    trace: AnyPath, policies: Sequence[str] = (), machines: Sequence[str] = (), *, jobs: int | None = None
) -> Page:
    """A study puts its own title, answer and sections around this one's."""
    contents = info(trace)
    sampled = Blind.SAMPLED in contents.cannot_see and not policies
    wanted = [] if sampled else _jobs(trace, policies, machines)
    runs = run_jobs(wanted, jobs=jobs, cluster=None)
    used = list({job.machine.name: job.machine for job in wanted}.values())
    with open_database(trace) as database:
        found = analyze(trace).findings if sampled else findings_of(database, runs[0], used[0])
        suggested = [finding.try_policy for finding in found if finding.try_policy]
        if suggested and not policies and len(runs) == len(used):
            tried = list(dict.fromkeys(suggested))[:SUGGESTIONS_TRIED]
            extra = plan_jobs(trace, tried, used[:1], check=True, schedule=wanted[0].schedule)
            runs = run_jobs([*extra, *wanted[1:]], jobs=jobs, cluster=None)
        made = (Path(trace) / MANIFEST).stat().st_mtime
        subject = Subject(Path(trace).resolve().name, made, contents, database, used, runs, found)
        sections = [section for part in (SECTIONS_OF_SAMPLES if sampled else SECTIONS) for section in part(subject)]
    opening = answer(found, None, []) if sampled else answer(found, subject.baseline, subject.what_ifs)
    return Page(f"Memory costs in {subject.name}", opening, sections)


def _jobs(trace: AnyPath, policies: Sequence[str], specs: Sequence[str]) -> list[Job]:
    stored = stored_requests(trace)
    latest: dict[str, tuple[Machine, str]] = {machine.name: (machine, schedule) for _, machine, schedule in stored}
    tried = {name: [p for p, machine, _ in stored if machine.name == name and p != BASELINE] for name in latest}
    if specs or not stored:
        machines = machines_for(trace, specs)
    else:
        # The details describe the first machine, so it should be one that the user has asked a what-if about.
        names = sorted(list(latest)[-MOST_MACHINES:], key=lambda name: not tried[name])
        machines = [reloaded(latest[name][0]) for name in names]
    return [
        job
        for machine in machines
        for job in plan_jobs(
            trace,
            policies or tried.get(machine.name, [])[-MOST_POLICIES:],
            [machine],
            check=True,
            schedule=latest[machine.name][1] if machine.name in latest else "clock",
        )
    ]
