"""From the addresses that the program used to variables, fields and regions."""

from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from tracekit.binary.allocations import allocation_in
from tracekit.binary.dwarf import VARIABLES, declared_at, location_of, name_of, type_of
from tracekit.binary.layouts import NO_LABEL, Layouts
from tracekit.binary.regions import Regions
from tracekit.binary.shapes import Field, Shape, shape_of
from tracekit.binary.variables import Variables
from tracekit.recorders.cpu.blocks import ALIVE, BLOCK, Blocks
from tracekit.recorders.cpu.codes import Mark
from tracekit.recorders.cpu.modules import Code, Module
from tracekit_schemas.events import Array

_SAVED_BYTES = 16  # the frame pointer and return address, between a frame's top and its canonical address
# A frame lies in a stack, and a stack may lie in a heap block, so the most particular comes first.
_KINDS = ((Mark.FRAME, Mark.FRAME_END), (Mark.STACK, Mark.STACK_END), (Mark.HEAP, Mark.HEAP_END))


class Located(NamedTuple):
    addr: Array  # in the ordinary build
    label: Array


class Memory:
    def __init__(self, code: Code, points: Array) -> None:
        self.layouts = Layouts()
        self.regions = Regions(self.layouts)
        self._code, self._points = code, points
        self._blocks = {kind: Blocks() for kind in _KINDS}
        self._position = 0
        self._variables = cache(lambda module: Variables(module.elf, module.debug, self.layouts))
        self._allocation = cache(lambda point: allocation_in(code.calls(point)))
        self._layout = cache(lambda *variables: self.layouts.add(variables))
        self._block_layout = cache(self._read_block_layout)

    def locate(self, events: Array, addressed: Array, row: Array) -> Located:
        """Name the `addressed` events of the next batch. `row` is the number that each event has in the trace."""
        addr, label = events["addr"].copy(), np.full(len(events), NO_LABEL)
        mark = self._points["mark"][events["point"]]
        left = self._locate_globals(np.flatnonzero(addressed), addr, label)
        for (begins, ends), blocks in self._blocks.items():
            births, deaths = np.flatnonzero(mark == begins), np.flatnonzero(mark == ends)
            born = self._new_blocks(events[births], births + self._position, begins)
            blocks.begin_batch(self._position, len(events), born, addr[deaths], deaths + self._position)
            block = blocks.find(addr[left], left + self._position)
            rows, block = left[block >= 0], block[block >= 0]
            label[rows] = self.layouts.labels_at(
                blocks.known["layout"][block], addr[rows] - blocks.known["base"][block]
            )
            self.regions.note_blocks(blocks.known["base"], blocks.known["size"], block, label[rows], row[rows])
            left = left[label[left] == NO_LABEL]
        self._position += len(events)
        return Located(addr, label)

    def _locate_globals(self, rows: Array, addr: Array, label: Array) -> Array:
        """Returns the rows that are in no module."""
        modules = sorted(self._code.modules, key=lambda module: module.mapping.low)
        edges = np.array([edge for module in modules for edge in (module.mapping.low, module.mapping.high)], np.uint64)
        gap = np.searchsorted(edges, addr[rows], "right")
        for number in np.flatnonzero(np.bincount(gap)[1::2]).tolist():
            self._locate_in(modules[number], rows[gap == 2 * number + 1], addr, label)
        return np.asarray(rows[gap % 2 == 0])

    def _locate_in(self, module: Module, rows: Array, addr: Array, label: Array) -> None:
        variables = self._variables(module)
        in_file = addr[rows] - np.uint64(module.mapping.bias)
        addr[rows] = in_file + np.uint64(module.unmatched_origin)
        inside, variable = variables.find(in_file)
        rows, offset = rows[inside], in_file[inside] - variables.starts[variable]
        addr[rows] = module.ordinary_addresses[variable] + offset
        label[rows] = self.layouts.labels_at(variables.layouts_of(variable), offset)
        self.regions.note_variables(module.ordinary_addresses, variables.sizes, variable, label[rows])

    def _new_blocks(self, births: Array, positions: Array, kind: Mark) -> Array:
        born = np.zeros(len(births), BLOCK)
        born["base"], born["size"], born["born"], born["died"] = births["addr"], births["value"], positions, ALIVE
        if len(births):
            owner = births["thread" if kind == Mark.STACK else "point"]
            kinds = pl.DataFrame({"owner": owner, "size": births["value"]})
            distinct = kinds.unique(maintain_order=True)
            layouts = pl.Series("layout", [self._block_layout(kind, *pair) for pair in distinct.iter_rows()])
            born["layout"] = kinds.join(distinct.with_columns(layouts), on=kinds.columns, maintain_order="left")[
                "layout"
            ]
        return born

    def _read_block_layout(self, kind: Mark, owner: int, size: int) -> int:
        if kind == Mark.STACK:
            return self._layout(Field(f"stack(thread {owner})", 0, Shape(0), None))
        if kind == Mark.HEAP:
            return self._layout(self._allocation(owner).variable(size))
        return self._layout(*self._local_variables(int(self._points["pc"][owner]), size))

    def _local_variables(self, pc: int, frame_bytes: int) -> list[Field]:
        """Those in scope at `pc`, by offset from the stack pointer."""
        scopes = self._code.scopes_at(pc)
        canonical = bool(scopes) and location_of(scopes[0], "DW_AT_frame_base") == ("DW_OP_call_frame_cfa", 0)
        origins = {"DW_OP_fbreg": frame_bytes + canonical * _SAVED_BYTES, "DW_OP_breg6": frame_bytes, "DW_OP_breg7": 0}
        if scopes and location_of(scopes[0], "DW_AT_frame_base") == ("DW_OP_reg7", 0):
            origins["DW_OP_fbreg"] = 0
        variables = [
            Field(name_of(entry), origins[place[0]] + place[1], shape_of(type_of(entry)), declared_at(entry))
            for scope in scopes
            for entry in scope.iter_children()
            if entry.tag in VARIABLES and (place := location_of(entry)) and place[0] in origins
        ]
        named = [
            variable for variable in variables if variable.declared and variable.shape.size and variable.offset >= 0
        ]
        return sorted(named, key=lambda variable: variable.offset)
