"""A priority queue of streams that knows its next few, so that an engine can fetch their state ahead of their turns.

Only the front of `ready` is in order. The rest is in bins, each unsorted but wholly before the next, as a quicksort
leaves them. When the front runs short, the nearest bin is halved until it is small, and joins the front. This is the
quickheap of Navarro and Paredes. Unlike a binary heap's, its work runs along memory and hardly branches.

    ready:  | spent | front, sorted | bins[control.bins] | ... | bins[2] | bins[1] | free
                    ^ control.first                                                ^ bins[0].start
"""

from tracekit_replay.compiled.decorators import inlined, internal
from tracekit_replay.compiled.host_prefetch import prefetch
from tracekit_replay.compiled.integers import signed, unsigned
from tracekit_replay.compiled.records import Records
from tracekit_replay.schedule.state import Bin, Control, ReadyStream, Schedule
from tracekit_schemas.limits import MAX_WARPS

KNOWN_AHEAD = 12  # at least so many are in order
_SMALL_BIN = 12
_LONGEST_FRONT = 48
_LEAST_SPENT = 256
_ENTRIES_AHEAD = 8  # two lines of the host's cache


def new_queue(streams: int) -> tuple[Records[ReadyStream], Records[Bin]]:
    """There is room for each stream three times: in the queue, spent, and set aside while a bin is halved."""
    return ReadyStream.array(3 * streams + _LEAST_SPENT + KNOWN_AHEAD + 4), Bin.array(streams + 1)


@inlined
def earliest_key(schedule: Schedule) -> float:
    """The queue must not be empty."""
    return schedule.ready[unsigned(schedule.control[0].first)].key


@inlined
def upcoming(schedule: Schedule, place: int) -> int:
    """The stream that has so many ahead of it, under KNOWN_AHEAD. In a shorter queue it is just some stream."""
    return schedule.ready[unsigned(schedule.control[0].first + place)].tag & (MAX_WARPS - 1)


@inlined
def pop(schedule: Schedule) -> int:
    control, stream = schedule.control[0], upcoming(schedule, 0)
    control.first += 1
    control.ready -= 1
    if control.bins and schedule.bins[unsigned(control.bins)].start < control.first + KNOWN_AHEAD:
        _extend_front(control, schedule.ready, schedule.bins)
    if control.first > control.ready + _LEAST_SPENT:
        _reclaim_spent(control, schedule.ready, schedule.bins)
    return stream


@inlined
def push(schedule: Schedule, stream: int, key: float) -> None:
    """It goes behind any with the same key. Each later bin makes room by moving its first entry to its end."""
    control, ready, bins = schedule.control[0], schedule.ready, schedule.bins
    control.ready += 1
    control.arrivals += 1
    tag, hole, level = control.arrivals * MAX_WARPS + stream, bins[0].start, 1
    bins[0].start += 1
    prefetch(ready, hole + _ENTRIES_AHEAD)
    while level <= control.bins:
        later = bins[unsigned(level)]
        if key >= later.least:
            _put(ready, hole, key, tag)
            return
        prefetch(ready, later.start + _ENTRIES_AHEAD)
        _move(ready, later.start, hole)
        hole, later.start, level = later.start, later.start + 1, level + 1
    _insert(ready, control.first, hole, key, tag)
    if hole - control.first >= _LONGEST_FRONT:
        control.bins = max(control.bins, 1)
        nearest = bins[control.bins]
        nearest.start = control.first + _LONGEST_FRONT // 2
        nearest.least = ready[nearest.start].key


@internal
def _extend_front(control: Control, ready: Records[ReadyStream], bins: Records[Bin]) -> None:
    while control.bins and bins[control.bins].start < control.first + KNOWN_AHEAD:
        nearest, end = bins[control.bins], bins[control.bins - 1].start
        start, least = nearest.start, nearest.least
        if end - start > _SMALL_BIN:
            nearest.start, nearest.least = _halve(ready, start, end, len(ready) - len(bins))
            control.bins += 1
            bins[control.bins].start, bins[control.bins].least = start, least
        else:
            for at in range(start + 1, end):
                _insert(ready, start, at, ready[unsigned(at)].key, ready[unsigned(at)].tag)
            control.bins -= 1


@inlined
def _halve(ready: Records[ReadyStream], start: int, end: int, spare: int) -> tuple[int, float]:
    """Around the median of three entries. Returns where the later part starts, and its least key."""
    quarter = (end - start) >> 2
    low, middle, high = ready[start + quarter], ready[start + 2 * quarter], ready[start + 3 * quarter]
    if _precedes(high.key, high.tag, low.key, low.tag):
        low, high = high, low
    if _precedes(middle.key, middle.tag, low.key, low.tag):
        middle = low
    elif _precedes(high.key, high.tag, middle.key, middle.tag):
        middle = high
    least, least_tag, split, aside = middle.key, middle.tag, start, spare
    for at in range(start, end):
        # The host cannot predict the comparison, so an entry is written to both parts, and only one of them grows.
        key, tag = ready[unsigned(at)].key, ready[unsigned(at)].tag
        prefetch(ready, at + 8 * _ENTRIES_AHEAD)
        prefetch(ready, aside + 4 * _ENTRIES_AHEAD)
        _put(ready, split, key, tag)
        _put(ready, aside, key, tag)
        is_earlier = signed(_precedes(key, tag, least, least_tag))
        split, aside = split + is_earlier, aside + 1 - is_earlier
    for at in range(end - split):
        _move(ready, spare + at, split + at)
    return split, least


@internal
def _reclaim_spent(control: Control, ready: Records[ReadyStream], bins: Records[Bin]) -> None:
    spent, control.first = control.first, 0
    for at in range(control.ready):
        _move(ready, spent + at, at)
    for level in range(control.bins + 1):
        bins[level].start -= spent


@inlined
def _insert(ready: Records[ReadyStream], start: int, hole: int, key: float, tag: int) -> None:
    """Among the sorted entries from `start` up to the hole."""
    while hole > start and _precedes(key, tag, ready[unsigned(hole - 1)].key, ready[unsigned(hole - 1)].tag):
        _move(ready, hole - 1, hole)
        hole -= 1
    _put(ready, hole, key, tag)


@inlined
def _precedes(key: float, tag: int, other_key: float, other_tag: int) -> bool:
    return (key < other_key) | ((key == other_key) & (tag < other_tag))


@inlined
def _move(ready: Records[ReadyStream], source: int, target: int) -> None:
    _put(ready, target, ready[unsigned(source)].key, ready[unsigned(source)].tag)


@inlined
def _put(ready: Records[ReadyStream], at: int, key: float, tag: int) -> None:
    ready[unsigned(at)].key, ready[unsigned(at)].tag = key, tag
