"""A hash table for compiled code, which cannot allocate.

Like every pool of the checker it is reserved at its largest size, and takes memory only as it fills. Slot 0 of a pool
means none; a full pool hands it out and says so, and the run is then abandoned.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from tracekit_replay.jit import inlined, step
from tracekit_schemas.events import Array

# Numba compiles a function again for each width of integer that it is given.
wide = cast(Callable[[Any], int], np.int64)

SLOT = np.dtype([("key", "i8"), ("count", "i8"), ("space", "i4"), ("next", "i4"), ("item", "i4")], align=True)
POOL = np.dtype([("used", "i8"), ("free", "i8"), ("full", "i8")])
MAX_BUCKETS = 1 << 21


class Table(NamedTuple):
    """From a space and a key to a slot, whose `count` and `item` are the user's."""

    pool: Array
    buckets: Array
    slots: Array

    @property
    def used(self) -> int:
        return int(self.pool["used"][0]) + 1


def new_table(capacity: int, rows: int) -> Table:
    buckets = min(MAX_BUCKETS, 64 << rows.bit_length())
    return Table(np.zeros(1, POOL), np.zeros(buckets, np.int32), np.zeros(capacity + 1, SLOT))


@inlined
def _bucket(table: Table, space: int, key: int) -> int:
    mixed = np.uint64(key + (space << 40)) * np.uint64(0x9E3779B97F4A7C15)
    return wide(mixed >> np.uint64(43)) & (len(table.buckets) - 1)


@inlined
def find(table: Table, space: int, key: int) -> int:
    index = wide(table.buckets[_bucket(table, space, key)])
    while index and (table.slots[index].key != key or table.slots[index].space != space):
        index = table.slots[index].next
    return index


@step
def add(table: Table, space: int, key: int) -> int:
    """The slot of a key, which starts as zeros if it is new."""
    index, pool = find(table, space, key), table.pool[0]
    if index:
        return index
    if pool.free:
        index = pool.free
        pool.free = table.slots[index].next
    elif pool.used + 1 < len(table.slots):
        pool.used += 1
        index = pool.used
    else:
        pool.full = 1
        return 0
    slot, bucket = table.slots[index], _bucket(table, space, key)
    slot.key, slot.space, slot.next, slot.count, slot.item = key, space, table.buckets[bucket], 0, 0
    table.buckets[bucket] = index
    return wide(index)


@step
def remove(table: Table, index: int) -> None:
    slot = table.slots[index]
    bucket = _bucket(table, wide(slot.space), slot.key)
    before = table.buckets[bucket]
    if before == index:
        table.buckets[bucket] = slot.next
    else:
        while table.slots[before].next != index:
            before = table.slots[before].next
        table.slots[before].next = slot.next
    slot.next, table.pool[0].free = table.pool[0].free, index
