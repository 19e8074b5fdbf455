"""Who takes a lock first is an accident, and nothing tests that thread's acquire or the last holder's release."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from tracekit_replay.checkers.limits import doubting, first_pair
from tracekit_replay.checkers.missing import Missing
from tracekit_replay.compiled.hashing import STIR
from tracekit_replay.passes.launch_order import phases_of
from tracekit_replay.passes.survey import among, folded, lanes_of, locations_of
from tracekit_replay.passes.tables import matching
from tracekit_schemas.events import Events
from tracekit_schemas.meanings import ACQUIRES, FREES_LOCK, IS_LOCK, RELEASES, TAKES_LOCK, scope_rank
from tracekit_schemas.program import Program
from tracekit_schemas.results import Safety
from tracekit_schemas.vocabulary import Scope

_TOO_WEAK = (Missing.ACQUIRE, Missing.ACQUIRE_SCOPE, Missing.RELEASE, Missing.RELEASE_SCOPE, Missing.FENCE_AFTER_SIGNAL)


def with_first_takers_last(program: Program) -> Program | None:
    """None unless that tests a request which no hand-over of the recorded order does."""
    is_wide = scope_rank() >= Scope.DEVICE.rank
    doubtful = matching(program, (TAKES_LOCK & ~(ACQUIRES & is_wide)) | (FREES_LOCK & ~(RELEASES & is_wide)))
    if not doubtful.any():
        return None
    uses = _uses_of_shared_locks(program)
    takes = among("request", matching(program, TAKES_LOCK))
    is_first = takes & (pl.col("first") == pl.col("first").filter(takes).min().over("lock"))
    is_last = ~takes & (pl.col("last") == pl.col("last").max().over("lock"))
    untested = ((is_first | is_last) & (pl.col("first") == pl.col("last"))).all().over("request")
    held = uses.filter(is_first & (untested & among("request", doubtful)).any().over("lock"))["stream"].to_numpy()
    if not len(held):
        return None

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


def doubting_lock_order(program: Program, recorded: Safety, other: Safety) -> Safety:
    """The other order may be one that the program cannot take, so only a lock that is too weak for it counts."""
    if (races := other.tables.get("races")) is None:
        return recorded
    is_too_weak = pl.col("missing").str.split("+").list.eval(pl.element().is_in(list(map(str, _TOO_WEAK)))).list.any()
    races = races.filter(among("wait_request", matching(program, TAKES_LOCK)), is_too_weak)
    if races.is_empty():
        return recorded
    pair = first_pair(program, races)
    doubt = f"{pair} race if their lock is taken in another order: {races['reason'][0]}"
    return doubting(recorded, doubt, other)
