"""Row order within loops and turns.

A loop's body runs once for many iterations, and a critical section once for all threads. Each holds its rows back,
and hands them to what encloses it in the order in which they would really run.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from tracekit.emulator.grid import LoopRows
from tracekit.emulator.mistakes import LocatedError
from tracekit_replay.progress import stage
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import Array, Events, concat_events

HELD_ROWS = 1 << 19
LANES_AT_ONCE = 1 << 19


@dataclass
class _Level:
    iterations: int | None  # how many run at once; None for turns
    held: list[LoopRows] = field(default_factory=list)


class Nesting:
    def __init__(self, deliver: Callable[[Events], None]) -> None:
        self._deliver = deliver
        self._levels: list[_Level] = []
        self._weight = 0
        self._abandoned: str | None = None
        self.locks_held = 0

    @property
    def iterations(self) -> tuple[int, ...]:
        """The leading axes of an instruction's arrays: the innermost loop's comes first."""
        return tuple(level.iterations for level in reversed(self._levels) if level.iterations)

    @property
    def in_turns(self) -> bool:
        return any(level.iterations is None for level in self._levels)

    def add(self, rows: LoopRows) -> None:
        self._weight += rows.events.rows
        self._pass_on(rows)

    def expect(self, warps: int) -> None:
        """An instruction that is masked off now may have a row for each warp in later iterations."""
        self._weight += warps * math.prod(self.iterations)

    def loop(self, steps: range, threads: int, place: str) -> Iterator[Array]:
        """The first iteration runs alone, to learn how many fit in memory."""
        outer = self.iterations
        widest = max(1, LANES_AT_ONCE // (threads * math.prod(outer)))
        count = 1
        with stage(f"the loop at {place}", len(steps)) as advance:
            while part := steps[:count]:
                steps, before = steps[count:], self._weight
                level = _Level(len(part))
                self._levels.append(level)
                try:
                    yield np.arange(part.start, part.stop, part.step).reshape(-1, *[1] * (len(outer) + 1))
                except GeneratorExit:
                    self._abandoned = place
                    raise
                self._close(level, math.prod(outer))
                advance(len(part))
                count = min(widest, max(1, 2 * HELD_ROWS * len(part) // max(1, self._weight - before)))

    @contextmanager
    def turns(self) -> Iterator[None]:
        if self.in_turns:
            yield
            return
        level = _Level(None)
        self._levels.append(level)
        yield
        if self.locks_held:
            raise TracekitError("each lock that a turn takes must be released in that turn, and no other")
        self._close(level, 1)

    def check_closed(self) -> None:
        if self._abandoned:
            raise LocatedError(
                f"{self._abandoned}: this loop was left early, but its iterations run together: use .where() instead"
            )

    def _close(self, level: _Level, outer_iterations: int) -> None:
        self.check_closed()
        if self._levels.pop() is not level:
            raise TracekitError("loops and turns must end in the reverse of the order in which they began")
        if not level.held:
            return
        events = concat_events([rows.events for rows in level.held])
        iteration = np.concatenate([rows.iteration for rows in level.held])
        level.held.clear()
        if level.iterations is None:
            order = np.lexsort((events.mask, events.stream))
        else:
            own, iteration = np.divmod(iteration, np.uint32(outer_iterations))
            order = np.argsort(own, kind="stable")
        self._pass_on(LoopRows(events.take(order), iteration[order]))

    def _pass_on(self, rows: LoopRows) -> None:
        # A lone iteration is in order already, so a loop over a large launch holds nothing.
        for level in reversed(self._levels):
            if level.iterations != 1:
                level.held.append(rows)
                return
        self._deliver(rows.events)
