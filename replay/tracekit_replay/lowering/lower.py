"""The steps and access bits of every request of a program."""

from functools import cache, reduce
from operator import or_

import numpy as np
import polars as pl

from tracekit_replay.lowering.rules import Operation, Target, target_of
from tracekit_replay.lowering.steps import Lowered
from tracekit_replay.machine import Machine
from tracekit_replay.program import Program


def lower(program: Program, machine: Machine) -> Lowered:
    """The rules run once per distinct operation, of which even a large program has a few dozen."""
    target = target_of(machine)
    requests = operations(program)
    distinct = requests.unique()
    bits = [_bits(target, Operation(*row)) for row in distinct.iter_rows()]
    index = requests.join(distinct.with_row_index(), on=requests.columns, how="left", maintain_order="left")["index"]
    table = np.array(bits, np.uint16).reshape(-1, len(Lowered._fields))
    return Lowered(*(column[index.to_numpy()] for column in table.T))


def operations(program: Program) -> pl.DataFrame:
    """A row per request, with the fields of Operation."""
    memory = program.symbols["memory"].gather(program.requests["symbol"])
    return program.requests.with_columns(memory).select(Operation._fields)


@cache
def _bits(target: Target, operation: Operation) -> tuple[int, ...]:
    return tuple(reduce(or_, (piece.bits for piece in pieces), 0) for pieces in target.issue(operation))
