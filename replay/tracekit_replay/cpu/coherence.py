"""MOESI between the cores' caches, and the turns that cores take with a contested line.

The caches change as soon as a core asks for a line, but in time the line passes from core to core in the order of
asking, and each keeps it for a short while. Until its turn ends, a core is served even if the caches say that it has
lost the line. That is also how its store buffer gathers stores while the line is on its way.
"""

from typing import Any

from tracekit_replay.cpu.cache import DIRTY, SHARED, locate
from tracekit_replay.cpu.directory import bit_of, contest_of, copy_of, next_holder
from tracekit_replay.cpu.hierarchy import drop_private, drop_shared
from tracekit_replay.cpu.state import DRAM, FAR, LOAD, NEAR, STORE, Cpu, Directory, signed
from tracekit_replay.jit import inlined, step

# A transfer is three messages: request, probe and data. A request that waits in line has the first behind it.
_QUEUED_SHARE = 2 / 3


@step
def share_line(cpu: Cpu, core: Any, home: Any, line: int) -> tuple[int, int]:
    """For a read that missed. Returns who supplies the line if L3 does not, and the flags of the new copy."""
    mine, owner, source = bit_of(core.number), signed(home.owner), DRAM
    alone = home.holders == 0 or (home.holders == mine and cpu.control[0].used_cores <= 64)
    home.holders |= mine
    if alone:
        home.owner = core.number
        return source, SHARED if home.contest else 0
    if owner >= 0 and owner != core.number:
        near, held = cpu.cores[owner].group == core.group, 0
        for level in range(2 if near else 3):
            slot = locate(cpu.tags, cpu.caches[3 * owner + level], line)
            if slot >= 0:
                cpu.tags[slot] |= SHARED
                held |= cpu.tags[slot]
        if not held & DIRTY:
            home.owner = -1
        elif near:
            source = NEAR
        elif locate(cpu.tags, cpu.caches[3 * core.number + 2], line) < 0:
            source = FAR
    return source, SHARED


@step
def take_line(
    cpu: Cpu, directory: Directory, core: Any, home: Any, line: int, by_write: bool
) -> tuple[int, int, float]:
    """Drop every other core's copy. Returns the farthest that had one, their flags, and when their turns end."""
    control, source, held, free = cpu.control[0], DRAM, 0, 0.0
    other = next_holder(control, home.holders, -1)
    while other >= 0:
        if other != core.number:
            far = cpu.cores[other].group != core.group
            private = drop_private(cpu.caches, cpu.tags, other, line)
            dropped = private | drop_shared(cpu.caches, cpu.tags, other, line) if far else private
            if dropped:
                source, held = max(source, FAR if far else NEAR), held | dropped
            if private and by_write:
                contest = contest_of(control, directory.contests, home)
                copy = directory.copies[copy_of(control, directory.copies, contest, other)]
                contest.losers += 1
                copy.lost, contest.unbroken, free = control.stamp + 1, 0, max(free, copy.reads_until)
        other = next_holder(control, home.holders, other)
    home.holders, home.owner = bit_of(core.number), core.number
    return source, held, free


@inlined
def has_turn(control: Any, core: Any, copy: Any, writes: int) -> bool:
    """A locked operation that began within the turn hands its value on to the load that follows it."""
    until = copy.writes_until if writes else copy.reads_until
    if not writes and copy.writes_until == until and core.locked_at < until:
        until = max(until, core.locked_at + control.locked_ns + control.l1_latency_ns)
    return bool(control.by_clock and core.clock < until)


@inlined
def migrates(control: Any, copy: Any, plan: Any, offset: int) -> bool:
    """A load of what the core stored in its last turn starts another update, so it asks for the line to write."""
    return bool(control.by_clock and plan.kind == LOAD and copy.lost and copy.wrote and copy.wrote_offset == offset)


@inlined
def remember_store(copy: Any, plan: Any, offset: int, end: int) -> None:
    if plan.kind == STORE:
        copy.wrote, copy.wrote_offset, copy.wrote_end = plan.request + 1, offset, end


@inlined
def earliest_arrival(control: Any, contest: Any, copy: Any, readers_done: float, latency: float) -> float:
    """In the recorded order clocks are not in step, so a core follows only itself."""
    if not control.by_clock:
        return float(copy.arrived + latency)
    return float(max(copy.arrived + latency, max(contest.written_until, readers_done) + _QUEUED_SHARE * latency))


@inlined
def grant_turn(control: Any, contest: Any, copy: Any, source: int, writes: int, arrives: float) -> None:
    copy.arrived = arrives
    copy.reads_until = arrives + (control.far_hold_ns if source == FAR else control.hold_ns)
    if writes:
        contest.written_until = copy.writes_until = copy.reads_until
