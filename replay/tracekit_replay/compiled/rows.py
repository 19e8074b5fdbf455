"""Rows as records, so that compiled code can hold and copy them without listing the columns of `Events`."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, cast

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tracekit_replay.compiled.records import Record, Records
from tracekit_schemas.events import ROW_COLUMNS, Array, Events


class RowRecord(Record):
    """Its fields are the `columns` that have a type. The widest come first, which leaves no gaps."""

    def __init_subclass__(cls, columns: Mapping[str, type | None]) -> None:
        kept = [(name, dtype) for name, dtype in columns.items() if dtype]
        kept.sort(key=lambda field: -np.dtype(field[1]).itemsize)
        cls.__annotations__ = {name: Annotated[int, dtype] for name, dtype in kept}
        super().__init_subclass__()

    if TYPE_CHECKING:

        def __getattr__(self, column: str) -> int: ...
        def __setattr__(self, column: str, value: int) -> None: ...


def _item(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    assert kind.layout == "C"
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


def _copy_row(_typing: Any, target: Any, source: Any, _index: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        def field(kind: Any, record: Any, name: str) -> Any:
            return cgutils.get_record_member(
                builder, record, kind.offset(name), context.get_data_type(kind.typeof(name))
            )

        for name in target.fields:
            if isinstance(source, types.BaseNamedTuple) and name in source.fields:
                place = source.fields.index(name)
                kind = source[place].dtype
                value = builder.load(
                    _item(context, builder, source[place], builder.extract_value(args[1], place), args[2])
                )
            else:
                kind = target.typeof(name)
                value = context.get_constant(kind, ROW_COLUMNS[name].default if name in ROW_COLUMNS else 0)
            builder.store(context.cast(builder, value, kind, target.typeof(name)), field(target, args[0], name))

    return types.void(target, source, types.int64), generate


def _row_at(_typing: Any, rows: Any, _index: Any) -> Any:
    if isinstance(rows, types.Array):
        return rows.dtype(rows, types.int64), lambda context, builder, _, args: _item(context, builder, rows, *args)
    row = types.NamedTuple([column.dtype for column in rows], rows.instance_class)

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        columns = zip(rows, cgutils.unpack_tuple(builder, args[0]), strict=True)
        return context.make_tuple(
            builder, row, [builder.load(_item(context, builder, *one, args[1])) for one in columns]
        )

    return row(rows, types.int64), generate


def _words_at(_typing: Any, _address: Any, _length: Any) -> Any:
    kind = types.uint64[::1]

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        array, size = context.make_array(kind)(context, builder), context.get_constant(types.intp, 8)
        data = builder.inttoptr(args[0], array.data.type)
        context.populate_array(array, data=data, shape=[args[1]], strides=[size], itemsize=size, meminfo=None)
        return array._getvalue()

    return kind(types.int64, types.int64), generate


Rows = Events | Records[RowRecord]

# copy_row(target, source, index) fills a record from one row of Events. A field that the source lacks gets its column's
# default, so None as the source clears the row.
copy_row = cast(Callable[[RowRecord, Events | None, int], None], intrinsic(_copy_row))
# row_at(rows, index) is for reading. The same code then serves columns and records, and loads only what it uses.
row_at = cast(Callable[[Rows, int], RowRecord], intrinsic(_row_at))
# words_at(address, length) views memory that something else keeps alive.
words_at = cast(Callable[[int, int], Array], intrinsic(_words_at))
