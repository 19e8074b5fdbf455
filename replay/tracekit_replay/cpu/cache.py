"""A set-associative cache. A set is kept in order of use, most recent first, and 0 is an empty way."""

from typing import Any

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
    return int(cache.first + (line & cache.set_mask if cache.set_mask >= 0 else line % cache.sets) * cache.ways)


@inlined
def find(tags: Array, first: int, ways: int, line: int) -> int:
    """The line's slot in the set at `first`, or -1."""
    wanted = tag_of(line) | _FLAGS
    for slot in range(first, first + ways):
        if tags[slot] | _FLAGS == wanted:
            return slot
    return -1


@inlined
def locate(tags: Array, cache: Any, line: int) -> int:
    return find(tags, set_of(cache, line), cache.ways, line)


@inlined
def put_first(tags: Array, first: int, slot: int, entry: int) -> int:
    """Make `entry` the most recent, in place of what is at `slot`, which is returned."""
    for at in range(first, slot + 1):
        tags[at], entry = entry, tags[at]
    return entry


@inlined
def insert(tags: Array, cache: Any, line: int, flags: int) -> int:
    """Returns the evicted entry."""
    first = set_of(cache, line)
    return put_first(tags, first, first + cache.ways - 1, tag_of(line) | flags)


@inlined
def drop(tags: Array, cache: Any, line: int) -> int:
    """Returns the line's entry, or 0 if it was not there."""
    first = set_of(cache, line)
    slot = find(tags, first, cache.ways, line)
    if slot < 0:
        return 0
    entry = 0
    for at in range(first + cache.ways - 1, slot - 1, -1):
        tags[at], entry = entry, tags[at]
    return entry
