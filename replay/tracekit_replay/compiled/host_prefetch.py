"""The engines' large tables do not fit in the host's own caches, so they fetch entries ahead of use."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tracekit_replay.compiled.records import HOST_LINE


def _prefetcher(table: Any, offsets: list[int]) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        item = builder.gep(context.make_array(table)(context, builder, args[0]).data, [args[1]])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        for_writing, keep_near, is_data = map(cgutils.int32_t, (1, 3, 1))
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for offset in offsets:
            byte = builder.gep(builder.bitcast(item, cgutils.voidptr_t), [cgutils.intp_t(offset)])
            builder.call(hint, [byte, for_writing, keep_near, is_data])

    return types.void(table, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_typing: Any, table: Any, _index: Any) -> Any:
    """Ask the host's caches for `table[index]`. Any index will do, as nothing is read."""
    return _prefetcher(table, [0])


@intrinsic  # type: ignore[untyped-decorator]
def prefetch_whole(_typing: Any, table: Any, _index: Any) -> Any:
    """The same for a record that may lie across the host's lines."""
    return _prefetcher(table, [*range(0, table.dtype.size - 1, HOST_LINE), table.dtype.size - 1])
