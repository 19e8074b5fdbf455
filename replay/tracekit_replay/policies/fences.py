"""Removing, replacing and inserting fences."""

import numpy as np
import polars as pl

from tracekit_replay.policies.edits.rows import BarrierCounter, DrainAtBarriers, Insert
from tracekit_replay.policies.plan import DROPPED, Plan, Scene, extended, is_op, matching, overridden
from tracekit_replay.policies.survey import blocks_of, rows_of
from tracekit_replay.policies.weakening import weakening
from tracekit_replay.program import Program
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Op, Order, Role, Scope, Space

_NO_FENCE = Plan(caveats=("it finds no fence",))


def drop_fences(scene: Scene) -> Plan:
    fences = scene.pick(is_op(Op.FENCE, Op.STORE_FENCE))
    if not fences.any():
        return _NO_FENCE
    requests = overridden(scene.program.requests, fences, **DROPPED)
    return Plan(requests, unproven=weakening(scene.program, requests))


def cheap_fence(scene: Scene) -> Plan:
    """The fence itself becomes a drain too, for whatever its own warp has issued since the barrier."""
    program, fences = scene.program, scene.pick(is_op(Op.FENCE))
    if program.kind == "cpu":
        return Plan(caveats=(f"it means nothing on {scene.machine.name}, as a CPU has no warps to drain",))
    if not fences.any():
        return _NO_FENCE
    requests = overridden(program.requests, fences, **(DROPPED | {"op": Op.DRAIN}))
    plan = Plan(requests, unproven=weakening(program, requests))
    barriers, blocks = matching(program, is_op(Op.BARRIER)), blocks_of(program)
    counter = BarrierCounter(barriers, blocks)
    preceding = [np.unique(counter.latest(rows)[fences[rows.request]]) for rows in rows_of(program, barriers | fences)]
    occasions = np.unique(np.concatenate(preceding))
    if not (occasions := occasions[occasions >= 0]).size:
        return plan.then(Plan(caveats=("no block barrier comes before the fence, so only its own warp drains",)))
    requests, drains = companions(requests, barriers, Op.DRAIN, Order.PLAIN, Scope.BLOCK)
    return plan.then(Plan(requests, edits=(DrainAtBarriers(drains, blocks, occasions),)))


def fence_before(scene: Scene) -> Plan:
    return _fence_at(scene, after=False)


def fence_after(scene: Scene) -> Plan:
    return _fence_at(scene, after=True)


def inserting(program: Program, at: Array, op: Op, order: Order, scope: Scope | pl.Expr, *, after: bool) -> Plan:
    requests, inserted = companions(program.requests, at, op, order, scope)
    return Plan(requests, edits=(Insert(inserted, after),)) if at.any() else Plan()


def companions(
    requests: pl.DataFrame, at: Array, op: Op, order: Order, scope: Scope | pl.Expr
) -> tuple[pl.DataFrame, Array]:
    """A new request beside each of these, at the same site so that its cost shows there; and their ids, or -1."""
    rows = requests.filter(at)
    blank = {"symbol": 0, "size": 0, "space": Space.GLOBAL, "hints": 0, "role": Role.NONE, "ok": True}
    ordering = {"order": order, "asked_order": order, "scope": scope, "asked_scope": scope}
    new = overridden(rows, np.ones(rows.height, bool), op=op, **blank, **ordering)
    return extended(requests, new), np.where(at, requests.height + np.cumsum(at) - 1, -1)


def _fence_at(scene: Scene, *, after: bool) -> Plan:
    program, (order, _, scope) = scene.program, str(scene.value).partition(":")
    places = scene.pick(~is_op(Op.WORK, Op.ALLOCATE) if scene.where else pl.col("size") > 0)
    caveats = () if scene.where else ("with no WHERE, every access gets a fence",)
    if not places.any():
        return Plan(caveats=("it finds no access",))
    if order == "store":
        if program.kind == "gpu":
            return Plan(caveats=(f"a store fence means nothing on {scene.machine.name}: give ORDER:SCOPE",))
        plan = inserting(program, places, Op.STORE_FENCE, Order.PLAIN, Scope.SYSTEM, after=after)
    else:
        reach = Scope.SYSTEM if program.kind == "cpu" else Scope[scope.upper() or "DEVICE"]
        plan = inserting(program, places, Op.FENCE, Order[order.upper()], reach, after=after)
    return plan.then(Plan(caveats=caveats))
