"""Searching, for compiled code. `np.searchsorted` takes far longer to compile, and has no bounds."""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tracekit_replay.compiled.decorators import inlined
from tracekit_schemas.events import Array


@inlined
def first_at_least(keys: Array, key: int, low: int, high: int) -> int:
    """The first index from `low` whose key is not below `key`, or else `high`. Give `key` the sign that `keys` has."""
    while low < high:
        middle = (low + high) >> 1
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low


def _places_of(_typing: Any, values: Any, _wanted: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        (count,), item = values.shape, context.get_data_type(values.dtype)
        vector, data = ir.VectorType(item, count), context.make_array(values)(context, builder, args[0]).data
        held, wanted = builder.load(builder.bitcast(data, vector.as_pointer()), align=1), vector(ir.Undefined)
        for place in range(count):
            wanted = builder.insert_element(wanted, args[1], ir.IntType(32)(place))
        bits = builder.bitcast(builder.icmp_unsigned("==", held, wanted), ir.IntType(count))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(values, values.dtype), generate


# places_of(values, wanted) has a bit for each of a record's fixed number of integers, under 64, that equals `wanted`.
# They are all compared at once, by vector instructions.
places_of = cast(Callable[[Array, int], int], intrinsic(_places_of))
