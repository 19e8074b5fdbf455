"""A wait names the n-th strong write to its flag, and so does a read that says what it saw.

So a launch that hands over through a flag has other rows each time. Counted from the start of its phase they are the
same, and counted again from the start of a program that lacks some phases, they name the same writes there.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from tracekit_replay.compiled.decorators import compiled
from tracekit_replay.compiled.numbering import Numbering
from tracekit_replay.compiled.records import I64, Record, Records, plain
from tracekit_replay.passes.lanes import spell_lanes
from tracekit_replay.passes.repeats import CannotReuseError
from tracekit_replay.passes.tables import matching
from tracekit_schemas.events import Array, Events
from tracekit_schemas.meanings import IS_GLOBAL, IS_LOCK, IS_STRONG, READS, WRITES, is_op
from tracekit_schemas.program import Program
from tracekit_schemas.vocabulary import Op

MOST_FLAGS = 1 << 22
_ROWS_AT_ONCE = 1 << 15


class _Flag(Record):
    writes: I64  # so far
    phase: I64  # of its latest use
    earlier: I64  # the writes before that phase


class Ordinals:
    def __init__(self, program: Program, phase_of_stream: Array) -> None:
        self._phase_of_stream = phase_of_stream
        self._writes = matching(program, IS_GLOBAL & WRITES & (IS_STRONG | IS_LOCK))
        self._waits = matching(program, IS_GLOBAL & is_op(Op.WAIT))
        self._reads = matching(program, IS_GLOBAL & READS & ~WRITES & IS_STRONG) | self._waits

    def within_phases(self, batches: Iterable[Events]) -> Iterator[Events]:
        """Write 0 is then the last one before the phase."""
        return self._recounted(batches, -1)

    def from_the_start(self, batches: Iterable[Events]) -> Iterator[Events]:
        """The reverse, for the rows of any whole phases."""
        return self._recounted(batches, 1)

    def _recounted(self, batches: Iterable[Events], sign: int) -> Iterator[Events]:
        if not self._reads.any():
            yield from batches
            return
        addresses, flags = Numbering(), _Flag.array(0)
        for events in batches:
            used = np.flatnonzero((self._writes | self._reads)[events.request])
            waits = self._waits[events.request[used]]
            names = waits | (self._reads[events.request[used]] & (events.saw[used] > 0))
            earlier = np.full(len(used), -1)
            for start in range(0, len(used), _ROWS_AT_ONCE):
                part = slice(start, start + _ROWS_AT_ONCE)
                rows = events.take(used[part])
                row, _, addr = spell_lanes(rows)
                numbers = addresses.numbers(addr, 0)
                if (known := len(addresses.keys)) > MOST_FLAGS:
                    raise CannotReuseError
                if known > len(flags):
                    flags, held = _Flag.array(2 * known), flags
                    flags[: len(held)] = plain(held)
                phase, writes = self._phase_of_stream[rows.stream], self._writes[rows.request]
                if not _count_earlier(flags, numbers, row, phase, writes, names[part], earlier[part]):
                    raise CannotReuseError
            yield _moved(events, used[names], waits[names], sign * earlier[names])


def _moved(events: Events, rows: Array, waits: Array, steps: Array) -> Events:
    if not steps.any():
        return events
    value, saw = events.value.astype(np.int64), events.saw.astype(np.int64)
    told = saw[rows] > 0
    value[rows] += steps * waits
    saw[rows] += steps * told
    # A write that an earlier phase has already replaced may be one of those that are left out.
    if (value[rows[waits]] < 0).any() or (saw[rows[told]] < 1).any():
        raise CannotReuseError
    return events.having(value=value, saw=saw)


@compiled
def _count_earlier(
    flags: Records[_Flag], numbers: Array, rows: Array, phase: Array, writes: Array, names: Array, earlier: Array
) -> bool:
    """For each row that `names` a write, those to its flags before its phase. `numbers` and `rows` are by lane.

    False if the lanes of such a row differ in that, or the uses of a flag are not in the order of their phases.
    """
    for lane in range(len(numbers)):
        flag, row = flags[numbers[lane]], rows[lane]
        if phase[row] < flag.phase:
            return False
        if phase[row] > flag.phase:
            flag.phase, flag.earlier = phase[row], flag.writes
        flag.writes += writes[row]
        if names[row] and earlier[row] >= 0 and earlier[row] != flag.earlier:
            return False
        earlier[row] = flag.earlier
    return True
