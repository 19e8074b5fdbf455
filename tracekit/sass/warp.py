"""What a warp does between its accesses: it works, waits for loaded registers, meets at barriers and ends."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tracekit.sass.opcodes import Opcode
from tracekit.sass.rows import put_row
from tracekit_replay.jit import inlined
from tracekit_schemas.events import Array, Events, make_events
from tracekit_schemas.vocabulary import ADDRESSED, Flag, Op

WORKS, AWAITS, EXITS, MEETS, MEETS_IN_WARP, EMITS, ACCESSES = range(7)
ZERO_REGISTER = 255
_WORDS = 4
_AWAITS_LOADS = int(Flag.AWAITS_LOADS)

# `uses` and `fills` are sets of registers, a bit for each. `count` is how many instructions a WORKS step stands for.
STEP = np.dtype(
    [("key", "i8"), ("uses", "u8", _WORDS), ("fills", "u8", _WORDS), ("code", "i8"), ("action", "i4"), ("count", "i4")]
)
# `loading` is the registers of loads that nothing has waited for. `meeting` is the lanes that stand at a barrier,
# whose `addr` and `value` are set only for one that is not of the whole block.
WARP = np.dtype(
    [
        ("loading", "u8", _WORDS),
        ("meeting_addr", "u8"),
        *(
            (name, "u4")
            for name in ("live", "meeting", "meeting_action", "meeting_code", "meeting_value", "work", "flags")
        ),
    ]
)


def action_of(name: str, opcode: Opcode) -> int:
    if opcode.op in (Op.BARRIER, Op.WARP_BARRIER):
        return MEETS if opcode.op == Op.BARRIER else MEETS_IN_WARP
    if opcode.op in ADDRESSED:
        return ACCESSES
    if opcode.op is not None or opcode.unseen:
        return EMITS
    return {"EXIT": EXITS, "DEPBAR": AWAITS}.get(name.split(".")[0], WORKS)


def register_set(registers: Iterable[int]) -> list[int]:
    bits = sum(1 << register for register in set(registers) if register < ZERO_REGISTER)
    return [bits >> 64 * word & (1 << 64) - 1 for word in range(_WORDS)]


def filled_registers(opcode: Opcode, first: int) -> range:
    return range(first, first + -(-opcode.size // 4)) if opcode.fills_registers else range(0)


def unfinished(warps: Array, first_stream: int) -> Events:
    """The arrivals that nothing followed, once a launch's input has ended."""
    left = np.flatnonzero(warps["meeting"])
    at = warps[left]
    return make_events(
        left + first_stream, at["meeting_code"], at["meeting_addr"], 0, at["meeting"], at["meeting_value"]
    )


@inlined
def execute(warp: Any, one: Any, stream: int, mask: int, rows: Array, at: int) -> int:
    """All of a step but an access's own rows, which the caller adds and then gives to `charge`."""
    # Diverged lanes reach a barrier in groups. It is over when one of them runs on.
    if warp.meeting & mask or (warp.meeting and warp.meeting_action == MEETS_IN_WARP and one.action == MEETS):
        at = _leave_barrier(warp, stream, rows, at)
    waits = one.action == AWAITS
    for word in range(_WORDS):
        waits |= (warp.loading[word] & one.uses[word]) != 0
    if waits:
        warp.flags = _AWAITS_LOADS
    for word in range(_WORDS):
        warp.loading[word] = one.fills[word] if waits else warp.loading[word] | one.fills[word]
    if one.action <= EXITS:
        warp.work += one.count
    apart = one.action == MEETS_IN_WARP and warp.meeting != 0 and warp.meeting_action == MEETS
    if MEETS <= one.action <= MEETS_IN_WARP and not apart:
        warp.meeting |= mask
        warp.meeting_action, warp.meeting_code = one.action, one.code
        if warp.live & ~np.int64(warp.meeting) == 0:
            at = _leave_barrier(warp, stream, rows, at)
    elif one.action == EXITS:
        warp.live &= ~mask
    if one.action == EMITS or apart or (one.action == EXITS and warp.live == 0):
        charge(warp, put_row(rows, at, stream, one.code, mask))
        at += 1
    return at


@inlined
def charge(warp: Any, row: Any) -> None:
    """Give an instruction's first row what the warp has done since its last one."""
    row.work, row.flags = warp.work, warp.flags
    warp.work = warp.flags = 0


@inlined
def _leave_barrier(warp: Any, stream: int, rows: Array, at: int) -> int:
    row = put_row(rows, at, stream, warp.meeting_code, warp.meeting)
    if warp.meeting_action == MEETS:
        row.addr, row.value = warp.meeting_addr, warp.meeting_value
    charge(warp, row)
    warp.meeting = 0
    return at + 1
