"""Turns the static instruction of each row into a request, which also names the data that it touches."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from tracekit.sass.instruction import Instruction
from tracekit.sass.loops import Loops
from tracekit.sass.memory import AddressMap, Area
from tracekit.sass.opcodes import Opcode
from tracekit_replay.builder import FOREVER, ProgramBuilder
from tracekit_schemas.events import Array, Events, make_events
from tracekit_schemas.vocabulary import ADDRESSED, Blind, Form, Op, Rmw, Severity, Space


class Requests:
    def __init__(
        self, writer: ProgramBuilder, code: Sequence[Instruction], opcodes: Mapping[int, Opcode], loops: Loops
    ) -> None:
        self._writer, self._code, self._opcodes, self._loops = writer, code, opcodes, loops
        self._request = cache(self._new_request)
        numbers = np.arange(len(code))
        self._locks, self._spins, self._updates = (
            np.isin(numbers, list(members)) for members in (loops.locks, loops.spins, loops.updates)
        )
        self._addressed = np.array([one.opcode.op in ADDRESSED for one in code])
        self._spin_lanes = self._attempts = 0
        self._memory: AddressMap | None = None
        self._born: dict[Area, int] = {}
        self._named = False

    def resolve(self, events: Events, memory: AddressMap) -> Events:
        if memory is not self._memory:
            self._memory = memory
            self._keep_alive([area for area in memory.areas if area.space == Space.GLOBAL], self._writer.rows)
        events, interval = memory.locate(events)
        locks, spins = self._locks[events.request], self._spins[events.request]
        # A lock's failed attempt, or a poll that became a wait.
        variant = (locks & (events.value == 0)) | (spins & (events.value != 0))
        interval *= self._addressed[events.request]
        keys, inverse = np.unique(
            (interval << 33) + (events.request.astype(np.int64) << 1) + variant, return_inverse=True
        )
        ids = [self._request(key >> 1 & 0xFFFFFFFF, bool(key & 1), memory.area(key >> 33)) for key in keys.tolist()]
        self._spin_lanes += int(np.bitwise_count(events.mask[spins]).sum())
        updates = self._updates[events.request]
        self._attempts += int((np.bitwise_count(events.mask[updates]) * events.value[updates]).sum())
        request = np.array(ids, np.uint32)[inverse]
        return make_events(*events._replace(request=request, value=events.value * ~locks))

    def finish(self, lanes: Array) -> None:
        """`lanes` is how many ran each static instruction in the source."""
        self._keep_alive([], FOREVER)
        skip = self._writer.skip
        skip("CAS attempts folded into updates (inferred from repeats)", self._attempts, Severity.NOTICE)
        skip("loads that open a CAS loop, which the replay makes again", lanes[list(self._loops.opening_loads)].sum())
        polls = lanes[list(self._loops.spins)].sum() - self._spin_lanes
        skip("repeated polls folded into waits (inferred from repeats)", polls, Severity.NOTICE)
        if not self._named:
            self._writer.cannot_see(Blind.SYMBOLS, "The trace has addresses, and no buffers or names for them.")

    def _keep_alive(self, buffers: list[Area], row: int) -> None:
        for gone in sorted(self._born.keys() - buffers, key=lambda area: area.base):
            born = self._born.pop(gone)
            self._writer.region(gone.name, gone.base, gone.size, device=gone.device, born=born, died=row)
        for buffer in buffers:
            self._born.setdefault(buffer, row)

    def _new_request(self, number: int, variant: bool, area: Area | None) -> int:
        opcode, symbol = self._opcodes[number], 0
        space = opcode.space if opcode.space is not None else area.space if area else Space.GLOBAL
        if area and space == area.space == Space.GLOBAL:
            symbol = self._writer.symbol(area.name, region=area.name)
            self._named = True
        if number in self._loops.updates:
            opcode = replace(opcode, op=Op.ATOMIC, rmw=Rmw.UNKNOWN)
        elif variant and number in self._loops.spins:
            opcode = replace(opcode, op=Op.WAIT)
        assert opcode.op is not None
        return self._writer.request(
            opcode.op,
            opcode.size,
            site=self._code[number].site,
            symbol=symbol,
            space=space,
            order=opcode.order,
            scope=opcode.scope,
            hints=opcode.hints,
            rmw=opcode.rmw,
            dtype=opcode.dtype,
            form=self._loops.updates.get(number, Form.NATIVE),
            ok=not (variant and number in self._loops.locks),
            returns=opcode.returns,
        )
