"""Writing a trace. It is built in a staging folder, and takes its place only when whole."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from tracekit.store import DEFAULT_TRACE, AnyPath
from tracekit.store.atomic import locked, new_name, staging_folder, write_file
from tracekit.store.digests import file_digest, sealed
from tracekit.store.files import MANIFEST, RERUNS, TABLES
from tracekit.store.parquet import arrow_file, parquet_bytes
from tracekit.store.placing import copy_trace, is_occupied, place_trace, tidy
from tracekit.store.privacy import table_without_home, without_home
from tracekit.store.recordings import working_place
from tracekit.store.shell import refresh_database
from tracekit.store.sources import source_digest
from tracekit.store.trace import FORMAT_NAME, Manifest, data_folder, is_trace, read_manifest
from tracekit_schemas import FORMAT_VERSION, tables
from tracekit_schemas.builder import ProgramBuilder
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import Events, concat_events
from tracekit_schemas.frames import frame
from tracekit_schemas.limits import MAX_LANES
from tracekit_schemas.vocabulary import Flag

GROUP_ROWS = 1 << 19
# Plain words that repeat, as a mask of 1 does, take Zstandard several times the time and the room.
_SPLIT = ("request", "addr", "stride", "mask", "work")
_ENCODINGS = {"stream": "DELTA_BINARY_PACKED"} | dict.fromkeys(_SPLIT, "BYTE_STREAM_SPLIT")


class _EventFile:
    def __init__(self, path: Path) -> None:
        self._pending: list[Events] = []
        self._pending_rows = 0
        self._sink = arrow_file(path, "w")
        self._file = pq.ParquetWriter(
            self._sink,
            tables.EVENTS,
            compression="zstd",
            use_dictionary=False,
            column_encoding=_ENCODINGS,
            write_page_checksum=True,
        )

    def close(self) -> None:
        try:
            self._file.close()
        finally:
            self._file.is_open = False  # or its finaliser would try again, and print the error
            self._sink.close()

    def flush(self) -> None:
        if self._pending_rows:
            self._write_group(concat_events(self._pending))

    def add(self, events: Events) -> None:
        self._pending.append(events)
        self._pending_rows += events.rows
        if self._pending_rows < GROUP_ROWS + MAX_LANES:
            return
        rest = concat_events(self._pending)
        while rest.rows >= GROUP_ROWS + MAX_LANES:
            # A group is read back as one batch, so it must end between instructions.
            end = GROUP_ROWS + int(np.argmin(rest.flags[GROUP_ROWS : GROUP_ROWS + MAX_LANES] & Flag.CONTINUES))
            self._write_group(rest.take(slice(end)))
            rest = rest.take(slice(end, None))
        self._pending, self._pending_rows = [rest], rest.rows

    def _write_group(self, events: Events) -> None:
        self._file.write_table(pa.table(list(events), schema=tables.EVENTS), row_group_size=events.rows)


class TraceWriter(ProgramBuilder):
    def __init__(self, folder: Path, source: str) -> None:
        super().__init__()
        self.source = source  # a format's name, `emulator` or a recorder's name
        self.details: dict[str, str] = {}  # shown by `info`: files, command, parameters
        self.machine: str | None = None  # the default for replays, where the source tells
        self.measured_ns: float | None = None  # the program's real time
        # When the traced code was made from a source file. Only a producer that saw it run can tell.
        self.built: Callable[[str], float | None] = lambda _file: None
        self._id = new_name()
        self._folder = folder
        self._data = folder / f"data-{self._id}"
        self._data.mkdir()
        self._events = {TABLES["events"]: _EventFile(self._data / TABLES["events"])}

    def close(self) -> None:
        with ExitStack() as files:
            for file in self._events.values():
                files.callback(file.close)

    def scratch_file(self) -> IO[bytes]:
        """A nameless file beside the trace, since the system's temporary folder may be held in memory."""
        return tempfile.TemporaryFile(dir=self._folder)

    def finish(self) -> None:
        if not self.rows and not self.observations["samples"]:
            raise TracekitError(f"{self.details.get('input', 'the trace')} holds no memory events")
        for file in self._events.values():
            file.flush()
        self.close()
        side_tables = self.side_tables()
        for name, table in side_tables.items():
            write_parquet(table, self._data / TABLES[name])
        for name, schema in tables.OBSERVATIONS.items():
            write_parquet(pl.concat([frame(schema), *self.observations[name]]), self._data / TABLES[name])
        manifest: Manifest = {
            "format": FORMAT_NAME,
            "version": FORMAT_VERSION,
            "id": self._id,
            "kind": self.kind,
            "architecture": self.architecture,
            "source": self.source,
            "details": self.details,
            "machine": self.machine,
            "measured_ns": self.measured_ns,
            "rows": self.rows,
            "blind": {str(what): sentence for what, sentence in self.blind.items()},
            "skipped": [
                {"what": what, "severity": severity, "count": count} for (what, severity), count in self.skipped.items()
            ],
            "files": {name: [str(file_digest(self._data / name))] for name in (*TABLES.values(), *self._events)},
            "sources": {
                file: digest
                for file in side_tables["sites"]["file"].drop_nulls().unique().sort()
                if (built := self.built(file)) is not None and (digest := source_digest(file, built))
            },
        }
        (self._folder / MANIFEST).write_bytes(sealed(without_home(manifest)))

    def _keep(self, events: Events) -> None:
        self._events[TABLES["events"]].add(events)

    def write_rerun(self, number: int, events: Events) -> None:
        """Rows of the same launches under another schedule, one of RERUNS. They are checked too, and never timed."""
        if (name := RERUNS[number]) not in self._events:
            self._events[name] = _EventFile(self._data / name)
        self._events[name].add(events)


def write_parquet(table: pl.DataFrame, path: Path) -> None:
    path.write_bytes(parquet_bytes(table_without_home(table)))


@contextmanager
def new_trace(output: AnyPath, source: str, *, force: bool = False) -> Iterator[TraceWriter]:
    """If the body raises, nothing at `output` changes."""
    path = Path(output)
    target = path.resolve()
    tidy(target)
    check_output(path, force=force)
    with staging_folder(working_place(target) / MANIFEST) as folder:
        with closing(TraceWriter(folder, source)) as writer:
            yield writer
            writer.finish()
        refresh_database(folder, home=target)
        target.mkdir(exist_ok=True)
        with locked(target):
            check_output(path, force=force)
            if _is_default(path) and is_trace(target):
                _keep_as_old(target)
            place_trace(folder, target)


def replace_table(trace: Path, name: str, table: pl.DataFrame) -> None:
    """The caller holds the trace's lock. At every moment the manifest agrees with the file."""
    manifest, path = read_manifest(trace), data_folder(trace) / TABLES[name]

    def allow(*digests: str | None) -> None:
        if manifest["files"]:
            write_file(trace / MANIFEST, sealed({**manifest, "files": {**manifest["files"], path.name: digests}}))

    with staging_folder(path) as folder:
        write_parquet(table, folder / path.name)
        allow(file_digest(path), new := file_digest(folder / path.name))
        (folder / path.name).replace(path)
    with suppress(OSError):  # the change is made, whether or not there is room to say so
        allow(new)


def _keep_as_old(trace: Path) -> None:
    old = _old(trace).resolve()
    tidy(old)
    with staging_folder(working_place(old) / MANIFEST) as folder:
        copy_trace(trace, folder)
        with suppress(TracekitError):  # a damaged trace is kept too
            refresh_database(folder, home=old)
        old.mkdir(exist_ok=True)
        with locked(old):
            place_trace(folder, old)


def check_output(path: Path, *, force: bool) -> None:
    """Producers with long work ahead call this first."""
    if not is_occupied(path):
        return
    if not is_trace(path):
        raise TracekitError(
            f"{path} exists and is not a tracekit trace, so it is never replaced: choose another output"
        )
    if not _is_default(path) and not force:
        raise TracekitError(f"{path} exists: give --force to replace it")
    if _is_default(path) and is_occupied(old := _old(path.resolve())) and (not is_trace(old) or old.samefile(path)):
        raise TracekitError(f"{old} is not a tracekit trace of its own, so {path} cannot move there: name an output")


def _is_default(path: Path) -> bool:
    return path.absolute() == DEFAULT_TRACE.absolute()


def _old(path: Path) -> Path:
    return path.with_name(path.name + ".old")
