"""The instructions of a kernel. Each call is one instruction of all the threads."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from tracekit.emulator.execution import EXACT
from tracekit.emulator.grid import Grid, Lanes
from tracekit.emulator.memory import Place, reference_of
from tracekit.emulator.mistakes import integers, member, whole
from tracekit.emulator.recording import Recording
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import DataType, Flag, Form, Hint, Op, Order, Rmw, Role, Scope

Item = TypeVar("Item")

_NO_SUCH_ORDER = {
    Op.LOAD: (Order.RELEASE, Order.ACQ_REL),
    Op.WAIT: (Order.PLAIN, Order.RELEASE, Order.ACQ_REL),
    Op.STORE: (Order.ACQUIRE, Order.ACQ_REL),
    Op.ATOMIC: (Order.PLAIN,),
    Op.CAS: (Order.PLAIN,),
    Op.FENCE: (Order.PLAIN, Order.RELAXED),
}


class Threads:
    """Made by `Emulator.launch`, `Emulator.cpu_threads` or `where`."""

    def __init__(self, recording: Recording, grid: Grid, mask: Array | None = None) -> None:
        self._recording = recording
        self._grid = grid
        self._mask = mask

    @property
    def index(self) -> Array:
        """Each thread's number in its launch, or each CPU thread's."""
        return self._grid.index

    @property
    def block(self) -> Array:
        return self._grid.block

    @property
    def thread(self) -> Array:
        """Within its block."""
        return self._grid.thread

    @property
    def warp(self) -> Array:
        """Within its block."""
        return self._grid.warp

    @property
    def lane(self) -> Array:
        return self._grid.lane

    @property
    def device(self) -> Array:
        return self._grid.device

    def where(self, condition: ArrayLike) -> "Threads":
        """Those threads for which it holds. Their index arrays still have an entry for every thread."""
        mask = np.array(condition)
        if mask.dtype != np.bool_:
            raise TracekitError(f"a condition is true or false for each thread, not {mask.dtype}: compare it")
        return Threads(self._recording, self._grid, mask if self._mask is None else self._mask & mask)

    def loop(self, start: int, stop: int | None = None, step: int = 1) -> Iterator[Array]:
        """Like `range`, but the body runs for many iterations at once, so none can use what an earlier one computed."""
        bounds = (0, start, step) if stop is None else (start, stop, step)
        steps = range(*(whole(bound, "a loop's bound", -(1 << 46)) for bound in bounds))
        return self._recording.nesting.loop(steps, self._grid.size, self._recording.sites.place())

    @overload
    def unroll(self, items: int) -> Iterator[int]: ...
    @overload
    def unroll(self, items: Iterable[Item]) -> Iterator[Item]: ...
    def unroll(self, items: Any) -> Iterator[Any]:
        """Each pass is a copy of the body, so the loads of all passes can be in flight together."""
        copies = self._recording.sites.copies
        for number, item in enumerate(items if isinstance(items, Iterable) else range(items)):
            copies.append(number)
            try:
                yield item
            finally:
                copies.pop()

    def load(
        self,
        place: Place,
        *,
        size: int | None = None,
        order: str = "plain",
        scope: str | None = None,
        hint: str | None = None,
        dependent: bool = False,
    ) -> None:
        """A `dependent` load needs what earlier loads return, as in a gather."""
        flags = Flag.AWAITS_LOADS if dependent else 0
        self._access(Op.LOAD, place, size, flags=flags, hints=_hints(hint), **_ordering(Op.LOAD, order, scope))

    def store(
        self,
        place: Place,
        value: ArrayLike | None = None,
        *,
        size: int | None = None,
        order: str = "plain",
        scope: str | None = None,
        hint: str | None = None,
    ) -> None:
        """Only a flag, which some thread waits for, needs a `value`."""
        self._access(Op.STORE, place, size, value, hints=_hints(hint), **_ordering(Op.STORE, order, scope))

    def atomic(
        self,
        place: Place,
        operation: str = "add",
        value: ArrayLike | None = None,
        *,
        order: str = "relaxed",
        scope: str | None = None,
        dtype: str = "int",
        form: str = "native",
        returns: bool = True,
        asked_order: str | None = None,
        asked_scope: str | None = None,
        role: str = "none",
    ) -> None:
        """A read-modify-write that succeeds. Where its `form` is a CAS loop, the replay makes the retries."""
        asked = _ordering(Op.ATOMIC, asked_order or order, asked_scope or scope)
        self._access(
            Op.ATOMIC,
            place,
            None,
            value,
            rmw=member(Rmw, operation, "operation"),
            dtype=member(DataType, dtype, "dtype"),
            form=member(Form, form, "form"),
            returns=returns,
            asked_order=asked["order"],
            asked_scope=asked["scope"],
            role=member(Role, role, "role"),
            **_ordering(Op.ATOMIC, order, scope),
        )

    def cas(
        self,
        place: Place,
        value: ArrayLike | None = None,
        *,
        ok: bool = True,
        order: str = "relaxed",
        scope: str | None = None,
        role: str = "none",
    ) -> None:
        """One compare-and-swap, which succeeds if `ok`."""
        ordering, effect = _ordering(Op.CAS, order, scope), member(Role, role, "role")
        self._access(Op.CAS, place, None, value if ok else None, ok=ok, role=effect if ok else Role.NONE, **ordering)

    def prefetch(self, place: Place, *, size: int | None = None) -> None:
        self._access(Op.PREFETCH, place, size)

    def wait(
        self,
        place: Place,
        at_least: ArrayLike | None = None,
        *,
        equals: ArrayLike | None = None,
        order: str = "relaxed",
        scope: str | None = None,
    ) -> None:
        """Spins until a flag, which starts at 0, has that value. It reads the earliest write that satisfies it."""
        if (at_least is None) == (equals is None):
            raise TracekitError("a wait takes either at_least or equals")
        self._refuse_in_turns("wait")
        wanted, flags = (at_least, 0) if equals is None else (equals, EXACT)
        self._access(Op.WAIT, place, None, wanted, flags=flags, **_ordering(Op.WAIT, order, scope))

    def fence(self, order: str = "seq_cst", scope: str | None = None) -> None:
        """The order `store` is x86's sfence."""
        if order != "store":
            self._recording.issue(self._lanes(), Op.FENCE, **_ordering(Op.FENCE, order, scope))
        elif self._grid.is_cpu:
            self._recording.issue(self._lanes(), Op.STORE_FENCE)
        else:
            raise TracekitError("only a CPU has a store fence: on a GPU, use order='release'")

    def drain(self) -> None:
        """Each warp waits for its own outstanding accesses, as with AMD's s_waitcnt."""
        self._recording.issue(self._lanes(), Op.DRAIN)

    def barrier(self) -> None:
        """Among the threads of each block, or all CPU threads. In each block, all reach it or none."""
        self._refuse_in_turns("barrier")
        lanes, width = self._lanes(), self._grid.block_threads
        if lanes.mask is not None:
            blocks = lanes.mask.reshape(-1, width)
            if (absent := blocks.any(axis=1, keepdims=True) & ~blocks).any():
                first = int(np.argmax(absent))
                raise TracekitError(
                    f"only {blocks[first // width].sum()} of {width} threads reach this barrier: "
                    f"{self._grid.describe(first % self._grid.size)} does not"
                )
        self._recording.issue(lanes, Op.BARRIER, order=Order.ACQ_REL, scope=None if self._grid.is_cpu else Scope.BLOCK)

    def warp_barrier(self) -> None:
        """Among the lanes of each warp that reach it."""
        self._refuse_in_turns("barrier")
        if self._grid.is_cpu:
            raise TracekitError("CPU threads have no warps: use barrier()")
        self._recording.issue(self._lanes(), Op.WARP_BARRIER, order=Order.ACQ_REL, scope=Scope.BLOCK)

    def work(self, instructions: ArrayLike) -> None:
        """Instructions that touch no memory. A warp takes as many as its busiest lane."""
        count = integers(instructions, "a count of instructions")
        if count.min() < 0 or count.max() >> 32:
            raise TracekitError("a count of instructions runs from 0 to 2**32 - 1")
        self._recording.issue(self._lanes(), Op.WORK, work=count)

    def turns(self) -> AbstractContextManager[None]:
        """One thread after another runs the whole body."""
        return self._recording.nesting.turns()

    @contextmanager
    def lock(self, place: Place, *, scope: str | None = None) -> Iterator[None]:
        """A critical section: an acquiring CAS, the body, and a releasing exchange."""
        with self.turns():
            self.cas(place, order="acquire", scope=scope, role="lock")
            yield
            self.atomic(place, "exchange", order="release", scope=scope, returns=False, role="unlock")

    def _lanes(self) -> Lanes:
        return self._recording.lanes(self._grid, self._mask)

    def _access(self, op: Op, place: Place, size: int | None, value: ArrayLike | None = None, **details: Any) -> None:
        reference = reference_of(place)
        size = reference.extent.size if size is None else whole(size, "an access's size in bytes")
        operand = None if value is None else integers(value, "a flag's values")
        self._recording.issue(self._lanes(), op, reference, size, value=operand, **details)

    def _refuse_in_turns(self, what: str) -> None:
        if self._recording.nesting.in_turns:
            raise TracekitError(f"a {what} cannot be within a lock or a turn, where one thread runs at a time")


def grid_of(threads: Threads) -> Grid:
    if not isinstance(threads, Threads):
        raise TracekitError(f"after= takes what launch() returns, not {type(threads).__name__}")
    return threads._grid


def _ordering(op: Op, order: str, scope: str | None) -> dict[str, Any]:
    code = member(Order, order, "order")
    if code in _NO_SUCH_ORDER[op]:
        allowed = ", ".join(one.label for one in Order if one not in _NO_SUCH_ORDER[op])
        raise TracekitError(f"{op.label} takes no order '{order}': choose from {allowed}")
    return {"order": code, "scope": None if scope is None else member(Scope, scope, "scope")}


def _hints(hint: str | None) -> int:
    return sum({member(Hint, word.strip(), "hint") for word in hint.split("+")}) if hint else 0
