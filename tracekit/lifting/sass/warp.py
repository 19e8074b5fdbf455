"""What a warp does between its accesses: it works, waits for loaded registers, stands at barriers and ends."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Annotated

import numpy as np

from tracekit.lifting.sass.opcodes import Opcode
from tracekit.lifting.sass.pipelines import slow_work_of
from tracekit.lifting.sass.rows import LANES, LiftedRow, RowBuffer, put_row, slow_work
from tracekit_replay.compiled.decorators import inlined
from tracekit_replay.compiled.records import I64, U8, U32, U64, Record, Records
from tracekit_schemas.events import Array, Events, make_events
from tracekit_schemas.vocabulary import ADDRESSED, Flag, Op

ZERO_REGISTER = 255
_WORDS = 4
_Registers = Annotated[Array, np.uint64, _WORDS]  # a bit for each


class StepKind(IntEnum):
    """AWAIT waits for all loads. EMIT has a row with no address, such as a fence's."""

    WORK, AWAIT, EXIT, BARRIER, WARP_BARRIER, EMIT, ACCESS = range(7)


WITHOUT_ROW = (StepKind.WORK.value, StepKind.AWAIT.value, StepKind.EXIT.value)


class WarpStep(Record):
    """An instruction, or a stretch of those that have no row."""

    uses: _Registers  # those that it names
    fills: _Registers  # those that it loads into
    code: I64  # its static instruction
    count: U32  # the instructions that it stands for
    specials: U32  # this and the next are their work for the slower pipelines
    tiles: U32
    kind: U8  # a StepKind


class RunningWarp(Record):
    loading: _Registers  # those of loads that nothing has waited for
    barrier_addr: U64  # this and `barrier_arrivals` are a counted barrier's, and 0 for one of the whole block
    barrier_arrivals: U32
    at_barrier: U32  # the lanes that stand at one
    barrier_code: U32  # its static instruction
    live: U32  # the lanes that have not exited
    work: U32  # this, the next two and `flags` are what its next row will carry
    specials: U32
    tiles: U32
    flags: U8
    barrier_kind: U8  # BARRIER or WARP_BARRIER


def kind_of(name: str, opcode: Opcode) -> StepKind:
    if opcode.op in (Op.BARRIER, Op.BARRIER_ARRIVE):
        return StepKind.BARRIER
    if opcode.op == Op.WARP_BARRIER:
        return StepKind.WARP_BARRIER
    if opcode.op in ADDRESSED:
        return StepKind.ACCESS
    if opcode.op is not None or opcode.unseen:
        return StepKind.EMIT
    return {"EXIT": StepKind.EXIT, "DEPBAR": StepKind.AWAIT}.get(name.split(".")[0], StepKind.WORK)


def new_step(
    code: int,
    kind: StepKind,
    uses: Iterable[int] = (),
    fills: Iterable[int] = (),
    count: int = 1,
    opcodes: Iterable[str] = (),
) -> WarpStep:
    specials, tiles = map(round, slow_work_of(opcodes))
    registers = {"uses": _register_set(uses), "fills": _register_set(fills)}
    return WarpStep.one(**registers, code=code, count=count, specials=specials, tiles=tiles, kind=kind)


def _register_set(registers: Iterable[int]) -> Array:
    bits = sum(1 << register for register in set(registers) if register < ZERO_REGISTER)
    return np.frombuffer(bits.to_bytes(8 * _WORDS, "little"), "<u8")


def unfinished(warps: Records[RunningWarp], first_stream: int) -> Events:
    """The arrivals that nothing followed, once a launch's input has ended."""
    left = np.flatnonzero(warps["at_barrier"])
    columns = {"request": "barrier_code", "addr": "barrier_addr", "mask": "at_barrier", "value": "barrier_arrivals"}
    return make_events(left + first_stream, **{column: warps[field][left] for column, field in columns.items()})


@inlined
def start_warp(warp: RunningWarp, number: int, block_threads: int) -> None:
    warp.live = (1 << min(LANES, block_threads - LANES * number)) - 1
    for word in range(_WORDS):
        warp.loading[word] = 0


@inlined
def execute(warp: RunningWarp, step: WarpStep, stream: int, mask: int, out: RowBuffer) -> None:
    """All of a step but an access's own rows, which the caller adds and then gives to `charge`."""
    # Diverged lanes reach a barrier in groups. It is over when one of them runs on.
    at_warp_barrier = warp.at_barrier != 0 and warp.barrier_kind == StepKind.WARP_BARRIER
    if warp.at_barrier & mask or (at_warp_barrier and step.kind == StepKind.BARRIER):
        _leave_barrier(warp, stream, out)
    waits = step.kind == StepKind.AWAIT
    for word in range(_WORDS):
        waits |= (warp.loading[word] & step.uses[word]) != 0
    if waits:
        warp.flags = Flag.AWAITS_LOADS
    for word in range(_WORDS):
        warp.loading[word] = step.fills[word] if waits else warp.loading[word] | step.fills[word]
    warp.specials, warp.tiles = warp.specials + step.specials, warp.tiles + step.tiles
    if step.kind in WITHOUT_ROW:
        warp.work += step.count
    # Some lanes synchronise among themselves while the others stand at the block's barrier.
    apart = step.kind == StepKind.WARP_BARRIER and warp.at_barrier != 0 and warp.barrier_kind == StepKind.BARRIER
    if step.kind == StepKind.BARRIER or (step.kind == StepKind.WARP_BARRIER and not apart):
        warp.at_barrier |= mask
        warp.barrier_kind, warp.barrier_code = step.kind, step.code
        if (warp.live & warp.at_barrier) == warp.live:
            _leave_barrier(warp, stream, out)
    elif step.kind == StepKind.EXIT:
        warp.live &= ~mask
    if step.kind == StepKind.EMIT or apart or (step.kind == StepKind.EXIT and warp.live == 0):
        charge(warp, put_row(out, stream, step.code, mask))


@inlined
def charge(warp: RunningWarp, row: LiftedRow) -> None:
    """Give an instruction's first row what the warp has done since its last one."""
    row.work, row.cycles, row.flags = warp.work, slow_work(warp.specials, warp.tiles), warp.flags
    warp.work = warp.specials = warp.tiles = warp.flags = 0


@inlined
def _leave_barrier(warp: RunningWarp, stream: int, out: RowBuffer) -> None:
    row = put_row(out, stream, warp.barrier_code, warp.at_barrier)
    if warp.barrier_kind == StepKind.BARRIER:
        row.addr, row.value = warp.barrier_addr, warp.barrier_arrivals
    charge(warp, row)
    warp.at_barrier = 0
