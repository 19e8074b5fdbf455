"""The compiled loop over a kernel file's lines. It returns to Python to have each new instruction decoded."""

from typing import Any, NamedTuple

import numpy as np

from tracekit.sass.rows import LANES, ROOM, put_lanes, put_row
from tracekit.sass.steps import find_step
from tracekit.sass.warp import ACCESSES, charge, execute
from tracekit_replay.bits import count_bits, lowest_bit
from tracekit_replay.jit import compiled, inlined, step
from tracekit_schemas.events import Array

DONE, FULL, NEW_INSTRUCTION, BAD_LINE, OUTSIDE_GRID, WRONG_COUNT, OUT_OF_PLACE = range(7)
COPY_SHOWN_TWICE = 2  # as a step's `count`: a raw LDGSTS has a row for its shared address, then one for the global

_LAYOUT = ("grouped", "leading", "has_lines", "grid_x", "grid_y", "grid_z", "block_threads", "first_stream", "salt")
_PLACE = ("at", "bad", "block", "warp", "in_block", "rows_left", "rows", "streams", "instructions", "idle", "copies")
_NEW = ("key", "line", "pc", "text_start", "text_end")
CURSOR = np.dtype([(name, "i8") for name in (*_LAYOUT, *_PLACE, *_NEW)])

_FNV_PRIME = 0x100000001B3
_SPACE, _NEWLINE, _COMMA = b" \n,"
_ZERO, _NINE, _A, _F, _X, _MINUS, _HASH, _THREAD, _WARP, _INSTS, _BEGIN, _END = b"09afx-#twiBE"


class Parse(NamedTuple):
    cursor: Array
    numbers: Array  # of each warp of the grid: its place in `warps`, from 1; 0 until it appears
    warps: Array
    halfway: Array  # the warp has shown a copy's shared address
    addresses: Array
    zeros: Array
    rows: Array


@compiled
def parse(data: Array, state: Parse, steps: Array) -> int:
    cursor = state.cursor[0]
    while cursor.at < len(data):
        if cursor.rows + ROOM > len(state.rows):
            return FULL
        start = cursor.at
        _skip_spaces(data, cursor)
        first, status = data[cursor.at], DONE
        if first in (_HASH, _THREAD, _WARP, _INSTS):
            status = _structure(data, cursor)
        elif first != _NEWLINE:
            status = _instruction(data, state, steps)
        if status != DONE:
            cursor.at = start
            return BAD_LINE if cursor.bad else status
        at = cursor.at
        while data[at] != _NEWLINE:
            at += 1
        cursor.at = at + 1
    return DONE


@step
def _structure(data: Array, cursor: Any) -> int:
    first, second = data[cursor.at], data[cursor.at + 1]
    if first == _HASH and second not in (_BEGIN, _END):
        return DONE
    if cursor.rows_left:
        return WRONG_COUNT
    if not cursor.grouped or cursor.in_block == (first == _HASH and second == _BEGIN):
        return OUT_OF_PLACE
    if first == _HASH:
        cursor.in_block, cursor.block, cursor.warp = second == _BEGIN, -1, -1
        return DONE
    while data[cursor.at] != _NEWLINE and not _ZERO <= data[cursor.at] <= _NINE and data[cursor.at] != _MINUS:
        cursor.at += 1
    if first == _THREAD:
        cursor.block = _block(data, cursor)
    elif first == _WARP:
        cursor.warp = _decimal(data, cursor)
    else:
        cursor.rows_left = _decimal(data, cursor)
    return BAD_LINE if cursor.bad else OUTSIDE_GRID if cursor.block < 0 else DONE


@inlined
def _instruction(data: Array, state: Parse, steps: Array) -> int:
    cursor = state.cursor[0]
    if not cursor.grouped:
        cursor.block = _block(data, cursor)
        cursor.warp = _decimal(data, cursor)
    _skip_words(data, cursor, cursor.leading if cursor.grouped else cursor.leading - 4)
    cursor.line = _decimal(data, cursor) if cursor.has_lines else 0
    cursor.pc = _hexadecimal(data, cursor)
    mask = _hexadecimal(data, cursor)
    cursor.text_start = cursor.at
    _skip_words(data, cursor, _decimal(data, cursor) + 1)
    _skip_words(data, cursor, _decimal(data, cursor))
    _decimal(data, cursor)
    cursor.text_end = cursor.at
    block_warps = (cursor.block_threads + LANES - 1) // LANES
    if cursor.bad or mask >> LANES:
        return BAD_LINE
    if cursor.grouped and cursor.rows_left <= 0:
        return WRONG_COUNT
    if cursor.block < 0 or not 0 <= cursor.warp < block_warps:
        return OUTSIDE_GRID

    key = (cursor.salt ^ cursor.pc ^ cursor.line << 32) * _FNV_PRIME
    for at in range(cursor.text_start, cursor.text_end):
        key = (key ^ data[at]) * _FNV_PRIME
    cursor.key = key | 1
    one = steps[find_step(steps, cursor.key)]
    if one.key == 0:
        return NEW_INSTRUCTION

    place = cursor.block * block_warps + cursor.warp
    if state.numbers[place] == 0:
        state.warps[cursor.streams].live = (1 << min(LANES, cursor.block_threads - LANES * cursor.warp)) - 1
        cursor.streams += 1
        state.numbers[place] = cursor.streams
    number = np.int64(state.numbers[place]) - 1
    warp, stream = state.warps[number], cursor.first_stream + number
    cursor.rows_left -= cursor.grouped
    cursor.instructions += 1
    if one.action == ACCESSES and one.count == COPY_SHOWN_TWICE and not cursor.grouped:
        state.halfway[number] ^= True
        if state.halfway[number]:
            cursor.copies += 1
            return DONE
    if mask == 0:
        warp.work += 1
        cursor.idle += one.action == ACCESSES
        return DONE
    head = cursor.rows = execute(warp, one, stream, mask, state.rows, cursor.rows)
    if one.action == ACCESSES:
        cursor.rows = _access(data, state, stream, one.code, mask)
        charge(warp, state.rows[head])
    return BAD_LINE if cursor.bad else DONE


@inlined
def _access(data: Array, state: Parse, stream: int, code: int, mask: int) -> Any:
    cursor = state.cursor[0]
    encoding, address = _decimal(data, cursor), _hexadecimal(data, cursor)
    stride = _signed(data, cursor) if encoding == 1 else 0
    cursor.bad |= encoding > 2
    lowest = lowest_bit(np.uint64(mask))
    if encoding == 1 and (mask >> lowest) + 1 == 1 << count_bits(np.uint64(mask)):
        row = put_row(state.rows, cursor.rows, stream, code, mask)
        row.addr, row.stride = address, stride
        return int(cursor.rows + 1)
    state.addresses[lowest] = address
    for lane in range(lowest + 1, LANES):
        if mask >> lane & 1:
            if encoding == 0:
                address = _hexadecimal(data, cursor)
            else:
                address += stride if encoding == 1 else _signed(data, cursor)
            state.addresses[lane] = address
    return put_lanes(state.rows, cursor.rows, stream, code, mask, state.addresses, state.zeros)


@inlined
def _block(data: Array, cursor: Any) -> int:
    """Its place in the grid, or -1."""
    x, y, z = _decimal(data, cursor), _decimal(data, cursor), _decimal(data, cursor)
    inside = 0 <= x < cursor.grid_x and 0 <= y < cursor.grid_y and 0 <= z < cursor.grid_z
    return int(x + cursor.grid_x * (y + cursor.grid_y * z) if inside else -1)


@inlined
def _skip_spaces(data: Array, cursor: Any) -> None:
    at = cursor.at
    while data[at] != _NEWLINE and (data[at] <= _SPACE or data[at] == _COMMA):
        at += 1
    cursor.at = at


@inlined
def _skip_words(data: Array, cursor: Any, count: int) -> None:
    at = cursor.at
    while count > 0 and data[at] != _NEWLINE:
        at += 1
        count -= data[at - 1] > _SPACE and data[at] <= _SPACE
    cursor.at = at
    cursor.bad |= count != 0


@inlined
def _signed(data: Array, cursor: Any) -> int:
    _skip_spaces(data, cursor)
    negative = data[cursor.at] == _MINUS
    cursor.at += negative
    value = _decimal(data, cursor)
    return -value if negative else value


@inlined
def _decimal(data: Array, cursor: Any) -> int:
    _skip_spaces(data, cursor)
    at, value = cursor.at, 0
    while _ZERO <= data[at] <= _NINE:
        value = value * 10 + int(np.int64(data[at])) - _ZERO
        at += 1
    _end_number(data, cursor, at, 20)
    return value


@inlined
def _hexadecimal(data: Array, cursor: Any) -> int:
    _skip_spaces(data, cursor)
    if data[cursor.at] == _ZERO and data[cursor.at + 1] | 0x20 == _X:
        cursor.at += 2
    at, value = cursor.at, 0
    while _ZERO <= data[at] <= _NINE or _A <= data[at] | 0x20 <= _F:
        value = value << 4 | int((np.int64(data[at]) & 15) + 9 * (np.int64(data[at]) >> 6))
        at += 1
    _end_number(data, cursor, at, 16)
    return value


@inlined
def _end_number(data: Array, cursor: Any, at: int, most_digits: int) -> None:
    cursor.bad |= not 0 < at - cursor.at <= most_digits or (data[at] > _SPACE and data[at] != _COMMA)
    cursor.at = at
