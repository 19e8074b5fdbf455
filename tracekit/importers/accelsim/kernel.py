"""One kernel file, as one launch."""

import re
from dataclasses import replace
from itertools import chain
from math import prod
from pathlib import Path

import numpy as np

from tracekit.importers.accelsim import parser
from tracekit.importers.accelsim.header import Header, read_header
from tracekit.importers.text import Chunk, line_error, quoted, read_chunks
from tracekit.sass.instruction import Instruction
from tracekit.sass.kernels import kernel_name, machine_for, short_name, signature
from tracekit.sass.lifter import END, Lifter
from tracekit.sass.memory import WINDOW_BYTES, AddressMap, Area
from tracekit.sass.opcodes import Opcode, decode
from tracekit.sass.rows import LANES, events_of, new_rows
from tracekit.sass.steps import Steps
from tracekit.sass.warp import ACCESSES, MEETS, STEP, WARP, action_of, filled_registers, register_set, unfinished
from tracekit.store.writer import TraceWriter
from tracekit_replay.progress import Advance
from tracekit_schemas.vocabulary import ADDRESSED, Blind, Op, Severity, Space

_TEXT = re.compile(r"\s*\d+((?:\s+U?[RP]\d+)*)\s+([A-Z][\w.]*)\s+\d+((?:\s+U?[RP]\d+)*)\s+(\d+)", re.ASCII)
_REGISTER = re.compile(r"\bR(\d{1,3})\b")
_FAULTS = {
    parser.BAD_LINE: "cannot read {line}",
    parser.OUTSIDE_GRID: "{line} is of a block or warp outside the launch",
    parser.WRONG_COUNT: "the warp above has another number of rows than its 'insts' line says",
    parser.OUT_OF_PLACE: "{line} is out of place: a #BEGIN_TB or #END_TB is missing",
}
_FIRST_WITH_DIVERGENT_LANES = 70


class KernelReader:
    def __init__(self, writer: TraceWriter, lifter: Lifter, buffers: list[Area]) -> None:
        self.queues: set[int] = set()
        self.instructions = 0
        self._writer, self._lifter, self._buffers = writer, lifter, buffers
        self._steps, self._rows = Steps(STEP), new_rows()
        self._salts: dict[str, int] = {}
        self._maps: dict[tuple[int, int], AddressMap] = {}
        self._launches: list[int] = []
        self._streams = 0

    def read(self, path: Path, advance: Advance) -> None:
        chunks = read_chunks(path, advance)
        first = next(chunks, Chunk(path, 1, b""))
        header = read_header(first)
        state, memory = self._new_state(header), self._address_map(header)
        cursor = state.cursor[0]
        for chunk in chain([first], chunks):
            # The tracer ends every row with a space and a line end, so a row without them may lack digits.
            if chunk.unterminated and not chunk.data.startswith(b"#END_TB") and not chunk.data.endswith(b" \n"):
                raise chunk.error(0, "the file ends in the middle of this line: it is cut off")
            data = chunk.array
            cursor["at"] = header.body if chunk is first else 0
            while (status := parser.parse(data, state, self._steps.table)) != parser.DONE:
                if status == parser.FULL:
                    self._lifter.add(events_of(state.rows[: cursor["rows"]]), memory)
                    cursor["rows"] = 0
                elif status != parser.NEW_INSTRUCTION or not self._learn(header, chunk, cursor):
                    fault = _FAULTS.get(status, _FAULTS[parser.BAD_LINE])
                    raise chunk.error(cursor["at"], fault.format(line=quoted(chunk.text_at(cursor["at"]).strip())))
        if cursor["in_block"]:
            raise line_error(path, chunk.line_at(len(chunk.data) - 1), "the file ends inside a block: it is cut off")
        self._lifter.add(events_of(state.rows[: cursor["rows"]]), memory)
        self._lifter.add(unfinished(state.warps[: cursor["streams"]], self._streams), memory)
        self._declare(path, header, state)

    def _new_state(self, header: Header) -> parser.Parse:
        cursor, warps = np.zeros(1, parser.CURSOR), prod(header.grid) * header.block_warps
        cursor["grid_x"], cursor["grid_y"], cursor["grid_z"] = header.grid
        for name in ("grouped", "leading", "has_lines", "block_threads"):
            cursor[name] = getattr(header, name)
        cursor["first_stream"] = self._streams
        cursor["salt"] = self._salts.setdefault(header.kernel, len(self._salts)) << 48 & (1 << 63) - 1
        per_warp = np.zeros(warps, np.uint32), np.zeros(warps, WARP), np.zeros(warps, bool)
        return parser.Parse(cursor, *per_warp, np.zeros(LANES, np.uint64), np.zeros(LANES, np.uint64), self._rows)

    def _address_map(self, header: Header) -> AddressMap:
        bases = header.shared_base, header.local_base
        if bases not in self._maps:
            spaces = zip(bases, (Space.SHARED, Space.LOCAL), strict=True)
            windows = [Area(space.label, base, WINDOW_BYTES, space) for base, space in spaces if base]
            self._maps[bases] = AddressMap(self._buffers + windows)
        return self._maps[bases]

    def _learn(self, header: Header, chunk: Chunk, cursor: np.void) -> bool:
        """Decode the instruction at the cursor, if it is one."""
        text = _TEXT.fullmatch(chunk.data[cursor["text_start"] : cursor["text_end"]].decode(errors="replace"))
        pc, line = int(cursor["pc"]), int(cursor["line"])
        if not text or pc < 0 or line >> 32:
            return False
        name, opcode = text[2], decode(text[2])
        if name == "NOP" and header.sm_version >= _FIRST_WITH_DIVERGENT_LANES:
            opcode = decode("WARPSYNC")  # what is left of __syncwarp() where the warp is known to be converged
        elif opcode.op in ADDRESSED and not text[4].strip("0"):
            opcode = Opcode(unseen="memory instructions without addresses")
        targets, sources = ([int(number) for number in _REGISTER.findall(text[part])] for part in (1, 3))
        # An atomic's first operand is a predicate, so the tracer lists its result among the sources.
        result = (targets or sources)[:1] if not name.startswith("LDGSTS") else []
        if opcode.op == Op.ATOMIC and result == [255]:
            opcode = replace(opcode, returns=False)
        fills = filled_registers(opcode, result[0]) if result else range(0)
        action, code = action_of(name, opcode), END
        if action >= MEETS:
            place = f"{short_name(header.kernel)}{f':{line}' if line else f'+{pc:#x}'}"
            kernel, function = kernel_name(header.kernel), signature(header.kernel)
            site = self._writer.site(place, kernel=kernel, function=function, line=line or None, pc=pc)
            code = self._lifter.number(Instruction(header.kernel, pc, opcode, site, line or None))
        count = parser.COPY_SHOWN_TWICE if action == ACCESSES and name.startswith("LDGSTS") else 1
        self._steps.add(int(cursor["key"]), register_set(targets + sources), register_set(fills), code, action, count)
        return True

    def _declare(self, path: Path, header: Header, state: parser.Parse) -> None:
        writer, cursor = self._writer, state.cursor[0]
        # The tracer runs one kernel at a time, and does not see what orders launches on different streams.
        launch = writer.launch(
            kernel_name(header.kernel),
            prod(header.grid),
            header.block_threads,
            queue=header.queue,
            shared_bytes=header.shared_bytes,
            registers=header.registers,
            after=self._launches[-1:],
        )
        seen = np.flatnonzero(state.numbers)
        writer.warps(launch, *np.divmod(seen[np.argsort(state.numbers[seen])], header.block_warps))
        self._launches.append(launch)
        self._streams += len(seen)
        self.queues.add(header.queue)
        self.instructions += int(cursor["instructions"])
        self._lifter.in_order &= not header.grouped
        if header.sm_version:
            writer.machine = machine_for(header.sm_version)
        writer.skip("memory instructions with no active lane", cursor["idle"])
        writer.skip("shared-memory halves of asynchronous copies", cursor["copies"])
        absent, unended = len(state.numbers) - len(seen), int(np.count_nonzero(state.warps["live"][: len(seen)]))
        writer.skip("warps of a launch that its file lacks", absent, Severity.DATA_LOSS)
        if absent:
            writer.cannot_see(Blind.DROPPED, f"{path.name} lacks {absent:,} of its launch's warps: it may be cut off.")
        if not header.grouped and unended:
            writer.skip("warps whose rows stop before their EXIT", unended, Severity.DATA_LOSS)
            writer.cannot_see(Blind.DROPPED, f"In {path.name}, {unended:,} warps never end: it may be cut off.")
