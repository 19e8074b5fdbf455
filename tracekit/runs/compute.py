"""One job through the policy, the engine and the checker. It reads the trace and writes nothing."""

import threading
from dataclasses import dataclass, field
from functools import lru_cache

import polars as pl

from tracekit.runs.job import Job, engine_version
from tracekit.runs.naming import named
from tracekit.runs.run import BASELINE
from tracekit.runs.stored import Checked, Timed, stored_effects, stored_timing
from tracekit.store.reader import read_program
from tracekit_replay.frames import frame
from tracekit_replay.program import Program
from tracekit_replay.results import Effects
from tracekit_schemas.effects import EFFECTS, SAFETY
from tracekit_schemas.errors import TracekitError

DETAILED_LINES = 64


@dataclass(frozen=True)
class Outcome:
    timed: Timed
    checked: Checked | None
    tables: dict[str, pl.DataFrame]  # those that were computed now, with names in place of numbers


def compute(job: Job, version: str) -> Outcome:
    """`version` is the caller's, since a cluster's workers have installations of their own."""
    if version != engine_version():
        raise TracekitError("a worker has another version of tracekit: install the same one on every machine")
    program = read_program(job.trace)
    caveats: tuple[str, ...] = ()
    changed, unproven, bytes_added = False, None, 0
    if job.policy != BASELINE:
        from tracekit_replay.policies.apply import apply_policy

        rewritten = apply_policy(job.policy, program, job.machine, lambda: _baseline_effects(job))
        program, changed, caveats = rewritten.program, rewritten.changed, tuple(rewritten.caveats)
        unproven, bytes_added = rewritten.unproven, rewritten.bytes_added
    tables: dict[str, pl.DataFrame] = {}
    timed = stored_timing(job)
    if timed is None:
        effects = _simulate(program, job) if changed else _baseline_effects(job)
        timed = Timed(effects.time_ns, effects.bottleneck, effects.counters, bytes_added, [*caveats, *effects.caveats])
        tables |= effects.tables
    checked = None
    if job.check:
        from tracekit_replay.checker.check import check_program

        safety = check_program(program, job.machine)
        doubted = safety.verdict == "safe" and unproven is not None
        reasons = [*safety.caveats, *([unproven] if unproven else [])]
        checked = Checked("unproven" if doubted else safety.verdict, safety.visibility, reasons)
        tables |= {name: frame(schema, safety.tables.get(name)) for name, schema in SAFETY.items()}
    return Outcome(timed, checked, {name: named(name, table, program) for name, table in tables.items()})


def _simulate(program: Program, job: Job) -> Effects:
    if program.kind == "cpu":
        from tracekit_replay.cpu.engine import simulate_cpu

        effects = simulate_cpu(program, job.machine, job.schedule)
    else:
        from tracekit_replay.gpu.engine import simulate_gpu

        effects = simulate_gpu(program, job.machine, job.schedule)
    tables = {name: frame(schema, effects.tables.get(name)) for name, schema in EFFECTS.items()}
    lines = _most_contended(tables["sharing"])
    if len(lines):
        from tracekit_replay.line_uses import line_uses

        tables["line_uses"] = line_uses(program, lines.to_numpy(), job.machine.integer("line"))
    return Effects(effects.time_ns, effects.bottleneck, tables, effects.caveats)


def _most_contended(sharing: pl.DataFrame) -> pl.Series:
    """Of each kind, so that heavy true sharing does not crowd out the false."""
    hits = sharing.drop_nulls("line").group_by("is_false", "line").agg(pl.col("hits").sum())
    ranked = hits.sort("hits", "line", descending=[True, False])
    return ranked.filter(pl.int_range(pl.len()).over("is_false") < DETAILED_LINES)["line"].unique().sort()


@dataclass
class _Shared:
    lock: threading.Lock = field(default_factory=threading.Lock)
    effects: Effects | None = None


_SHARING = threading.Lock()


@lru_cache(maxsize=16)
def _shared(_key: str) -> _Shared:
    return _Shared()


def _baseline_effects(job: Job) -> Effects:
    """Jobs that run side by side simulate their baseline once between them."""
    with _SHARING:
        shared = _shared(job.baseline.key)
    with shared.lock:
        if shared.effects is None:
            shared.effects = stored_effects(job.baseline) or _simulate(read_program(job.trace), job)
        return shared.effects
