"""Starting DuckDB, which cannot be given every path."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracekit.store.atomic import system_scratch, temporary_folder
from tracekit.store.failures import full_disk
from tracekit_replay.folders import cache_folder
from tracekit_replay.progress import stage
from tracekit_schemas.errors import TracekitError

if TYPE_CHECKING:
    import duckdb

# It takes a backslash for a slash, and wants UTF-8.
_MISREAD = re.compile(r"[\\\ud800-\udfff]")
_POLL_SECONDS = 0.2


def is_misread(path: Path) -> bool:
    return bool(_MISREAD.search(str(path)))


@contextmanager
def scratch_for_duckdb() -> Iterator[Path]:
    """A database that it writes may also have no `?` in its path."""
    usual = system_scratch()
    with temporary_folder(cache_folder() if is_misread(usual) or "?" in str(usual) else usual) as folder:
        yield folder


@contextmanager
def connected(database: Path | str, **config: Any) -> Iterator["duckdb.DuckDBPyConnection"]:
    import duckdb

    try:
        with duckdb.connect(database, config={"autoinstall_known_extensions": False, **config}) as connection:
            # It is kept for `following`, and never printed.
            connection.execute("SET enable_progress_bar_print = false; SET enable_progress_bar = true")
            yield connection
    except duckdb.Error as error:
        # A message is one line, so the excerpt of the query with a caret under it is left out.
        message = re.sub(r"\s*\n\s*(?=Did you|Candidate)", " ", str(error).partition("\n\nLINE ")[0].strip())
        raise full_disk(error) or TracekitError(message) from error


@contextmanager
def following(connection: "duckdb.DuckDBPyConnection") -> Iterator[None]:
    """A stage of progress for the query that runs within it."""
    ended = threading.Event()

    def report() -> None:
        done = 0.0
        while not ended.wait(_POLL_SECONDS):
            if (percent := connection.query_progress()) > done:
                advance(percent - done)
                done = percent

    with stage("running a query", 100) as advance:
        (reporter := threading.Thread(target=report, daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            reporter.join()
