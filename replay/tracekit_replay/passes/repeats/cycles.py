"""The stretches of a sequence in which one cycle goes round and round."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from tracekit_replay.compiled.hashing import GOLDEN, STIR
from tracekit_schemas.events import Array

FEWEST_ROWS_SAVED = 1 << 16  # by one stretch; fewer would not pay for the work around it
LONGEST_CYCLE = 1 << 13
_START, _END = attrgetter("start"), attrgetter("end")


class Stretch(NamedTuple):
    start: int
    period: int
    cycles: int

    def after(self, cycles: int) -> int:
        return self.start + cycles * self.period

    @property
    def end(self) -> int:
        return self.after(self.cycles)


def stretches_of(sequence: Array, rows: Array, needed: Callable[[int], int]) -> list[Stretch]:
    """In order, and apart. Of so many cycles some are `needed`, and the others save their `rows`.

    A longer cycle takes the place of the shorter ones within it only if it saves more than they do.
    """
    total, chosen = np.append(0, np.cumsum(rows)), list[Stretch]()

    def saved(stretch: Stretch) -> int:
        return int(total[stretch.end] - total[stretch.after(min(needed(stretch.cycles), stretch.cycles))])

    for start, end, period in _periodic(sequence, total, needed(0) + 1):
        first, last = bisect_left(chosen, start, key=_START), bisect_right(chosen, end, key=_END)
        low = max(start, chosen[first - 1].end) if first else start
        high = min(end, chosen[last].start) if last < len(chosen) else end
        stretch = Stretch(low, period, max(high - low, 0) // period)
        if saved(stretch) >= FEWEST_ROWS_SAVED + sum(map(saved, chosen[first:last])):
            chosen[first:last] = [stretch]
    return chosen


def _periodic(sequence: Array, total: Array, fewest_cycles: int) -> Iterator[tuple[int, int, int]]:
    """The start, end and least period of each longest span with three cycles or more, and with enough rows.
    Shorter periods come first.

    Hashes of aligned blocks say where to look, which takes n log n in all. What they find is then compared as it is.
    """
    length = len(sequence)
    powers = np.cumprod(np.full(length + 1, GOLDEN))
    mixed = (sequence.astype(np.uint64) + np.uint64(1)) * STIR
    sums = np.append(np.uint64(0), np.cumsum((mixed ^ (mixed >> np.uint64(32))) * powers[:length]))
    reach = np.zeros(length, np.int64)  # the furthest end of a span with a shorter period that holds this item
    for period in range(1, min(length // fewest_cycles, LONGEST_CYCLE) + 1):
        blocks = np.diff(sums[::period])
        starts, ends = _spans(blocks[:-1] * powers[period - 1] == blocks[1:])
        starts, ends = starts * period, (ends + 1) * period
        lows, highs = np.maximum(starts - period, 0), np.minimum(ends + period, length)
        is_worthwhile = total[highs] - total[lows] >= FEWEST_ROWS_SAVED
        is_new = reach[starts] < ends  # or else these cycles are only several of a shorter one
        for low, high in zip(*(bounds[is_worthwhile & is_new].tolist() for bounds in (lows, highs)), strict=True):
            for start, end in zip(*_spans(sequence[low : high - period] == sequence[low + period : high]), strict=True):
                if end - start >= 2 * period:
                    first, last = low + int(start), low + int(end) + period
                    reach[first:last] = np.maximum(reach[first:last], last)
                    yield first, last, period


def _spans(marks: Array) -> tuple[Array, Array]:
    """Where each run of true ones starts, and where it ends."""
    edges = np.flatnonzero(np.diff(marks, prepend=False, append=False))
    return edges[::2], edges[1::2]
