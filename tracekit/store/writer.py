"""Writing a trace. It is built beside its destination, and takes its place only when whole."""

import json
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from tracekit.store import DEFAULT_TRACE, AnyPath
from tracekit.store.atomic import locked, replace_folder, staging_folder
from tracekit.store.database import refresh_database
from tracekit.store.trace import FORMAT_NAME, MANIFEST, is_trace
from tracekit_replay.builder import ProgramBuilder
from tracekit_replay.frames import frame
from tracekit_schemas import FORMAT_VERSION, tables
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import Events, concat_events
from tracekit_schemas.limits import MAX_LANES
from tracekit_schemas.vocabulary import Flag

GROUP_ROWS = 1 << 19
_ENCODINGS = {"stream": "DELTA_BINARY_PACKED"} | dict.fromkeys(("request", "addr", "work"), "BYTE_STREAM_SPLIT")


class TraceWriter(ProgramBuilder):
    def __init__(self, folder: Path, source: str) -> None:
        super().__init__()
        self.source = source  # a format's name, `emulator` or a recorder's name
        self.details: dict[str, str] = {}  # shown by `info`: files, command, parameters
        self.machine: str | None = None  # the default for replays, where the source tells
        self._id = uuid.uuid4().hex[:12]
        self._folder = folder
        self._data = folder / f"data-{self._id}"
        self._data.mkdir()
        self._pending: list[Events] = []
        self._pending_rows = 0
        self._file = pq.ParquetWriter(
            self._data / "events.parquet",
            tables.EVENTS,
            compression="zstd",
            use_dictionary=False,
            column_encoding=_ENCODINGS,
            write_page_checksum=True,
        )

    def close(self) -> None:
        self._file.close()

    def scratch_file(self) -> IO[bytes]:
        """A nameless file beside the trace, since the system's temporary folder may be held in memory."""
        return tempfile.TemporaryFile(dir=self._folder)

    def finish(self) -> None:
        if not self.rows and not self.observations["samples"]:
            raise TracekitError(f"{self.details.get('input', 'the trace')} holds no memory events")
        if self._pending_rows:
            self._write_group(concat_events(self._pending))
        self.close()
        for name, table in self.side_tables().items():
            write_parquet(table, self._data / f"{name}.parquet")
        for name, schema in tables.OBSERVATIONS.items():
            write_parquet(pl.concat([frame(schema), *self.observations[name]]), self._data / f"{name}.parquet")
        manifest = {
            "format": FORMAT_NAME,
            "version": FORMAT_VERSION,
            "id": self._id,
            "kind": self.kind,
            "source": self.source,
            "details": self.details,
            "machine": self.machine,
            "rows": self.rows,
            "blind": self.blind,
            "skipped": [
                {"what": what, "severity": severity, "count": count} for (what, severity), count in self.skipped.items()
            ],
        }
        (self._folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")

    def _keep(self, events: Events) -> None:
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


def write_parquet(table: pl.DataFrame, path: Path) -> None:
    pq.write_table(table.to_arrow(), path, compression="zstd", write_page_checksum=True)


@contextmanager
def new_trace(output: AnyPath, source: str, *, force: bool = False) -> Iterator[TraceWriter]:
    """If the body raises, nothing at `output` changes."""
    path = Path(output)
    check_output(path, force=force)
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with staging_folder(target) as folder:
        with closing(TraceWriter(folder, source)) as writer:
            yield writer
            writer.finish()
        refresh_database(folder, home=target)
        with locked(target.parent):
            check_output(path, force=force)
            replace_folder(folder, target, keep_as=_old(target) if _is_default(path) else None)


def check_output(path: Path, *, force: bool) -> None:
    """Producers with long work ahead call this first."""
    if not _is_occupied(path):
        return
    if not is_trace(path):
        raise TracekitError(
            f"{path} exists and is not a tracekit trace, so it is never replaced: choose another output"
        )
    if not _is_default(path) and not force:
        raise TracekitError(f"{path} exists: give --force to replace it")
    if _is_default(path) and _is_occupied(old := _old(path.resolve())) and not is_trace(old):
        raise TracekitError(f"{old} is not a tracekit trace, so {path} cannot move there: choose another output")


def _is_occupied(path: Path) -> bool:
    return path.exists() and not (path.is_dir() and not any(path.iterdir()))


def _is_default(path: Path) -> bool:
    return path.absolute() == DEFAULT_TRACE.absolute()


def _old(path: Path) -> Path:
    return path.with_name(path.name + ".old")
