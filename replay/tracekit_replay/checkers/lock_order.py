"""Who takes a lock first is an accident, and a `safe` must not rest on it.

Nothing tests that thread's acquire or the last holder's release, and its section may order what lies outside the lock.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl

from tracekit_replay.checkers.limits import doubting, first_pair
from tracekit_replay.checkers.missing import Missing
from tracekit_replay.compiled.hashing import STIR
from tracekit_replay.passes.launch_order import phases_of
from tracekit_replay.passes.survey import among, blocks_of, folded, lanes_of, locations_of, rows_of
from tracekit_replay.passes.tables import matching
from tracekit_replay.schedule.run import StuckError
from tracekit_schemas.events import Array, Events
from tracekit_schemas.meanings import (
    ACQUIRES,
    FREES_LOCK,
    IS_LOCK,
    IS_STRONG,
    IS_VOLATILE,
    READS,
    RELEASES,
    TAKES_LOCK,
    WRITES,
    is_op,
    scope_rank,
)
from tracekit_schemas.program import Program
from tracekit_schemas.results import Safety
from tracekit_schemas.vocabulary import Op, Scope

_TOO_WEAK = (Missing.ACQUIRE, Missing.ACQUIRE_SCOPE, Missing.RELEASE, Missing.RELEASE_SCOPE, Missing.FENCE_AFTER_SIGNAL)


def in_other_lock_orders(program: Program, recorded: Safety, check: Callable[[Program], Safety]) -> Safety:
    """`recorded` is `safe`. It becomes `unproven` if there is a race once first takers are held back."""
    for held, counts in _other_orders(program):
        with suppress(StuckError):  # the program cannot take that order
            other = check(_holding_back(program, held))
            if "races" in other.tables and len(races := other.tables["races"].filter(counts)):
                doubt = f"{first_pair(program, races)} race if their lock is taken in another order"
                return doubting(recorded, f"{doubt}: {races['reason'][0]}", other)
    return recorded


def _other_orders(program: Program) -> Iterator[tuple[Array, pl.Expr]]:
    """The streams to hold back, and which races then count."""
    is_wide = scope_rank() >= Scope.DEVICE.rank
    doubtful = matching(program, (TAKES_LOCK & ~(ACQUIRES & is_wide)) | (FREES_LOCK & ~(RELEASES & is_wide)))
    if not (is_free := _can_take_any_order(program)) and not doubtful.any():
        return
    uses, taking = _uses_of_shared_locks(program), matching(program, TAKES_LOCK)
    takes = among("request", taking)
    is_first = takes & (pl.col("first") == pl.col("first").filter(takes).min().over("lock"))
    is_last = ~takes & (pl.col("last") == pl.col("last").max().over("lock"))
    untested = ((is_first | is_last) & (pl.col("first") == pl.col("last"))).all().over("request")
    if len(held := uses.filter(is_first & (untested & among("request", doubtful)).any().over("lock"))):
        # This order may be one that the program cannot take, so only a lock that is too weak for it counts.
        is_too_weak = pl.col("missing").str.split("+").list.eval(pl.element().is_in(list(map(str, _TOO_WEAK))))
        yield held["stream"].to_numpy(), among("wait_request", taking) & is_too_weak.list.any()
    if is_free and len(held := uses.filter(is_first)):
        yield held["stream"].to_numpy(), pl.lit(True)


def _can_take_any_order(program: Program) -> bool:
    """Whether it has locks, and until there is a race nothing that a thread reads can depend on their order.

    That holds if no atomic's result is used, and no allocation is both read and written under locks.
    """
    is_used = READS & pl.col("returns") & IS_STRONG & ~IS_VOLATILE & ~(IS_LOCK & pl.col("ok"))
    if not matching(program, TAKES_LOCK).any() or matching(program, is_used | is_op(Op.WAIT)).any():
        return False
    regions = program.symbols["region"].gather(program.requests["symbol"])
    sides = [matching(program, side & ~IS_LOCK) for side in (READS, WRITES)]
    for guarded in _guarded_so_far(program):
        read, written = (set(regions.filter(side & guarded)) for side in sides)
        if read and written and (read & written or None in read | written):
            return False
    return True


def _guarded_so_far(program: Program) -> Iterator[Array]:
    """After each batch: by request, whether it has run under a lock. A GPU thread may hold one for its whole block."""
    holders = blocks_of(program) if program.kind == "gpu" else np.arange(len(program.streams))
    change = matching(program, TAKES_LOCK).astype(np.int64) - matching(program, FREES_LOCK)
    depths, guarded = np.zeros(holders.max() + 1, np.int64), np.zeros(len(change), bool)
    for events in rows_of(program, np.ones_like(guarded)):
        holder, steps = holders[events.stream], change[events.request] * np.bitwise_count(events.mask)
        since = pl.DataFrame({"holder": holder, "step": steps}).select(pl.col("step").cum_sum().over("holder"))
        guarded[events.request[depths[holder] + since["step"].to_numpy() != 0]] = True
        np.add.at(depths, holder, steps)
        yield guarded


def _holding_back(program: Program, held: Array) -> Program:
    # The checker runs the earliest row that can run, so these streams go on only when all others wait.
    def batches() -> Iterator[Events]:
        for late in (False, True):
            for events in program.batches():
                if len(rows := np.flatnonzero(np.isin(events.stream, held) == late)):
                    yield events.take(rows)

    return replace(program, batches=batches)


def _uses_of_shared_locks(program: Program) -> pl.DataFrame:
    """For each lock of several streams and each request: the number and the stream of its first and last use.

    Each phase of launches counts as having locks of its own, since what ends a phase orders all and so tests nothing.
    """
    salts = STIR * phases_of(program)[program.streams["launch"].to_numpy()].astype(np.uint64)

    def numbered() -> Iterator[pl.DataFrame]:
        done, locations = 0, locations_of(program)
        for lanes in lanes_of(program, matching(program, IS_LOCK)):
            number = pl.int_range(done, done + len(lanes))
            lock = pl.Series(locations(lanes["stream"], lanes["request"], lanes["addr"]) + salts[lanes["stream"]])
            yield lanes.select("request", "stream", lock=lock, first=number, last=number, last_stream="stream")
            done += len(lanes)

    def merged(uses: pl.DataFrame) -> pl.DataFrame:
        ends = pl.first("stream"), pl.min("first"), pl.max("last"), pl.last("last_stream")
        return uses.group_by("request", "lock").agg(*ends).select(uses.columns)

    is_shared = (pl.col("stream").n_unique() > 1) | (pl.col("stream") != pl.col("last_stream")).any()
    return folded(numbered(), merged).filter(is_shared.over("lock"))
