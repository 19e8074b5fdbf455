"""What a race check of one execution cannot vouch for.

The checker sees lost order only where plain data depends on it. A trace is sequentially consistent, and atomics never
race, so store buffering and a stale read of atomic data both pass unseen.
"""

import numpy as np
import polars as pl

from tracekit_replay.lowering.rules import ACQUIRING, RELEASING
from tracekit_replay.policies.plan import IS_STRONG, TOUCHES_DATA, is_op, matching
from tracekit_replay.policies.survey import blocks_of, folded, lanes_of
from tracekit_replay.program import Program
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Op, Order, Scope


def weakening(program: Program, requests: pl.DataFrame) -> str | None:
    """Why giving the program these requests cannot be called safe, if it cannot.

    Only what the source asked for can be lost: order that a compiler added was never promised.
    """
    old, new = program.requests, requests.head(program.requests.height)
    op, order, asked, new_order = (c.to_numpy() for c in (old["op"], old["order"], old["asked_order"], new["order"]))

    def had(orders: tuple[Order, ...]) -> Array:
        return np.isin(order, orders) & np.isin(asked, orders)

    def lost(orders: tuple[Order, ...]) -> Array:
        return had(orders) & ~np.isin(new_order, orders)

    needed_scope = np.minimum(np.minimum(old["scope"].to_numpy(), old["asked_scope"].to_numpy()), _span(program))
    narrowed = new["scope"].to_numpy() < needed_scope
    if (found := lost((Order.SEQ_CST,)) | (had((Order.SEQ_CST,)) & narrowed)).any():
        return f"it weakens seq_cst{_at(program, found)}, and one execution cannot show what relied on its total order"
    # An access whose scope is too narrow races with its partner, which the checker sees. A fence just stops ordering.
    is_fence = op == Op.FENCE
    found = lost(ACQUIRING) | lost(RELEASING) | (is_fence & narrowed & (had(ACQUIRING) | had(RELEASING)))
    relaxed = found & ~is_fence & (new_order == Order.RELAXED)
    if relaxed.any() or (found.any() and _has_atomic_data(program)):
        return f"it gives up order{_at(program, found)}, and data that is itself atomic can go stale without a race"
    return None


def _span(program: Program) -> Scope:
    """The narrowest scope that holds every thread."""
    if program.kind == "cpu" or program.launches["device"].n_unique() > 1:
        return Scope.SYSTEM
    return Scope.DEVICE if blocks_of(program).max(initial=0) > 1 else Scope.BLOCK


def _has_atomic_data(program: Program) -> bool:
    """Whether order can pass from one atomic location to another. With one location, coherence gives all there is."""
    blocks, launches = blocks_of(program), program.launches
    chained = launches["after"].list.len().sum() and launches.select("device", "queue").n_unique() > 1
    has_block_barrier, has_warp_barrier = (matching(program, is_op(op)).any() for op in (Op.BARRIER, Op.WARP_BARRIER))

    def together(lanes: pl.DataFrame) -> Array:
        """The threads that something other than an atomic can order."""
        if program.kind == "cpu" or chained:
            return np.zeros(lanes.height, np.int64)
        if has_block_barrier:
            return blocks.take(lanes["stream"].to_numpy())
        return lanes["stream" if has_warp_barrier else "thread"].to_numpy()

    parts = (
        pl.DataFrame({"group": together(lanes), "low": lanes["addr"], "high": lanes["addr"]})
        for lanes in lanes_of(program, matching(program, TOUCHES_DATA & IS_STRONG))
    )
    extents = folded(parts, lambda part: part.group_by("group").agg(pl.col("low").min(), pl.col("high").max()))
    return bool((extents["low"] != extents["high"]).any())


def _at(program: Program, requests: Array) -> str:
    site = int(program.requests["site"][int(np.argmax(requests))])
    return f" at {program.sites['name'][site]}" if site else ""
