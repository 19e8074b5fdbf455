"""The threads of a launch, and how the lanes of one instruction become rows."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tracekit_replay.lanes import pack_lanes
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import Array, Events, concat_events, make_events
from tracekit_schemas.vocabulary import Flag

_PACKED_AT_ONCE = 1 << 19


class Rows(NamedTuple):
    events: Events
    iteration: Array  # each row's, as a flat index into the iterations that the enclosing loops are running at once


@dataclass(eq=False)
class Grid:
    """One launch on each of some devices, or all the CPU threads. Its streams are numbered consecutively."""

    name: str
    is_cpu: bool
    devices: tuple[int, ...]
    blocks: int
    block_threads: int
    warp_size: int
    first_stream: int
    launches: tuple[int, ...]
    follows: tuple["Grid", ...] = ()
    ended_by: str | None = None

    @property
    def size(self) -> int:
        return len(self.devices) * self.blocks * self.block_threads

    @property
    def block_warps(self) -> int:
        return -(-self.block_threads // self.warp_size)

    @property
    def warps(self) -> int:
        return len(self.devices) * self.blocks * self.block_warps

    @cached_property
    def device(self) -> Array:
        return _fixed(np.repeat(self.devices, self.size // len(self.devices)))

    @cached_property
    def index(self) -> Array:
        return _fixed(np.tile(np.arange(self.blocks * self.block_threads), len(self.devices)))

    @cached_property
    def block(self) -> Array:
        return _fixed(self.index // self.block_threads)

    @cached_property
    def thread(self) -> Array:
        return _fixed(self.index % self.block_threads)

    @cached_property
    def warp(self) -> Array:
        return _fixed(self.thread // self.warp_size)

    @cached_property
    def lane(self) -> Array:
        return _fixed(self.thread % self.warp_size)

    def begin(self) -> None:
        """Its first instruction ends the launches that it follows."""
        earlier = list(self.follows)
        while earlier:
            grid = earlier.pop()
            grid.ended_by = grid.ended_by or self.name
            earlier += grid.follows
            grid.follows = ()
        self.follows = ()

    def describe(self, position: int) -> str:
        if self.is_cpu:
            return f"thread {position}"
        copy, index = divmod(position, self.blocks * self.block_threads)
        block, thread = divmod(index, self.block_threads)
        device = "" if self.devices == (0,) else f" on device {self.devices[copy]}"
        return f"thread {thread} of block {block}{device}"


class Lanes:
    """The threads that take part in one instruction, in every iteration that is running at once."""

    def __init__(self, grid: Grid, iterations: tuple[int, ...], mask: Array | None) -> None:
        self.grid = grid
        self.shape = (*iterations, grid.size)
        self.mask = None if mask is None or mask.all() else self._spread(mask, "the condition of .where()")
        self.count = int(np.prod(self.shape) if self.mask is None else np.count_nonzero(self.mask))

    @cached_property
    def positions(self) -> Array:
        return np.arange(self.count) if self.mask is None else np.flatnonzero(self.mask)

    def pick(self, values: Array, what: str) -> Array:
        spread = self._spread(values, what)
        return spread.reshape(-1) if self.mask is None else spread[self.mask]

    def describe(self, lane: int) -> str:
        return self.grid.describe(int(self.positions[lane]) % self.grid.size)

    def in_runs(self, request: int, addr: Array, work: Array | None, flags: int) -> Rows:
        """One instruction for each warp, in the fewest rows."""
        grid, width = self.grid, self.grid.warp_size
        if self.mask is None and grid.block_threads % width == 0:
            by_warp = addr.view(np.int64).reshape(-1, width)
            steps = np.diff(by_warp)
            if (steps == steps[:, :1]).all():
                most = 0 if work is None else work.reshape(-1, width).max(axis=1)
                stride, mask = steps[:, 0] if width > 1 else 0, (1 << width) - 1
                return self._placed(
                    make_events(np.arange(len(by_warp)), request, addr[::width], stride, mask, 0, most, flags)
                )
        warp, lane, starts = self._warps()
        first = np.flatnonzero(starts)
        counts = np.zeros(self.count, np.uint32)
        if work is not None:
            counts[first] = np.maximum.reduceat(work, first)
        cuts = [*first[:: _PACKED_AT_ONCE // width], self.count]
        parts = [slice(*ends) for ends in pairwise(cuts)]
        packed = [pack_lanes(warp[at], request, addr[at], lane[at], starts[at], 0, counts[at], flags) for at in parts]
        return self._placed(concat_events(packed))

    def singly(
        self, request: int, addr: Array, value: Array | int, work: Array | None, flags: int, apart: bool
    ) -> Rows:
        """A row for each lane. `apart` makes each an instruction of its own."""
        warp, lane, starts = self._warps()
        marks = flags if apart else np.where(starts, flags, flags | Flag.CONTINUES)
        masks = np.uint64(1) << lane.astype(np.uint64)
        return self._placed(make_events(warp, request, addr, 0, masks, value, 0 if work is None else work, marks))

    def _warps(self) -> tuple[Array, Array, Array]:
        """Each lane's warp, numbered on through the iterations; its number there; and whether it is the first."""
        grid = self.grid
        padded = self.positions
        if spare := -grid.block_threads % grid.warp_size:
            padded = padded + padded // grid.block_threads * spare
        warp = padded // grid.warp_size
        starts = np.ones(self.count, np.bool_)
        starts[1:] = warp[1:] != warp[:-1]
        return warp, padded - warp * grid.warp_size, starts

    def _placed(self, events: Events) -> Rows:
        iteration, warp = np.divmod(events.stream, np.uint32(self.grid.warps))
        return Rows(events._replace(stream=warp + np.uint32(self.grid.first_stream)), iteration)

    def _spread(self, values: Array, what: str) -> Array:
        try:
            return np.broadcast_to(values, self.shape)
        except ValueError:
            raise TracekitError(
                f"{what} has shape {values.shape}: it needs one value, or one for each of the {self.grid.size} threads"
                + (", and a loop's index belongs to that loop" if values.ndim > 1 else "")
            ) from None


def _fixed(indices: Array) -> Array:
    """So that `i += n` in a kernel cannot renumber its threads."""
    indices.flags.writeable = False
    return indices
