"""One job through the policy, the engine and the checkers. It reads the trace and writes nothing."""

import threading
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from tracekit.runs.job import Job
from tracekit.runs.meanwhile import meanwhile
from tracekit.store.reader import read_program, read_reruns
from tracekit.store.run_names import named
from tracekit.store.runs import Checked, Timed, stored_effects, stored_timing
from tracekit_replay.machines.lowering.lower import architecture_caveats
from tracekit_replay.machines.machine import Machine
from tracekit_schemas import BASELINE
from tracekit_schemas.effects import EFFECTS, SAFETY
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import Array
from tracekit_schemas.frames import frame
from tracekit_schemas.program import Program
from tracekit_schemas.results import Effects, Safety

if TYPE_CHECKING:
    from tracekit_replay.policies.apply import Rewritten

DETAILED_LINES = 64
LEAST_ROWS_FOR_TWO_CORES = 100_000  # with fewer, two threads would mostly wait for the interpreter's lock
_Doubts = Callable[[Safety], Mapping[str, str]]
_PASSING = ("safe", "unproven")
_GRAVITY = {"unproven": 1, "unknown": 2, "race": 3, "stale": 3}
_OF_A_RERUN = "These verdicts are of another schedule of the same kernels, and not of the one that is timed."


@dataclass(frozen=True)
class Outcome:
    timed: Timed
    checked: Checked | None
    tables: dict[str, pl.DataFrame]  # those that were computed now, with names in place of numbers


def compute(
    job: Job, version: str, earlier: Outcome | None = None, *, detailed: bool = True, two_cores: bool = False
) -> Outcome:
    """`version` is the caller's, since a cluster's workers have installations of their own.

    What an `earlier` outcome has is not done again. Only a `detailed` one has `line_uses`, which takes a pass.
    With `two_cores`, the checkers run beside the engine if the trace is not small.
    """
    if version != job.code:
        raise TracekitError(
            "a worker has another version of tracekit, or of your own policy or lowering: "
            "install the same on every machine"
        )
    caveats: tuple[str, ...] = ()
    rewritten, changed, bytes_added = None, False, 0
    if job.policy == BASELINE:
        program = read_program(job.trace)
    else:
        rewritten = planned(job)
        program, changed, caveats = rewritten.program, rewritten.changed, tuple(rewritten.caveats)
        bytes_added = rewritten.bytes_added
    tables = dict(earlier.tables) if earlier else {}
    timed, checked = (earlier.timed, earlier.checked) if earlier else (stored_timing(job), None)
    checks = job.check and not checked
    check = partial(judge, program, job, partial(_doubts_that_matter, rewritten, job.machine))
    pays = two_cores and program.rows >= LEAST_ROWS_FOR_TWO_CORES
    with meanwhile(check) if checks and pays and timed is None else nullcontext(check) as judged:
        if timed is None:
            effects = simulate(program, job) if changed else _baseline_effects(job, None if rewritten else program)
            caveats += effects.caveats
            timed = Timed(effects.time_ns, effects.bottleneck, effects.counters, bytes_added, list(caveats))
            tables |= {name: named(name, table, program) for name, table in effects.tables.items()}
        if detailed and "sharing" in tables and "line_uses" not in tables:
            tables["line_uses"] = named("line_uses", _line_uses(program, tables["sharing"], job.machine), program)
        if checks:
            checked, faults = judged()
            tables |= faults
    return Outcome(timed, checked, tables)


def planned(job: Job) -> "Rewritten":
    """A search looks at a policy, times it and then checks it, and planning can take passes over the trace."""
    with _SHARING:
        shared = _shared(job.key, job.trace)
    with shared.lock:
        if shared.rewritten is None:
            shared.rewritten = _rewritten_by(job, read_program(job.trace))
        return shared.rewritten


def _rewritten_by(job: Job, program: Program) -> "Rewritten":
    from tracekit_replay.policies.apply import apply_policy

    return apply_policy(job.policy, program, job.machine, lambda: _baseline_effects(job, None))


def doubts_of(rewritten: "Rewritten", machine: Machine) -> dict[str, str]:
    """By term: the policy's own, and the weakenings that are not cleared."""
    from tracekit_replay.checkers.clearing import why_not_cleared
    from tracekit_replay.checkers.reliance import why_relied_on

    reasons = why_not_cleared(rewritten.program, machine, rewritten.weakenings)
    cleared = {term: lost for term, lost in rewritten.weakenings.items() if term not in reasons}
    reasons |= why_relied_on(rewritten.original, rewritten.program, machine, cleared)
    return {term: reason for term in rewritten.terms if (reason := rewritten.doubts.get(term) or reasons.get(term))}


def _doubts_that_matter(rewritten: "Rewritten | None", machine: Machine, safety: Safety) -> dict[str, str]:
    """Clearing a weakening is a search of its own. Beside a race it matters only to a GPU program that stays fresh."""
    if rewritten is None:
        return {}
    is_broken = safety.verdict == "race" and (safety.visibility == "stale" or machine.kind == "cpu")
    return rewritten.doubts if is_broken else doubts_of(rewritten, machine)


def judge(
    program: Program, job: Job, doubts_beside: _Doubts, accepted: Array | None = None
) -> tuple[Checked, dict[str, pl.DataFrame]]:
    """The answers, and the tables of SAFETY. Doubts are by term, and `accepted` is as for `check_program`.

    Of a trace with several schedules, they are those of the worst.
    """
    worst, tables = _judge_one(program, job, doubts_beside, accepted)
    for rerun in read_reruns(job.trace):
        if worst.verdict not in _PASSING:
            break
        checked, faults = _judge_rerun(rerun, job, doubts_beside, accepted)
        if _gravity(checked) > _gravity(worst):
            worst, tables = replace(checked, caveats=[_OF_A_RERUN, *checked.caveats]), faults
    return worst, tables


def _judge_rerun(
    program: Program, job: Job, doubts_beside: _Doubts, accepted: Array | None
) -> tuple[Checked, dict[str, pl.DataFrame]]:
    traced_requests = len(program.requests)
    if job.policy != BASELINE:
        rewritten = _rewritten_by(job, program)
        program = rewritten.program
        doubts_beside = partial(_doubts_that_matter, rewritten, job.machine) if accepted is None else doubts_beside
    if accepted is not None:
        accepted = np.pad(accepted[:traced_requests], (0, len(program.requests) - traced_requests))
    return _judge_one(program, job, doubts_beside, accepted)


def _gravity(checked: Checked) -> list[int]:
    return [_GRAVITY.get(answer, 0) for answer in (checked.verdict, checked.visibility)]


def _judge_one(
    program: Program, job: Job, doubts_beside: _Doubts, accepted: Array | None
) -> tuple[Checked, dict[str, pl.DataFrame]]:
    from tracekit_replay.checkers.check import check_program

    safety = check_program(program, job.machine, accepted=accepted, reuse=job.reuse)
    doubts = doubts_beside(safety)
    # Beside a race, a reason why finding none would prove nothing only confuses.
    noted = {} if safety.verdict == "race" else doubts
    checked = Checked(
        verdict="unproven" if safety.verdict == "safe" and doubts else safety.verdict,
        visibility=safety.visibility,
        caveats=[*safety.caveats, *(f"{term} is not shown to be safe: {reason}." for term, reason in noted.items())],
        doubts=[*safety.doubts, *doubts.values()],
        lasting=safety.lasting,
        robust=safety.robust,
        robust_on_machine=safety.robust_on_machine,
        lists_every_cycle=safety.lists_every_cycle,
    )
    tables = {name: frame(schema, safety.tables.get(name)) for name, schema in SAFETY.items()}
    return checked, {name: named(name, table, program) for name, table in tables.items()}


def simulate(program: Program, job: Job) -> Effects:
    if program.kind == "cpu":
        from tracekit_replay.timing.cpu.engine import simulate_cpu

        effects = simulate_cpu(program, job.machine, job.schedule)
    else:
        from tracekit_replay.timing.gpu.engine import simulate_gpu

        effects = simulate_gpu(program, job.machine, job.schedule, reuse=job.reuse)
    tables = {name: frame(schema, effects.tables.get(name)) for name, schema in EFFECTS.items() if name != "line_uses"}
    return Effects(
        effects.time_ns, effects.bottleneck, tables, (*architecture_caveats(program, job.machine), *effects.caveats)
    )


def _line_uses(program: Program, sharing: pl.DataFrame, machine: Machine) -> pl.DataFrame:
    if (lines := _most_contended(sharing)).is_empty():
        return frame(EFFECTS["line_uses"])
    from tracekit_replay.passes.line_uses import line_uses

    return line_uses(program, lines.to_numpy(), machine.integer("line"))


def _most_contended(sharing: pl.DataFrame) -> pl.Series:
    """Of each kind, so that heavy true sharing does not crowd out the false."""
    hits = sharing.drop_nulls("line").group_by("is_false", "line").agg(pl.col("hits").sum())
    ranked = hits.sort("hits", "line", descending=[True, False])
    return ranked.filter(pl.int_range(pl.len()).over("is_false") < DETAILED_LINES)["line"].unique().sort()


@dataclass
class _Shared:
    lock: threading.Lock = field(default_factory=threading.Lock)
    effects: Effects | None = None
    rewritten: "Rewritten | None" = None


_SHARING = threading.Lock()


@lru_cache(maxsize=16)
def _shared(_key: str, _trace: Path) -> _Shared:
    return _Shared()


def _baseline_effects(job: Job, program: Program | None) -> Effects:
    """Jobs that run side by side simulate their baseline once between them."""
    with _SHARING:
        shared = _shared(job.baseline.key, job.trace)
    with shared.lock:
        if shared.effects is None:
            shared.effects = stored_effects(job.baseline) or simulate(program or read_program(job.trace), job)
        return shared.effects
