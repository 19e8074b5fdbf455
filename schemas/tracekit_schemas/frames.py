"""Polars frames that follow the Arrow schemas."""

from collections.abc import Mapping, Sized
from functools import cache
from typing import Any

import polars as pl
import pyarrow as pa


def frame(schema: pa.Schema, columns: Mapping[str, Any] | pl.DataFrame | None = None) -> pl.DataFrame:
    """The columns in the schema's order and types. With none, an empty frame."""
    empty, types = _empty(schema)
    if columns is None:
        return empty.clone()
    if isinstance(columns, pl.DataFrame):
        return columns.clone() if columns.schema == types else columns.lazy().select(*types).cast(types).collect()
    given = {name: columns[name] for name in types}
    # Polars takes as long over an empty column as over a short one.
    is_empty = all(isinstance(column, Sized) and not len(column) for column in given.values())
    return empty.clone() if is_empty else pl.DataFrame(given, schema=types)


@cache
def _empty(schema: pa.Schema) -> tuple[pl.DataFrame, pl.Schema]:
    empty = pl.DataFrame(schema.empty_table())
    return empty, empty.schema
