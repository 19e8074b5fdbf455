"""Unfolding a CAS loop. Of the lanes that are after one word, in any warp, one wins each round, in order of arrival."""

from typing import Any

import numpy as np

from tracekit_replay.bits import count_bits
from tracekit_replay.gpu import codes
from tracekit_replay.gpu.counting import count
from tracekit_replay.gpu.hashing import evenly
from tracekit_replay.gpu.lane_groups import lanes_left
from tracekit_replay.gpu.state import Atomics
from tracekit_replay.jit import inlined, step
from tracekit_replay.lowering.steps import Access
from tracekit_schemas.events import Array
from tracekit_schemas.limits import MAX_LANES
from tracekit_schemas.vocabulary import Op, Space

LAST_ATTEMPT = 1024  # the histogram counts later wins here
WIN_COLUMNS = LAST_ATTEMPT + 2
_BATCHES = _JAMMED_BATCH = 16
_RELOADS, _GLOBAL, _CAS = int(Access.RELOADS), int(Space.GLOBAL), int(Op.CAS)


@inlined
def take_loop(atomics: Atomics) -> Any:
    """A free loop's number, or 0 if all are in use."""
    pools = atomics.pools
    number = pools.free_loop
    if number:
        pools.free_loop = atomics.loops[number].next_free
        return number
    if pools.loops_used + 1 == len(atomics.loops):
        return 0
    pools.loops_used += 1
    return pools.loops_used


@step
def join_contest(trip: Any, counts: Array, requests: Array, atomics: Atomics, number: Any) -> None:
    """The lanes ahead of each group settle the round that each of its lanes wins in, and so every count."""
    loop = atomics.loops[number]
    for index in range(number * MAX_LANES, number * MAX_LANES + loop.groups):
        group = atomics.groups[index]
        who, lanes = np.int64(group.request), np.int64(group.lanes)
        request = requests[who]
        if request.space == _GLOBAL:
            word = _contended(atomics.contended, group.addr)
            if word.addr != group.addr:
                word.addr, word.lanes = group.addr, 0
            group.first += word.lanes
            word.lanes += lanes
        first = np.int64(group.first)
        loop.rounds = max(loop.rounds, first + lanes - 1)
        attempts = lanes * first + lanes * (lanes - 1) // 2
        count(counts, trip, who, codes.CAS_ATTEMPTS, attempts)
        count(counts, trip, who, codes.CAS_RETRIES, attempts - lanes)
        count(counts, trip, who, codes.CAS_LOADS, attempts if request.access & _RELOADS else lanes)
        wins, late = request.loop * WIN_COLUMNS, min(max(first + lanes - LAST_ATTEMPT, 0), lanes)
        atomics.wins[wins + min(first, LAST_ATTEMPT)] += 1
        atomics.wins[wins + min(first + lanes, LAST_ATTEMPT)] -= 1
        atomics.wins[wins + LAST_ATTEMPT] += late
    count(counts, trip, np.int64(atomics.groups[number * MAX_LANES].request), codes.CAS_INSTRUCTIONS, loop.rounds)


@step
def end_round(requests: Array, atomics: Atomics, number: Any, jammed: bool) -> bool:
    """Whether any lane goes round again.

    Past a warp's width, rounds go in batches, or the work would be quadratic. So they do when `jammed` behind other
    warps' cache operations, where the time is that queue's in whatever order it is served.
    """
    loop = atomics.loops[number]
    following = loop.round + loop.repeat
    for index in range(number * MAX_LANES, number * MAX_LANES + loop.groups):
        group = atomics.groups[index]
        word = _contended(atomics.contended, group.addr)
        if word.addr == group.addr and requests[group.request].space == _GLOBAL:
            word.lanes = max(word.lanes - lanes_left(group, loop.round) + lanes_left(group, following), 0)
    loop.round = following
    if following > loop.rounds:
        loop.next_free, atomics.pools.free_loop = atomics.pools.free_loop, number
        return False
    batch = max(loop.rounds // _BATCHES if loop.rounds > MAX_LANES else 1, _JAMMED_BATCH if jammed else 1)
    loop.repeat = min(batch, loop.rounds + 1 - following)
    return True


@step
def count_recorded(trip: Any, counts: Array, requests: Array, rows: Array, cursor: Any) -> None:
    """What the trace itself shows: the outcome of a single CAS, or the attempts of a folded loop."""
    for index in range(cursor.at, cursor.at + cursor.span):
        who, lanes = np.int64(rows[index].request), count_bits(rows[index].mask)
        if requests[who].op == _CAS:
            count(counts, trip, who, codes.CAS_INSTRUCTIONS, np.int64(index == cursor.at))
            count(counts, trip, who, codes.CAS_ATTEMPTS, lanes)
            count(counts, trip, who, codes.CAS_RETRIES, lanes * (1 - requests[who].ok))
        each = 1 if requests[who].op == _CAS else np.int64(rows[index].value)
        count(counts, trip, who, codes.OBSERVED_ATTEMPTS, lanes * each)


@inlined
def _contended(table: Array, addr: Any) -> Any:
    return table[evenly(np.int64(addr >> np.uint64(2)), len(table))]
