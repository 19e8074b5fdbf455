"""Rows in as few words as their values need.

Within a chunk of rows, most columns are constant and the rest differ only in their low bits. A packed row has just
those bits, so a CPU's takes one word or two where a `Row` takes eight.
"""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, cast

import numpy as np
from numba import literal_unroll

from tracekit_replay.compiled.decorators import compiled, inlined
from tracekit_replay.compiled.host_prefetch import prefetch
from tracekit_replay.compiled.integers import signed, unsigned
from tracekit_replay.compiled.records import I64, U64, Bool, Record, Records, plain
from tracekit_replay.compiled.rows import RowRecord
from tracekit_schemas.events import ROW_COLUMNS, Array, Events
from tracekit_schemas.vocabulary import Flag

# The stream is known from the segment, so `skipped` takes its place: the rows of other streams that the source has
# between the segment's first row and this one.
_COLUMNS = {"skipped" if name == "stream" else name: column.dtype for name, column in ROW_COLUMNS.items()}
_SKIPPED, _FLAGS = map(list(_COLUMNS).index, ("skipped", "flags"))
_BLOCK_ROWS, _LASTING_ROWS, _LEAP_ROWS = 8192, 16, 240
_HUGE_PAGE = 2 << 20


class Row(RowRecord, columns=_COLUMNS):
    """The columns of Events, with `skipped` for `stream`."""


ROW_WORDS = Row.layout.itemsize // 8
_BIT_IN_ROW = tuple(8 * cast(Any, Row.layout.fields)[name][1] for name in _COLUMNS)


class Packing(Record):
    """How one chunk's rows are packed."""

    words: I64  # in each row
    held: Bool  # the chunk is in memory, and not in the scratch file
    masks: Annotated[Array, np.uint64, len(_COLUMNS)]  # by column: the low bits that are kept
    starts: Annotated[Array, np.int64, len(_COLUMNS)]  # and the bit of the packed row where they start
    shared: Annotated[Array, np.uint64, ROW_WORDS]  # a Row with the other bits, which all rows have in common


class Tally(Record):
    """One stream's rows within a chunk."""

    rows: I64  # how many
    first: I64  # the place of the first in the chunk
    last: I64  # and of the last
    start: I64  # the place of the first among the packed rows
    done: I64  # how many have been packed


class _Spread(Record):
    """Of a column."""

    first: U64  # its first value
    varying: U64  # the bits in which any other differs
    settled: Bool  # it is known to have one value in the batch at hand


class Packed(NamedTuple):
    packing: Records[Packing]  # one record
    words: Array  # its rows, by stream
    streams: Array  # those that have rows
    tallies: Records[Tally]  # of those
    longest: int  # the most rows in one instruction


def packed(chunk: Sequence[Events], streams: int, constants: dict[int, Array]) -> Packed:
    """No batch of the chunk is empty.

    Batches share the arrays of their constant columns. `constants` keeps the latest by column, to spare reading them.
    """
    spreads = _Spread.array(len(_COLUMNS), first=[column[:1].astype(np.uint64)[0] for column in chunk[0]])
    tallies, places = Tally.array(streams), np.cumsum([0, *(events.rows for events in chunk)]).tolist()
    longest = 1
    for events, place in zip(chunk, places, strict=False):
        spreads["settled"] = [_is_part(column, constants.get(number)) for number, column in enumerate(events)]
        longest = max(longest, _measure(events, place, spreads, tallies))
    constants.update({number: chunk[0][number] for number in np.flatnonzero(spreads["varying"] == 0).tolist()})
    present = np.flatnonzero(tallies["rows"])
    found = tallies[present]
    tallies["start"][present] = np.cumsum(found["rows"]) - found["rows"]
    spreads[_SKIPPED].first = 0
    spreads[_SKIPPED].varying = (found["last"] + 1 - found["first"] - found["rows"]).max()
    packing = _packing(spreads)
    words = _room_for(places[-1] * packing[0].words)
    for events, place in zip(chunk, places, strict=False):
        _pack(events, place, packing[0], tallies, words)
    return Packed(packing, words, present, tallies[present], longest)


def _room_for(words: int) -> Array:
    """Much room starts on a huge page, since faults in small ones would cost as much as the packing."""
    if 8 * words < 2 * _HUGE_PAGE:
        return np.empty(words, np.uint64)
    room = np.empty(words + _HUGE_PAGE // 8, np.uint64)
    return room[-room.ctypes.data % _HUGE_PAGE // 8 :][:words]


def _is_part(column: Array, known: Array | None) -> bool:
    return known is not None and column.ctypes.data == known.ctypes.data and len(column) <= len(known)


def _packing(spreads: Records[_Spread]) -> Records[Packing]:
    """The widest columns are placed first, and none lies across two words."""
    widths, starts = [bits.bit_length() for bits in spreads["varying"].tolist()], [0] * len(spreads)
    used = [0]
    for column in sorted(range(len(widths)), key=lambda column: -widths[column]):
        if min(used) + widths[column] > 64:
            used.append(0)
        word = next(word for word, bits in enumerate(used) if bits + widths[column] <= 64)
        starts[column] = 64 * word + used[word] % 64
        used[word] += widths[column]
    masks = np.array([(1 << width) - 1 for width in widths], np.uint64)
    shared = plain(Row.array(1, **dict(zip(_COLUMNS, (spreads["first"] & ~masks)[:, None], strict=True))))
    return Packing.array(1, words=len(used), masks=masks, starts=starts, shared=shared.view(np.uint64))


@compiled
def _measure(events: Events, place: int, spreads: Records[_Spread], tallies: Records[Tally]) -> int:
    """`place` is that of the batch in its chunk. Returns the most rows in one instruction."""
    number, rows = 0, len(events.stream)
    for column in literal_unroll(events):
        spreads[number].varying |= _differing(column[: 1 if spreads[number].settled else rows], spreads[number].first)
        number += 1  # noqa: SIM113 (Numba cannot enumerate what it unrolls)
    at = 0
    while at < rows:
        tally = tallies[events.stream[at]]
        end = _run_end(events.stream, at, rows) if spreads[_SKIPPED].varying else rows
        if not tally.rows:
            tally.first = place + at
        tally.rows += end - at
        tally.last, at = place + end - 1, end
    longest = span = 1
    if signed(spreads[_FLAGS].varying) & Flag.CONTINUES:
        for flags in events.flags:
            span = span + 1 if flags & Flag.CONTINUES else 1
            longest = max(longest, span)
    return longest


@compiled
def _pack(events: Events, place: int, packing: Packing, tallies: Records[Tally], words: Array) -> None:
    """A block of rows is packed a column at a time, which takes vector instructions, and then dealt to its streams."""
    block, width = np.empty((packing.words, _BLOCK_ROWS), np.uint64), packing.words
    for start in range(0, len(events.stream), _BLOCK_ROWS):
        stop = min(start + _BLOCK_ROWS, len(events.stream))
        block[:] = 0
        number = 0
        for column in literal_unroll(events):
            if packing.masks[number] and number != _SKIPPED:
                _add(block[packing.starts[number] >> 6], column[start:stop], packing, number)
            number += 1  # noqa: SIM113 (Numba cannot enumerate what it unrolls)
        at = start
        while at < stop:
            tally = tallies[events.stream[at]]
            is_unbroken = tally.last - tally.first < tally.rows
            end = min(stop, tally.last + 1 - place) if is_unbroken else _run_end(events.stream, at, stop)
            skipped = unsigned(place + at - tally.first - tally.done) << unsigned(packing.starts[_SKIPPED] & 63)
            for word in range(width):
                added = skipped if word == packing.starts[_SKIPPED] >> 6 else unsigned(0)
                source, target = block[word, at - start : end - start], words[(tally.start + tally.done) * width :]
                for index in range(end - at):
                    target[unsigned(index * width + word)] = source[index] | added
            tally.done += end - at
            at = end


@inlined
def _add(words: Array, column: Array, packing: Packing, number: int) -> None:
    mask, shift = packing.masks[number], unsigned(packing.starts[number] & 63)
    for index in range(len(column)):
        words[index] |= (unsigned(column[index]) & mask) << shift


@inlined
def _differing(column: Array, value: int) -> int:
    """The bits in which any of its values differs from that one."""
    bits = unsigned(0)
    for index in range(len(column)):
        bits |= unsigned(column[index]) ^ value
    return bits


@inlined
def _run_end(streams: Array, at: int, stop: int) -> int:
    """Where the rows of one stream end. A run that has lasted is followed in leaps."""
    end, stream = at + 1, unsigned(streams[at])
    while end < stop and streams[unsigned(end)] == stream:
        end += 1
        if end - at == _LASTING_ROWS:
            while end + _LEAP_ROWS <= stop and not _differing(streams[end : end + _LEAP_ROWS], stream):
                end += _LEAP_ROWS
    return end


@inlined
def prepare(rows: Array, packing: Packing) -> None:
    """Give rows, which are viewed as words, the bits that their chunk has in common."""
    for index in range(len(rows) // ROW_WORDS):
        for word in range(ROW_WORDS):
            rows[index * ROW_WORDS + word] = packing.shared[word]


@inlined
def unpack(rows: Array, packing: Packing, words: Array) -> None:
    """Give prepared rows the rest of their bits."""
    width = packing.words
    for number in range(len(_BIT_IN_ROW)):
        mask, start, bit = packing.masks[number], packing.starts[number], _BIT_IN_ROW[number]
        if mask:
            down, up = unsigned(start & 63), unsigned(bit & 63)
            for index in range(len(rows) // ROW_WORDS):
                # It also keeps LLVM from making gathers and scatters of this loop, which take twice as long.
                prefetch(words, len(words) + index * width)
                bits, at = words[unsigned(index * width + (start >> 6))], unsigned(index * ROW_WORDS + (bit >> 6))
                rows[at] = (rows[at] & ~(mask << up)) | (((bits >> down) & mask) << up)


@inlined
def skipped_by(packing: Packing, words: Array) -> int:
    """That column of the first packed row."""
    start = packing.starts[_SKIPPED]
    return signed((words[start >> 6] >> unsigned(start & 63)) & packing.masks[_SKIPPED])
