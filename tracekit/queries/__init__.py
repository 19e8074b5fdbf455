"""The SQL views. Each is one file here, named after it; a leading underscore marks a private one.

A file reads `stored_NAME` for a table of the trace and `replayed_NAME` for a table of all its runs.
`{Op}`, `{Cause}` and the other vocabularies stand for the list of their labels, to be indexed by code + 1.
"""

import re
from collections.abc import Iterable
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

from tracekit.runs.run import Run
from tracekit_schemas import vocabulary

_SOURCE = re.compile(r"\b(?:FROM|JOIN)\s+(\w+)", re.IGNORECASE)
_VOCABULARY = re.compile(r"{([A-Z]\w+)}")
_TABLE = re.compile(r"\b(stored|replayed)_(\w+)")


@cache
def view_files() -> dict[str, str]:
    return {path.stem: path.read_text(encoding="utf-8") for path in sorted(Path(__file__).parent.glob("*.sql"))}


def public_views() -> list[str]:
    return [name for name in view_files() if not name.startswith("_")]


def views_in(query: str) -> list[str]:
    return [name for name in _SOURCE.findall(query) if name in view_files()]


def view_statements(names: Iterable[str], folder: str) -> dict[str, str]:
    """For these views and those that they read, in order. `folder` is SQL for the pattern of the data folder."""
    needs: dict[str, list[str]] = {}
    pending = list(names)
    while pending:
        if (name := pending.pop()) not in needs:
            needs[name] = views_in(re.sub(r"--.*", "", view_files()[name]))
            pending += needs[name]

    def reader(match: re.Match[str]) -> str:
        if match[1] == "replayed":
            # A run stored by an earlier release may lack a column.
            files = f"{folder} || '/runs/*/{match[2]}.parquet'"
            return f"read_parquet({files}, hive_partitioning = false, union_by_name = true)"
        numbered = ", file_row_number = true" if match[2] == "events" else ""
        return f"read_parquet({folder} || '/{match[2]}.parquet', hive_partitioning = false{numbered})"

    return {
        name: f'CREATE VIEW "{name}" AS\n' + _TABLE.sub(reader, _VOCABULARY.sub(_labels, view_files()[name]))
        for name in TopologicalSorter(needs).static_order()
    }


def quote(text: str) -> str:
    """An SQL string literal."""
    return "'" + text.replace("'", "''") + "'"


def run_rows(view: str, run: Run, **equal: str | int | None) -> str:
    """The FROM and WHERE clauses for one run's rows of a view."""
    terms = {"policy": run.policy, "machine": run.machine, **equal}
    return f"FROM {view} WHERE " + " AND ".join(_equals(column, value) for column, value in terms.items())


def _equals(column: str, value: str | int | None) -> str:
    if value is None:
        return f"{column} IS NULL"
    return f"{column} = {quote(value) if isinstance(value, str) else value}"


def _labels(match: re.Match[str]) -> str:
    return "[" + ", ".join(quote(code.label) for code in getattr(vocabulary, match[1])) + "]"
