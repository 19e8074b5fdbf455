"""A thread's rows, from issue to completion. A row can pause between lines, so that others keep their place in time.

Most rows of most traces are plain accesses that the core's own caches serve, and `_run_hits` is the short way for them.
"""

from tracekit_replay.compiled.decorators import inlined, internal
from tracekit_replay.compiled.host_prefetch import prefetch
from tracekit_replay.compiled.integers import signed, unsigned
from tracekit_replay.compiled.rows import Rows, row_at
from tracekit_replay.machines.lowering.steps import Access
from tracekit_replay.timing.cpu import cache, state
from tracekit_replay.timing.cpu.access import access
from tracekit_replay.timing.cpu.atomics import commit
from tracekit_replay.timing.cpu.cache import DIRTY, LATE, SHARED
from tracekit_replay.timing.cpu.chains import address_known, hit_back, note_arriving, note_link, note_read
from tracekit_replay.timing.cpu.directory import first_slot
from tracekit_replay.timing.cpu.fences import end_thread, fence, flush_line, stream_store
from tracekit_replay.timing.cpu.orders import issue_ordered, note_release
from tracekit_replay.timing.cpu.pipeline import (
    already_run,
    await_line,
    await_loads,
    charge,
    enqueue,
    load_from_l2,
    retire_misses,
    run_ahead,
    spend,
    stall,
)
from tracekit_replay.timing.cpu.state import ACCESSING, LOADING, NEVER, UNISSUED, Core, Cpu, CpuRequest, CpuThread
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Cause, Counter, Flag

# A core that has met no other for a while may run ahead of the rest on hits, which saves most turns of the scheduler.
_LEAD_PER_QUIET_NS = 1 / 8
_MAX_LEAD_NS = 100.0
_LOOKAHEAD = 4
_HUGE_PAGE = 2 << 20


@internal
def run_rows(cpu: Cpu, thread: CpuThread, rows: Rows, at: int, end: int, last: int, horizon: float, alone: bool) -> int:
    """Run until `end`, until the clock passes `horizon`, or until the tables are full. Returns the first row left.

    The thread ends with row `last`. Unless it is `alone`, it also stops before a row that synchronises.
    """
    core = cpu.cores[thread.core]
    while at < end:
        if thread.phase == UNISSUED and not core.shadow:
            lead = min(max(horizon - core.met, 0.0) * _LEAD_PER_QUIET_NS, _MAX_LEAD_NS)
            # The loop is compiled for each case, since the plain one then has registers for all that it needs.
            if cpu.spec.chained:
                at = _run_hits(cpu, thread, core, rows, at, end, horizon + lead, True)
            else:
                at = _run_hits(cpu, thread, core, rows, at, end, horizon + lead, False)
            if at == end:
                break
        if at + _LOOKAHEAD < end:
            _warm_line(cpu, core, row_at(rows, at + _LOOKAHEAD).addr)
        row = row_at(rows, at)
        request = cpu.requests[row.request]
        if thread.phase == UNISSUED:
            if request.synchronises and not alone:
                return at
            if cpu.spec.chained:
                thread.ready = address_known(thread, signed(row.depends))
                # What leads up to an access is taken to need what its address needs, and so cannot have run earlier.
                core.shadow = min(core.shadow, max(core.clock - thread.ready, 0.0))
            _issue(cpu, thread, core, request, signed(row.work), row.cycles, signed(row.flags))
            if request.kind == state.UPDATE:
                await_line(cpu, core, signed(row.addr >> unsigned(cpu.spec.line_shift)))
        if not _complete(cpu, thread, core, request, row.addr, row.value, horizon):
            return at
        if cpu.spec.chained and request.reads:
            note_read(thread, max(thread.value_back, core.clock))
        thread.phase = UNISSUED
        at += 1
    if at > last:
        end_thread(cpu, core)
    return at


@inlined
def _issue(cpu: Cpu, thread: CpuThread, core: Core, request: CpuRequest, work: int, cycles: int, flags: int) -> None:
    spec = cpu.spec
    if flags & Flag.MISPREDICTED:
        # A branch that is hard to guess tests data, and all that ran ahead of it is undone.
        await_loads(cpu, core)
        core.shadow = 0.0
        spend(cpu, core, request, Cause.BRANCH.value, spec.mispredict_ns)
    busy = max(work * spec.instruction_ns, cycles * spec.cycle_ns - request.issue_ns)
    busy -= already_run(core, work, busy) if core.shadow else 0.0
    core.instructions += work + 1
    core.stores += request.writes
    if core.instructions >= core.loads_due:
        retire_misses(cpu, core, state.LOADS, core.instructions, NEVER, state.NOBODY)
    if core.stores >= core.stores_due:
        retire_misses(cpu, core, state.STORES, core.stores, NEVER, state.NOBODY)
    forwarded = core.clock + spec.l1_latency_ns
    core.shadow = max(core.shadow - request.issue_ns, 0.0)
    spend(cpu, core, request, Cause.ISSUE.value, busy + request.issue_ns)
    if flags & Flag.AWAITS_LOADS:
        await_loads(cpu, core)
        stall(cpu, core, request, Cause.L2.value, core.loaded)
        stall(cpu, core, request, Cause.L1.value, forwarded)
    if flags & (Flag.FAULTS | Flag.FAULTS_HUGE) and spec.page_fault_ns:
        await_loads(cpu, core)
        clearing = (_HUGE_PAGE >> spec.line_shift) * spec.core_streaming_line_ns if flags & Flag.FAULTS_HUGE else 0.0
        spend(cpu, core, request, Cause.SYSTEM.value, spec.page_fault_ns + clearing)
    if request.spawns:
        spend(cpu, core, request, Cause.SYSTEM.value, spec.spawn_ns)
    if request.before:
        fence(cpu, core, request, request.before)
    if request.orders:
        issue_ordered(cpu, core, request)
    thread.phase = LOADING if request.loops else ACCESSING
    thread.bytes_done = thread.attempts = thread.failures = 0
    thread.cleared, thread.value_back = False, 0.0


@inlined
def _complete(
    cpu: Cpu, thread: CpuThread, core: Core, request: CpuRequest, addr: int, value: int, horizon: float
) -> bool:
    """False if it must pause."""
    progress = cpu.progress
    while thread.bytes_done < request.size or request.kind == state.UPDATE:
        if core.clock > horizon or progress.capacity <= 0:
            return False
        progress.capacity -= 1
        if thread.bytes_done < request.size:
            _next_line(cpu, thread, core, request, addr + unsigned(thread.bytes_done))
        elif request.takes_lock and not thread.cleared:
            thread.at_lock = True
            return False
        elif thread.phase == LOADING:
            request.counts[Counter.CAS_LOADS.value] += 1
            thread.phase, thread.bytes_done, thread.seen = ACCESSING, 0, progress.stamp
            spend(cpu, core, request, Cause.ISSUE.value, request.issue_ns)
        elif commit(cpu, thread, core, request, addr, value):
            break
        else:
            thread.phase, thread.bytes_done = LOADING if request.reloads else ACCESSING, 0
    if request.orders & Access.RELEASE and request.kind == state.STORE:
        note_release(cpu, core)
    if request.after:
        fence(cpu, core, request, request.after)
    return True


@inlined
def _next_line(cpu: Cpu, thread: CpuThread, core: Core, request: CpuRequest, addr: int) -> None:
    spec, kind = cpu.spec, request.kind
    line, offset = signed(addr >> unsigned(spec.line_shift)), signed(addr) & (spec.line - 1)
    end = min(offset + request.size - thread.bytes_done, spec.line)
    if thread.bytes_done:
        # A long access stands for a loop, with an instruction per line.
        core.instructions += 1
        core.stores += request.writes
        spend(cpu, core, request, Cause.ISSUE.value, request.issue_ns)
    thread.bytes_done += end - offset
    if kind == state.STREAMING_STORE:
        return stream_store(cpu, core, request, line, offset, end)
    if kind == state.FLUSH:
        return flush_line(cpu, core, request, line)
    core.ready = thread.ready
    arrives, cause = access(cpu, core, request, line, offset, end, request.writes and thread.phase != LOADING)
    if spec.chained and (kind == state.LOAD or kind == state.SPIN):
        thread.value_back = max(arrives, hit_back(cpu, core, line, max(core.clock, thread.ready), cause == Cause.L2))
        if arrives > core.clock:
            note_arriving(core, line, arrives)
        elif thread.ready > core.clock:
            note_link(cpu, core, request, cause, thread.value_back)
    if arrives <= core.clock:
        return
    if kind == state.SPIN or thread.phase == LOADING:
        if kind == state.SPIN and not thread.held_up:  # the core guesses that the wait is over
            run_ahead(cpu, core, arrives - core.clock)
        stall(cpu, core, request, cause, arrives)
    elif kind == state.UPDATE:
        thread.waited += arrives - core.clock
        thread.wait_cause, core.clock = cause, arrives
    else:
        which = state.LOADS if kind == state.LOAD else state.STORES if kind == state.STORE else state.PREFETCHES
        enqueue(cpu, core, which, request.number, cause, line, arrives)


@inlined
def _run_hits(
    cpu: Cpu, thread: CpuThread, core: Core, rows: Rows, at: int, end: int, horizon: float, chained: bool
) -> int:
    """Returns the first row that needs more than a hit in L1 or L2, or that would issue after `horizon`."""
    # What the loop reads is kept in variables, since each store to a tag could otherwise have changed it.
    spec, requests, tags, weight, l1 = cpu.spec, cpu.requests, cpu.tags, cpu.progress.weight, core.l1
    line_bytes, shift = spec.line, unsigned(spec.line_shift)
    clock, instructions, stores = core.clock, core.instructions, core.stores
    instruction_ns, ways = spec.instruction_ns, l1.ways
    following = cache.set_of(l1, signed(row_at(rows, at).addr >> shift))
    while at < end:
        # The next row's set is worked out before the branches below, which the host often mispredicts.
        first, following = following, cache.set_of(l1, signed(row_at(rows, min(at + 1, end - 1)).addr >> shift))
        row = row_at(rows, at)
        request, addr, work = requests[row.request], row.addr, signed(row.work)
        writes, issue_ns = request.writes, work * instruction_ns + request.issue_ns
        if chained:
            issue_ns = max(issue_ns, row.cycles * spec.cycle_ns)
        if (signed(addr) & (line_bytes - 1)) + request.fast_size > line_bytes or row.flags:
            break
        if (
            instructions + work + 1 >= core.loads_due
            or stores + writes >= core.stores_due
            or clock + issue_ns > horizon
        ):
            break
        line = signed(addr >> shift)
        blocking, dirty = (LATE | SHARED, DIRTY) if writes else (LATE, 0)
        entry = cache.use(tags, first, ways, line)
        in_l1 = cache.holds(entry, line)
        if in_l1:
            tags[unsigned(first)] = entry if entry & blocking else entry | dirty
            if entry & blocking:
                break
            clock += issue_ns
        else:
            moved = _move_up(request, core, tags, line, entry, blocking)
            if not moved:
                cache.put_last(tags, first, first + ways - 1, entry)
                break
            tags[unsigned(first)] = (moved & ~DIRTY) | dirty
            core.clock = clock + issue_ns
            load_from_l2(cpu, core, request)
            clock = core.clock
        charge(request, Cause.ISSUE.value, issue_ns, weight)
        instructions += work + 1
        stores += writes
        at += 1
        if chained and not writes:
            ready = address_known(thread, signed(row.depends))
            back = hit_back(cpu, core, line, max(clock, ready), not in_l1)
            note_read(thread, back)
            if ready > clock:
                core.instructions = instructions
                note_link(cpu, core, request, Cause.L1.value if in_l1 else Cause.L2.value, back)
    core.clock, core.instructions, core.stores = clock, instructions, stores
    return at


@inlined
def _move_up(request: CpuRequest, core: Core, tags: Array, line: int, victim: int, blocking: int) -> int:
    """Returns the line's entry in L2, if that has both the line and any dirty victim. Otherwise it changes nothing."""
    first = cache.set_of(core.l2, line)
    slot = cache.find(tags, first, core.l2.ways, line)
    if slot < 0 or tags[slot] & blocking:
        return 0
    entry = signed(tags[unsigned(slot)])
    if victim & DIRTY:
        kept = cache.locate(tags, core.l2, cache.line_of(victim))
        if kept < 0:
            return 0
        tags[kept] = victim & ~LATE
        request.counts[Counter.L1_DIRTY_EVICTIONS.value] += 1
    cache.put_first(tags, first, slot, entry)
    request.counts[Counter.L1_MISSES.value] += 1
    return entry


@inlined
def _warm_line(cpu: Cpu, core: Core, addr: int) -> None:
    """Fetch into the host's own caches what a later row will need. It changes no result."""
    line = signed(addr >> unsigned(cpu.spec.line_shift))
    first = cache.set_of(core.l3, line)
    prefetch(cpu.tags, first)
    prefetch(cpu.tags, first + core.l3.ways - 1)
    if cpu.spec.tracked:
        prefetch(cpu.lines, first_slot(cpu.lines, line))
