"""A study's page: its question, answer and tables, and then the usual report of one of its traces."""

import shlex
from dataclasses import replace
from pathlib import Path

from tracekit.reporting.charts import labelled_bars, time_unit
from tracekit.reporting.page import Block, Bullets, Card, Chart, Heading, Page, Section, Text
from tracekit.reporting.report import trace_page
from tracekit.runs.run import BASELINE
from tracekit.studies import tables
from tracekit.studies.results import Study, StudyRun

_COLOURS = {"fresh": "#2f6fb0", "stale": "#d9730d", "unknown": "#8d96a5"}


def study_page(study: Study, detailed: list[StudyRun], trace: Path, jobs: int | None) -> Page:
    policies = list(dict.fromkeys(run.policy for run in detailed))
    details = trace_page(trace, policies, list(dict.fromkeys(run.machine for run in detailed)), jobs=jobs)
    variants: list[Block] = [Text(tables.LEGEND, quiet=True)]
    for title, runs in tables.grouped(study):
        variants += [Heading(title), _times(runs), tables.run_table(runs)]
    reported: list[Block] = [
        tables.reported_table(study),
        Text(f"Reported in {study.source}.", quiet=True),
        Heading("What differs between the two set-ups"),
        Bullets(study.differences),
    ]
    made = f"tracekit emulate {study.name}{tables.options(detailed[0])}"
    commands = "\n".join(dict.fromkeys(_command(run) for run in detailed))
    repeat: list[Block] = [
        Bullets(tables.notes(study)),
        Card("The sections below describe one of the traces", ["These make it again."], command=f"{made}\n{commands}"),
    ]
    sections = [
        Section("The question", [Text(study.question), Heading("What the runs show"), Bullets(study.answer[1:])]),
        Section("The variants", variants),
        Section("Beside what was reported", reported),
        Section("Notes on the runs", repeat),
    ]
    return replace(
        details, title=f"Study: {study.name}", answer=study.answer[0], sections=[*sections, *details.sections]
    )


def _times(runs: list[StudyRun]) -> Chart:
    unit, size = time_unit(max(run.time_ns for run in runs))
    labels = [("\N{BALLOT X} STALE: " if run.visibility == "stale" else "") + run.variant for run in runs]
    parts = [(number, run.visibility, run.time_ns / size) for number, run in enumerate(runs)]
    return labelled_bars(labels, parts, f"time ({unit})", "Each variant's time", _COLOURS)


def _command(run: StudyRun) -> str:
    policy = "" if run.policy == BASELINE else f" --policy {shlex.quote(run.policy)}"
    return f"tracekit replay --machine {run.machine}{policy}"
