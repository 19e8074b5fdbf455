"""A user's own query."""

import re

import polars as pl

from tracekit.runs.replay import mend_runs
from tracekit.store import AnyPath
from tracekit.store.connection import following
from tracekit.store.database import open_database
from tracekit.store.views import view_files
from tracekit_schemas.errors import TracekitError

# Polars refuses these, or shows their bytes.
_FOREIGN_TYPE = re.compile(r"\b(INTERVAL|UNION|BIT|BIGNUM|VARIANT|WITH TIME ZONE)\b")


def sql(trace: AnyPath, query: str, *, limit: int | None = None) -> pl.DataFrame:
    """The result of a DuckDB query over the trace's views."""
    if not query.strip():
        raise TracekitError("the query is empty: try `show tables`")
    mend_runs(trace)
    with open_database(trace) as database, following(database.connection):
        database.make_views(view_files())
        result = database.connection.sql(query)
        if result is None:
            return pl.DataFrame()
        if any(_FOREIGN_TYPE.search(str(kind)) for kind in result.types):
            columns = enumerate(zip(result.columns, result.types, strict=True), 1)
            result = result.project(", ".join(_readable(place, name, str(kind)) for place, (name, kind) in columns))
        table: pl.DataFrame = (result if limit is None else result.limit(limit)).pl()
    # DuckDB sums integers into 128 bits, which arrive as decimals.
    wide = [name for name, dtype in table.schema.items() if isinstance(dtype, pl.Decimal)]
    return table.with_columns(_plain_number(table[name]) for name in wide)


def _readable(place: int, name: str, kind: str) -> str:
    alias = name.replace('"', '""')
    return f'#{place}{"::VARCHAR" if _FOREIGN_TYPE.search(kind) else ""} AS "{alias}"'


def _plain_number(column: pl.Series) -> pl.Series:
    if column.dtype != pl.Decimal(38, 0):
        return column.cast(pl.Float64)
    narrow = column.cast(pl.Int64, strict=False)
    return narrow if narrow.null_count() == column.null_count() else column.cast(pl.Int128)
