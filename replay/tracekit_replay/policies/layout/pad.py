"""Rounding elements or fields up, so that different threads' data lies in different lines."""

import polars as pl

from tracekit_replay.policies.layout.contention import Contention, array_names, lock_arrays, threads_by_field
from tracekit_replay.policies.layout.fields import ONE_GROUP, Groups, field_starts, restructured
from tracekit_replay.policies.plan import TOUCHES_DATA, Plan, Scene
from tracekit_replay.program import Program

_SAME_REGION = pl.col("region") == pl.col("other_region")
_SAME_ELEMENT = _SAME_REGION & (pl.col("element") == pl.col("other_element"))


def pad(scene: Scene) -> Plan:
    contention = Contention(scene)
    unit, arrays = int(scene.value or contention.line), array_names(scene.program)
    plan, settled = Plan(), []
    for name in contention.region_names():
        program, pairs = plan.applied_to(scene.program), contention.pairs.filter(pl.col("name") == name)
        # An array that meets only its neighbours in memory needs no more than aligning.
        keep_stride = name in arrays and not scene.where and pairs.filter(_SAME_REGION).is_empty()
        groups = ONE_GROUP if keep_stride else _groups(contention, program, name, pairs, name in arrays)
        step = restructured(program, name, groups, unit, contention.space, keep_stride=keep_stride)
        plan = plan.then(step)
        if name in (arrays if step.edits else lock_arrays(program)):
            settled.append(name)
    return contention.finished(plan, settled, unit, f"nothing that can move shares its {unit} bytes with other data")


def _groups(contention: Contention, program: Program, name: str, pairs: pl.DataFrame, is_array: bool) -> Groups:
    """Fields that are named, or contended, stand alone. Between an array's elements, rounding them is tried first."""
    starts, scene = field_starts(program, name), contention.scene
    fields = {symbol for symbols in starts.values() for symbol in symbols} & set(program.requests["symbol"])
    within = pairs.filter(_SAME_ELEMENT & (pl.col("symbol") != pl.col("other_symbol")))
    if scene.where and (scene.names_data or not is_array) and not fields <= contention.symbols:
        alone = contention.symbols
    elif name in lock_arrays(program) or (is_array and not pairs.filter(_SAME_REGION & ~_SAME_ELEMENT).is_empty()):
        alone = set()
    else:
        alone = {*within["symbol"], *within["other_symbol"]}
        if not is_array:
            alone |= _masked(program, fields & {*contention.pairs["symbol"], *contention.pairs["other_symbol"]})
    groups, latest = {}, -1
    for start, symbols in starts.items():
        latest = latest if alone.isdisjoint(symbols) else start
        groups[start] = (latest, latest == start)
    return groups


def _masked(program: Program, contended: set[int]) -> set[int]:
    """These fields, if different threads use them. A miss blames only the last writer, who may be outside."""
    users = threads_by_field(program, sorted(contended), TOUCHES_DATA) if len(contended) > 1 else {}
    return contended if len(set(users.values())) > 1 else set()
