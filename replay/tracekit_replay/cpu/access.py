"""One access to one line, through the caches and the directory."""

from typing import Any

from tracekit_replay.cpu.bandwidth import carry_in, latency_of
from tracekit_replay.cpu.cache import DIRTY, LATE, SHARED, find, locate, put_first, set_of, tag_of
from tracekit_replay.cpu.coherence import (
    earliest_arrival,
    grant_turn,
    has_turn,
    migrates,
    remember_store,
    share_line,
    take_line,
)
from tracekit_replay.cpu.directory import copy_of, find_copy, home_of
from tracekit_replay.cpu.hierarchy import fill
from tracekit_replay.cpu.pipeline import miss_slot, spend, stall
from tracekit_replay.cpu.prefetcher import was_foreseen
from tracekit_replay.cpu.sharing import blame, note_write
from tracekit_replay.cpu.state import DRAM, FAR, L1, L2, PREFETCH, PREFETCHES, SPIN, Cpu, Directory
from tracekit_replay.cpu.streaming import close_buffer_of, reads_ahead
from tracekit_replay.cpu.tally import REFETCHES, count_moment
from tracekit_replay.jit import inlined, step
from tracekit_schemas.vocabulary import Cause


@step
def access(
    cpu: Cpu, directory: Directory, core: Any, plan: Any, line: int, offset: int, end: int, writes: int
) -> tuple[float, int]:
    """Returns when the line arrives and what to charge a wait for it to. The time is 0 if the core has the line."""
    control, tags, l1 = cpu.control[0], cpu.tags, cpu.caches[3 * core.number]
    first = set_of(l1, line)
    slot = find(tags, first, l1.ways, line)
    found = slot if slot >= 0 else locate(tags, cpu.caches[3 * core.number + 1], line)
    held = tags[found] if found >= 0 else 0
    if not held and core.open_buffers:
        if not writes and reads_ahead(control, core, line, offset, end):
            return 0.0, Cause.L1.value
        close_buffer_of(cpu, core, line)
    flags, source, contested, readers_done, owns = held & SHARED, DRAM, 0, 0.0, writes
    if control.tracked and (not held or (writes and flags)):
        flags, source, contested, readers_done, owns = _ask_directory(
            cpu, directory, core, plan, line, offset, end, writes, held
        )
        if source == L1:
            return 0.0, Cause.L1.value
    flags |= DIRTY if owns else 0
    if slot < 0:
        late = LATE if plan.kind == PREFETCH else 0
        source = fill(control, core, plan, cpu.caches, tags, line, flags | late, source)
    else:
        put_first(tags, first, slot, tag_of(line) | flags | held & DIRTY)
        if source == DRAM:
            return _prefetch_arrival(cpu, core, line) if held & LATE else (0.0, Cause.L1.value)
    if source == L2:
        use_l2(control, core, plan)
        return 0.0, Cause.L2.value
    cause = Cause.DRAM.value if source == DRAM else Cause.LINK.value if source == FAR else Cause.L3.value
    latency = latency_of(control, source)
    asked = core.clock - latency if was_foreseen(control, core, line) else core.clock
    carried = carry_in(control, core, cpu.l3_free, source)
    if not contested:
        return max(asked + latency, carried), cause
    contest = directory.contests[contested]
    copy = directory.copies[copy_of(control, directory.copies, contest, core.number)]
    arrives = max(asked + latency, earliest_arrival(control, contest, copy, readers_done, latency), carried)
    grant_turn(control, contest, copy, source, owns, arrives)
    remember_store(copy, plan, offset, end)
    core.met = arrives
    cause = contest.cause if contest.cause and source != DRAM else cause
    if owns and not writes:
        # The store that follows needs this value, and accesses that ran ahead are undone when the line is lost.
        core.shadow = arrives - core.clock
        stall(control, core, plan, cause, arrives + control.l1_latency_ns)
        # An update that has loaded within the turn also stores within it.
        copy.writes_until += control.l1_latency_ns
    return arrives, cause


@inlined
def use_l2(control: Any, core: Any, plan: Any) -> None:
    """The window hides L2's latency, unless an instruction is known to need the value."""
    core.loaded = core.clock + control.l2_latency_ns
    spend(control, core, plan, Cause.L2.value, control.l2_line_ns)


@step
def _ask_directory(
    cpu: Cpu, directory: Directory, core: Any, plan: Any, line: int, offset: int, end: int, writes: int, held: int
) -> tuple[int, int, int, float, int]:
    """The copy's flags, its source, its contest, when its readers are done, and whether it may be written.

    The source is L1 for a line that the caches have lost, while the core's turn with it lasts.
    """
    control = cpu.control[0]
    home = home_of(control, directory.lines, line)
    contest = directory.contests[home.contest]
    copy = directory.copies[find_copy(directory.copies, contest, core.number)]
    if (held or copy.lost) and plan.kind != SPIN and has_turn(control, core, copy, writes):
        if writes and contest.losers:
            note_write(control, directory.writes, contest, core.number, plan.request, offset, end, False)
        remember_store(copy, plan, offset, end)
        return SHARED, DRAM if held else L1, 0, 0.0, writes
    request, migrating = plan.request, migrates(control, copy, plan, offset)
    if contest.flusher:
        cpu.plans[contest.flusher - 1].refetches += 1
        count_moment(control, directory.tallies, REFETCHES, core.clock)
        contest.flusher = 0
    if copy.lost:
        if plan.kind != PREFETCH:
            blame(control, directory.writes, directory.tallies, contest, copy, plan, line, offset, end)
        copy.lost = 0
        contest.losers -= 1
    if migrating:
        request, end = copy.wrote - 1, copy.wrote_end
    copy.wrote = 0
    if not writes and not migrating:
        source, flags = share_line(cpu, core, home, line)
        return flags, source, int(home.contest), 0.0, 0
    source, _, readers_done = take_line(cpu, directory, core, home, line, True)
    contest = directory.contests[home.contest]
    if contest.losers:
        note_write(control, directory.writes, contest, core.number, request, offset, end, True)
    return SHARED if contest.losers else 0, source, int(home.contest), readers_done, 1


@inlined
def _prefetch_arrival(cpu: Cpu, core: Any, line: int) -> tuple[float, int]:
    queue = cpu.queues[3 * core.number + PREFETCHES]
    for position in range(queue.first, queue.first + queue.count):
        miss = cpu.misses[miss_slot(core, PREFETCHES, position)]
        if miss.line == line and miss.done > core.clock:
            return miss.done, miss.cause
    return 0.0, Cause.L1.value
