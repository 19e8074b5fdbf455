"""From a trace folder to the engine's Program."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from tracekit.store import AnyPath
from tracekit.store.trace import data_folder, read_manifest
from tracekit_replay.program import Program
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import EVENT_TYPES, Array, Events, make_events
from tracekit_schemas.tables import SIDE_TABLES
from tracekit_schemas.vocabulary import Blind


def read_program(trace: AnyPath) -> Program:
    manifest = read_manifest(Path(trace))
    tables = {name: read_table(trace, name) for name in SIDE_TABLES}
    path = data_folder(Path(trace)).absolute() / "events.parquet"
    return Program(
        kind=manifest["kind"],
        **tables,
        blind={Blind(what): sentence for what, sentence in manifest["blind"].items()},
        rows=manifest["rows"],
        batches=partial(_read_events, path, len(tables["streams"]), len(tables["requests"])),
    )


def read_table(trace: AnyPath, name: str) -> pl.DataFrame:
    return read_parquet(data_folder(Path(trace)) / f"{name}.parquet")


def read_parquet(path: Path) -> pl.DataFrame:
    with _damage_reported(path):
        return pl.DataFrame(pq.ParquetFile(path, page_checksum_verification=True).read())


def _read_events(path: Path, streams: int, requests: int) -> Iterator[Events]:
    """A batch is a row group. Decoding can cost more than simulating, so the next one is decoded meanwhile."""
    with (
        _damage_reported(path),
        pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False) as file,
        ThreadPoolExecutor(1) as decoder,
    ):
        limits, decoding = {"stream": streams, "request": requests}, None
        for index in range(file.num_row_groups):
            previous, decoding = decoding, decoder.submit(_read_group, file, limits, index)
            if previous:
                yield previous.result()
        if decoding:
            yield decoding.result()


def _read_group(file: pq.ParquetFile, limits: dict[str, int], index: int) -> Events:
    """Constant columns are not decoded."""
    group, columns = file.metadata.row_group(index), {}
    for number, name in enumerate(EVENT_TYPES):
        statistics = group.column(number).statistics
        if statistics.min == statistics.max:
            columns[name] = _constant(name, statistics.min, group.num_rows)
    varying = file.read_row_group(index, [name for name in EVENT_TYPES if name not in columns], use_threads=False)
    decoded = {name: varying[name].to_numpy() for name in varying.column_names}
    if any((decoded[name].max() if name in decoded else columns[name][0]) >= limit for name, limit in limits.items()):
        raise OSError("its rows do not match the other tables")
    return make_events(**columns, **decoded)


@lru_cache(maxsize=len(EVENT_TYPES))
def _constant(name: str, value: int, rows: int) -> Array:
    return np.full(rows, value, EVENT_TYPES[name])


@contextmanager
def _damage_reported(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise TracekitError(f"{path} is missing or damaged ({error}): make the trace again") from error
