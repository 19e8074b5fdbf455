"""Vector clocks as immutable trees that share their branches.

A clock gives each thread the time up to which its operations are known. It is one integer: a time, which holds for
every thread, or the negated number of a node, which splits the threads among eight clocks. Threads are numbered so that
a warp, a block and a device are each a range, and a range that is known alike is a single leaf. Learning of one thread
copies one path, and a join visits only the branches that differ and were not joined lately. So a million threads that
pass a release along need a few nodes each, not a million times each.
"""

from typing import NamedTuple

import numpy as np

from tracekit_replay.bits import lowest_bit
from tracekit_replay.checker.table import wide
from tracekit_replay.jit import compiled, inlined, step
from tracekit_schemas.events import Array

FOREVER = (1 << 31) - 1  # the time of a thread that has ended
EVERYONE = 1 << 40  # past the last thread
NODE_BYTES = 32
MEMO_SLOTS = 1 << 18
FOREST = np.dtype([(name, "i8") for name in ("height", "used", "full", "effort")])
_FIRST, _SECOND, _CHILD = 8, 9, 10  # a frame has a node's eight results, its two operands and its current child


class Clocks(NamedTuple):
    forest: Array  # one record
    nodes: Array  # a node comes after those that it points to
    memo: Array  # two clocks and their join
    frames: Array  # by depth


def new_clocks(threads: int, capacity: int) -> Clocks:
    height = max(1, -(-(threads - 1).bit_length() // 3))
    forest = np.array([(height, 0, 0, 0)], FOREST)
    nodes, memo = np.zeros((capacity + 1, 8), np.int32), np.zeros((MEMO_SLOTS, 4), np.int32)
    return Clocks(forest, nodes, memo, np.zeros((height, _CHILD + 1), np.int64))


@inlined
def _branch(clocks: Clocks, clock: int, child: int) -> int:
    return wide(clocks.nodes[-clock, child]) if clock < 0 else clock


@inlined
def _descend(clocks: Clocks, clock: int, thread: int, bits: int) -> int:
    """The part of a clock for the 2**bits threads around one."""
    shift = 3 * clocks.forest[0].height
    while clock < 0 and shift > bits:
        shift -= 3
        clock = wide(clocks.nodes[-clock, (thread >> shift) & 7])
    return clock


@inlined
def known(clocks: Clocks, clock: int, thread: int) -> int:
    return _descend(clocks, wide(clock), wide(thread), 0)


@inlined
def unknown_lanes(clocks: Clocks, clock: int, first: int, lanes: int, time: int) -> int:
    """Those of a warp's lanes that are not known up to `time`. Lane 0 is thread `first`."""
    if clock >= 0:
        return lanes if clock < time else 0
    left = lanes
    while left:
        lane = lowest_bit(np.uint64(left))
        left &= left - 1
        if known(clocks, clock, first + lane) >= time:
            lanes ^= 1 << lane
    return lanes


@inlined
def join(clocks: Clocks, clock: int, other: int) -> int:
    if other == 0 or other == clock:
        return wide(clock)
    return join_within(clocks, wide(clock), wide(other), 0, EVERYONE) if clock else wide(other)


@inlined
def learn(clocks: Clocks, clock: int, thread: int, time: int) -> int:
    if known(clocks, clock, thread) >= time:
        return wide(clock)
    return replace_leaf(clocks, wide(clock), wide(thread), wide(time))


@step
def learn_lanes(clocks: Clocks, clock: int, first: int, lanes: int, time: int) -> int:
    while lanes:
        low = lowest_bit(np.uint64(lanes))
        above = lanes + (1 << low)  # the carry clears the lowest run of lanes, and ends just past it
        clock = join_within(clocks, clock, time, first + low, first + lowest_bit(np.uint64(above)))
        lanes &= above
    return clock


@step
def replace_leaf(clocks: Clocks, clock: int, thread: int, leaf: int) -> int:
    """The leaf may itself be a clock, which makes the tree a map of clocks that `known` looks up."""
    frames, height = clocks.frames, clocks.forest[0].height
    for depth in range(height):
        for child in range(8):
            frames[depth, child] = _branch(clocks, clock, child)
        clock = frames[depth, (thread >> 3 * (height - 1 - depth)) & 7]
    for level in range(height):
        frames[height - 1 - level, (thread >> 3 * level) & 7] = leaf
        leaf = _node(clocks, height - 1 - level)
    return leaf


@step
def join_within(clocks: Clocks, clock: int, other: int, low: int, high: int) -> int:
    """`clock`, with what `other` knows of the threads from `low` up to `high`."""
    frames, height = clocks.frames, clocks.forest[0].height
    depth, base = 0, 0
    while True:
        size = 1 << 3 * (height - depth)
        inside = low <= base and base + size <= high
        slot = _memo_slot(clock, other)
        if _adds_nothing(clock, other) or base >= high or base + size <= low:
            result = clock
        elif inside and _adds_nothing(other, clock):
            result = other
        elif inside and clocks.memo[slot, 0] == clock and clocks.memo[slot, 1] == other:
            result = wide(clocks.memo[slot, 2])
        else:
            clocks.forest[0].effort += 1
            frames[depth, _FIRST], frames[depth, _SECOND], frames[depth, _CHILD] = clock, other, 0
            clock, other, depth = _branch(clocks, clock, 0), _branch(clocks, other, 0), depth + 1
            continue
        while depth:
            child = frames[depth - 1, _CHILD]
            frames[depth - 1, child] = result
            clock, other = frames[depth - 1, _FIRST], frames[depth - 1, _SECOND]
            if child < 7:
                frames[depth - 1, _CHILD] = child + 1
                clock, other, base = _branch(clocks, clock, child + 1), _branch(clocks, other, child + 1), base + size
                break
            depth, base, size = depth - 1, base - 7 * size, size * 8
            result = _reuse_or_make(clocks, depth, clock, other)
            if low <= base and base + size <= high:
                _remember(clocks, clock, other, result)
        if depth == 0:
            return result


@step
def first_unknown(clocks: Clocks, clock: int, other: int, low: int, high: int) -> int:
    """The first thread from `low` up to `high` of which `other` knows more than `clock` does, or -1."""
    frames, height = clocks.frames, clocks.forest[0].height
    depth, base = 0, 0
    while low < high:
        size = 1 << 3 * (height - depth)
        slot = _memo_slot(clock, other)
        covered = clocks.memo[slot, 0] == clock and clocks.memo[slot, 1] == other and clocks.memo[slot, 2] == clock
        if not (covered or _adds_nothing(clock, other) or base >= high or base + size <= low):
            if clock >= 0 and other >= 0:
                return max(base, low)
            clocks.forest[0].effort += 1
            frames[depth, _FIRST], frames[depth, _SECOND], frames[depth, _CHILD] = clock, other, 0
            clock, other, depth = _branch(clocks, clock, 0), _branch(clocks, other, 0), depth + 1
            continue
        while depth:
            child = frames[depth - 1, _CHILD] + 1
            clock, other = frames[depth - 1, _FIRST], frames[depth - 1, _SECOND]
            if child < 8:
                frames[depth - 1, _CHILD] = child
                clock, other, base = _branch(clocks, clock, child), _branch(clocks, other, child), base + size
                break
            depth, base, size = depth - 1, base - 7 * size, size * 8
            if low <= base and base + size <= high:
                _remember(clocks, clock, other, clock)
        if depth == 0:
            break
    return -1


@inlined
def _adds_nothing(clock: int, other: int) -> bool:
    return other in (clock, 0) or clock == FOREVER or 0 <= other <= clock


@inlined
def _memo_slot(clock: int, other: int) -> int:
    return ((clock * 0x2545F491 + other * 0x9E3779B1) >> 13) & (MEMO_SLOTS - 1)


@inlined
def _remember(clocks: Clocks, clock: int, other: int, result: int) -> None:
    slot = _memo_slot(clock, other)
    clocks.memo[slot, 0], clocks.memo[slot, 1], clocks.memo[slot, 2] = clock, other, result


@inlined
def _reuse_or_make(clocks: Clocks, depth: int, clock: int, other: int) -> int:
    is_clock = is_other = True
    for child in range(8):
        is_clock &= clocks.frames[depth, child] == _branch(clocks, clock, child)
        is_other &= clocks.frames[depth, child] == _branch(clocks, other, child)
    if is_clock and is_other:
        return min(clock, other)  # always the same one, so that equal clocks come to share it
    return clock if is_clock else other if is_other else _node(clocks, depth)


@inlined
def _node(clocks: Clocks, depth: int) -> int:
    forest, frames = clocks.forest[0], clocks.frames
    alike = frames[depth, 0] >= 0
    for child in range(1, 8):
        alike &= frames[depth, child] == frames[depth, 0]
    if alike:
        return wide(frames[depth, 0])
    if forest.used + 1 == len(clocks.nodes):
        forest.full = 1
        return 0
    forest.used += 1
    for child in range(8):
        clocks.nodes[forest.used, child] = frames[depth, child]
    return wide(-forest.used)


@compiled
def collect(clocks: Clocks, roots: Array, entries: Array) -> None:
    """Drop the nodes that nothing reaches. Every negative number in `roots`, or in an entry's `time`, is a clock."""
    nodes, forest = clocks.nodes, clocks.forest[0]
    moved = np.zeros(forest.used + 1, np.int32)
    for root in roots:
        moved[max(-root, 0)] = 1
    for entry in entries:
        moved[max(-entry.time, 0)] = 1
    for node in range(forest.used, 0, -1):
        for child in range(8 * moved[node]):
            moved[max(-nodes[node, child], 0)] = 1
    kept = 0
    for node in range(1, forest.used + 1):
        if moved[node]:
            kept += 1
            moved[node] = -kept
            for child in range(8):
                clock = nodes[node, child]
                nodes[kept, child] = moved[-clock] if clock < 0 else clock
    forest.used = kept
    for index in range(len(roots)):
        if roots[index] < 0:
            roots[index] = moved[-roots[index]]
    for entry in entries:
        if entry.time < 0:
            entry.time = moved[-entry.time]
    for slot in range(MEMO_SLOTS):
        clocks.memo[slot, 0] = clocks.memo[slot, 1] = clocks.memo[slot, 2] = 0
