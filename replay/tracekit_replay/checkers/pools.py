"""Records that compiled code takes and gives back, since it cannot allocate. A pool can also file them under keys.

Item 0 is blank and means none. A pool starts small. When it runs low it says so in its Room, and the compiled loop
returns after the instruction in hand, so that Python can grow it. If that instruction uses up the rest, the pool hands
out item 0: the pass is then started again with larger pools, or abandoned if this one was at its largest.
"""

from copy import copy
from typing import Generic, NamedTuple, TypeVar, cast

import numpy as np

from tracekit_replay.compiled.decorators import inlined, internal
from tracekit_replay.compiled.hashing import evenly
from tracekit_replay.compiled.integers import signed
from tracekit_replay.compiled.records import I32, I64, Bool, Record, Records, plain
from tracekit_schemas.events import Array

MAX_BUCKETS = 1 << 21
GROWTH = 4


class OutrunError(Exception):
    """One instruction needed more than a pool had to spare."""


class Room(Record):
    """What the pools of one pass share."""

    budget: I64  # bytes, which no pool outgrows
    fraction: I64  # a pool starts at its largest size divided by this
    low: Bool  # the loop should return
    lost: Bool  # a pool had nothing left, so what the pass knows is no longer whole
    outrun: Bool  # and that pool could have grown


class Usage(Record):
    end: I64  # no item from here on has been taken
    run: I64  # so many neighbouring items are taken at a time
    returned: I64  # runs that wait to be taken again
    mark: I64  # an `end` past this is low
    most: I64  # the largest length of its items


class Keyed(Record):
    """What an item starts with, if it is to be found by a key."""

    key: I64  # within the space
    space: I32  # keeps apart keys that mean different things
    next_in_bucket: I32  # or 0


Item = TypeVar("Item", bound=Record, covariant=True)
Holder = TypeVar("Holder")


class Pool(NamedTuple, Generic[Item]):
    room: Room
    usage: Usage
    items: Records[Item]
    returned: Array  # a stack of the first item of each run that was given back
    buckets: Array  # by hash: the first item


def new_pool(kind: type[Item], room: Room, *, most: int = 0, run: int = 1, extra: int = 0, keys: int = 0) -> Pool[Item]:
    """For `most` items, or as many as fill the budget, and `extra` more. `keys` is a generous guess at their number."""
    most = most or room.budget // kind.layout.itemsize
    usage, buckets = Usage.one(end=run, run=run, most=run + extra + most), min(2 * keys + 1, MAX_BUCKETS)
    empty = Pool(room, usage, kind.array(0), np.zeros(0, np.int32), np.zeros(buckets, np.int32))
    return _resized(empty, run + extra + most // room.fraction)


def grown(holder: Holder) -> Holder:
    """The same named tuple, with more room in each pool within it that is low."""
    if not isinstance(holder, Pool):
        return type(holder)(*map(grown, holder)) if isinstance(holder, tuple) else holder
    if holder.room.outrun:
        raise OutrunError
    holder.room.low = False
    low = holder.usage.end > holder.usage.mark
    return cast(Holder, _resized(holder, min(GROWTH * len(holder.items), holder.usage.most)) if low else holder)


def lengthened(records: Records[Item], length: int) -> Records[Item]:
    """With blank ones after them, which take no memory until they are written."""
    if length == len(records):
        return records
    longer = np.zeros(length, plain(records).dtype)
    longer[: len(records)].view(np.uint8)[:] = plain(records).view(np.uint8)  # NumPy would go field by field
    return cast(Records[Item], longer)


def _resized(pool: Pool[Item], length: int) -> Pool[Item]:
    usage, returned = pool.usage, np.zeros(length // pool.usage.run, np.int32)
    usage.mark = length if length == usage.most else length - length // GROWTH
    returned[: usage.returned] = pool.returned[: usage.returned]
    return pool._replace(items=lengthened(pool.items[: usage.end], length), returned=returned)


def taken(pool: Pool[Item]) -> Records[Item]:
    """Those that were given back are among them, and blank."""
    return pool.items[pool.usage.run : pool.usage.end]


def trimmed(pool: Pool[Item]) -> Pool[Item]:
    """With a copy of its items, for a pass that only looks them up and changes them."""
    return pool._replace(items=copy(pool.items[: pool.usage.end]))


@inlined
def take(pool: Pool[Record]) -> int:
    """The first of a run of blank items."""
    room, usage = pool.room, pool.usage
    if usage.returned:
        usage.returned -= 1
        return signed(pool.returned[usage.returned])
    if usage.end + usage.run > usage.mark:
        room.low = True
        if usage.end + usage.run > len(pool.items):
            room.lost, room.outrun = True, room.outrun or len(pool.items) < usage.most
            return 0
    usage.end += usage.run
    return usage.end - usage.run


@inlined
def give_back(pool: Pool[Record], first: int) -> None:
    if first:
        for index in range(first, first + pool.usage.run):
            pool.items[index] = pool.items[0]
        pool.returned[pool.usage.returned] = first
        pool.usage.returned += 1


@inlined
def likely(pool: Pool[Keyed], space: int, key: int) -> int:
    """The item that `find` tries first."""
    return signed(pool.buckets[_bucket(pool, space, key)])


@inlined
def find(pool: Pool[Keyed], space: int, key: int) -> int:
    index = likely(pool, space, key)
    while index and (pool.items[index].key != key or pool.items[index].space != space):
        index = pool.items[index].next_in_bucket
    return index


@internal
def add(pool: Pool[Keyed], space: int, key: int) -> int:
    """The item of a key, which is blank if the key is new."""
    index = find(pool, space, key)
    if index:
        return index
    index = take(pool)
    if index:
        item, bucket = pool.items[index], _bucket(pool, space, key)
        item.key, item.space, item.next_in_bucket = key, space, pool.buckets[bucket]
        pool.buckets[bucket] = index
    return index


@internal
def unfile(pool: Pool[Keyed], index: int) -> None:
    """Its key no longer finds the item, if it still did."""
    item = pool.items[index]
    bucket = _bucket(pool, item.space, item.key)
    before = pool.buckets[bucket]
    if before == index:
        pool.buckets[bucket] = item.next_in_bucket
    while before and pool.items[before].next_in_bucket != index:
        before = pool.items[before].next_in_bucket
    if before:
        pool.items[before].next_in_bucket = item.next_in_bucket


@inlined
def _bucket(pool: Pool[Keyed], space: int, key: int) -> int:
    return evenly(key + (signed(space) << 40), len(pool.buckets))
