"""A user's own query."""

import polars as pl

from tracekit.queries import view_files
from tracekit.store import AnyPath
from tracekit.store.database import open_database
from tracekit_schemas.errors import TracekitError


def sql(trace: AnyPath, query: str, *, limit: int | None = None) -> pl.DataFrame:
    """The result of a DuckDB query over the trace's views."""
    if not query.strip():
        raise TracekitError("the query is empty: try `show tables`")
    with open_database(trace) as database:
        database.make_views(view_files())
        result = database.connection.sql(query)
        if result is None:
            return pl.DataFrame()
        table: pl.DataFrame = (result if limit is None else result.limit(limit)).pl()
    # DuckDB sums integers into 128 bits, which arrive as decimals.
    wide = [name for name, dtype in table.schema.items() if isinstance(dtype, pl.Decimal)]
    return table.with_columns(_plain_number(table[name]) for name in wide)


def _plain_number(column: pl.Series) -> pl.Series:
    if column.dtype != pl.Decimal(38, 0):
        return column.cast(pl.Float64)
    narrow = column.cast(pl.Int64, strict=False)
    return narrow if narrow.null_count() == column.null_count() else column.cast(pl.Int128)
