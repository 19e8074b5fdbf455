"""Cache hints. They go on plain global accesses only: no machine takes one on an atomic."""

import polars as pl

from tracekit_replay.policies.plan import DROPPED, IS_GLOBAL, IS_STRONG, Plan, Scene, is_op, overridden
from tracekit_schemas.vocabulary import Hint, Op

_WITH_STREAMING = pl.col("hints") | int(Hint.STREAMING)


def nt_stores(scene: Scene) -> Plan:
    return _hinted(scene, _WITH_STREAMING, Op.STORE)


def nt_loads(scene: Scene) -> Plan:
    return _hinted(scene, _WITH_STREAMING, Op.LOAD)


def bypass_stores(scene: Scene) -> Plan:
    return _hinted(scene, Hint.BYPASS, Op.STORE)


def bypass_loads(scene: Scene) -> Plan:
    return _hinted(scene, Hint.BYPASS, Op.LOAD)


def bypass_l1(scene: Scene) -> Plan:
    return _hinted(scene, Hint.BYPASS_L1, Op.LOAD, Op.STORE)


def cached(scene: Scene) -> Plan:
    hinted = scene.pick(pl.col("hints") != 0)
    if not hinted.any():
        return Plan(caveats=("it finds no access with a hint",))
    return Plan(overridden(scene.program.requests, hinted, hints=0))


def no_prefetch(scene: Scene) -> Plan:
    prefetches = scene.pick(is_op(Op.PREFETCH))
    if not prefetches.any():
        return Plan(caveats=("it finds no prefetch",))
    return Plan(overridden(scene.program.requests, prefetches, **DROPPED))


def _hinted(scene: Scene, hints: int | pl.Expr, *ops: Op) -> Plan:
    accesses = scene.pick(is_op(*ops) & IS_GLOBAL & ~IS_STRONG)
    if not accesses.any():
        return Plan(caveats=(f"it finds no plain {' or '.join(op.label for op in ops)} in global memory",))
    return Plan(overridden(scene.program.requests, accesses, hints=hints))
