"""The cycles that an instruction holds the L1 and shared-memory pipeline."""

from typing import Any

import numpy as np

from tracekit_replay.bits import count_bits, lowest_bit
from tracekit_replay.gpu.coalesce import is_one_range
from tracekit_replay.gpu.hashing import evenly
from tracekit_replay.gpu.state import Lanes
from tracekit_replay.jit import inlined, step
from tracekit_replay.lanes import lane_address
from tracekit_schemas.events import Array

BANKS = 32
BANK_DEPTH = 65  # a count, then that many distinct words


@inlined
def lookup_cycles(spec: Any, trip: Any, touches: Array) -> Any:
    """Each tag bank looks up one line a cycle, and the data array moves `l1_width` bytes."""
    lookups = words = 0
    for index in range(trip.touched):
        line = touches[index].line
        lookups += 1 << 16 * (line + evenly(line >> 2, np.int64(4)) & spec.l1_tag_banks - 1)
        words += count_bits(np.uint64(touches[index].words))
    busiest = max(max(lookups & 0xFFFF, lookups >> 16 & 0xFFFF), max(lookups >> 32 & 0xFFFF, lookups >> 48 & 0xFFFF))
    return max(np.float64(busiest), 4 * words / spec.l1_width)


@step
def conflict_cycles(lanes: Lanes, rows: Array, cursor: Any) -> Any:
    """The most distinct words in any of 32 banks. Lanes that read the same word share a cycle."""
    size, banks = lanes.requests[rows[cursor.at].request].size, lanes.banks
    if cursor.span == 1 and is_one_range(rows[cursor.at], size):
        return -(-(size + rows[cursor.at].stride * (count_bits(rows[cursor.at].mask) - 1)) // (4 * BANKS))
    for bank in range(BANKS):
        banks[bank * BANK_DEPTH] = 0
    most = 1
    for index in range(cursor.at, cursor.at + cursor.span):
        row = rows[index]
        left = row.mask
        while left:
            word = np.int64(lane_address(row.addr, row.stride, row.mask, lowest_bit(left)) >> np.uint64(2))
            left &= left - np.uint64(1)
            head = (word & BANKS - 1) * BANK_DEPTH
            at = 1
            while at <= banks[head] and banks[head + at] != word:
                at += 1
            if banks[head] < at < BANK_DEPTH:
                banks[head], banks[head + at], most = at, word, max(most, at)
    return most
