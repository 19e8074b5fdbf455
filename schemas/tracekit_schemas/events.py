"""A batch of trace rows, as the columns that compiled code reads."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

EVENT_TYPES: dict[str, type[np.generic]] = {
    "stream": np.uint32,
    "request": np.uint32,
    "addr": np.uint64,
    "stride": np.int64,
    "mask": np.uint64,
    "value": np.uint64,
    "work": np.uint32,
    "flags": np.uint8,
}


class Events(NamedTuple):
    """Rows in source order. A row is a run of lanes of one instruction; a CPU access is a run of one.

    The rows of one instruction are adjacent, share an op and have disjoint masks, and a batch never ends among them.
    """

    stream: Array  # the warp or CPU thread
    request: Array  # what the site asks for: a row of the `requests` table
    addr: Array  # of the lowest lane in the mask
    stride: Array  # lane L is at addr + stride * (L - lowest lane), modulo 2**64
    mask: Array  # never 0
    value: Array  # see Op
    work: Array  # the stream's other instructions since its previous row
    flags: Array  # bits of Flag

    @property
    def rows(self) -> int:
        return len(self.stream)

    def take(self, index: Array | slice) -> "Events":
        return make_events(*(column[index] for column in self))


def make_events(
    stream: ArrayLike,
    request: ArrayLike,
    addr: ArrayLike = 0,
    stride: ArrayLike = 0,
    mask: ArrayLike = 1,
    value: ArrayLike = 0,
    work: ArrayLike = 0,
    flags: ArrayLike = 0,
) -> Events:
    """Columns are broadcast, contiguous and read-only, so that each compiled function has a single signature."""
    given = (stream, request, addr, stride, mask, value, work, flags)
    typed = [np.asarray(column, dtype) for column, dtype in zip(given, EVENT_TYPES.values(), strict=True)]
    shape = np.broadcast_shapes((1,), *(column.shape for column in typed))
    columns = [np.ascontiguousarray(np.broadcast_to(column, shape)).view() for column in typed]
    for column in columns:
        column.flags.writeable = False
    return Events(*columns)


def concat_events(batches: Sequence[Events]) -> Events:
    if len(batches) == 1:
        return batches[0]
    if not batches:
        return make_events([], [])
    return make_events(*(np.concatenate(columns) for columns in zip(*batches, strict=True)))
