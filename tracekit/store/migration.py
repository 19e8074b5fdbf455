"""The one place that brings a stored trace up to date, for replays and for SQL, and refuses what a later release wrote.

Nothing on disk changes. A column that a table lacks reads as the default that `tracekit_schemas.tables` declares.
Version 1 has no digests, so its files are checked against themselves and each other.
"""

import re
from collections.abc import Collection, Mapping
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from tracekit.store.digests import SEAL
from tracekit.store.failures import damaged, from_later_release
from tracekit.store.files import RUN_TABLES, TABLES
from tracekit.store.parquet import open_parquet
from tracekit_schemas.effects import SAFETY
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.tables import COLUMNS, SIDE_TABLES
from tracekit_schemas.vocabulary import Blind, Hint

_SQL_TYPES = {
    pa.uint8(): "UTINYINT",
    pa.uint16(): "USMALLINT",
    pa.uint32(): "UINTEGER",
    pa.uint64(): "UBIGINT",
    pa.bool_(): "BOOLEAN",
}
_MANIFEST_OF_VERSION_1: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("format", "id", "kind", "source"), str),
    **dict.fromkeys(("version", "rows"), int),
    **dict.fromkeys(("details", "blind"), dict),
    "machine": (str, type(None)),
    "skipped": list,
}
_ADDED_IN_VERSION_2: dict[str, Any] = {"architecture": None, "measured_ns": None, "files": {}, "sources": {}}
_RUN_OF_VERSION_1 = {"key", "policy", "machine", "schedule", "timed", "checked"}
_LATER_TABLES = ("reorderings", "locks")  # of a run
# The table whose row numbers a column holds.
_NUMBERED_BY = {next(iter(COLUMNS[table])): table for table in SIDE_TABLES}


def is_unsealed(manifest: Mapping[str, Any]) -> bool:
    return manifest.get("version") == 1 and SEAL not in manifest


def current_manifest(path: Path, stored: dict[str, Any]) -> dict[str, Any]:
    if stored.get("version") != 1:
        return stored
    if not (
        stored.keys() == _MANIFEST_OF_VERSION_1.keys()
        and all(isinstance(stored[key], kind) for key, kind in _MANIFEST_OF_VERSION_1.items())
        and stored["kind"] in ("cpu", "gpu")
        and stored["id"].isalnum()
        and set(stored["blind"]) <= set(Blind)
        and all(isinstance(one, dict) and one.keys() == {"what", "severity", "count"} for one in stored["skipped"])
    ):
        raise damaged(path, "it is no manifest of version 1")
    return stored | _ADDED_IN_VERSION_2


def check_version_1(data: Path, rows: int) -> None:
    lengths = {}
    for table, name in TABLES.items():
        with open_parquet(data / name) as file:
            lengths[table] = file.metadata.num_rows
    for table, name in TABLES.items():
        with open_parquet(data / name) as file:
            declared = {name: _kind(column.type) for name, column in COLUMNS[table].items() if column.since == 1}
            if {field.name: _kind(field.type) for field in file.schema_arrow} != declared:
                raise ValueError("its columns are not those of version 1")
            if table == "events" and lengths[table] != rows:
                raise ValueError(f"it has {lengths[table]:,} rows, and the manifest says {rows:,}")
            _check_groups(file, {column: lengths[other] for column, other in _NUMBERED_BY.items()})


def is_whole_run_of_version_1(folder: Path, record: Mapping[str, Any]) -> bool:
    """Such a run is never reused, but SQL shows it."""
    if record.keys() != _RUN_OF_VERSION_1:
        return False
    try:
        for table, name in RUN_TABLES.items():
            if table not in _LATER_TABLES and (record["checked"] or table not in SAFETY):
                with open_parquet(folder / name) as file:
                    _check_groups(file, {})
    except TracekitError:
        return False
    return True


def _kind(column: pa.DataType) -> str:
    """Without the width of its offsets, and the name of a list's items. Polars panics on a damaged name."""
    return re.sub(r"large_|\b(item|element): ", "", str(column))


def _check_groups(file: pq.ParquetFile, limits: Mapping[str, int]) -> None:
    """Pages have checksums and the footer has none, yet readers take row counts and constant columns from it."""
    rows = 0
    for index in range(file.num_row_groups):
        # Decoding comes first: it raises on a damaged footer, where asking for statistics would abort.
        decoded, group = file.read_row_group(index), file.metadata.row_group(index)
        rows += len(decoded)
        if len(decoded) != group.num_rows:
            raise ValueError("its footer counts other rows than it has")
        for number in range(group.num_columns):
            chunk, name = group.column(number), file.schema.column(number).path
            if chunk.path_in_schema != name:
                raise ValueError(f"its footer misnames `{name}`")
            if name not in decoded.column_names or not pa.types.is_integer(decoded[name].type):
                continue
            values = pl.Series(decoded[name]).drop_nulls().to_numpy()
            low, high = (int(values.min()), int(values.max())) if len(values) else (None, None)
            said = chunk.statistics
            if said and said.has_min_max and (said.min, said.max) != (low, high):
                raise ValueError(f"its footer misstates `{name}`")
            if high is not None and high >= limits.get(name, high + 1):
                raise ValueError("its rows do not match the other tables")
    if rows != file.metadata.num_rows:
        raise ValueError("its footer counts other rows than it has")


def missing_columns(path: Path, table: str, stored: Collection[str]) -> dict[str, Any]:
    """Those that were added after the file was written, with their defaults."""
    declared = COLUMNS[table]
    if unknown := [name for name in stored if name not in declared]:
        raise from_later_release(path, f"a column '{unknown[0]}'")
    missing = {name: column for name, column in declared.items() if name not in stored}
    if lost := [name for name, column in missing.items() if column.since == 1]:
        raise damaged(path, f"it has no column '{lost[0]}'")
    return {name: column.default for name, column in missing.items()}


def current_table(path: Path, table: str, stored: pa.Table) -> pl.DataFrame:
    declared = COLUMNS[table]
    for name, default in missing_columns(path, table, stored.column_names).items():
        stored = stored.append_column(name, pa.repeat(pa.scalar(default, declared[name].type), len(stored)))
    # A new schema leaves the file's own notes on its columns behind, as Polars panics on damaged ones.
    schema = pa.schema({name: _as_polars_writes(column.type) for name, column in declared.items()})
    rows = pl.DataFrame(pa.Table.from_arrays(stored.select(list(declared)).columns, schema=schema))
    for name, column in declared.items():
        if column.codes:
            known = range(reduce(or_, Hint) + 1) if column.codes is Hint else column.codes
            if unknown := set(rows[name].unique()) - set(known):
                raise from_later_release(path, f"{name} code {unknown.pop()}")
    return rows


def _as_polars_writes(kind: pa.DataType) -> pa.DataType:
    """Such a column needs no cast, for which Arrow would first spend 30 ms on importing."""
    if pa.types.is_list(kind):
        return pa.large_list(_as_polars_writes(kind.value_type))
    return pa.large_string() if kind == pa.string() else kind


def current_sql(path: Path, table: str, stored: Collection[str], source: str) -> str:
    """`source` reads the table's file, which has the `stored` columns."""
    declared = COLUMNS[table]
    added = [
        f'{"NULL" if default is None else int(default)}::{_SQL_TYPES[declared[name].type]} AS "{name}"'
        for name, default in missing_columns(path, table, stored).items()
    ]
    return f"(SELECT *, {', '.join(added)} FROM {source})" if added else source
