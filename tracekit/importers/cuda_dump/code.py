"""Looks up what each record's pc is in the listings, and what ran on the way there."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePath

import numpy as np

from tracekit.importers.files import read_blocks
from tracekit.recorders.cuda import dump
from tracekit.recorders.cuda.log import Function
from tracekit.sass.flow import Flow
from tracekit.sass.instruction import Instruction
from tracekit.sass.kernels import kernel_name, short_name, signature
from tracekit.sass.lifter import END, Lifter, declare_unseen
from tracekit.sass.listing import Line, Listing, parse_listing
from tracekit.sass.opcodes import Opcode, decode
from tracekit.sass.steps import Steps
from tracekit.sass.warp import AWAITS, EMITS, EXITS, STEP, WORKS, action_of, filled_registers, register_set
from tracekit.store.writer import TraceWriter
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.vocabulary import ACCESSES, ADDRESSED, Blind, Op, Space

# The steps from one place to the next: `count` of them from `first`, the last being the recorded instruction.
EDGE = np.dtype([("key", "i8"), ("first", "i8"), ("count", "i8")])
_SPACES = {dump.GLOBAL: Space.GLOBAL, dump.SHARED: Space.SHARED, dump.LOCAL: Space.LOCAL}
_ENTRY = -1

Step = tuple[int, list[int], list[int], int, int, int]


@dataclass(frozen=True)
class _Place:
    module: int
    kernel: str
    line: int | None  # None: in code that the dump has no listing of
    kind: int
    size: int


class Code:
    def __init__(self, folder: Path, functions: list[Function], writer: TraceWriter, lifter: Lifter) -> None:
        self.edges, self.steps = Steps(EDGE), np.zeros(1 << 10, STEP)
        self._folder, self._functions, self._writer, self._lifter = folder, functions, writer, lifter
        self._step_count = 0
        self._places: list[_Place] = []
        self.place, self.entry, self._module = cache(self._new_place), cache(self._new_entry), cache(self._read_module)
        self._arrives = cache(self._has_bare_arrivals)

    def learn(self, key: int) -> None:
        """Add the edge whose key is `(start + 1) << 32 | end`."""
        start, end = self._places[(key >> 32) - 1], self._places[key & 0xFFFFFFFF]
        listing, flow = self._module(end.module)
        steps = []
        if start.line is not None and end.line is not None and start.module == end.module:
            route = flow.route(start.line, end.line, from_entry=start.kind == _ENTRY)
            lines = [listing.lines[number] for number in route.lines]
            fences = [line for line in lines if decode(line.opcode).op == Op.FENCE]
            action = AWAITS if any(line.name == "DEPBAR" for line in lines) else WORKS
            uses = [register for line in lines for register in line.registers]
            steps.append(_step(END, action, uses, count=len(lines) - len(fences)))
            steps += [_step(self._number(end, line, decode(line.opcode)), EMITS) for line in fences]
            if not route.certain:
                where = _site_name(listing.lines[end.line])
                sentence = f"Whether a fence ran on the way to {where} depends on a branch that was not recorded."
                self._writer.cannot_see(Blind.SYNCHRONISATION, sentence)
        steps.append(self._arrival(end, listing))
        if (needed := self._step_count + len(steps)) > len(self.steps):
            self.steps = np.concatenate([self.steps, np.zeros(needed, STEP)])
        self.steps[self._step_count : needed] = steps
        self.edges.add(key, self._step_count, len(steps))
        self._step_count = needed

    def _new_entry(self, module: int, kernel: str) -> int:
        listing, _ = self._module(module)
        for line in listing.lines:
            if line.function == kernel and (opcode := decode(line.opcode)).unseen:
                declare_unseen(self._writer, opcode)
        self._places.append(_Place(module, kernel, listing.places.get((kernel, 0)), _ENTRY, 0))
        return len(self._places) - 1

    def _new_place(self, module: int, kernel: str, pc: int, kind: int, size: int) -> int:
        owners = (one for one in self._functions if one.module == module and 0 <= pc - one.pc < one.size)
        line = next((self._module(module)[0].places.get((one.name, pc - one.pc)) for one in owners), None)
        self._places.append(_Place(module, kernel, line, kind, size))
        return len(self._places) - 1

    def _read_module(self, module: int) -> tuple[Listing, Flow]:
        name = f"module-{module}.sass"
        if not (path := next(iter(sorted(self._folder.glob(f"{name}*"))), None)):
            raise TracekitError(f"{self._folder / name} is missing: the capture did not end, or was not copied whole")
        listing = parse_listing(b"".join(read_blocks(path)).decode(errors="replace"))
        return listing, Flow(listing)

    def _has_bare_arrivals(self, module: int, function: str) -> bool:
        lines = self._module(module)[0].lines
        return any(line.function == function and line.opcode.startswith("BAR.ARV") for line in lines)

    def _arrival(self, place: _Place, listing: Listing) -> Step:
        if place.kind == dump.EXIT:
            return _step(END, EXITS)
        line = listing.lines[place.line] if place.line is not None else Line(place.kernel, 0, "", "NOP", "", ())
        opcode = decode("WARPSYNC" if place.kind == dump.WARP_BARRIER else line.opcode)
        if place.kind in _SPACES and opcode.op in ACCESSES:
            opcode = replace(opcode, space=_SPACES[place.kind], size=max(opcode.size, min(place.size, 32)))
        elif place.kind == dump.BARRIER and place.size and self._arrives(place.module, line.function):
            opcode = Opcode(unseen="barriers that pair with bar.arrive", synchronises=True)
        elif opcode.op is None and not opcode.unseen:
            opcode = Opcode(unseen="instructions that its listings lack")
        fills = range(0)
        if opcode.op in ADDRESSED and line.name != "LDGSTS":
            result = line.operands.split("[")[0].split("desc")[0]
            if first := replace(line, operands=result).registers:
                fills = filled_registers(opcode, first[0])
            elif opcode.op == Op.ATOMIC:
                opcode = replace(opcode, returns=False)
        return _step(self._number(place, line, opcode), action_of(line.opcode, opcode), line.registers, fills)

    def _number(self, place: _Place, line: Line, opcode: Opcode) -> int:
        (file, number), *outer = line.own_frames or [(None, None)]
        kernel = kernel_name(place.kernel)
        site = self._writer.site(
            _site_name(line),
            kernel=kernel,
            function=signature(line.function),
            file=file,
            line=number,
            pc=line.offset,
            callers=[f"{kernel} ({PurePath(name or '').name}:{at})" for name, at in outer],
        )
        return self._lifter.number(Instruction(f"{place.module} {line.function}", line.offset, opcode, site, number))


def _site_name(line: Line) -> str:
    file, number = line.own_frames[0] if line.frames else ("", 0)
    return f"{PurePath(file).name}:{number}" if number else f"{short_name(line.function)}+{line.offset:#x}"


def _step(code: int, action: int, uses: list[int] | None = None, fills: range = range(0), count: int = 1) -> Step:
    return 0, register_set(uses or []), register_set(fills), code, action, count
