"""Checking a cycle of launches twice, and not each time that it goes round. The answers are those of the whole.

Every access of a phase happens before every access of the next, and is flushed by then. So the two sides of a race or
of a stale read, and all of a cycle of reorderings, lie within one phase, and a flag written in an earlier phase passes
on nothing new. What a phase has therefore follows from its own rows, and an equal phase has the same.

A few things are judged over the whole program, such as which words are polled and which takers of a lock were tested.
They ask only whether something ever happens. Two cycles are kept, so that each phase also follows all that it did.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl

from tracekit_replay.checkers.layout import STANDS_FOR
from tracekit_replay.checkers.limits import shows_handovers
from tracekit_replay.passes.repeats import CannotReuseError
from tracekit_replay.passes.repeats.cycles import Stretch, stretches_of
from tracekit_replay.passes.repeats.likeness import Likeness, likeness_of
from tracekit_replay.passes.repeats.parts import Parts
from tracekit_replay.passes.tables import matching
from tracekit_replay.schedule.run import StuckError
from tracekit_schemas.meanings import is_op
from tracekit_schemas.program import Program
from tracekit_schemas.results import Safety
from tracekit_schemas.vocabulary import Blind, Op

_KEPT_CYCLES = 2


def shortened_check(program: Program, check: Callable[[Program], Safety]) -> Safety:
    """`check(program)`, from fewer launches where that gives the same."""
    # With those orders unknown, the checker counts fewer of a flag's writes than its waits do.
    miscounts = Blind.ORDERS in program.blind and shows_handovers(program) and matching(program, is_op(Op.WAIT)).any()
    if not miscounts and (likeness := likeness_of(program)):
        with suppress(CannotReuseError, StuckError):
            return _shortened(program, likeness, check)
    return check(program)


def _shortened(program: Program, likeness: Likeness, check: Callable[[Program], Safety]) -> Safety:
    """Where warps hand nothing over, their interleaving decides no verdict, but only what a fault's row says."""
    loosely = np.where(likeness.hands_over, -1 - likeness.interleaved, likeness.by_warp)
    loose, strict = (
        stretches_of(one, likeness.rows, lambda _: _KEPT_CYCLES) for one in (loosely, likeness.interleaved)
    )
    if loose != strict and not _has_faults(safety := _without(loose, program, likeness, check)):
        return safety
    # The accesses that close a reordering are not counted by launch, so only the whole program gives their number.
    if (safety := _without(strict, program, likeness, check)).robust is False:
        raise CannotReuseError
    return safety


def _has_faults(safety: Safety) -> bool:
    return any(len(table) for table in safety.tables.values())


def _without(
    stretches: list[Stretch], program: Program, likeness: Likeness, check: Callable[[Program], Safety]
) -> Safety:
    if not stretches:
        raise CannotReuseError
    stands_for = np.ones(len(likeness.rows), np.int64)
    for stretch in stretches:
        stands_for[stretch.after(_KEPT_CYCLES - 1) : stretch.end] = stretch.cycles - (_KEPT_CYCLES - 1)
        stands_for[stretch.after(_KEPT_CYCLES) : stretch.end] = 0
    short, launches, streams = Parts(program, likeness).only(stands_for > 0)
    weights = pl.Series(STANDS_FOR, stands_for[likeness.phase_of_launch[launches]])
    safety = check(replace(short, launches=short.launches.with_columns(weights)))
    tables = {
        name: table.with_columns(
            pl.Series(one.name, streams).cast(one.dtype).gather(one) for one in table.select("^(other_)?stream$")
        )
        for name, table in safety.tables.items()
    }
    return replace(safety, tables=tables)
