"""A trace's views in DuckDB.

An open shell locks `trace.duckdb` against everyone. So that file holds only views over the Parquet files, is replaced
and never changed, and tracekit itself queries through a database in memory.
"""

import glob
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from tracekit.queries import quote, view_files, view_statements, views_in
from tracekit.runs.job import digest
from tracekit.store import AnyPath
from tracekit.store.atomic import locked, replace_folder, staging_folder
from tracekit.store.trace import data_folder
from tracekit_schemas.errors import TracekitError

if TYPE_CHECKING:
    import duckdb

DATABASE = "trace.duckdb"
_STAMP = "views.id"
_OFFLINE: dict[str, Any] = {"autoinstall_known_extensions": False}


class Database:
    """Views are made when a query first reads them."""

    def __init__(self, connection: "duckdb.DuckDBPyConnection", folder: Path) -> None:
        self.connection = connection
        self._folder = quote(glob.escape(str(folder.absolute())))
        self._made: set[str] = set()

    def make_views(self, names: Iterable[str]) -> None:
        for name, statement in view_statements(names, self._folder).items():
            if name not in self._made:
                self.connection.execute(statement)
                self._made.add(name)

    def frame(self, query: str) -> pl.DataFrame:
        self.make_views(views_in(query))
        return pl.DataFrame(self.connection.sql(query).to_arrow_table())

    def rows(self, query: str) -> list[dict[str, Any]]:
        return self.frame(query).to_dicts()


@contextmanager
def open_database(trace: AnyPath) -> Iterator[Database]:
    import duckdb

    folder = data_folder(Path(trace))
    with (
        tempfile.TemporaryDirectory() as scratch,
        duckdb.connect(config={**_OFFLINE, "temp_directory": scratch, "memory_limit": "1GiB"}) as connection,
    ):
        connection.execute("SET enable_progress_bar = false")
        try:
            yield Database(connection, folder)
        except duckdb.Error as error:
            raise TracekitError(str(error)) from error


def refresh_database(trace: Path, home: Path | None = None) -> None:
    """Write `trace.duckdb` if it is missing, is from another version, or names another place than `home`."""
    data = data_folder(trace)
    place = (home or trace).resolve()
    stamp = digest(view_files(), str(place))
    if (trace / DATABASE).exists() and (data / _STAMP).exists() and (data / _STAMP).read_text() == stamp:
        return
    from tracekit.runs.empty import empty_run

    (data / "runs").mkdir(exist_ok=True)
    with staging_folder(data / "runs" / "empty") as folder:
        for name, content in empty_run().items():
            (folder / name).write_bytes(content)
        with locked(data / "runs"):
            replace_folder(folder, data / "runs" / "empty")
    with staging_folder(trace / DATABASE) as folder:
        write_views(folder / DATABASE, trace, place)
        (folder / DATABASE).replace(trace / DATABASE)
    (data / _STAMP).write_text(stamp)


def write_views(path: Path, trace: Path, place: Path) -> None:
    import duckdb

    with duckdb.connect(path, config={**_OFFLINE, "storage_compatibility_version": "v1.0.0"}) as connection:
        connection.execute(f"SET temp_directory = {quote(f'{trace.absolute() / DATABASE}.tmp')}")
        try:
            for statement in view_statements(view_files(), _beside_database(place, data_folder(trace).name)).values():
                connection.execute(statement)
        except duckdb.Error as error:
            raise TracekitError(f"cannot write {place / DATABASE}: {error}") from error


def _beside_database(place: Path, data: str) -> str:
    """SQL for the data folder. A relative path would follow the shell, and an absolute one would not follow a copy.

    The shell's scratch folder is named after the database that it opened. Under ATTACH it is not, and `place` is used.
    """
    scratch, ending = "current_setting('temp_directory')", f"{DATABASE}.tmp"
    folder = (
        f"CASE WHEN suffix({scratch}, '{ending}') THEN left({scratch}, -{len(ending)}) ELSE {quote(f'{place}/')} END"
    )
    return rf"regexp_replace({folder}, '[\[*?]', '[\0]', 'g') || {quote(data)}"
