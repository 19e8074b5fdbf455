"""The program and its libraries: their code by source line, and their data at the ordinary build's addresses."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from tracekit.binary.allocations import Call, calls_in
from tracekit.binary.dwarf import DebugInfo, Entry
from tracekit.binary.elf import Elf, Symbol
from tracekit.binary.lines import Frame, frames_at
from tracekit.binary.variables import stem
from tracekit.recorders.cpu.capture import Capture, Mapping
from tracekit.recorders.cpu.ordinary import ordinary_build
from tracekit_schemas.events import Array

# The program's variables keep the addresses that `nm` shows for its ordinary build. Each library gets a slot above.
_SLOT_BYTES = 1 << 36
_WITHOUT_TWIN = 1 << 35


class Module:
    def __init__(self, mapping: Mapping, slot: int) -> None:
        self.mapping = mapping
        self.origin = slot * _SLOT_BYTES
        self.unmatched_origin = self.origin + _WITHOUT_TWIN  # for data that the ordinary build does not have
        self._ordinary = ordinary_build(mapping.path)
        self.is_instrumented = self._ordinary is not None

    @cached_property
    def elf(self) -> Elf:
        return Elf(self.mapping.path)

    @cached_property
    def debug(self) -> DebugInfo:
        return DebugInfo(self.elf)

    @cached_property
    def ordinary_addresses(self) -> Array:
        """Of each of `elf.variables`."""
        twins = _twins(self.elf.variables, Elf(self.mapping.path, self._ordinary).variables)
        places = [
            self.origin + twins[symbol].addr if symbol in twins else self.unmatched_origin + symbol.addr
            for symbol in self.elf.variables
        ]
        return np.array(places, np.uint64)


def _twins(recorded: list[Symbol], ordinary: list[Symbol]) -> dict[Symbol, Symbol]:
    """The two builds may number their static variables differently, so the exact name is only the first clue."""
    twins: dict[Symbol, Symbol] = {}
    for clue in (lambda s: (s.file, s.name), lambda s: (s.file, stem(s.name)), lambda s: stem(s.name)):
        taken, candidates = set(twins.values()), defaultdict(list)
        for symbol in reversed(ordinary):
            if symbol not in taken:
                candidates[clue(symbol), symbol.size].append(symbol)
        for symbol in recorded:
            if symbol not in twins and (alike := candidates[clue(symbol), symbol.size]):
                twins[symbol] = alike.pop()
    return twins


class Code:
    """What the recorded return addresses stand for. Only instrumented modules are named."""

    def __init__(self, capture: Capture) -> None:
        self.modules = [
            Module(mapping, slot) for slot, mapping in enumerate(capture.mappings) if mapping.path.is_file()
        ]
        self._pcs: list[int] = capture.points["pc"].tolist()
        self._parents: list[int] = capture.points["parent"].tolist()
        self._frames: dict[int, list[Frame]] = {}
        for module in self.instrumented:
            # A return address is one past its call, and may be on the next line.
            calls = {pc - module.mapping.bias - 1: pc for pc in set(self._pcs) if self.module_at(pc) is module}
            self._frames |= {calls[call]: frames for call, frames in frames_at(module.mapping.path, calls).items()}

    @property
    def instrumented(self) -> list[Module]:
        return [module for module in self.modules if module.is_instrumented]

    def module_at(self, pc: int) -> Module | None:
        return next((each for each in reversed(self.modules) if each.mapping.low <= pc < each.mapping.high), None)

    def offset_of(self, point: int) -> int:
        """Of its instruction, in its module's file."""
        module = self.module_at(self._pcs[point])
        return self._pcs[point] - (module.mapping.bias if module else 0)

    def chain(self, point: int) -> list[Frame]:
        """Innermost first."""
        return [frame for pc in self._return_addresses(point) for frame in self._frames.get(pc, ())]

    def calls(self, point: int) -> Iterator[Call]:
        """The same chain with its debug entries, which are read only as far as the caller goes."""
        for pc in self._return_addresses(point):
            yield from calls_in(self._frames.get(pc, ()), self.scopes_at(pc))

    def scopes_at(self, pc: int) -> list[Entry]:
        module = self.module_at(pc)
        return module.debug.scopes_at(pc - module.mapping.bias - 1) if module and module.is_instrumented else []

    def _return_addresses(self, point: int) -> Iterable[int]:
        while point:
            yield self._pcs[point]
            point = self._parents[point]
