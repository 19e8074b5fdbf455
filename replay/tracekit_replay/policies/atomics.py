"""CAS loops against native atomics."""

from dataclasses import replace

import numpy as np
import polars as pl

from tracekit_replay.lowering.lower import lower
from tracekit_replay.lowering.steps import Access
from tracekit_replay.policies.plan import DROPPED, IS_LOCK, IS_WRITE, Plan, Scene, is_op, matching, overridden
from tracekit_replay.policies.survey import distinct, folded, lanes_of, marked, successions
from tracekit_replay.program import Program
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Blind, DataType, Form, Op, Order, Rmw

_UNSEEN_OPERATION = "the trace does not show that one instruction can do what the CAS loop computes"


def cas_atomics(scene: Scene) -> Plan:
    native = scene.pick(is_op(Op.ATOMIC) & ~IS_LOCK & pl.col("form").is_in([int(Form.NATIVE), int(Form.HARDWARE)]))
    if not native.any():
        return Plan(caveats=("it finds no native atomic outside a lock",))
    return Plan(overridden(scene.program.requests, native, form=Form.LOOP))


def native_atomics(scene: Scene) -> Plan:
    program = scene.program
    folded_loops = scene.pick(is_op(Op.ATOMIC) & ~IS_LOCK) & _loops(program, scene)
    attempts = _updating(program, scene.pick(is_op(Op.CAS) & ~IS_LOCK))
    loops = folded_loops | attempts
    if not loops.any():
        return Plan(caveats=("it finds no CAS loop outside a lock",))
    form = pl.when(pl.col("dtype") == int(DataType.FLOAT)).then(int(Form.HARDWARE)).otherwise(int(Form.NATIVE))
    still_loops = _loops(replace(program, requests=overridden(program.requests, loops, op=Op.ATOMIC, form=form)), scene)
    valid, attempts = loops & ~still_loops, attempts & ~still_loops
    requests = overridden(program.requests, valid, op=Op.ATOMIC, form=form)
    failed = attempts & matching(program, ~pl.col("ok"))
    requests = overridden(requests, failed | _loads_of(program, attempts), **DROPPED)
    caveats = []
    if sites := program.sites["name"].gather(program.requests["site"].filter(loops & ~valid)).unique().sort().to_list():
        caveats.append(f"{scene.machine.name} has no valid native form for the loop at {', '.join(sites[:3])}")
    if attempts.any() and Blind.CAS_OUTCOMES in program.blind:
        caveats.append("the trace does not show which attempts failed, so each still counts as an atomic")
    unseen = attempts.any() or (valid & matching(program, pl.col("rmw") == int(Rmw.UNKNOWN))).any()
    return Plan(requests, caveats=tuple(caveats), unproven=_UNSEEN_OPERATION if unseen else None)


def _loops(program: Program, scene: Scene) -> Array:
    return np.asarray(lower(program, scene.machine).access & Access.LOOP != 0)


def _updating(program: Program, attempts: Array) -> Array:
    """Of these single CAS requests, the ones that take no lock.

    A word is a lock if a CAS only acquires it, or if anything else writes it after its first CAS.
    """
    if not attempts.any():
        return attempts
    words = distinct(program, attempts, "addr")["addr"].implode()
    takes = attempts & matching(program, (pl.col("order") == int(Order.ACQUIRE)) & pl.col("ok"))
    seen = 0

    def timed(lanes: pl.DataFrame) -> pl.DataFrame:
        nonlocal seen
        lanes = lanes.filter(pl.col("addr").is_in(words)).with_row_index("at")
        request, at = lanes["request"].to_numpy(), pl.col("at").cast(pl.Int64) + seen
        seen += lanes.height
        is_attempt, is_other = pl.Series(attempts[request]), pl.Series(~attempts[request] | takes[request])
        return lanes.select("addr", first_cas=pl.when(is_attempt).then(at), last_other=pl.when(is_other).then(at))

    times = folded(
        map(timed, lanes_of(program, matching(program, IS_WRITE))),
        lambda part: part.group_by("addr").agg(pl.col("first_cas").min(), pl.col("last_other").max()),
    )
    locks = times.filter(pl.col("last_other") >= pl.col("first_cas"))["addr"].implode()
    locking = distinct(program, attempts, "request", keep=lambda _lanes: pl.col("addr").is_in(locks))
    return attempts & ~marked(program, locking["request"])


def _loads_of(program: Program, attempts: Array) -> Array:
    """The loads whose every use is to feed one of these CAS requests."""
    pairs = successions(program, matching(program, ~is_op(Op.WORK)) & attempts.any())
    feeds = pl.col("same_addr") & pl.col("next").is_in(np.flatnonzero(attempts).tolist())
    feeding = pairs.group_by("request").agg(feeds=feeds.all()).filter("feeds")["request"]
    return matching(program, is_op(Op.LOAD)) & marked(program, feeding)
