"""Carries out what the host has queued, under one schedule. All that is free to run takes turns."""

import mmap
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tracekit.interpreter.core.grid import STILL_ROUNDS
from tracekit.interpreter.core.state import Status
from tracekit.interpreter.faults import Fault
from tracekit.interpreter.memory import Allocation, DeviceMemory
from tracekit.interpreter.running import Plan, Running, Schedule
from tracekit.interpreter.services import serve
from tracekit.interpreter.tasks import Copy, Fill, Free
from tracekit.interpreter.track import Track
from tracekit.lifting.cuda_dump.host_order import Operation
from tracekit_replay.progress import Advance, stage
from tracekit_schemas.events import Array

# Turns with no news, after which warps that count their polls are taken to wait for ever; or to be worth leaving.
PATIENCE, A_MOMENT = 1 << 22, 1 << 12


@dataclass(eq=False)
class Pending:
    operation: Operation
    work: Plan | Copy | Fill | Free


class Execution:
    def __init__(
        self, memory: DeviceMemory, schedule: Schedule, track: Track, output: Callable[[bytes], object] | None
    ) -> None:
        """With no `output` it is a rehearsal, on a copy of memory, that the program sees nothing of."""
        self.queued: dict[Operation, Pending] = {}  # those that have not ended
        self.running: dict[Operation, Running] = {}
        self.lane_instructions = 0
        self._memory, self._schedule, self._track, self._output = memory, schedule, track, output
        self._contents = memory.bytes if output else memory.private_copy()
        self._detached: set[Allocation] = set()

    def add(self, pending: Iterable[Pending]) -> None:
        self.queued |= {one.operation: one for one in pending}

    def run(self, patience: int, between: Callable[[], None]) -> None:
        """Until all has ended, or only waits."""
        description = "running kernels" if self._output else "running kernels in another order"
        with stage(description, self._groups_left()) as advance:
            self._run(patience, between, advance)

    def _groups_left(self) -> int:
        planned = sum(one.work.groups for one in self.queued.values() if isinstance(one.work, Plan))
        return planned - sum(int(running.grid.ended) for running in self.running.values())

    def _run(self, patience: int, between: Callable[[], None], advance: Advance) -> None:
        has_news = True
        while self.queued:
            for running in self.running.values() if has_news else ():
                running.grid.idle_turns = running.grid.still_rounds = 0
            ready = [one for one in self.queued.values() if self.queued.keys().isdisjoint(one.operation.after)]
            ready = [one for one in ready if not self._is_stalled(one, patience)]
            if not ready:
                return
            has_news = False
            for one in reversed(ready) if self._schedule.backwards else ready:
                between()
                has_news |= self._go_on(one, advance)

    def _is_stalled(self, one: Pending, patience: int) -> bool:
        if (running := self.running.get(one.operation)) is None:
            return False
        grid = running.grid
        return bool(grid.still_rounds >= STILL_ROUNDS or grid.idle_turns >= max(patience, STILL_ROUNDS * grid.listed))

    def _go_on(self, one: Pending, advance: Advance) -> bool:
        """Whether anything happened."""
        if isinstance(one.work, Plan):
            if not (running := self.running.get(one.operation)):
                running = Running(
                    one.work, self._schedule, self._memory, self._contents, self._track.out, self._track.quota
                )
                self.running[one.operation] = running
            news, ended = running.grid.news, running.grid.ended
            while (status := running.run()) == Status.SERVICE:
                serve(running, self._memory, self._output)
            advance(int(running.grid.ended - ended))
            if status == Status.FULL:
                self._track.drain()
            if status != Status.DONE:
                return bool(running.grid.news != news)
            self.lane_instructions += int(self.running.pop(one.operation).grid.lanes_executed)
        elif not isinstance(one.work, Free):
            self._transfer(one.work)
            self._track.transferred(one.operation)
        elif self._output:
            self._memory.release(one.work.address)
        del self.queued[one.operation]
        return True

    def _transfer(self, task: Copy | Fill) -> None:
        if not (task.width and task.rows) or not (self._output or isinstance(task.target, int)):
            return
        target = self._rows(task.target, task, task.target_pitch)
        if isinstance(task, Copy):
            target[:] = self._rows(task.source, task, task.source_pitch)
        else:
            for place, byte in enumerate(task.pattern):
                target[:, place :: len(task.pattern)] = byte

    def _rows(self, side: int | bytes | bytearray | memoryview, task: Copy | Fill, pitch: int) -> Array:
        size = (task.rows - 1) * (pitch or task.width) + task.width
        whole = (
            self._contents[self._memory.place(side, size)]
            if isinstance(side, int)
            else np.frombuffer(side, np.uint8, size)
        )
        return as_strided(whole, (task.rows, task.width), (pitch or task.width, 1))

    def detach(self) -> None:
        """Makes a rehearsal's memory all its own, so that it can go on after the real one has changed."""
        for one in set(self._memory.live) - self._detached:
            self._contents[one.place : one.place + one.size : mmap.PAGESIZE] |= 0
            self._detached.add(one)

    def deadlock(self) -> Fault:
        return Fault(f"deadlock: {'; '.join(dict.fromkeys(running.waiting() for running in self.running.values()))}")
