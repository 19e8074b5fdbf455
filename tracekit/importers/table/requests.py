"""From the words in a row to its request."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import polars as pl

from tracekit.importers.table.columns import REQUEST_COLUMNS
from tracekit.importers.table.numbers import whole_number
from tracekit.importers.table.sources import Batch
from tracekit.store.writer import TraceWriter
from tracekit_schemas.errors import TracekitError, unknown_name
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import ACCESSES, ADDRESSED, DataType, Hint, Op, Order, Rmw, Scope, Space

Value = TypeVar("Value")

_OPS = {op.label: op for op in (*ACCESSES, Op.PREFETCH, Op.FENCE, Op.BARRIER)}
_ORDERS = {order.label: order for order in Order}
_SCOPES = {scope.label: scope for scope in Scope}
_SPACES = {space.label: space for space in Space}
_RMWS = {rmw.label: rmw for rmw in Rmw} | dict.fromkeys(("exch", "xchg", "swap"), Rmw.EXCHANGE)
_DTYPES = {
    **dict.fromkeys(("int", "uint", "i32", "u32", "i64", "u64", "int32", "uint32", "int64", "uint64"), DataType.INT),
    **dict.fromkeys(("float", "double", "half", "f16", "bf16", "f32", "f64", "float32", "float64"), DataType.FLOAT),
}
_HINTS = {
    **dict.fromkeys(("streaming", "nt", ".cs"), Hint.STREAMING),
    **dict.fromkeys(("bypass-l1", ".cg", "glc"), Hint.BYPASS_L1),
    **dict.fromkeys(("bypass", "sc0 sc1", ".wt", ".cv"), Hint.BYPASS),
}
_TRUTHS = {
    **dict.fromkeys(("true", "yes", "t", "y", "1", "1.0"), True),
    **dict.fromkeys(("false", "no", "f", "n", "0", "0.0"), False),
}
_SOURCE_LINE = re.compile(r"(.+\.\w+):([0-9]{1,9})")


class Requests:
    def __init__(self, writer: TraceWriter) -> None:
        self._writer = writer
        self._known: dict[tuple[Any, ...], tuple[int, int, int]] = {}
        self.barriers: set[int] = set()

    def of(self, batch: Batch) -> tuple[Array, Array, Array]:
        """Each row's request, op and size. The size is 0 where there is no address."""
        columns = [column for column in REQUEST_COLUMNS if column in batch.rows.columns]
        if not columns:
            raise batch.error(0, "op is empty")
        rows = batch.rows.select(columns)
        first = rows.with_row_index().select(pl.col("index").first().over(columns)).to_series().to_numpy()
        distinct = np.flatnonzero(first == np.arange(len(first)))
        answers = np.empty((3, len(first)), np.uint32)
        for row, cells in zip(distinct, rows[distinct].iter_rows(), strict=True):
            key = (*columns, *cells)
            if key not in self._known:
                try:
                    self._known[key] = self._declare(dict(zip(columns, cells, strict=True)))
                except TracekitError as error:
                    raise batch.error(row, str(error)) from None
            answers[:, row] = self._known[key]
        request, op, size = answers.take(first, axis=1)
        return request, op, size

    def _declare(self, cells: Mapping[str, Any]) -> tuple[int, int, int]:
        texts = {column: text for column, cell in cells.items() if cell is not None and (text := str(cell).strip())}

        def word(column: str, meanings: Mapping[str, Value], default: Value) -> Value:
            return _meaning(column, texts[column], meanings) if column in texts else default

        if "op" not in texts:
            raise TracekitError("op is empty")
        op = _meaning("op", texts["op"], _OPS)
        size = whole_number("size", texts.get("size", "4")) if op in ADDRESSED else 0
        order, scope = _order_for(op, word("order", _ORDERS, None)), word("scope", _SCOPES, None)
        hints = {_meaning("hint", part, _HINTS) for part in texts["hint"].split("+")} if "hint" in texts else set()
        space = word("space", _SPACES, Space.GLOBAL)
        if space != Space.GLOBAL and self._writer.kind == "cpu":
            raise TracekitError(f"space '{space.label}' needs a GPU trace: all CPU memory is global")
        request = self._writer.request(
            op,
            size,
            site=self._site(texts.get("site"), texts.get("kernel")),
            symbol=self._writer.symbol(texts["symbol"]) if "symbol" in texts else 0,
            space=space,
            order=order,
            scope=Scope.BLOCK if op == Op.BARRIER else scope,
            hints=sum(hints),
            rmw=word("rmw", _RMWS, Rmw.ADD),
            dtype=word("dtype", _DTYPES, DataType.INT),
            ok=word("ok", _TRUTHS, True) or op != Op.CAS,
            returns=word("returns", _TRUTHS, True) or op not in (Op.ATOMIC, Op.CAS),
        )
        if op == Op.BARRIER:
            self.barriers.add(request)
        return request, op, size

    def _site(self, name: str | None, kernel: str | None) -> int:
        if place := _SOURCE_LINE.fullmatch(name or ""):
            return self._writer.site(name, kernel=kernel, file=place[1], line=int(place[2]))
        return self._writer.site(name, kernel=kernel)


def _meaning(column: str, text: str, meanings: Mapping[str, Value]) -> Value:
    word = text.strip().lower()
    for spelling in (word, re.sub(r"[-_ ]", "_", word), re.sub(r"[-_ ]", "-", word)):
        if spelling in meanings:
            return meanings[spelling]
    raise unknown_name(column, word[:60], meanings)


def _order_for(op: Op, order: Order | None) -> Order | None:
    """None leaves the op's default."""
    if op in (Op.BARRIER, Op.PREFETCH) or (op in (Op.ATOMIC, Op.CAS) and order == Order.PLAIN):
        return None
    if order and (op, order) in ((Op.LOAD, Order.RELEASE), (Op.STORE, Order.ACQUIRE)):
        raise TracekitError(f"a {op.label} cannot have order '{order.label}'")
    if (op, order) == (Op.FENCE, Order.PLAIN):
        raise TracekitError("a fence cannot have order 'plain': leave it empty for seq_cst")
    if order == Order.ACQ_REL:
        return {Op.LOAD: Order.ACQUIRE, Op.STORE: Order.RELEASE}.get(op, order)
    return order
