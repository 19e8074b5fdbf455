"""`trace.duckdb`, the views for DuckDB's own shell. Users may create tables there too, and those are carried over."""

import fcntl
import logging
import os
import re
import shlex
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

from tracekit.store.atomic import locked, temporary_folder, write_file
from tracekit.store.connection import connected, is_misread, scratch_for_duckdb
from tracekit.store.digests import digest, file_digest
from tracekit.store.empty_run import has_empty_run, write_empty_run
from tracekit.store.files import DATABASE, EMPTY_RUN, RUNS, STAMP
from tracekit.store.placing import tidy
from tracekit.store.privacy import without_home
from tracekit.store.reader import checked_data
from tracekit.store.views import quote, view_files, view_statements, views_version
from tracekit_replay.folders import cache_folder
from tracekit_schemas.errors import TracekitError


def refresh_if_possible(trace: Path) -> None:
    """For commands that only read, and so work on a read-only trace or a full disk."""
    if os.access(trace, os.W_OK):
        with suppress(OSError):
            refresh_database(trace)


def refresh_database(trace: Path, home: Path | None = None) -> None:
    """Write it if it is missing, damaged or out of date. `home` is where a staged trace is going."""
    data, place = checked_data(trace), (home or trace).resolve()
    if not home:
        tidy(place)
    if not has_empty_run(data / RUNS):
        write_empty_run(data / RUNS)
    views, existing = digest(views_version(), data.name, str(place)), place / DATABASE
    with locked(trace):
        stamp = (data / STAMP).read_bytes() if (data / STAMP).exists() else b""
        if _is_in_use(existing):
            if not stamp.startswith(views.encode()):
                _say_in_use(existing)
            return
        if stamp == _stamp(views, existing):
            return
        with scratch_for_duckdb() as scratch:
            _lay_out(scratch, data)
            is_current = _carry_over(existing, scratch / DATABASE, data, place, views)
            if not is_current:
                _put(scratch / DATABASE, trace, place)
        write_file(data / STAMP, _stamp(views, existing if is_current else trace / DATABASE))


def write_views(path: Path, data: Path, place: Path, views: str) -> bool:
    """Unless it has them already, which is the result. They are bound to the files beside `path`."""
    with connected(path, storage_compatibility_version="v1.0.0") as connection:
        comments = dict(connection.sql("SELECT view_name, comment FROM duckdb_views()").fetchall())
        if comments.keys() >= view_files().keys() and comments["runs"] == views:
            return True
        statements = view_statements(view_files(), data, _beside_database(_readable(place), data.name)).values()
        # Closing would hide the failure of its own checkpoint.
        for statement in ("BEGIN", *statements, f"COMMENT ON VIEW runs IS '{views}'", "COMMIT", "CHECKPOINT"):
            connection.execute(statement)
    return False


def _stamp(views: str, database: Path) -> bytes:
    return f"{views} {file_digest(database)}".encode()


def _lay_out(scratch: Path, data: Path) -> None:
    """The files that the views are bound to. Stored runs are left out, as they may be damaged."""
    (scratch / data.name / RUNS).mkdir(parents=True)
    for path in (*data.glob("*.parquet"), data / RUNS / EMPTY_RUN):
        (scratch / data.name / path.relative_to(data)).symlink_to(path)


def _carry_over(existing: Path, copy: Path, data: Path, place: Path, views: str) -> bool:
    if existing.exists() and existing.stat().st_size:
        shutil.copyfile(existing, copy)
        try:
            return write_views(copy, data, place, views)
        except (TracekitError, UnicodeDecodeError):
            for path in copy.parent.glob(f"{DATABASE}*"):
                path.unlink()
            write_views(copy, data, place, views)
            # It may hold the user's tables, which a later DuckDB or a repair can read.
            kept = shutil.copyfile(existing, existing.with_name(f"{DATABASE}.{file_digest(existing)}.unreadable"))
            logging.getLogger("tracekit").warning("%s is made again. What it held is in %s.", existing, kept.name)
            return False
    return write_views(copy, data, place, views)


def _put(database: Path, trace: Path, place: Path) -> None:
    """Where DuckDB would misread the trace's path, the trace gets a link to a database in the cache."""
    folder = _readable(place) if is_misread(place) else trace
    folder.mkdir(parents=True, exist_ok=True)
    with temporary_folder(folder) as staging:
        shutil.copyfile(database, staging / DATABASE)
        (staging / DATABASE).replace(folder / DATABASE)
    if is_misread(place):
        data = checked_data(trace).name
        for link, target in ((folder / data, place / data), (trace / DATABASE, folder / DATABASE)):
            link.unlink(missing_ok=True)
            link.symlink_to(target)
        logging.getLogger("tracekit").info(
            "DuckDB's shell misreads this trace's path. To open it, run: duckdb %s", shlex.quote(str(folder / DATABASE))
        )


def _readable(place: Path) -> Path:
    return cache_folder() / "shell" / digest(str(place)) if is_misread(place) else place


def _is_in_use(database: Path) -> bool:
    """What a shell creates after its file was replaced would be lost. A killed one leaves its changes in the log."""
    if not database.exists():
        return False
    # This process's own lock, as of a notebook's connection, would not stop the one below, and closing would drop it.
    with suppress(OSError):
        own_lock = rf"WRITE {os.getpid()} \S+:{database.stat().st_ino} "
        # Reading the kernel's list of locks makes it wait for every core, which can take 20 ms.
        if _is_open_here(database) and re.search(own_lock, Path("/proc/locks").read_text()):
            return True
    with database.open("rb") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return True
    return Path(f"{database.resolve()}.wal").exists()


def _is_open_here(path: Path) -> bool:
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if link.samefile(path):
                return True
    return False


@cache
def _say_in_use(database: Path) -> None:
    logging.getLogger("tracekit").warning(
        "%s is open in DuckDB, or was not closed, so its views are out of date: close it, then run `tracekit info` on "
        "the trace.",
        database,
    )


def _beside_database(place: Path, data: str) -> str:
    """SQL for the data folder. A relative path would follow the shell, and an absolute one would not follow a copy.

    The shell's scratch folder is the path of the database that it opened, with `.tmp` at its end or before its first
    `?`. Under ATTACH it is not, and `place` is used.
    """
    opened = r"regexp_replace(current_setting('temp_directory'), '\.tmp(\?|$)', '\1')"
    is_usable = rf"regexp_full_match({opened}, '[^\\]*{DATABASE}')"
    home = without_home(f"{place}/")  # DuckDB expands `~`, which is right unless the home is another user's
    home = home if os.path.realpath(os.path.expanduser(home)) == str(place) else f"{place}/"  # noqa: PTH111
    folder = f"CASE WHEN {is_usable} THEN left({opened}, -{len(DATABASE)}) ELSE {quote(home)} END"
    return rf"regexp_replace({folder}, '[\[*?]', '[\0]', 'g') || {quote(data)}"
