"""Rows kept for several passes: in memory while they are few, then compressed on disk."""

import tempfile
from collections.abc import Iterator

import pyarrow as pa

from tracekit_replay.folders import scratch_folder
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import Events, make_events
from tracekit_schemas.tables import EVENTS

_MEMORY_BYTES = 32 << 20


class Scratch:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES, dir=scratch_folder())  # noqa: SIM115
        self._writer = pa.ipc.new_stream(self._file, EVENTS, options=pa.ipc.IpcWriteOptions(compression="lz4"))

    def add(self, events: Events) -> None:
        try:
            self._writer.write_batch(pa.record_batch(list(events), schema=EVENTS))
        except OSError as error:
            raise TracekitError(f"cannot write scratch rows ({error}): set TMPDIR to a folder with room") from error

    def batches(self) -> Iterator[Events]:
        """One reader at a time, and none before the last `add`."""
        self._file.seek(0)
        for batch in pa.ipc.open_stream(self._file):
            yield make_events(*(column.to_numpy() for column in batch.columns))

    def close(self) -> None:
        self._file.close()
