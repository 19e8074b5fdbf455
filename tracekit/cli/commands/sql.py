from typing import Annotated, Any

import typer

import tracekit
from tracekit.cli import options
from tracekit.cli.app import app
from tracekit.cli.terminal import note, print_json, print_table
from tracekit.store import DEFAULT_TRACE
from tracekit_schemas.errors import TracekitError

SHOWN_ROWS = 1000
_ADDRESSES = ("addr", "base", "mask")


@app.command()
def sql(
    arguments: Annotated[list[str], typer.Argument(metavar="[TRACE] QUERY", help="`show tables` lists the views.")],
    as_json: options.AsJson = False,
) -> None:
    """Query a trace's views without the DuckDB shell."""
    if len(arguments) > 2:
        raise TracekitError("the query must be one argument: put it in quotes")
    trace = arguments[0] if len(arguments) == 2 else DEFAULT_TRACE
    table = tracekit.sql(trace, arguments[-1], limit=None if as_json else SHOWN_ROWS + 1)
    if as_json:
        print_json(table)
    elif table.width:
        # A source line is 32 bits wide, and a cache line's address 64.
        in_hex = [name in (*_ADDRESSES, "line") and str(dtype) == "UInt64" for name, dtype in table.schema.items()]
        rows = [list(map(_cell, row, in_hex)) for row in table.head(SHOWN_ROWS).iter_rows()]
        print_table(table.columns, rows, right=[name for name, dtype in table.schema.items() if dtype.is_numeric()])
        if len(table) > SHOWN_ROWS:
            note(f"These are the first {SHOWN_ROWS:,} rows; --json prints them all.")


def _cell(value: Any, in_hex: bool) -> Any:
    if isinstance(value, float):
        return f"{value:.1f}" if abs(value) >= 100 else f"{value:.4g}"
    return hex(value) if in_hex and value is not None else value
