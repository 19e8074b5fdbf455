"""Typed records: a class says what each field is, mypy checks its uses, and its NumPy dtype follows from it.

    class Warp(Record):
        clock: F64  # when it may next issue
        recent: Annotated[Array, np.int32, 4]  # a fixed number of values

    warps = Warp.array(count, clock=start)  # Records[Warp]: zeros, but for the fields given
    warps[3].clock, warps["clock"]  # one field of one record, here or in compiled code; a column, here only

Fields lie in the order written, each at its natural alignment, so put the widest first.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Protocol, Self, TypeVar, cast, get_type_hints, overload

# A machine's values are a record, and listing machines must not wait for NumPy.
if TYPE_CHECKING:
    import numpy as np

    from tracekit_schemas.events import Array

I64 = Annotated[int, "int64"]
I32 = Annotated[int, "int32"]
I16 = Annotated[int, "int16"]
I8 = Annotated[int, "int8"]
U64 = Annotated[int, "uint64"]
U32 = Annotated[int, "uint32"]
U16 = Annotated[int, "uint16"]
U8 = Annotated[int, "uint8"]
F64 = Annotated[float, "float64"]
F32 = Annotated[float, "float32"]
Bool = Annotated[bool, "bool"]
One = TypeVar("One", bound="Record", covariant=True)

HOST_LINE = 64
_HUGE_PAGE = 2 << 20


class Records(Protocol[One]):
    """A NumPy array of records."""

    def __len__(self) -> int: ...
    @overload
    def __getitem__(self, index: int | np.integer[Any], /) -> One: ...
    @overload
    def __getitem__(self, index: str, /) -> Array: ...
    @overload
    def __getitem__(self, index: slice | Array, /) -> Self: ...
    def __setitem__(self, index: Any, value: Any, /) -> None: ...


class _Layout:
    def __get__(self, _record: object, cls: type) -> np.dtype[np.void]:
        return _layout_of(cls)


class Record:
    layout = _Layout()

    @classmethod
    def array(cls, length: int, /, **fields: Any) -> Records[Self]:
        import numpy as np

        records = np.zeros(length, cls.layout)
        for name, value in fields.items():
            records[name] = value
        return cast(Records[Self], records)

    @classmethod
    def aligned(cls, length: int, /, **fields: Any) -> Records[Self]:
        """The same, for a table that is read at random: it starts on a line of the host, or if large on a huge page."""
        import numpy as np

        size = length * cls.layout.itemsize
        boundary = _HUGE_PAGE if size >= _HUGE_PAGE // 8 else HOST_LINE
        raw = np.zeros(size + 2 * boundary, np.uint8)
        records = raw[-raw.ctypes.data % boundary :][:size].view(cls.layout)
        for name, value in fields.items():
            records[name] = value
        return cast(Records[Self], records)

    @classmethod
    def one(cls, **fields: Any) -> Self:
        """Compiled code that is given it changes it in place."""
        return cls.array(1, **fields)[0]


@cache
def _layout_of(cls: type) -> np.dtype[np.void]:
    import numpy as np

    fields = [(name, *hint.__metadata__) for name, hint in get_type_hints(cls, include_extras=True).items()]
    # NumPy's own `np.record` would answer `size`, `flags` or `round` with its attribute, and not with the field.
    scalar = type(cls.__name__, (np.void,), {name: _field(name) for name, *_ in fields})
    return np.dtype((scalar, np.dtype(fields, align=True)))


def _field(name: str) -> property:
    return property(lambda record: record[name], lambda record, value: record.__setitem__(name, value))


def plain(records: Records[Any]) -> Array:
    """The same array, for the NumPy methods that `Records` does not list."""
    return cast("Array", records)
