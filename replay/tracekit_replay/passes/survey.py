"""Passes over a program's rows, for what a policy cannot learn from the side tables."""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from tracekit_replay.compiled.hashing import GOLDEN
from tracekit_replay.passes.lanes import spell_lanes
from tracekit_replay.progress import stage
from tracekit_schemas.events import Array, Events, make_events
from tracekit_schemas.limits import MAX_LANES
from tracekit_schemas.program import Program
from tracekit_schemas.vocabulary import RANK_SHIFT, Flag, Space

NO_REQUEST = -1
_ROWS_SPELLED_AT_ONCE = 1 << 15


def rows_of(program: Program, wanted: Array) -> Iterator[Events]:
    """The rows of the wanted requests. There is always at least one batch, though it may be empty."""
    yield make_events([], [])
    if wanted.any():
        with stage("planning", program.rows) as advance:
            for events in program.batches():
                kept = wanted[events.request]
                yield events if kept.all() else events.take(np.flatnonzero(kept))
                advance(events.rows)


def lanes_of(program: Program, wanted: Array) -> Iterator[pl.DataFrame]:
    for events in rows_of(program, wanted):
        yield from spelled(events)


def spelled(events: Events) -> Iterator[pl.DataFrame]:
    """A row per lane, a bounded number at a time. `thread` tells the lanes of all streams apart."""
    at_once = _ROWS_SPELLED_AT_ONCE * (MAX_LANES if events.mask.max(initial=0) == 1 else 1)
    for start in range(0, max(events.rows, 1), at_once):
        part = events.take(slice(start, start + at_once))
        row, lane, addr = spell_lanes(part)
        stream = part.stream[row]
        columns = {"stream": stream, "thread": thread_of(stream, lane), "request": part.request[row], "addr": addr}
        yield pl.DataFrame(columns)


def thread_of(stream: Array, lane: Array) -> Array:
    return stream.astype(np.int64) * MAX_LANES + lane


def distinct(
    program: Program, wanted: Array, *columns: str, keep: Callable[[pl.DataFrame], Array | pl.Expr] | None = None
) -> pl.DataFrame:
    """The distinct values that the lanes of the wanted requests have in some columns of `spelled`."""
    parts = ((lanes.filter(keep(lanes)) if keep else lanes).select(columns) for lanes in lanes_of(program, wanted))
    return folded(parts, pl.DataFrame.unique).sort(columns)


def folded(parts: Iterator[pl.DataFrame], reduce: Callable[[pl.DataFrame], pl.DataFrame]) -> pl.DataFrame:
    """Reduces as it goes, so that memory follows the result, and each row is reduced only a few times."""
    held = [reduce(next(parts))]
    for part in parts:
        held.append(reduce(part))
        if sum(map(len, held)) > 2 * len(held[0]):
            held = [reduce(pl.concat(held))]
    return reduce(pl.concat(held))


def successions(program: Program, wanted: Array) -> pl.DataFrame:
    """How often an instruction of `request` is followed in its stream by one of `next`, among the wanted requests.

    NO_REQUEST stands for the start and the end of a stream.
    """
    keys = ("request", "next", "same_addr")
    return folded(_successive(program, wanted), lambda pairs: pairs.group_by(keys).agg(pl.col("count").sum()))


def _successive(program: Program, wanted: Array) -> Iterator[pl.DataFrame]:
    last_request = np.full(program.streams.height, NO_REQUEST)
    last_addr = np.zeros(program.streams.height, np.uint64)
    for events in rows_of(program, wanted):
        rows = events.take(np.argsort(events.stream, kind="stable"))
        opens = np.diff(rows.stream.astype(np.int64), prepend=-1) != 0
        starts = ((rows.flags & Flag.CONTINUES) == 0) | opens
        # Every row of an instruction counts as following the first row of the one before.
        heads, instruction = rows.take(np.flatnonzero(starts)), np.cumsum(starts) - 1
        request = np.where(opens[starts], last_request[heads.stream], np.roll(heads.request, 1))
        addr = np.where(opens[starts], last_addr[heads.stream], np.roll(heads.addr, 1))
        closes = np.roll(opens[starts], -1)
        last_request[heads.stream[closes]], last_addr[heads.stream[closes]] = heads.request[closes], heads.addr[closes]
        yield _pairs(request[instruction], rows.request, (addr == heads.addr)[instruction])
    final = last_request[last_request != NO_REQUEST]
    yield _pairs(final, np.full(len(final), NO_REQUEST), np.zeros(len(final), bool))


def _pairs(request: Array, following: Array, same_addr: Array) -> pl.DataFrame:
    columns = {"request": request.astype(np.int64), "next": following.astype(np.int64), "same_addr": same_addr}
    return pl.DataFrame(columns | {"count": np.ones(len(request), np.int64)})


def blocks_of(program: Program) -> Array:
    """For each stream, a number from 1 that it shares with the rest of its block."""
    return _ranked(program.streams["launch"].to_numpy(), program.streams["block"].to_numpy())


def clusters_of(program: Program) -> tuple[Array, Array]:
    """For each stream, a number that it shares with the rest of its cluster, and its block's rank there."""
    launches, sizes = program.streams["launch"].to_numpy(), program.launches["cluster_blocks"].to_numpy()
    clusters, ranks = np.divmod(program.streams["block"].to_numpy(), sizes[launches])
    return _ranked(launches, clusters), ranks.astype(np.uint64, copy=False)


def _ranked(launches: Array, within: Array) -> Array:
    """The dense rank of each pair. Polars would take more memory, and a trace can have millions of warps."""
    order, is_new = np.lexsort((within, launches)), np.zeros(len(launches), bool)
    for column in (launches[order], within[order]):
        is_new[1:] |= column[1:] != column[:-1]
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.cumsum(is_new) + 1
    return ranks


def salts_of(program: Program) -> Array:
    """By stream and space, what is added to an address to keep the shared memory of different blocks apart."""
    clusters, ranks = clusters_of(program)
    salts = np.zeros((len(clusters), len(Space)), np.uint64)
    salts[:, Space.CLUSTER] = GOLDEN * clusters.astype(np.uint64)
    salts[:, Space.SHARED] = salts[:, Space.CLUSTER] + (ranks << RANK_SHIFT)
    return salts


def locations_of(program: Program) -> Callable[[ArrayLike, ArrayLike, ArrayLike], Array]:
    """From streams, requests and addresses to numbers that are equal for the same memory."""
    salts, space = salts_of(program), program.requests["space"].to_numpy()
    return lambda stream, request, addr: np.asarray(addr) + salts[np.asarray(stream), space[np.asarray(request)]]


def marked(program: Program, requests: pl.Series | Array) -> Array:
    """For each request, whether it is among these."""
    return np.isin(np.arange(program.requests.height), np.asarray(requests))


def among(column: str, requests: Array) -> pl.Expr:
    """The reverse of `marked`: whether a column's request is one of those that are true here."""
    return pl.col(column).is_in(np.flatnonzero(requests).tolist())
