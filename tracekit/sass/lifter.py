"""Collects executed instructions, and writes what they stand for once the whole program has been seen."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np

from tracekit.sass.folding import KEEP, Folder
from tracekit.sass.instruction import Instruction
from tracekit.sass.loops import Loops, find_loops
from tracekit.sass.memory import AddressMap
from tracekit.sass.opcodes import Opcode
from tracekit.sass.ordering import Ordering
from tracekit.sass.requests import Requests
from tracekit.sass.rows import CONTINUES
from tracekit.sass.scratch import Scratch
from tracekit.sass.waits import POLLS, WRITES, WRITES_UNLESS_FAILED, WaitNamer
from tracekit_replay.builder import ProgramBuilder
from tracekit_replay.progress import stage
from tracekit_schemas.events import Array, Events, make_events
from tracekit_schemas.vocabulary import Blind, Op, Severity

END = 0  # the static instruction of a warp's last row, which only carries its work


class Lifter:
    def __init__(self, writer: ProgramBuilder, scratch: Scratch) -> None:
        self.in_order = True  # rows are in the order in which a tracer received them, not grouped by warp
        self.stream_of: Array | None = None  # where rows were added before their streams could be declared
        self._writer, self._scratch = writer, scratch
        self._numbers = {Instruction("", None, Opcode(Op.WORK), 0): END}
        self._maps: list[AddressMap] = []
        self._rows = 0
        self._lanes, self._executions, self._stream_rows = (np.zeros(1, np.int64) for _ in range(3))

    def number(self, instruction: Instruction) -> int:
        """What rows of this instruction have as their `request`."""
        return self._numbers.setdefault(instruction, len(self._numbers))

    def add(self, events: Events, memory: AddressMap) -> None:
        if events.rows:
            self._scratch.add(events)
            self._maps.append(memory)
            self._rows += events.rows
            self._lanes = _tallied(self._lanes, events.request, np.bitwise_count(events.mask))
            self._executions = _tallied(self._executions, events.request, events.flags & CONTINUES == 0)
            self._stream_rows = _tallied(self._stream_rows, events.stream, np.ones(events.rows, np.int64))

    def finish(self) -> None:
        code = list(self._numbers)
        lanes = np.pad(self._lanes, (0, len(code)))[: len(code)]
        if not any(lanes[number] and one.opcode.op not in (None, Op.WORK) for number, one in enumerate(code)):
            return
        code = [one if lanes[number] else replace(one, opcode=Opcode()) for number, one in enumerate(code)]
        ordering = Ordering(code, lanes)
        loops = find_loops(self._scratch.batches, code, ordering.opcodes, self._stream_rows)
        ordering.take_loop_fences({number for number, first in enumerate(loops.same_as) if first in loops.updates})
        if loops.spins:
            namer = self._wait_namer(loops, ordering.opcodes)
            for events in loops.folded(self._scratch.batches, loops.modes(ordering.opcodes), self._stream_rows):
                namer.name(events)
            loops.spins -= set(np.flatnonzero(namer.unmet).tolist())
        self._write(code, ordering.opcodes, loops)
        self._declare(code)

    def _write(self, code: list[Instruction], opcodes: dict[int, Opcode], loops: Loops) -> None:
        modes = loops.modes(opcodes)
        changes = any(modes[number] != KEEP for number, one in enumerate(code) if one.opcode != Opcode())
        folder = Folder(modes, self._stream_rows) if changes else None
        namer = self._wait_namer(loops, opcodes) if loops.spins else None
        requests = Requests(self._writer, code, opcodes, loops)
        with stage("Writing the trace", self._rows) as advance:
            for memory, batch in zip(self._maps, self._scratch.batches(), strict=True):
                for events in folder.fold(loops.renumbered(batch)) if folder else [batch]:
                    events = requests.resolve(namer.name(events) if namer else events, memory)
                    if self.stream_of is not None:
                        events = make_events(*events._replace(stream=self.stream_of[events.stream]))
                    self._writer.write(events)
                advance(batch.rows)
        requests.finish(self._lanes)

    def _wait_namer(self, loops: Loops, opcodes: dict[int, Opcode]) -> WaitNamer:
        roles = np.zeros(len(loops.same_as), np.uint8)
        roles[[number for number, one in opcodes.items() if one.is_strong and one.op != Op.LOAD]] = WRITES
        roles[list(loops.locks)], roles[list(loops.spins)] = WRITES_UNLESS_FAILED, POLLS
        tables = self._writer.side_tables()
        # An address in a window means something else in each block.
        polled = loops.polled[~self._maps[0].in_window(loops.polled)]
        if self.stream_of is not None:
            tables["streams"] = tables["streams"][self.stream_of]
        return WaitNamer(roles, polled if len(polled) else np.zeros(1, np.uint64), tables, in_order=self.in_order)

    def _declare(self, code: list[Instruction]) -> None:
        writer, opcodes = self._writer, [one.opcode for one in code]
        for number, opcode in enumerate(opcodes):
            if opcode.unseen:
                writer.skip(opcode.unseen, self._executions[number], Severity.DATA_LOSS)
                declare_unseen(writer, opcode)
        if any(one.op == Op.CAS for one in opcodes):
            writer.cannot_see(
                Blind.CAS_OUTCOMES,
                "CAS outcomes are inferred: a lane that repeats a CAS on one address is taken to have failed.",
            )
        if any(one.is_strong and one.op in (Op.LOAD, Op.STORE) for one in opcodes):
            writer.cannot_see(
                Blind.ORDERS,
                "The hints .ca, .cg, .cv and .wt compile to the same SASS as relaxed accesses, and are read as those.",
            )
        writer.cannot_see(
            Blind.INTERLEAVING,
            "Warps are listed in the order in which the tracer heard of them, not that in which they reached memory."
            if self.in_order
            else "The trace lists one warp after another, so the order between warps is lost.",
        )


def declare_unseen(writer: ProgramBuilder, opcode: Opcode) -> None:
    what = Blind.SYNCHRONISATION if opcode.synchronises else Blind.DROPPED
    writer.cannot_see(what, f"The program has {opcode.unseen}, which the trace leaves out.")


@contextmanager
def lifting(writer: ProgramBuilder) -> Iterator[Lifter]:
    """Every stream must have been declared by the end of the body."""
    writer.kind = "gpu"
    with closing(Scratch()) as scratch:
        lifter = Lifter(writer, scratch)
        yield lifter
        lifter.finish()


def _tallied(totals: Array, index: Array, amounts: Array) -> Array:
    if (needed := int(index.max()) + 1) > len(totals):
        totals = np.pad(totals, (0, max(needed - len(totals), len(totals) // 4)))
    np.add.at(totals, index, amounts.astype(np.int64, copy=False))
    return totals
