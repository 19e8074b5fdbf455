"""What all the threads of one emulation share: it turns an instruction into a request and rows."""

from types import CodeType
from typing import Any

import numpy as np

from tracekit.emulator.execution import OPERATIONS
from tracekit.emulator.grid import ActiveLanes, Grid
from tracekit.emulator.memory import Reference
from tracekit.emulator.nesting import Nesting
from tracekit.emulator.sequencer import NamedRequest, Sequencer
from tracekit.emulator.sites import Sites
from tracekit_schemas.builder import ProgramBuilder
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import COPIES, Blind, Flag, Op, Order, Rmw, Role, Space, Trait

_LOCKS_TAKEN = {Role.NONE: 0, Role.LOCK: 1, Role.LOCK_SHARED: 1, Role.UNLOCK: -1, Role.UNLOCK_SHARED: -1}


class Recording:
    def __init__(self, builder: ProgramBuilder, root: CodeType) -> None:
        self.builder = builder
        self.sites = Sites(builder, root)
        self.sequencer = Sequencer(builder.write)
        self.nesting = Nesting(self.sequencer.add)
        self._has_work = False
        self._flags: dict[int, str] = {}  # by symbol: the first site that gave it a value or waited for one
        self._valueless: dict[int, str] = {}  # by symbol: the first strong write that gave none

    def lanes(self, grid: Grid, mask: Array | None) -> ActiveLanes:
        if grid.ended_by:
            raise TracekitError(
                f"launch {grid.name} has ended, since {grid.ended_by} follows it and has begun: "
                "launches that run together need different devices or queues"
            )
        grid.begin()
        self.nesting.expect(grid.warps)
        return ActiveLanes(grid, self.nesting.iterations, mask)

    def issue(
        self,
        lanes: ActiveLanes,
        op: Op,
        reference: Reference | None = None,
        size: int = 0,
        *,
        value: Array | None = None,
        operand: Array | int | None = None,
        addr: Array | None = None,
        work: Array | None = None,
        flags: int = 0,
        **details: Any,
    ) -> None:
        """`details` are the request's. `operand` and `addr` are for the lanes that take part, and `value` for all."""
        if not lanes.count:
            return
        site, symbol, name = self.sites.current(lanes.grid.name), 0, ""
        if reference is None:
            addr = np.zeros(lanes.count, np.uint64) if addr is None else addr.astype(np.uint64)
        else:
            addr, (symbol, name) = reference.addresses(lanes, size), self._symbol(reference)
            details["space"] = reference.space
        request = self.builder.request(op, size, site=site, symbol=symbol, **details)
        rmw = details.get("rmw", Rmw.EXCHANGE)
        instruction = self.sequencer.instructions[request] = NamedRequest(
            op, rmw, details.get("space", Space.GLOBAL), self.sites.names[site], name
        )
        if ((Trait.WRITES in op.traits and op not in COPIES) or op == Op.WAIT) and details.get("ok", True):
            self._follow_values(instruction, symbol, value is not None, details)
        self._count_locks(lanes, details.get("role", Role.NONE))
        if work is not None:
            self._has_work = True
            work = lanes.pick(work, "the count")
        if value is not None:
            value = lanes.pick(value, "the value").view(np.uint64)
            rows = lanes.singly(request, addr, flags | Flag.VALUED, apart=self.nesting.in_turns, value=value)
        elif operand is not None:
            rows = lanes.with_operands(request, addr, np.broadcast_to(operand, lanes.count))
        elif self.nesting.in_turns:
            rows = lanes.singly(request, addr, flags, apart=True, work=0 if work is None else work)
        else:
            rows = lanes.in_runs(request, addr, work, flags)
        self.nesting.add(rows)

    def finish(self) -> None:
        self.nesting.check_closed()
        self.sequencer.flush(last=True)
        self.builder.cannot_see(
            Blind.DEPENDENCIES,
            "Loads are taken to overlap until the next store, fence, barrier, repeated site or dependent load.",
        )
        if not self._has_work:
            self.builder.cannot_see(Blind.INSTRUCTIONS, "The kernel does not count its other instructions.")

    def _symbol(self, reference: Reference) -> tuple[int, str]:
        layout, (offset, size) = reference.layout, reference.extent
        # A GPU's plain arrays go by their name alone: what is said of them is seldom about one element.
        indexed = layout.size > layout.stride and (self.builder.kind == "cpu" or bool(layout.fields))
        name = layout.name + "[]" * indexed + (f".{reference.field}" if reference.field else "")
        symbol = self.builder.symbol(
            name, offset=offset, size=size, region=layout.name, memory=layout.memory, declared=layout.declared
        )
        return symbol, name

    def _follow_values(self, instruction: NamedRequest, symbol: int, valued: bool, details: dict[str, Any]) -> None:
        """A wait names a write by its number among the strong ones, so none of those may go uncounted."""
        strong = details["order"] != Order.PLAIN
        if valued and not strong:
            raise TracekitError("a plain access cannot hand a value to a wait: give order='relaxed' or stronger")
        if valued and details["space"] == Space.LOCAL:
            raise TracekitError("values and waits need global or shared memory: no other thread sees local memory")
        if valued and instruction.rmw not in OPERATIONS:
            raise TracekitError(f"a value needs one of these operations: {', '.join(one.label for one in OPERATIONS)}")
        if strong:
            (self._flags if valued else self._valueless).setdefault(symbol, instruction.site)
        if symbol in self._flags and symbol in self._valueless:
            raise TracekitError(
                f"{instruction.symbol} is a flag at {self._flags[symbol]}, "
                f"so its write at {self._valueless[symbol]} needs value="
            )

    def _count_locks(self, lanes: ActiveLanes, role: Role) -> None:
        if role != Role.NONE and not self.nesting.in_turns:
            raise TracekitError("a lock is taken and released within `with t.turns():`, so that no sections overlap")
        self.nesting.locks_held += _LOCKS_TAKEN[role] * lanes.count
