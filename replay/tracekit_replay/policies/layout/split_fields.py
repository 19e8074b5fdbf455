"""Reordering the fields of an element, so that those with the same writers share lines and no others do."""

from tracekit_replay.policies.layout.contention import Contention, array_names, threads_by_field
from tracekit_replay.policies.layout.fields import Groups, field_starts, restructured
from tracekit_replay.policies.plan import IS_WRITE, Plan, Scene
from tracekit_replay.program import Program


def split_fields(scene: Scene) -> Plan:
    contention, plan = Contention(scene), Plan()
    for name in contention.region_names():
        program = plan.applied_to(scene.program)
        groups = _by_writers(program, name)
        if len(set(groups.values())) > 1:
            plan = plan.then(restructured(program, name, groups, contention.line, contention.space))
    nothing = "no element there has fields with different writers"
    return contention.finished(plan, array_names(scene.program), contention.line, nothing)


def _by_writers(program: Program, name: str) -> Groups:
    """Two fields have the same writers if they do in every element. Fields that nobody writes are a group too."""
    starts = field_starts(program, name)
    fields = [symbol for symbols in starts.values() for symbol in symbols]
    signatures = threads_by_field(program, fields, IS_WRITE) if len(starts) > 1 else {}
    return {start: frozenset(signatures[n] for n in symbols if n in signatures) for start, symbols in starts.items()}
