"""From a trace and its runs to a page."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tracekit.analysis.advice.repair import cheapest_repair, is_faulty
from tracekit.analysis.advice.trials import Trials
from tracekit.analysis.analyze import analyze, findings_of
from tracekit.analysis.faults import fault_views
from tracekit.analysis.findings.finding import HAZARDS, Finding
from tracekit.analysis.info import info
from tracekit.reporting import DEFAULT_PAGE
from tracekit.reporting.commands import path_word
from tracekit.reporting.html import check_page_output, write_page
from tracekit.reporting.markdown import summary
from tracekit.reporting.opening import opening
from tracekit.reporting.page import Page, shareable, words_of
from tracekit.reporting.quotes import Quotes
from tracekit.reporting.sections.findings import SHOWN, findings
from tracekit.reporting.sections.flushes import flushes
from tracekit.reporting.sections.hazards import SHOWN_OF_A_RUN, hazards
from tracekit.reporting.sections.limits import limits, measured
from tracekit.reporting.sections.lines import contended_lines
from tracekit.reporting.sections.reorderings import reorderings
from tracekit.reporting.sections.retries import retries
from tracekit.reporting.sections.source import source_lines
from tracekit.reporting.sections.synchronisation import exercised, locks
from tracekit.reporting.sections.what_ifs import what_ifs
from tracekit.reporting.subject import Subject
from tracekit.runs.accept import Accepted
from tracekit.runs.job import Job
from tracekit.runs.replay import Judged, judge_jobs, listed, machines_for, plan_jobs, policy_labels
from tracekit.store import DEFAULT_TRACE, AnyPath
from tracekit.store.database import open_database
from tracekit.store.files import DATABASE
from tracekit.store.runs import stored_requests
from tracekit.store.trace import read_manifest
from tracekit_replay.machines.machine import Machine, reloaded
from tracekit_replay.progress import each, stage
from tracekit_schemas import BASELINE
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.vocabulary import Blind

SECTIONS = (what_ifs, hazards, reorderings, findings, locks, contended_lines, retries, flushes)
LAST_SECTIONS = (measured, exercised, limits)  # after the source
MOST_MACHINES = 8
MOST_POLICIES = 16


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
    accept: Sequence[str] = (),
    source: AnyPath | None = None,
    force: bool = False,
    jobs: int | None = None,
) -> Report:
    """Write one self-contained page, unless `output` is None.

    It shows the policies and machines given, or else the stored runs, and then what its findings suggest.
    `source` is the folder to quote from, for a trace that does not know its source or whose source has moved.
    The faults at each WHERE in `accept` are shown, and do not count.
    """
    path = None if output is None else Path(output)
    if path:
        check_page_output(path, force=force)
    if source is not None and not Path(source).is_dir():
        raise TracekitError(f"{source} is not a folder: --source takes the one that holds the traced program's source")
    folder = None if source is None else Path(source)
    page = trace_page(trace, policies, machines, accept=accept, source=folder, jobs=jobs)
    if path:
        write_page(page, path)
    return Report(page.answer, summary(page), path)


def trace_page(
    trace: AnyPath,
    policies: Sequence[str] = (),
    machines: Sequence[str] = (),
    *,
    accept: Sequence[str] = (),
    source: Path | None = None,
    jobs: int | None = None,
    shown_as: str | None = None,
    also_quote: Sequence[str] = (),
) -> Page:
    """A study puts its own title, opening and sections around this one's.

    It says what the trace is `shown_as` in commands, and gives in `also_quote` its own sentences that may name sites.
    """
    contents = info(trace)
    sampled = Blind.SAMPLED in contents.cannot_see and not policies
    wanted, omitted = ([], 0) if sampled else _jobs(trace, policies, machines)
    accepted = Accepted(listed(accept))
    judged = judge_jobs(wanted, accepted, jobs=jobs, cluster=None)
    with open_database(trace) as database:
        found = analyze(trace).findings if sampled else findings_of(database, judged[0], accepted, jobs)
        repair = None if sampled else _repair(judged[0], accepted, jobs)
        if not sampled:
            judged = _with_suggestions(judged, [repair, *_suggested(found)], accepted, jobs)
        subject = Subject(
            trace=path_word(shown_as or Path(trace)),
            accepted=accepted.wheres,
            info=contents,
            job=judged[0].job if judged else None,
            database=database,
            quotes=Quotes(database, read_manifest(Path(trace))["sources"], source),
            machines=list({job.machine.name: job.machine for job in wanted}.values()),
            runs=[one.run for one in judged],
            runs_left_out=omitted,
            asked=policy_labels(policies)[1:],
            repair=repair,
            findings=found,
            faults=fault_views(judged),
        )
        page: Page = shareable(_page(subject, Path(shown_as or trace).resolve().name, also_quote))
    return page


def _page(subject: Subject, name: str, also_quote: Sequence[str]) -> Page:
    parts = each("writing the page", SECTIONS if subject.runs else [findings])
    before = [section for part in parts for section in part(subject)]
    after = [section for part in (LAST_SECTIONS if subject.runs else [limits]) for section in part(subject)]
    program = subject.info.details.get("command") or subject.info.details.get("input")
    title = f"Memory costs in {program if program and name == DEFAULT_TRACE.name else name}"
    page = Page(title, opening(subject), [*before, *after], f"duckdb {subject.trace}/{DATABASE}")
    named = subject.quotes.named_in([*also_quote, *(text for block in page.blocks() for text in words_of(block))])
    return replace(page, sections=[*before, *source_lines(subject, named), *after])


def _repair(baseline: Judged, accepted: Accepted, jobs: int | None) -> str | None:
    if not is_faulty(baseline.run):
        return None
    with stage("looking for a repair"):
        found = cheapest_repair(Trials(baseline.job, accepted, jobs))
    return found[1].policy if found else None


def _suggested(found: Sequence[Finding]) -> list[str | None]:
    """By the findings that the page shows."""
    swaps = [finding for finding in found if finding.kind == "reordering"][:SHOWN_OF_A_RUN]
    costs = [finding for finding in found if finding.kind not in HAZARDS][:SHOWN]
    return [finding.offer for finding in (*swaps, *costs)]


def _with_suggestions(
    judged: list[Judged], policies: Sequence[str | None], accepted: Accepted, jobs: int | None
) -> list[Judged]:
    """They go on the first machine, and are stored like any run, so that the page's queries find them."""
    first = judged[0].job
    if not os.access(first.trace, os.W_OK):
        return judged
    own = [one for one in judged if one.run.machine == first.machine.name]
    known = {one.run.policy for one in own}
    new = [replace(first, policy=label) for label in policy_labels(list(filter(None, policies))) if label not in known]
    extra = judge_jobs([first, *new], accepted, jobs=jobs, cluster=None)[1:] if new else []
    return [*own, *extra, *judged[len(own) :]]


def _jobs(trace: AnyPath, policies: Sequence[str], specs: Sequence[str]) -> tuple[list[Job], int]:
    """With the number of stored runs that are too many to show."""
    stored = [request for request in stored_requests(trace) if _is_defined(request.policy)]
    latest: dict[str, tuple[Machine, str]] = {machine.name: (machine, schedule) for _, machine, schedule in stored}
    tried = {name: [p for p, machine, _ in stored if machine.name == name and p != BASELINE] for name in latest}
    if specs or not stored:
        machines = machines_for(trace, specs)
    else:
        # The details describe the first machine, so it should be one that the user has asked a what-if about.
        names = sorted(list(latest)[-MOST_MACHINES:], key=lambda name: not tried[name])
        machines = [reloaded(latest[name][0]) for name in names]
    wanted = [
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
    shown = {(job.policy, job.machine.name) for job in wanted}
    return wanted, 0 if policies or specs else len({(policy, one.name) for policy, one, _ in stored} - shown)


def _is_defined(policy: str) -> bool:
    """The file of a user's own policy may have gone since its run was stored."""
    try:
        return bool(policy_labels([policy]))
    except TracekitError:
        return False
