"""Launches start when those before them have ended, and their blocks go to compute units as they fit."""

from typing import Any

from tracekit_replay.jit import inlined, step
from tracekit_replay.schedule.ready import make_ready
from tracekit_replay.schedule.state import Schedule


@step
def dispatch(schedule: Schedule, now: float, overcommit: bool) -> None:
    """Place what fits, in order. With `overcommit`, one more block of each launch goes on even if it does not."""
    control = schedule.control[0]
    previous, index = -1, control.pending
    while index >= 0:
        launch = schedule.launches[index]
        force = overcommit
        while launch.next_block < launch.end_block and _place(schedule, launch, max(now, launch.start), force):
            force = False
        if launch.live_blocks == 0:
            _end_launch(schedule, launch)
        if launch.next_block < launch.end_block:
            previous = index
        elif previous < 0:
            control.pending = launch.next_pending
        else:
            schedule.launches[previous].next_pending = launch.next_pending
        index = launch.next_pending
    control.last_pending = previous


@inlined
def end_block(schedule: Schedule, block: Any, now: float) -> None:
    launch = schedule.launches[block.launch]
    _occupy(schedule.units[launch.device * schedule.control[0].units + block.unit], launch, -1)
    launch.live_blocks -= 1
    if launch.live_blocks == 0:
        _end_launch(schedule, launch)
    dispatch(schedule, now, False)


@inlined
def _place(schedule: Schedule, launch: Any, now: float, force: bool) -> bool:
    control, block = schedule.control[0], schedule.blocks[launch.next_block]
    if block.count == 0:
        launch.next_block += 1
        return True
    per_group = control.units // control.groups
    for turn in range(per_group):
        number = (control.next_unit // control.groups + turn) % per_group * control.groups + block.group
        unit = schedule.units[launch.device * control.units + number]
        if force or control.recorded or unit.blocks == 0 or _fits(control, unit, launch):
            _occupy(unit, launch, 1)
            control.next_unit = number + 1
            block.unit = number
            launch.next_block += 1
            for member in range(block.first, block.first + block.count):
                stream = schedule.members[member]
                cursor = schedule.cursors[stream]
                cursor.unit, cursor.clock = number, max(cursor.clock, now)
                if not cursor.unborn:
                    make_ready(schedule, stream)
            return True
    return False


@inlined
def _fits(control: Any, unit: Any, launch: Any) -> bool:
    return bool(
        unit.blocks < control.blocks
        and unit.threads + launch.threads <= control.threads
        and unit.shared_bytes + launch.shared_bytes <= control.shared_bytes
        and unit.registers + launch.registers <= control.registers
    )


@inlined
def _occupy(unit: Any, launch: Any, blocks: int) -> None:
    unit.blocks += blocks
    unit.threads += blocks * launch.threads
    unit.shared_bytes += blocks * launch.shared_bytes
    unit.registers += blocks * launch.registers


@step
def _end_launch(schedule: Schedule, launch: Any) -> None:
    control = schedule.control[0]
    launch.live_blocks = -1
    launch.end = max(launch.end, launch.start)
    for edge in range(launch.first_successor, launch.end_successor):
        index = schedule.successors[edge]
        successor = schedule.launches[index]
        successor.start = max(successor.start, launch.end + control.launch_ns)
        successor.prerequisites -= 1
        if successor.prerequisites == 0:
            if control.last_pending < 0:
                control.pending = index
            else:
                schedule.launches[control.last_pending].next_pending = index
            control.last_pending = index
