"""Repairs to a hand-over, where one side writes data and then a flag, and the other waits for the flag and reads.

New fences take the flag's scope: the narrowest scope decides, so a wider one would gain nothing.
"""

import numpy as np
import polars as pl

from tracekit_replay.lowering.rules import ACQUIRING, RELEASING
from tracekit_replay.policies.edits.rows import DeferPastBarrier, InsertBarrier
from tracekit_replay.policies.fences import companions, inserting
from tracekit_replay.policies.plan import DROPPED, IS_STRONG, IS_WRITE, Plan, Scene, is_op, matching, overridden
from tracekit_replay.policies.survey import NO_REQUEST, blocks_of, distinct, marked, successions
from tracekit_replay.program import Program
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Blind, Op, Order, Scope

_STRONG_WRITE = IS_WRITE & IS_STRONG
_POLL = is_op(Op.LOAD, Op.WAIT) & IS_STRONG
_RELEASES = pl.col("order").is_in(list(map(int, RELEASING)))
_ACQUIRES = pl.col("order").is_in(list(map(int, ACQUIRING)))
_BARRIERS = {Op.BARRIER, Op.WARP_BARRIER}
_NO_FLAG = Plan(caveats=("it finds no atomic write that could be a flag",))


def fence_before_signal(scene: Scene) -> Plan:
    signals = _signals(scene)
    if not signals.any():
        return _NO_FLAG
    moved = _without_late_fences(scene.program, signals)
    unreleased = signals & matching(scene.program, ~_RELEASES)
    program = moved.applied_to(scene.program)
    return moved.then(inserting(program, unreleased, Op.FENCE, Order.RELEASE, pl.col("scope"), after=False))


def release_after_barrier(scene: Scene) -> Plan:
    signals = _signals(scene)
    if not signals.any():
        return _NO_FLAG
    plan = _without_late_fences(scene.program, signals)
    program = plan.applied_to(scene.program)
    releasing = pl.when(_ACQUIRES).then(int(Order.ACQ_REL)).otherwise(int(Order.RELEASE))
    plan = plan.then(Plan(overridden(program.requests, signals & matching(program, ~_RELEASES), order=releasing)))
    return plan if program.kind == "cpu" else plan.then(_behind_barriers(plan.applied_to(scene.program), signals))


def acquire_after_wait(scene: Scene) -> Plan:
    """A fence, and not an acquiring load, which would empty the caches on every turn of the spin."""
    waits = scene.pick(_POLL)
    if not waits.any():
        waits = scene.pick(is_op(Op.ATOMIC, Op.CAS) & pl.col("returns") & pl.col("ok"))
    if not waits.any():
        return Plan(caveats=("it finds no wait, and no atomic read that could be one",))
    waits &= matching(scene.program, ~_ACQUIRES)
    return inserting(scene.program, waits, Op.FENCE, Order.ACQUIRE, pl.col("scope"), after=True)


def _signals(scene: Scene) -> Array:
    """The strong writes to what is polled or, if nothing is, all of them."""
    writes = scene.pick(_STRONG_WRITE & pl.col("ok"))
    flags = distinct(scene.program, matching(scene.program, _POLL) & writes.any(), "addr")["addr"].implode()
    polled = distinct(scene.program, writes, "request", keep=lambda _lanes: pl.col("addr").is_in(flags))
    return writes if polled.is_empty() else marked(scene.program, polled["request"])


def _without_late_fences(program: Program, signals: Array) -> Plan:
    """A release fence just after the flag serves only later strong writes, so it goes once all of those release."""
    fences = matching(program, is_op(Op.FENCE) & (pl.col("order") == int(Order.RELEASE)))
    if not fences.any() or (matching(program, _STRONG_WRITE & ~_RELEASES) & ~signals).any():
        return Plan()
    pairs = successions(program, matching(program, ~is_op(Op.WORK)))
    after_signal = pl.col("request").is_in(np.flatnonzero(signals).tolist())
    late = pairs.group_by("next").agg(late=after_signal.all()).filter("late")["next"]
    return Plan(overridden(program.requests, fences & marked(program, late), **DROPPED))


def _behind_barriers(program: Program, signals: Array) -> Plan:
    """A flag that comes just ahead of a barrier moves behind it. One with no barrier beside it gets a new one."""
    between = signals | matching(program, is_op(Op.FENCE, Op.DRAIN, Op.WORK))
    deferred, bare = np.zeros_like(signals), np.zeros_like(signals)
    pairs, ops = successions(program, signals | ~between), program.requests["op"]

    def beside(signal: int, own: str, other: str) -> set[int]:
        """The ops on one side, looking past other signals."""
        reached, found = {signal}, {signal}
        while (
            found := set(pairs.filter(pl.col(own).is_in([n for n in found if n >= 0 and signals[n]]))[other]) - reached
        ):
            reached |= found
        return {NO_REQUEST if n == NO_REQUEST else ops[n] for n in reached if n == NO_REQUEST or not signals[n]}

    movable = ~_polled_in_own_block(program, signals)
    for signal in np.flatnonzero(signals).tolist():
        before, after = beside(signal, "next", "request"), beside(signal, "request", "next")
        if movable[signal] and before != {Op.BARRIER} and after and after <= _BARRIERS and after != before:
            deferred[signal] = True
        elif not before <= _BARRIERS:
            bare[signal] = True
    plan = Plan(edits=(DeferPastBarrier(deferred, ~between),)) if deferred.any() else Plan()
    has_neighbours = (program.launches["block_threads"] > 1).any()
    return plan.then(_new_barriers(program, bare)) if bare.any() and has_neighbours else plan


def _polled_in_own_block(program: Program, signals: Array) -> Array:
    """There the barrier may be what orders the flag itself, and moving the flag past it would not show as a race."""
    blocks = pl.Series("block", blocks_of(program))
    writes, reads = (
        lanes.with_columns(blocks.gather(lanes["stream"]))
        for wanted in (signals, matching(program, _POLL))
        for lanes in [distinct(program, wanted, "stream", "addr", "request")]
    )
    return marked(program, writes.join(reads, on=("block", "addr"), how="semi")["request"])


def _new_barriers(program: Program, signals: Array) -> Plan:
    """Where one warp signals for its block, the block meets. Otherwise each warp signals for itself.

    The other warps arrive at the flag's place in the source, which must then be an order of execution.
    """
    blocks = blocks_of(program)
    signalling, waiting = (
        distinct(program, wanted, "stream")["stream"].to_numpy()
        for wanted in (signals, matching(program, is_op(Op.WAIT)))
    )
    alone = np.bincount(blocks[signalling], minlength=blocks.max() + 1) == 1
    # A warp that waits for the flag could never reach a barrier that holds the flag back.
    alone[blocks[np.setdiff1d(waiting, signalling)]] = False
    alone &= Blind.INTERLEAVING not in program.blind
    requests, of_block = companions(program.requests, signals, Op.BARRIER, Order.ACQ_REL, Scope.BLOCK)
    padded = np.pad(signals, (0, requests.height - len(signals)))
    requests, of_warp = companions(requests, padded, Op.WARP_BARRIER, Order.ACQ_REL, Scope.BLOCK)
    launches = program.launches[program.streams["launch"]]
    width, threads = launches["warp_size"].to_numpy(), launches["block_threads"].to_numpy().astype(np.int64)
    lanes = np.clip(threads - program.streams["warp"].to_numpy() * width, 1, width)
    masks = ~np.uint64(0) >> (64 - lanes).astype(np.uint64)
    return Plan(requests, edits=(InsertBarrier(of_block, of_warp, blocks, alone, masks),))
