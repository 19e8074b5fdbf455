"""From a trace folder to the engine's Program. No file reaches a parser before it is checked."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from tracekit.store import AnyPath
from tracekit.store.atomic import write_file
from tracekit.store.digests import digest, file_digest
from tracekit.store.failures import damaged, from_later_release
from tracekit.store.files import CHECKED, RERUNS, TABLES
from tracekit.store.migration import check_version_1, current_table, missing_columns
from tracekit.store.parquet import open_parquet
from tracekit.store.trace import data_folder, read_manifest
from tracekit_schemas.events import ROW_COLUMNS, Array, Events, make_events
from tracekit_schemas.program import Program
from tracekit_schemas.tables import SIDE_TABLES
from tracekit_schemas.vocabulary import Blind


def checked_data(trace: AnyPath) -> Path:
    """The data folder, once every table in it is known to be whole."""
    manifest, data = read_manifest(Path(trace)), data_folder(Path(trace)).absolute()
    names = (*TABLES.values(), *manifest["files"].keys() & set(RERUNS))
    digests = {name: file_digest(data / name) for name in names}
    if manifest["version"] == 1:
        _check_version_1(data, manifest["rows"], *digests.values())
        return data
    if unknown := manifest["files"].keys() - digests.keys():
        raise from_later_release(data, f"a file '{unknown.pop()}'")
    for name, found in digests.items():
        if found not in manifest["files"].get(name, ()):
            if read_manifest(Path(trace)) != manifest:
                return checked_data(trace)  # another command has just changed it
            raise damaged(data / name, "it does not match its digest" if found else "there is no such file")
    return data


@lru_cache
def _check_version_1(data: Path, rows: int, *digests: str | None) -> None:
    """It can take longer than a replay, so it is done once for as long as the files stay the same."""
    passed = digest(rows, digests).encode()
    if not (data / CHECKED).exists() or (data / CHECKED).read_bytes() != passed:
        check_version_1(data, rows)
        if os.access(data.parent, os.W_OK):
            with suppress(OSError):
                write_file(data / CHECKED, passed)


def read_program(trace: AnyPath) -> Program:
    manifest = read_manifest(Path(trace))
    tables = {name: read_table(trace, name) for name in SIDE_TABLES}
    path = checked_data(trace) / TABLES["events"]
    return Program(
        kind=manifest["kind"],
        **tables,
        blind={Blind(what): sentence for what, sentence in manifest["blind"].items()},
        rows=manifest["rows"],
        architecture=manifest["architecture"],
        batches=partial(_read_events, path, len(tables["streams"]), len(tables["requests"])),
    )


def read_reruns(trace: AnyPath) -> Iterator[Program]:
    """The same program under other schedules, with rows for the launches that could depend on those."""
    for name in (name for name in RERUNS if name in read_manifest(Path(trace))["files"]):
        program, path = read_program(trace), checked_data(trace) / name
        yield replace(program, batches=partial(_read_events, path, len(program.streams), len(program.requests)))


def read_table(trace: AnyPath, name: str) -> pl.DataFrame:
    path = checked_data(trace) / TABLES[name]
    return _table(path, name, file_digest(path))


@lru_cache(maxsize=len(TABLES))
def _table(path: Path, name: str, _digest: str | None) -> pl.DataFrame:
    """The runs of one command share it, since a trace can have millions of streams."""
    with open_parquet(path) as file:
        return current_table(path, name, file.read())


def _read_events(path: Path, streams: int, requests: int) -> Iterator[Events]:
    """A batch is a row group. Decoding can cost more than simulating, so the next one is decoded meanwhile."""
    with open_parquet(path) as file, ThreadPoolExecutor(1) as decoder:
        missing = missing_columns(path, "events", file.schema_arrow.names)
        limits, decoding = {"stream": streams, "request": requests}, None
        for index in range(file.num_row_groups):
            previous, decoding = decoding, decoder.submit(_read_group, file, missing, limits, index)
            if previous:
                yield previous.result()
        if decoding:
            yield decoding.result()


def _read_group(file: pq.ParquetFile, missing: dict[str, int], limits: dict[str, int], index: int) -> Events:
    """Constant columns are not decoded."""
    group = file.metadata.row_group(index)
    chunks = [group.column(number) for number in range(group.num_columns)]
    ranges = {one.path_in_schema: one.statistics for one in chunks if one.statistics and one.statistics.has_min_max}
    constant = {name: said.min for name, said in ranges.items() if said.min == said.max}
    columns = {name: _constant(name, value, group.num_rows) for name, value in (missing | constant).items()}
    varying = file.read_row_group(index, [name for name in ROW_COLUMNS if name not in columns], use_threads=False)
    decoded = {name: varying[name].to_numpy() for name in varying.column_names}
    if any(
        (decoded[name].max() if name in decoded else columns[name].flat[0]) >= limit for name, limit in limits.items()
    ):
        raise ValueError("its rows do not match the other tables")
    return make_events(**columns, **decoded)


@lru_cache(maxsize=len(ROW_COLUMNS))
def _constant(name: str, value: int, rows: int) -> Array:
    """A column's default needs no array of its own."""
    column = ROW_COLUMNS[name]
    return np.full(() if value == column.default and name != "stream" else rows, value, column.dtype)
