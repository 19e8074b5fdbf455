"""A thread's rows, from issue to completion. A row can pause between lines, so that others keep their place in time."""

from typing import Any

import numpy as np

from tracekit_replay.cpu import state
from tracekit_replay.cpu.access import access
from tracekit_replay.cpu.atomics import commit
from tracekit_replay.cpu.fences import end_thread, fence
from tracekit_replay.cpu.hits import run_hits
from tracekit_replay.cpu.lookahead import look_ahead
from tracekit_replay.cpu.pipeline import await_loads, enqueue, retire_misses, spend, stall
from tracekit_replay.cpu.state import ACCESSING, LOADING, LOADS, NEVER, STORES, UNISSUED, Cpu, Directory, Rows, signed
from tracekit_replay.cpu.streaming import flush_line, stream_store
from tracekit_replay.jit import inlined, step
from tracekit_schemas.vocabulary import Cause, Counter, Flag

# A core that has met no other for a while may run ahead of the rest on hits, which saves most turns of the scheduler.
_LEAD_PER_QUIET_NS = 1 / 8
_MAX_LEAD_NS = 100.0
_LOOKAHEAD = 4


@step
def run_rows(
    cpu: Cpu, directory: Directory, thread: Any, rows: Rows, at: int, end: int, last: int, horizon: float, alone: bool
) -> int:
    """Run until `end`, until the clock passes `horizon`, or until the fuel is gone. Returns the first unfinished row.

    The thread ends with row `last`. Unless it is `alone`, it also stops before a row that synchronises.
    """
    control, core = cpu.control[0], cpu.cores[thread.core]
    while at < end:
        if thread.phase == UNISSUED and not core.shadow:
            lead = min(max(horizon - core.met, 0.0) * _LEAD_PER_QUIET_NS, _MAX_LEAD_NS)
            at = run_hits(control, core, cpu.plans, cpu.caches, cpu.tags, rows, at, end, horizon + lead)
            if at == end:
                break
        if at + _LOOKAHEAD < end:
            look_ahead(cpu, directory, core, rows.addr[at + _LOOKAHEAD])
        plan = cpu.plans[rows.request[at]]
        if thread.phase == UNISSUED:
            if plan.synchronises and not alone:
                return at
            _issue(cpu, thread, core, plan, signed(rows.work[at]), signed(rows.flags[at]))
        if not _complete(cpu, directory, thread, core, plan, rows.addr[at], rows.value[at], horizon):
            return at
        thread.phase = UNISSUED
        at += 1
    if at > last:
        end_thread(cpu, core)
    return at


@inlined
def _issue(cpu: Cpu, thread: Any, core: Any, plan: Any, work: int, flags: int) -> None:
    control = cpu.control[0]
    core.instructions += work + 1
    core.stores += plan.writes
    if core.instructions >= core.loads_due:
        retire_misses(cpu, core, LOADS, core.instructions, NEVER, -1)
    if core.stores >= core.stores_due:
        retire_misses(cpu, core, STORES, core.stores, NEVER, -1)
    forwarded = core.clock + control.l1_latency_ns
    hidden = min(core.shadow, min(work, control.window) * control.instruction_ns)
    core.shadow = max(core.shadow - hidden - plan.issue_ns, 0.0) if plan.kind == state.STORE else 0.0
    spend(control, core, plan, Cause.ISSUE.value, work * control.instruction_ns - hidden + plan.issue_ns)
    if flags & Flag.AWAITS_LOADS.value:
        await_loads(cpu, core)
        stall(control, core, plan, Cause.L2.value, core.loaded)
        stall(control, core, plan, Cause.L1.value, forwarded)
    if plan.before or plan.kind == state.LOCKED or plan.kind == state.FAILED_CAS or plan.kind == state.RENDEZVOUS:
        fence(cpu, core, plan, plan.before)
    thread.phase = LOADING if plan.loops else ACCESSING
    thread.bytes_done = thread.attempts = 0


@inlined
def _complete(
    cpu: Cpu, directory: Directory, thread: Any, core: Any, plan: Any, addr: Any, value: Any, horizon: float
) -> bool:
    control = cpu.control[0]
    locked = plan.kind == state.LOCKED or plan.kind == state.FAILED_CAS
    while thread.bytes_done < plan.size or locked:
        if core.clock > horizon or control.fuel <= 0:
            return False
        control.fuel -= 1
        if thread.bytes_done < plan.size:
            _next_line(cpu, directory, thread, core, plan, addr + np.uint64(thread.bytes_done))
        elif thread.phase == LOADING:
            plan.counts[Counter.CAS_LOADS.value] += 1
            thread.phase, thread.bytes_done, thread.seen = ACCESSING, 0, control.stamp
            spend(control, core, plan, Cause.ISSUE.value, plan.issue_ns)
        elif commit(control, directory, thread, core, plan, addr, value):
            break
        else:
            thread.phase, thread.bytes_done = LOADING if plan.reloads else ACCESSING, 0
    if plan.after:
        fence(cpu, core, plan, plan.after)
    return True


@inlined
def _next_line(cpu: Cpu, directory: Directory, thread: Any, core: Any, plan: Any, addr: Any) -> None:
    control, kind = cpu.control[0], plan.kind
    line, offset = signed(addr >> np.uint64(control.line_shift)), signed(addr) & (control.line - 1)
    end = min(offset + plan.size - thread.bytes_done, control.line)
    if thread.bytes_done:
        # A long access stands for a loop, with an instruction per line.
        core.instructions += 1
        core.stores += plan.writes
        spend(control, core, plan, Cause.ISSUE.value, plan.issue_ns)
    thread.bytes_done += end - offset
    if kind == state.STREAMING_STORE:
        stream_store(cpu, directory, core, plan, line, offset, end)
        return
    if kind == state.FLUSH:
        flush_line(cpu, directory, core, plan, line)
        return
    arrives, cause = access(
        cpu, directory, core, plan, line, offset, end, 0 if thread.phase == LOADING else plan.writes
    )
    if arrives <= core.clock:
        return
    if kind == state.SPIN or thread.phase == LOADING:
        stall(control, core, plan, cause, arrives)
    elif kind == state.LOCKED or kind == state.FAILED_CAS:
        thread.cause = cause
        thread.waited += arrives - core.clock
        core.clock = arrives
    else:
        which = LOADS if kind == state.LOAD else STORES if kind == state.STORE else state.PREFETCHES
        enqueue(cpu, core, which, plan.request, cause, line, arrives)
