"""Counts under keys that are not known beforehand, in a hash table."""

from typing import Any

import numpy as np

from tracekit_replay.bits import leading_zeros
from tracekit_replay.cpu.state import signed
from tracekit_replay.jit import compiled, inlined, step
from tracekit_schemas.events import Array

# A tally's subject is a line, whose sharing hits it counts, or one of these.
OTHER_LINES, CAS_SUCCESSES, MOMENTS = -1, -2, -3
WRITEBACKS, INVALIDATES, REFETCHES = range(3)
TIMELINE_BITS = 6
MAX_SHARING_ROWS = 200_000
_MIX = 0x2545F4914F6CDD1D


@step
def count_hit(control: Any, tallies: Array, line: int, requests: int, offsets: int, is_false: int) -> None:
    detail = offsets << 1 | is_false
    if tallies[_slot(tallies, line, requests, detail)].count == 0:
        if control.sharing_rows == MAX_SHARING_ROWS:
            line, detail = OTHER_LINES, is_false
        else:
            control.sharing_rows += 1
    add_one(control, tallies, line, requests, detail)


@step
def add_one(control: Any, tallies: Array, subject: int, requests: int, detail: int) -> None:
    tally = tallies[_slot(tallies, subject, requests, detail)]
    if tally.count == 0:
        tally.subject, tally.requests, tally.detail = subject, requests, detail
        control.tallies += 1
        control.fuel -= 1
    tally.count += 1


@inlined
def count_moment(control: Any, tallies: Array, what: int, clock: float) -> None:
    """Only a time's leading bits are kept, which places it in a bucket whatever the run's length turns out to be."""
    time = signed(clock)
    dropped = max(64 - leading_zeros(np.uint64(time)) - TIMELINE_BITS, 0)
    add_one(control, tallies, MOMENTS, what, time >> dropped << dropped)


@compiled
def move_tallies(old: Array, new: Array) -> None:
    for tally in old:
        if tally.count:
            new[_slot(new, tally.subject, tally.requests, tally.detail)] = tally


@inlined
def _slot(tallies: Array, subject: int, requests: int, detail: int) -> int:
    mask = len(tallies) - 1
    slot = (((subject * _MIX + requests) * _MIX + detail) * _MIX) >> 32 & mask
    while tallies[slot].count:
        tally = tallies[slot]
        if tally.subject == subject and tally.requests == requests and tally.detail == detail:
            break
        slot = (slot + 1) & mask
    return slot
