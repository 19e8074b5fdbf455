"""A set-associative cache. A set is kept in order of use, most recent first, and 0 is an empty way.

Slots are made unsigned where it is hot, since Numba tests each signed index for counting from the end.
"""

from typing import Any

import numpy as np

from tracekit_replay.cpu.state import signed
from tracekit_replay.jit import inlined
from tracekit_schemas.events import Array

DIRTY = 1
SHARED = 2  # a write must go to the directory
LATE = 4  # prefetched, and perhaps still on its way
_VALID = 8
_FLAGS = DIRTY | SHARED | LATE
LINE_MASK = (1 << 60) - 1


@inlined
def tag_of(line: int) -> int:
    return line << 4 | _VALID


@inlined
def line_of(entry: int) -> int:
    return entry >> 4 & LINE_MASK


@inlined
def set_of(cache: Any, line: int) -> int:
    """The slot of the set's first way."""
    number = line & cache.set_mask if cache.set_mask >= 0 else signed(np.uint64(line) % np.uint64(cache.sets))
    return int(cache.first + number * cache.ways)


@inlined
def find(tags: Array, first: int, ways: int, line: int) -> int:
    """The line's slot in the set at `first`, or -1."""
    wanted, slot = tag_of(line) | _FLAGS, first
    while tags[np.uint64(slot)] | _FLAGS != wanted:
        slot += 1
        if slot == first + ways:
            return -1
    return slot


@inlined
def locate(tags: Array, cache: Any, line: int) -> int:
    return find(tags, set_of(cache, line), cache.ways, line)


@inlined
def put_first(tags: Array, first: int, slot: int, entry: int) -> int:
    """Make `entry` the most recent, in place of what is at `slot`, which is returned."""
    while first <= slot:
        tags[np.uint64(first)], entry = entry, tags[np.uint64(first)]
        first += 1
    return entry


@inlined
def put_last(tags: Array, slot: int, last: int, entry: int) -> int:
    """Make `entry` the least recent, in place of what is at `slot`, which is returned."""
    while last >= slot:
        tags[np.uint64(last)], entry = entry, tags[np.uint64(last)]
        last -= 1
    return entry


@inlined
def use(tags: Array, first: int, ways: int, line: int) -> int:
    """Make a line the most recent, in one pass. Returns its entry, or else the victim, and leaves way 0 to be set."""
    wanted, slot, entry = tag_of(line) | _FLAGS, first + 1, tags[np.uint64(first)]
    while entry | _FLAGS != wanted and slot != first + ways:
        tags[np.uint64(slot)], entry = entry, tags[np.uint64(slot)]
        slot += 1
    return int(entry)


@inlined
def holds(entry: int, line: int) -> bool:
    return entry | _FLAGS == tag_of(line) | _FLAGS


@inlined
def drop(tags: Array, cache: Any, line: int) -> int:
    """Returns the line's entry, or 0 if it was not there."""
    first = set_of(cache, line)
    slot = find(tags, first, cache.ways, line)
    return 0 if slot < 0 else put_last(tags, slot, first + cache.ways - 1, 0)
