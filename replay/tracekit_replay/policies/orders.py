"""The order and scope of atomics and fences."""

import polars as pl

from tracekit_replay.policies.plan import IS_STRONG, TOUCHES_DATA, Plan, Scene, is_op, overridden
from tracekit_replay.policies.weakening import weakening
from tracekit_schemas.vocabulary import Blind, Op, Order, Scope

_ORDERED = IS_STRONG & (TOUCHES_DATA | is_op(Op.FENCE))
_IS_LOAD, _IS_STORE = is_op(Op.LOAD, Op.WAIT), is_op(Op.STORE)


def scope(scene: Scene) -> Plan:
    if scene.program.kind == "cpu":
        return Plan(caveats=(f"scope means nothing on {scene.machine.name}, as a CPU has none",))
    return _set(scene, _ORDERED, scope=Scope[str(scene.value).upper()])


def order(scene: Scene) -> Plan:
    """A load cannot release and a store cannot acquire, so those keep their order."""
    wanted = Order[str(scene.value).upper()]
    if wanted is Order.ACQ_REL:
        half = pl.when(_IS_LOAD).then(int(Order.ACQUIRE)).when(_IS_STORE).then(int(Order.RELEASE))
        return _set(scene, _ORDERED, order=half.otherwise(int(wanted)))
    unable = {Order.ACQUIRE: _IS_STORE, Order.RELEASE: _IS_LOAD}.get(wanted, pl.lit(False))
    return _set(scene, _ORDERED & ~unable, order=wanted)


def as_requested(scene: Scene) -> Plan:
    """The source's own promise is all that its author may rely on, so this is never unproven."""
    differ = scene.pick((pl.col("order") != pl.col("asked_order")) | (pl.col("scope") != pl.col("asked_scope")))
    if not differ.any():
        unseen = Blind.ORDERS in scene.program.blind
        return Plan(caveats=("the trace does not show what the source asked for",) if unseen else ())
    return Plan(overridden(scene.program.requests, differ, order=pl.col("asked_order"), scope=pl.col("asked_scope")))


def _set(scene: Scene, condition: pl.Expr, **columns: int | pl.Expr) -> Plan:
    picked = scene.pick(condition)
    if not picked.any():
        return Plan(caveats=("it finds no atomic or fence that can take it",))
    requests = overridden(scene.program.requests, picked, **columns)
    return Plan(requests, unproven=weakening(scene.program, requests))
