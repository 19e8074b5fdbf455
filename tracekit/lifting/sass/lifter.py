"""Collects executed instructions, and writes what they stand for once the whole program has been seen."""

import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from tracekit.lifting.sass.inferred import InferredLoops
from tracekit.lifting.sass.memory import AddressMap
from tracekit.lifting.sass.opcodes import Opcode, StaticInstruction
from tracekit.lifting.sass.ordering import Ordering
from tracekit.lifting.sass.recorded import RecordedLoops
from tracekit.lifting.sass.requests import Requests
from tracekit.lifting.scratch import Scratch
from tracekit_replay.folders import scratch_folder
from tracekit_replay.progress import stage
from tracekit_schemas.builder import ProgramBuilder
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import Array, Events
from tracekit_schemas.vocabulary import Blind, Flag, Op, Severity

END = 0  # the static instruction of a warp's last row, which only carries its work
_SCRATCH_IN_MEMORY = 32 << 20


class Lifter:
    def __init__(self, writer: ProgramBuilder, scratch: Scratch) -> None:
        self.in_order = True  # rows are in the order in which a tracer received them, not grouped by warp
        self.has_outcomes = False  # strong accesses are in their true order, and `repeats` says what their values are
        self.stream_of: Array | None = None  # where rows were added before their streams could be declared
        self.amend: Callable[[Events], Events] | None = None  # what was learned of rows after they were added
        self._writer, self._scratch = writer, scratch
        self._numbers = {StaticInstruction("", None, Opcode(Op.WORK), 0): END}
        self._maps: list[tuple[AddressMap, int]] = []  # for each batch, with its rows
        self._lanes, self._executions, self._stream_rows = (np.zeros(1, np.int64) for _ in range(3))

    @property
    def code(self) -> Collection[StaticInstruction]:
        """In the order of their numbers."""
        return self._numbers.keys()

    def batches(self) -> Iterator[Events]:
        """The rows so far. None may be added once they have been read."""
        return map(self.amend, self._scratch.batches()) if self.amend else self._scratch.batches()

    def number(self, instruction: StaticInstruction) -> int:
        """What rows of this instruction have as their `request`."""
        return self._numbers.setdefault(instruction, len(self._numbers))

    def add(self, events: Events, memory: AddressMap) -> None:
        if not events.rows:
            return
        try:
            self._scratch.add(events)
        except OSError as error:
            raise TracekitError(f"cannot write scratch rows ({error}): set TMPDIR to a folder with room") from error
        self._maps.append((memory, events.rows))
        self._lanes = _tallied(self._lanes, events.request, np.bitwise_count(events.mask))
        self._executions = _tallied(self._executions, events.request, events.flags & Flag.CONTINUES.value == 0)
        self._stream_rows = _tallied(self._stream_rows, events.stream, np.ones(events.rows, np.int64))

    def finish(self) -> None:
        code = list(self._numbers)
        lanes = np.pad(self._lanes, (0, len(code)))[: len(code)]
        if not any(lanes[number] and one.opcode.op not in (None, Op.WORK) for number, one in enumerate(code)):
            return
        code = [one if lanes[number] else replace(one, opcode=Opcode()) for number, one in enumerate(code)]
        ordering = Ordering(code, lanes)
        requests, opcodes = Requests(self._writer, code, ordering.opcodes), ordering.opcodes
        if self.has_outcomes:
            folded = RecordedLoops(self.batches, code, opcodes, self._stream_rows, self._writer).folded()
        else:
            loops = InferredLoops(self.batches, code, ordering, self._stream_rows, self._writer)
            folded = loops.folded(lanes, self._maps[0][0], self.stream_of, in_order=self.in_order)
        with stage("writing the trace", int(self._stream_rows.sum())) as advance:
            for events, (memory, rows) in zip(folded, self._maps, strict=True):
                events = requests.resolve(events, memory)
                self._writer.write(
                    events if self.stream_of is None else events.having(stream=self.stream_of[events.stream])
                )
                advance(rows)
        requests.finish()
        for number, one in enumerate(code):
            if one.opcode.unseen:
                self._writer.skip(one.opcode.unseen, self._executions[number], Severity.DATA_LOSS)
                declare_unseen(self._writer, one.opcode)


def declare_unseen(writer: ProgramBuilder, opcode: Opcode) -> None:
    what = Blind.SYNCHRONISATION if opcode.synchronises else Blind.ACCESSES
    writer.cannot_see(what, f"The program has {opcode.unseen}, which the trace leaves out.")


@contextmanager
def lifting(writer: ProgramBuilder) -> Iterator[Lifter]:
    """Every stream must have been declared by the end of the body."""
    writer.kind = "gpu"
    with tempfile.SpooledTemporaryFile(_SCRATCH_IN_MEMORY, dir=scratch_folder()) as file:
        lifter = Lifter(writer, Scratch(file))
        yield lifter
        lifter.finish()


def _tallied(totals: Array, index: Array, amounts: Array) -> Array:
    if (needed := int(index.max()) + 1) > len(totals):
        totals = np.pad(totals, (0, max(needed - len(totals), len(totals) // 4)))
    np.add.at(totals, index, amounts.astype(np.int64, copy=False))
    return totals
