"""The source lines with their costs, where the source is at hand."""

import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tracekit.reporting.page import Block, Heading, Section, Source, SourceLine, Sql, Text
from tracekit.reporting.sections.what_ifs import CAUSES
from tracekit.reporting.subject import Subject
from tracekit.wording import percent

SHOWN_LINES = 20
CONTEXT = 2
MAX_SOURCE_BYTES = 1 << 24
# A trace can name any file, and a report is passed on, so only source code is quoted.
_SUFFIXES = {".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".hxx", ".inl", ".cu", ".cuh", ".hip", ".py", ".rs"}


def source(subject: Subject) -> Iterator[Section]:
    query = f"SELECT site, cause, time_ns {subject.view('site_costs')} ORDER BY time_ns DESC"
    costs = subject.rows(f"""
        WITH costs AS (
            SELECT site, sum(time_ns) AS time_ns, first(cause ORDER BY time_ns DESC, cause) AS cause,
                max(time_ns) < 0.9 * sum(time_ns) AS mixed
            FROM ({query}) GROUP BY site
        ), places AS (
            SELECT site, min(file) AS file, min(line) AS line FROM sites
            WHERE line IS NOT NULL GROUP BY site HAVING count(DISTINCT file) = 1
        )
        FROM costs JOIN places USING (site) WHERE time_ns >= {subject.baseline.time_ns / 200}
        ORDER BY time_ns DESC, site LIMIT {SHOWN_LINES}
    """)
    blocks: list[Block] = []
    for file in dict.fromkeys(cost["file"] for cost in costs):
        blocks += _file(subject, Path(file), {cost["line"]: cost for cost in costs if cost["file"] == file})
    if blocks:
        yield Section("The source, with its costs", [*blocks, Sql(query)])


def _file(subject: Subject, path: Path, costs: dict[int, dict[str, Any]]) -> list[Block]:
    try:
        if path.suffix.lower() not in _SUFFIXES or not path.is_file() or path.stat().st_size > MAX_SOURCE_BYTES:
            return []
        text = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    except OSError:
        return []
    if path.stat().st_mtime > subject.made:
        return [Text(f"{path.name} has changed since it was traced, so its lines are left out.", quiet=True)]
    lines = []
    near = {number for line in costs for number in range(line - CONTEXT, line + CONTEXT + 1)}
    numbers = sorted(number for number in near if 1 <= number <= len(text))
    quoted = textwrap.dedent("\n".join(text[number - 1] for number in numbers)).split("\n")
    for number, code in zip(numbers, quoted, strict=False):
        share = costs[number]["time_ns"] / subject.baseline.time_ns if number in costs else 0.0
        note = _note(costs[number], share) if number in costs else ""
        lines.append(SourceLine(number, code, share, note))
    return [Heading(path.name), Source(lines)] if lines else []


def _note(cost: dict[str, Any], share: float) -> str:
    return f"{percent(share)}{', most in' if cost['mixed'] else ''} {CAUSES[cost['cause']][0]}"
