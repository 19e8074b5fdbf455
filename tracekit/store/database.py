"""A trace's views, in a database in memory: an open shell locks `trace.duckdb` against everyone."""

import glob
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from tracekit.store import AnyPath
from tracekit.store.connection import connected, following, is_misread, scratch_for_duckdb
from tracekit.store.empty_run import has_empty_run, write_empty_run
from tracekit.store.files import EMPTY_RUN, RUN_PATTERN, RUN_TABLES, RUNS
from tracekit.store.reader import checked_data, read_table
from tracekit.store.runs import damaged_run, damaged_runs
from tracekit.store.shell import refresh_if_possible
from tracekit.store.views import all_runs, quote, view_statements, views_in
from tracekit_schemas.tables import COLUMNS

if TYPE_CHECKING:
    import duckdb


class Database:
    """Views are made when a query first reads them."""

    def __init__(self, connection: "duckdb.DuckDBPyConnection", data: Path, scratch: Path) -> None:
        self.connection = connection
        self._data = data
        self._made: set[str] = set()
        if is_misread(data):
            (scratch / "data").symlink_to(data)
        self._folder = _pattern(scratch / "data" if is_misread(data) else data)
        # A read-only trace may have no empty run of today's columns.
        self._spare = None if has_empty_run(data / RUNS) else scratch / RUNS
        if self._spare:
            write_empty_run(self._spare)

    def make_views(self, names: Iterable[str]) -> None:
        for name, statement in view_statements(set(names) - self._made, self._data, self._folder, self._runs).items():
            if name not in self._made:
                self.connection.execute(statement)
                self._made.add(name)

    def frame(self, query: str) -> pl.DataFrame:
        self.make_views(views_in(query))
        with following(self.connection):
            return pl.DataFrame(self.connection.sql(query).to_arrow_table())

    def rows(self, query: str) -> list[dict[str, Any]]:
        return self.frame(query).to_dicts()

    def _runs(self, folder: str, table: str) -> str:
        if not self._spare:
            return all_runs(folder, table)
        stored = (self._data / RUNS).glob(f"{RUN_PATTERN}/{RUN_TABLES[table]}")
        files = [f"{folder} || '/{path.relative_to(self._data)}'" for path in stored]
        return f"[{', '.join([_pattern(self._spare / EMPTY_RUN / RUN_TABLES[table]), *files])}]"


@contextmanager
def open_database(trace: AnyPath) -> Iterator[Database]:
    data = checked_data(trace)
    for table, columns in COLUMNS.items():
        if any(column.codes for column in columns.values()):
            read_table(trace, table)  # it refuses a later release's codes, which SQL would show as NULL
    refresh_if_possible(Path(trace))
    for folder in damaged_runs(trace):
        raise damaged_run(folder)
    with (
        scratch_for_duckdb() as scratch,
        connected(":memory:", temp_directory=str(scratch / "spilled"), memory_limit="1GiB") as connection,
    ):
        yield Database(connection, data, scratch)


def _pattern(path: Path) -> str:
    return quote(glob.escape(str(path)))
