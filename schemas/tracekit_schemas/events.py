"""A batch of rows, as the columns that compiled code reads. The stored table and the spool follow from `Events`."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, get_type_hints

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


class RowColumn(NamedTuple):
    dtype: type[np.integer[Any]]
    default: int = 0
    per_run: bool = False  # lanes share a row only if they agree in it
    since: int = 1  # the format version that added it


class Events(NamedTuple):
    """Rows in source order. A row is a run of lanes of one instruction; a CPU access is a run of one.

    The rows of one instruction are adjacent, share an op and have disjoint masks, and a batch never ends among them.
    """

    # The warp or CPU thread.
    stream: Annotated[Array, RowColumn(np.uint32)]
    # What the site asks for: a row of the `requests` table.
    request: Annotated[Array, RowColumn(np.uint32, per_run=True)]
    # Of the lowest lane in the mask.
    addr: Annotated[Array, RowColumn(np.uint64)]
    # Lane L is at addr + stride * (L - lowest lane), modulo 2**64. In the scheduler's spool, a single lane that takes
    # a lock has its ticket here.
    stride: Annotated[Array, RowColumn(np.int64)]
    # A bit for each lane; never 0.
    mask: Annotated[Array, RowColumn(np.uint64, default=1)]
    # The op's `operand` says what it is.
    value: Annotated[Array, RowColumn(np.uint64, per_run=True)]
    # The stream's other instructions since its previous row.
    work: Annotated[Array, RowColumn(np.uint32)]
    # Bits of Flag.
    flags: Annotated[Array, RowColumn(np.uint8)]
    # Which write a strong read saw: 0 is unknown, 1 the initial value, and n + 1 the n-th strong write that starts at
    # the lane's address. A WAIT names the write that it needs in `value`, and has this only if it saw a later one.
    saw: Annotated[Array, RowColumn(np.uint64, per_run=True, since=2)]
    # Its address came from the stream's n-th latest reading instruction, from 1; 0 if from none, or unknown.
    depends: Annotated[Array, RowColumn(np.uint16, since=2)]
    # The least cycles that its `work` takes, where those instructions wait for each other; 0 if they issue freely.
    # On a GPU, the part of that work which is for slower pipelines: see TILE_SHIFT.
    cycles: Annotated[Array, RowColumn(np.uint32, since=2)]

    @property
    def rows(self) -> int:
        return len(self.stream)

    def take(self, index: Array | slice) -> "Events":
        return events_from({name: column[index] for name, column in self._asdict().items()})

    def having(self, **columns: ArrayLike) -> "Events":
        """The same rows with some columns replaced."""
        return events_from(self._asdict() | columns)


ROW_COLUMNS: dict[str, RowColumn] = {
    name: hint.__metadata__[0] for name, hint in get_type_hints(Events, include_extras=True).items()
}
_SHARED_DEFAULTS: dict[str, Array] = {}
_MOST_SHARED_ROWS = 1 << 21


def make_events(stream: ArrayLike, request: ArrayLike, **columns: ArrayLike) -> Events:
    return events_from({"stream": stream, "request": request, **columns})


def events_from(columns: dict[str, Any]) -> Events:
    """Columns are broadcast, contiguous and read-only, so that each compiled function has a single signature."""
    typed = {name: np.asarray(column, ROW_COLUMNS[name].dtype) for name, column in columns.items()}
    shape = np.broadcast_shapes((1,), *(column.shape for column in typed.values()))
    return Events(*(_spread(typed.get(name), name, shape) for name in ROW_COLUMNS))


def _spread(given: Array | None, name: str, shape: tuple[int, ...]) -> Array:
    if given is None or (given.ndim == 0 and given == ROW_COLUMNS[name].default):
        return _defaults(name, math.prod(shape)).reshape(shape)
    whole = np.ascontiguousarray(given if given.shape == shape else np.broadcast_to(given, shape)).view()
    whole.flags.writeable = False
    return whole


def _defaults(name: str, rows: int) -> Array:
    """Most columns of most batches have their default throughout, so batches share one array of it."""
    column, shared = ROW_COLUMNS[name], _SHARED_DEFAULTS.get(name)
    if shared is None or len(shared) < rows:
        length = 1 << rows.bit_length() if rows < _MOST_SHARED_ROWS else rows
        # Zeros that nobody writes cost no memory.
        shared = np.full(length, column.default, column.dtype) if column.default else np.zeros(length, column.dtype)
        shared.flags.writeable = False
        if rows < _MOST_SHARED_ROWS:
            _SHARED_DEFAULTS[name] = shared
    return shared[:rows]


def _is_default(name: str, column: Array) -> bool:
    return column.base is not None and column.base is _SHARED_DEFAULTS.get(name)


def concat_events(batches: Sequence[Events]) -> Events:
    if len(batches) == 1:
        return batches[0]
    if not batches:
        return make_events([], [])
    parts = dict(zip(ROW_COLUMNS, zip(*batches, strict=True), strict=True))
    # The streams give the length.
    given = [name for name in parts if name == "stream" or not all(_is_default(name, part) for part in parts[name])]
    return events_from({name: np.concatenate(parts[name]) for name in given})
