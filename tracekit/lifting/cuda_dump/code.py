"""Looks up what each record's pc is in the listings, and what ran on the way there."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePath
from typing import NamedTuple

from tracekit.lifting.cuda_dump import meanings
from tracekit.lifting.cuda_dump.follow import Edge
from tracekit.lifting.cuda_dump.format import Kind
from tracekit.lifting.cuda_dump.hidden_work import HiddenLoop
from tracekit.lifting.cuda_dump.log import Log, LoggedLaunch, Naming, Process
from tracekit.lifting.cuda_dump.phases import Phasing, Use
from tracekit.lifting.files import read_blocks
from tracekit.lifting.sass.computed import computed
from tracekit.lifting.sass.flow import Flow
from tracekit.lifting.sass.kernels import kernel_name, short_name, signature
from tracekit.lifting.sass.keyed import KeyedTable
from tracekit.lifting.sass.lifter import END, Lifter, declare_unseen
from tracekit.lifting.sass.listing import Line, Listing, parse_listing
from tracekit.lifting.sass.opcodes import UNSEEN_COPY_WRITES, Opcode, StaticInstruction, decode
from tracekit.lifting.sass.spins import Spins
from tracekit.lifting.sass.warp import StepKind, WarpStep, kind_of, new_step
from tracekit.store.writer import TraceWriter
from tracekit_replay.compiled.records import Records
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.vocabulary import COPIES, Form, Op, Order, Scope, Space, Trait

_USES = {
    Op.PHASE_ARRIVE: Use.ARRIVES,
    Op.ASYNC_ARRIVE: Use.ARRIVES,
    Op.PHASE_WAIT: Use.WAITS,
    Op.WORK: Use.ISSUES,
    Op.CLUSTER_ARRIVE: Use.CLUSTER_ARRIVES,
    Op.CLUSTER_WAIT: Use.CLUSTER_WAITS,
}
_SIZE_IS_OPERAND = (Kind.PHASE_ARRIVE, Kind.PHASE_WAIT, Kind.COPY_WAIT, Kind.MATRIX_WAIT)


class _Kernel(NamedTuple):
    """As one line of the program launches it."""

    module: int
    name: str
    clustered: bool
    callers: tuple[tuple[str, str, int], ...]  # in Python, innermost first


@dataclass(frozen=True)
class _Place:
    kernel: _Kernel
    line: int | None  # None: in code that the dump has no listing of
    kind: Kind | None  # None: the kernel's entry
    size: int


class _Module(NamedTuple):
    listing: Listing
    flow: Flow
    spins: Spins


class DumpCode:
    """The code of one process."""

    def __init__(
        self, folder: Path, log: Log, process: Process, pcs: Collection[int], writer: TraceWriter, lifter: Lifter
    ) -> None:
        """`pcs` are all those that have a record."""
        self.edges, self.steps = KeyedTable(Edge), WarpStep.array(1 << 10)
        self.doubts: dict[
            str, bool
        ] = {}  # sites that a fence may have run on the way to; true if it reaches past the block
        self.after_loops: dict[int, HiddenLoop] = {}  # by the instruction that follows it
        self._folder, self._log, self._process, self._pcs = folder, log, process, pcs
        self._writer, self._lifter = writer, lifter
        self._step_count, self._whole = 0, log.start.version > 1
        self._places: list[_Place] = []
        self._phasing: dict[int, Phasing] = {}
        self._place, self._entry, self._module = (
            cache(self._new_place),
            cache(self._new_entry),
            cache(self._read_module),
        )
        self._arrives, self.opcode_at = cache(self._has_bare_arrivals), cache(self._opcode_at)

    def entry(self, launch: LoggedLaunch) -> int:
        return self._entry(self._kernel(launch))

    def place(self, launch: LoggedLaunch, pc: int, kind: int, size: int) -> int:
        return self._place(self._kernel(launch), pc, Kind(kind), size)

    def phasing(self) -> Records[Phasing]:
        """By static instruction."""
        table = Phasing.array(len(self._lifter.code), use=Use.NONE)
        for number, one in self._phasing.items():
            table[number] = one
        return table

    def learn(self, key: int) -> None:
        """Add the edge whose key is `(start + 1) << 32 | end`."""
        start, end = self._places[(key >> 32) - 1], self._places[key & 0xFFFFFFFF]
        assert end.kind is not None
        steps, looped = self._way(start, end) if end.kind < Kind.FROM_GLOBAL else ([], [])
        steps.append(self._arrival(key & 0xFFFFFFFF))
        if looped:
            self.after_loops[int(steps[-1].code)] = HiddenLoop(_site_name(self._line(end)), looped)
        if (needed := self._step_count + len(steps)) > len(self.steps):
            known, self.steps = self.steps, WarpStep.array(2 * needed)
            self.steps[: len(known)] = known
        self.steps[self._step_count : needed] = steps
        counted = end.kind == Kind.BARRIER and self._arrives(end.kernel.module, self._line(end).function)
        self.edges.add(Edge.one(key=key, first=self._step_count, last=needed - 1, counted=counted))
        self._step_count = needed

    def _way(self, start: _Place, end: _Place) -> tuple[list[WarpStep], list[str]]:
        """Also the opcodes of the loops that it may have gone round."""
        if start.line is None or end.line is None or start.kernel.module != end.kernel.module:
            return [], []
        listing, flow, _ = self._module(end.kernel.module)
        route = flow.route(start.line, end.line, from_entry=start.kind is None)
        lines = [listing.lines[number] for number in route.lines]
        silent = [(listing.lines[number], self._silent_at(listing.lines, number)) for number in route.lines]
        if start.kind == Kind.PHASE_INIT and end.kernel.clustered:
            # fence.mbarrier_init leaves nothing in the code.
            fence = Opcode(Op.FENCE, order=Order.RELEASE, scope=Scope.CLUSTER, form=Form.ASSUMED)
            silent.insert(0, (self._line(start), (fence,)))
        kind = StepKind.AWAIT if any(line.name == "DEPBAR" for line in lines) else StepKind.WORK
        uses = [register for line in lines for register in line.registers]
        count = sum(not self._silent_at(listing.lines, number) for number in route.lines)
        steps = [new_step(END, kind, uses, count=count, opcodes=[line.opcode for line in lines])]
        steps += [new_step(self._number(end, line, one), StepKind.EMIT) for line, rows in silent for one in rows]
        doubted = [one for number in route.doubted for one in self._silent_at(listing.lines, number)]
        if not route.certain and not (doubted and all(one.op == Op.LAUNCH_DEPENDENTS for one in doubted)):
            where = _site_name(listing.lines[end.line])
            narrow = bool(doubted) and all((one.op, one.scope) == (Op.FENCE, Scope.BLOCK) for one in doubted)
            self.doubts[where] = self.doubts.get(where, False) or not narrow
        return steps, [listing.lines[number].opcode for number in route.looped]

    def _silent_at(self, lines: Sequence[Line], number: int) -> tuple[Opcode, ...]:
        return meanings.silent_at(lines, number) if self._whole else meanings.fence_at(lines, number)

    def _kernel(self, launch: LoggedLaunch) -> _Kernel:
        frames = self._process.stacks.get(launch.stack, Naming()).frames
        return _Kernel(
            launch.module, launch.kernel, launch.cluster > 1, tuple(at for at in frames if at[1].endswith(".py"))
        )

    def _new_entry(self, kernel: _Kernel) -> int:
        listing = self._module(kernel.module).listing
        for line in listing.lines:
            followed = (
                self._whole and meanings.FOLLOWED.match(line.opcode) and not line.opcode.startswith(self._log.unpatched)
            )
            if line.function == kernel.name and (opcode := decode(line.opcode)).unseen and not followed:
                declare_unseen(self._writer, opcode)
        self._places.append(_Place(kernel, listing.places.get((kernel.name, 0)), None, 0))
        return len(self._places) - 1

    def _new_place(self, kernel: _Kernel, pc: int, kind: Kind, size: int) -> int:
        owners = (one for one in self._process.functions if one.module == kernel.module and 0 <= pc - one.pc < one.size)
        line = next((self._module(kernel.module).listing.places.get((one.name, pc - one.pc)) for one in owners), None)
        self._places.append(_Place(kernel, line, kind, size))
        return len(self._places) - 1

    def _read_module(self, module: int) -> _Module:
        name = f"module-{module}.sass"
        if not (path := next(iter(sorted(self._folder.glob(f"{name}*"))), None)):
            raise TracekitError(f"{self._folder / name} is missing: the capture did not end, or was not copied whole")
        listing = parse_listing(b"".join(read_blocks(path)).decode(errors="replace"))
        starts = {one.name: one.pc for one in self._process.functions if one.module == module and self._whole}
        seen = {
            n
            for n, line in enumerate(listing.lines)
            if starts.get(line.function, -(1 << 64)) + line.offset in self._pcs
        }
        silent = {number for number in range(len(listing.lines)) if self._silent_at(listing.lines, number)}
        return _Module(listing, Flow(listing, seen, silent), Spins(listing))

    def _has_bare_arrivals(self, module: int, function: str) -> bool:
        lines = self._module(module).listing.lines
        return any(line.function == function and line.opcode.startswith("BAR.ARV") for line in lines)

    def _line(self, place: _Place) -> Line:
        lines = self._module(place.kernel.module).listing.lines
        return lines[place.line] if place.line is not None else Line(place.kernel.name, 0, "", "NOP", "", ())

    def _opcode_at(self, number: int) -> Opcode:
        place = self._places[number]
        assert place.kind is not None
        (listing, _, spins), line, space = (
            self._module(place.kernel.module),
            self._line(place),
            meanings.space_of(place.kind),
        )
        opcode = decode("WARPSYNC" if place.kind == Kind.WARP_BARRIER else line.opcode)
        if place.kind in (Kind.EXIT, Kind.FENCE):
            return Opcode()
        if place.line is not None and place.kind >= Kind.CLUSTER_ARRIVE:
            return meanings.asynchronous_at(
                listing.lines, place.line, place.kind, place.size, clustered=place.kernel.clustered
            )
        if place.line is not None and space is not None and opcode.has(Trait.ACCESS):
            if line.name == "LDGSTS":
                declare_unseen(self._writer, UNSEEN_COPY_WRITES)
            if not self._whole:
                return replace(opcode, space=space, size=max(opcode.size, min(place.size, 32)))
            may_poll = opcode.has(Trait.READS) and (opcode.is_strong or space == Space.SHARED)
            polls = may_poll and spins.polls(place.line)
            opcode = meanings.access_at(listing.lines, place.line, place.kind, place.size, spins=polls)
            return replace(opcode, computes=computed(listing, place.line)) if opcode.op == Op.CAS else opcode
        if place.kind == Kind.BARRIER and line.opcode.startswith("BAR.ARV"):
            return Opcode(Op.BARRIER_ARRIVE, order=Order.RELEASE, scope=Scope.BLOCK)
        return (
            opcode if opcode.op is not None or opcode.unseen else Opcode(unseen="instructions that its listings lack")
        )

    def _arrival(self, number: int) -> WarpStep:
        place, opcode = self._places[number], self.opcode_at(number)
        line, fills = self._line(place), range(0)
        if opcode == Opcode():
            issued = [line.opcode] if place.kind == Kind.ISSUE else []
            return new_step(END, StepKind.EXIT if place.kind == Kind.EXIT else StepKind.WORK, opcodes=issued)
        if opcode.has(Trait.ACCESS) and line.name not in ("LDGSTS", "SYNCS"):
            result = line.operands.split("[")[0].split("desc")[0]
            if first := replace(line, operands=result).registers:
                fills = opcode.filled_registers(first[0])
            elif opcode.op == Op.ATOMIC:
                opcode = replace(opcode, returns=False)
        use = _USES.get(opcode.op or Op.LOAD, Use.NONE)
        if place.kind == Kind.PHASE_INIT:
            use = Use.INITIALISES
        elif opcode.op in COPIES and meanings.completes_on_mbarrier(line):
            use = Use.COMPLETES
        operand = place.size if place.kind in _SIZE_IS_OPERAND else 0
        code = self._number(place, line, replace(opcode, operand=operand))
        if use != Use.NONE or operand:
            self._phasing[code] = Phasing.one(operand=operand, use=use, ranked=opcode.space == Space.CLUSTER)
        kind = StepKind.ACCESS if opcode.op == Op.WORK else kind_of(line.opcode, opcode)
        return new_step(code, kind, line.registers, fills)

    def _number(self, place: _Place, line: Line, opcode: Opcode) -> int:
        kernel, name = kernel_name(place.kernel.name), _site_name(line)
        frames = [(kernel, file, number) for file, number in line.own_frames]
        callers = [*frames[1:], *place.kernel.callers]
        # A library's kernel has no lines, and goes by the line of Python that launched it.
        _, file, number = next(iter(frames or callers), (None, None, None))
        site = self._writer.site(
            f"{PurePath(file).name}:{number} {name}" if file and not frames else name,
            kernel=kernel,
            function=signature(line.function),
            file=file,
            line=number,
            pc=line.offset,
            callers=[f"{function} ({PurePath(caller).name}:{at})" for function, caller, at in callers],
        )
        is_shared = opcode.has(Trait.ADDRESSED) and opcode.space in (Space.SHARED, Space.CLUSTER)
        variable = self._log.shared_names.get((file or "", number or 0)) if is_shared else None
        launched = f"{place.kernel}"
        instruction = StaticInstruction(
            f"{launched} {line.function}", line.offset, opcode, site, number, launched, variable
        )
        return self._lifter.number(instruction)


def _site_name(line: Line) -> str:
    file, number = line.own_frames[0] if line.frames else ("", 0)
    return f"{PurePath(file).name}:{number}" if number else f"{short_name(line.function)}+{line.offset:#x}"
