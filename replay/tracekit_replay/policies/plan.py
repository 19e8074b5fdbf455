"""What a policy is given, and what it returns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import polars as pl

from tracekit_replay.machine import Machine
from tracekit_replay.program import Program
from tracekit_schemas.events import Array, Events
from tracekit_schemas.vocabulary import Op, Order, Role, Space


class Edit(Protocol):
    def rewrite(self, batches: Iterator[Events]) -> Iterator[Events]: ...


@dataclass(frozen=True, eq=False)
class Plan:
    """Plain data. A table that is None stays as it is; any other keeps the ids of its rows, and may have more."""

    requests: pl.DataFrame | None = None
    symbols: pl.DataFrame | None = None
    regions: pl.DataFrame | None = None
    edits: tuple[Edit, ...] = ()
    caveats: tuple[str, ...] = ()
    unproven: str | None = None  # why finding no race would not show that the result is safe
    bytes_added: int = 0

    def then(self, later: "Plan") -> "Plan":
        return Plan(
            **(self._tables() | later._tables()),
            edits=self.edits + later.edits,
            caveats=self.caveats + later.caveats,
            unproven=self.unproven or later.unproven,
            bytes_added=self.bytes_added + later.bytes_added,
        )

    def changes(self, program: Program) -> bool:
        return bool(self.edits) or any(not new.equals(getattr(program, name)) for name, new in self._tables().items())

    def applied_to(self, program: Program) -> Program:
        return replace(program, **self._tables(), batches=partial(_edited, program.batches, self.edits))

    def _tables(self) -> dict[str, Any]:
        tables = {"requests": self.requests, "symbols": self.symbols, "regions": self.regions}
        return {name: table for name, table in tables.items() if table is not None}


@dataclass(frozen=True, eq=False)
class Scene:
    program: Program  # as the policies to the left have left it
    machine: Machine
    value: str | None
    where: str | None
    chosen: Array  # for each request, whether WHERE matches it; with no WHERE, all do
    names_data: bool  # WHERE names a symbol, element or region, and not only code
    # The baseline's sharing at today's addresses: addr, request, other_addr, other_request, is_false and hits.
    sharing: Callable[[], pl.DataFrame]

    def pick(self, condition: pl.Expr) -> Array:
        """For each request, whether it is chosen and meets the condition."""
        return self.chosen[: self.program.requests.height] & matching(self.program, condition)


def is_op(*ops: Op) -> pl.Expr:
    return pl.col("op").is_in([int(op) for op in ops])


IS_GLOBAL = pl.col("space") == int(Space.GLOBAL)
IS_LOCK = pl.col("role") != int(Role.NONE)
IS_STRONG = pl.col("order") != int(Order.PLAIN)
IS_WRITE = is_op(Op.STORE, Op.ATOMIC, Op.CAS)
TOUCHES_DATA = is_op(Op.LOAD, Op.STORE, Op.ATOMIC, Op.CAS, Op.WAIT)
# A dropped row keeps its place and its count of other instructions, so that dropping needs no pass over the rows.
DROPPED: dict[str, Any] = {"op": Op.WORK, "size": 0, "order": Order.PLAIN, "asked_order": Order.PLAIN}


def matching(program: Program, condition: pl.Expr) -> Array:
    return program.requests.select(condition.fill_null(False)).to_series().to_numpy()


def overridden(table: pl.DataFrame, rows: Array, **columns: int | pl.Expr) -> pl.DataFrame:
    return table.with_columns(
        pl.when(pl.Series(rows, dtype=pl.Boolean))
        .then(value if isinstance(value, pl.Expr) else pl.lit(int(value)))
        .otherwise(name)
        .cast(table.schema[name])
        .alias(name)
        for name, value in columns.items()
    )


def extended(table: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """With further rows, which are numbered on from the last."""
    key = table.columns[0]
    numbered = rows.drop(key, strict=False).with_row_index(key, table.height)
    return pl.concat([table, numbered.select(table.columns).cast(table.schema)], rechunk=True)


def _edited(source: Callable[[], Iterator[Events]], edits: tuple[Edit, ...]) -> Iterator[Events]:
    batches = source()
    for edit in edits:
        batches = (events for events in edit.rewrite(batches) if events.rows)
    return batches
