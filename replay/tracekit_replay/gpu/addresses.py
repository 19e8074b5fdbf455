"""Which device, L2 partition, slice and DRAM channel a line belongs to."""

from typing import Any

import numpy as np

from tracekit_replay.bits import count_bits
from tracekit_replay.gpu.hashing import evenly
from tracekit_replay.jit import inlined
from tracekit_schemas.events import Array

# Local memory is given addresses that no allocation has, with its device in the top bits.
LOCAL_BASE = np.uint64(0xE << 60)
LOCAL_DEVICE_SHIFT = 54


@inlined
def home_of(spec: Any, homes: Array, line: Any) -> Any:
    low, high = 0, len(homes)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if homes[middle].end <= line else (low, middle)
    return homes[low].device if low < len(homes) and homes[low].first <= line else spec.default_home


@inlined
def side_of(spec: Any, line: Any) -> Any:
    """The partition in front of its DRAM."""
    return count_bits(np.uint64(line >> spec.page_shift)) & spec.l2_partitions - 1


@inlined
def slice_of(spec: Any, line: Any) -> Any:
    """Its slice within either partition.

    A page is dealt over one group of slices by a few address bits. Four pages in a row go to different groups, from a
    hashed start. So a table of a few KiB has only a few slices to serve it.
    """
    page = line >> spec.page_shift >> spec.l2_partitions - 1
    group = evenly(page >> 2, spec.slice_groups) + (page & 3)
    while group >= spec.slice_groups:
        group -= spec.slice_groups
    return group * spec.columns + (spec.column_of[line & 255] ^ evenly(page * 3, spec.columns))


@inlined
def channel_of(spec: Any, line: Any) -> Any:
    stack = evenly((line >> spec.page_shift) * 5, spec.l2_count)
    return (stack * spec.l2_partitions + side_of(spec, line)) * spec.slices + slice_of(spec, line)
