"""A warp's instruction, phase by phase. A function that returns a float returns when the warp goes on.

Nothing waits for a store, or for an atomic that returns nothing, until the buffers on its way are full. Then it holds
up its warp, and only so many warps of a unit can be in line. They keep their places, as the scheduler favours older
warps, so the rest starve and run afterwards.
"""

from tracekit_replay.compiled.decorators import inlined, internal
from tracekit_replay.compiled.integers import signed
from tracekit_replay.compiled.records import Records
from tracekit_replay.machines.lowering.steps import Access
from tracekit_replay.schedule.packing import Row
from tracekit_replay.schedule.state import Cursor
from tracekit_replay.timing.gpu import state
from tracekit_replay.timing.gpu.atomics import count_recorded, group_lanes, touch_groups
from tracekit_replay.timing.gpu.cas_loops import begin_loop, end_round, read_again, settle_round
from tracekit_replay.timing.gpu.coalesce import coalesce, conflict_cycles
from tracekit_replay.timing.gpu.copies import run_for_agent
from tracekit_replay.timing.gpu.fences import is_jammed, take_steps
from tracekit_replay.timing.gpu.l1 import send_lines
from tracekit_replay.timing.gpu.ledger import charge, close_account
from tracekit_replay.timing.gpu.polls import end_of_spin
from tracekit_replay.timing.gpu.quads import quad_cycles
from tracekit_replay.timing.gpu.state import ATOMIC, CAS, CAUSES, LOAD, PREFETCH, STORE, ComputeUnit, Gpu, Warp
from tracekit_replay.timing.gpu.transaction import count, occupy, slot_of
from tracekit_schemas.vocabulary import MOST_SLOW_WORK, TILE_SHIFT, Cause, Counter, Flag, Space

_FEW_RUNS = 4  # more runs of lanes than this in one instruction, and their addresses follow no stride
_PIPELINES = 4  # of each kind in a unit, of which a warp has one
_RETRY_NS = 1000.0  # until a warp that found every CAS loop in use asks again


@inlined
def begin_warp(gpu: Gpu, warp: Warp) -> None:
    """Site sets are reused, so that their memory follows the warps that are live at once."""
    warp.site_set = gpu.spare_site_sets[gpu.pools.site_sets]
    gpu.pools.site_sets += 1
    _forget_sites(gpu, warp)


@inlined
def lead_up(gpu: Gpu, warp: Warp, row: Row, runs: int, clock: float) -> float:
    """Wait for the loads that the instruction uses, and run the other instructions ahead of it.

    Coming back to a site means a loop. Where the trace is blind to them, a loop is taken to need the last round's
    loads, and to cost a few instructions of counting and addressing; so does working out scattered addresses.
    """
    spec, request = gpu.spec, gpu.requests[row.request]
    if not request.posted:
        _leave_line(gpu, warp)
    loops = request.site != 0 and _comes_back(gpu, warp, request.site)
    uses_loads = (row.flags & Flag.AWAITS_LOADS) != 0 or (loops and not spec.has_dependencies)
    if uses_loads or request.awaits or warp.load_bytes >= spec.lane_load_bytes:
        clock = _await_loads(gpu, warp, clock)
    if 0 < row.depends <= 8 and warp.shared_reads >> (row.depends - 1) & 1:
        charge(gpu.ledger, warp, slot_of(signed(row.request), Cause.L1), warp.shared_done - clock)
        clock = max(clock, warp.shared_done)
    warp.work = row.work
    if not (spec.counts_work or row.work):
        warp.work = (spec.loop_instructions if loops else 0) + (spec.scatter_instructions if runs > _FEW_RUNS else 0)
    working = warp.work * spec.instruction_ns
    if row.cycles:
        specials, tiles = _slow_work(gpu, row)
        working = max(working, _PIPELINES * max(specials, tiles))
    charge(gpu.ledger, warp, slot_of(signed(row.request), Cause.ISSUE), working)
    return clock + working


@inlined
def execute(gpu: Gpu, warp: Warp, rows: Records[Row], cursor: Cursor) -> tuple[float, float]:
    """Go through the phases from ISSUE on, until one takes time. Also returns when others see the result."""
    txn, who = gpu.txn, signed(rows[cursor.at].request)
    request, unit = gpu.requests[who], gpu.units[txn.unit]
    clock = visible = issued = txn.now
    if warp.phase == state.ISSUE:
        starves = request.posted and not warp.blocked and unit.blocked_warps >= gpu.spec.blocked_warps
        if starves and unit.unblocked > clock:
            charge(gpu.ledger, warp, unit.blocking_slot, unit.unblocked - clock)
            return unit.unblocked, visible
        if request.loop:
            warp.loop = begin_loop(gpu, rows, cursor)
            if not warp.loop:
                return clock + _RETRY_NS, visible
        issued = max(unit.issue.free, txn.now)
        occupy(txn, unit.issue, (warp.work + 1) * gpu.spec.issue_ns)
        if rows[cursor.at].cycles:
            issued = max(issued, _use_slow_pipelines(gpu, unit, rows[cursor.at]))
        warp.phase = state.RELOAD if warp.loop else state.STEPS_BEFORE
    if warp.loop:
        txn.repeat = gpu.loops[warp.loop].repeat

    if warp.phase == state.RELOAD:
        if not request.before:  # otherwise most of a round lies between the load and the CAS
            read_again(gpu, signed(warp.loop))
        clock = visible = _loop_access(gpu, warp, who, LOAD)
        warp.phase = state.STEPS_BEFORE
    if warp.phase == state.STEPS_BEFORE and clock == txn.now:
        if warp.loop:
            txn.repeat = settle_round(gpu, signed(warp.loop))
        if request.before:
            clock = visible = take_steps(gpu, warp, who, request.before)
        warp.phase = state.MAKE_ACCESS
    if warp.phase == state.MAKE_ACCESS and clock == txn.now:
        if warp.loop:
            clock = visible = _loop_access(gpu, warp, who, CAS)
        elif request.agent:
            clock, visible = run_for_agent(gpu, warp, rows, cursor)
        elif request.size:
            clock, visible = _make_access(gpu, warp, rows, cursor)
        elif request.is_barrier:
            issued = max(issued, txn.now + occupy(txn, unit.barriers, gpu.spec.barrier_warp_ns)) + gpu.spec.barrier_ns
        warp.phase = state.STEPS_AFTER if request.after else state.DONE
    if warp.phase == state.STEPS_AFTER and clock == txn.now:
        clock = visible = take_steps(gpu, warp, who, request.after)
        warp.phase = state.DONE

    if warp.phase == state.DONE and warp.loop:
        if end_round(gpu, signed(warp.loop), is_jammed(gpu)):
            warp.phase = state.RELOAD if request.access & Access.RELOADS else state.STEPS_BEFORE
        else:
            warp.loop = 0
    charge(gpu.ledger, warp, slot_of(who, Cause.ISSUE), issued - clock)
    return max(clock, issued), visible


@internal
def end_warp(gpu: Gpu, warp: Warp, clock: float) -> float:
    """A warp ends once its loads are back. Its stores hold up only the end of the launch."""
    _leave_line(gpu, warp)
    clock = _await_loads(gpu, warp, clock)
    charge(gpu.ledger, warp, signed(warp.stores_slot), warp.stores_done - clock)
    close_account(gpu.ledger, warp)
    gpu.pools.site_sets -= 1
    gpu.spare_site_sets[gpu.pools.site_sets] = warp.site_set
    return clock


@inlined
def _make_access(gpu: Gpu, warp: Warp, rows: Records[Row], cursor: Cursor) -> tuple[float, float]:
    """Any access but a CAS loop. Also returns when it is complete."""
    spec, ledger, now, who = gpu.spec, gpu.ledger, gpu.txn.now, signed(rows[cursor.at].request)
    request, conflicts, unit = gpu.requests[who], 0, gpu.units[gpu.txn.unit]
    if unit.l1.free <= now:
        unit.l1_idle, unit.conflict_ns = unit.l1.busy, 0.0
    if request.kind in (ATOMIC, CAS):
        group_lanes(gpu, rows, cursor, 0)
        conflicts = touch_groups(gpu, 0)
        if request.kind == CAS:
            count_recorded(gpu, rows, cursor)
    else:
        coalesce(gpu, rows, cursor)
        if spec.l1_takes_quads and request.space == Space.GLOBAL:
            conflicts = quad_cycles(gpu, rows, cursor)
    if request.space == Space.SHARED or (request.kind == LOAD and spec.l1_bank_conflicts and cursor.span == 1):
        cycles, fewest = conflict_cycles(gpu, rows, cursor)
        conflicts = max(conflicts, cycles)
        if request.space == Space.SHARED:
            count(gpu, who, Counter.SHARED_CYCLES, conflicts)
            count(gpu, who, Counter.SHARED_BANK_CONFLICTS, cycles - fewest)
            if cycles > fewest:
                unit.conflict_ns += (cycles - fewest) * spec.l1_cycle_ns
                unit.conflict_slot = slot_of(who, Cause.L1)
    entry, longest, done, slot = send_lines(gpu, request.kind, who, conflicts)
    # Where bank conflicts are most of the pipeline's queue, they pay for the wait of whatever is behind them.
    queued = unit.conflict_slot if 2 * unit.conflict_ns > unit.l1.busy - unit.l1_idle else slot_of(who, Cause.L1)
    if slot == slot_of(who, Cause.L1):
        slot = queued
    if request.returns:
        warp.shared_reads = (warp.shared_reads << 1 | (request.space == Space.SHARED)) & 0xFF
        if request.space == Space.SHARED:
            warp.shared_done = done
    if request.blocks:
        if (request.spins or request.locks) and cursor.spun > 0 and request.space == Space.GLOBAL:
            done = end_of_spin(gpu, request, cursor, done - now)
        charge(ledger, warp, slot_of(who, Cause.WAIT) if request.spins else slot, done - now)
        return done, done
    held = max(spec.access_ns, entry)
    charge(ledger, warp, queued if entry > spec.access_ns else slot_of(who, Cause.ISSUE), held)
    if request.returns:
        warp.load_bytes += max(request.size, 4)
        if done > warp.loads_done:
            warp.loads_done, warp.loads_slot = done, slot
        return now + held, done
    if request.posted:
        _stand_in_line(gpu, warp, now + longest - spec.store_buffer_ns, slot)
    charge(ledger, warp, slot, longest - spec.store_buffer_ns - held)
    clock = now + max(held, longest - spec.store_buffer_ns)
    if request.kind == PREFETCH:
        return clock, clock
    if done > warp.stores_done and (request.kind != STORE or gpu.pools.keys):
        warp.stores_done, warp.stores_slot = done, slot
    return clock, done


@internal
def _loop_access(gpu: Gpu, warp: Warp, who: int, kind: int) -> float:
    """The load or the CAS of one round."""
    conflicts = touch_groups(gpu, signed(warp.loop))
    _, _, done, slot = send_lines(gpu, kind, who, conflicts if kind == CAS else min(conflicts, 1))
    if kind == CAS:
        done += gpu.spec.cas_round_ns * gpu.txn.repeat
    if gpu.loops[warp.loop].round > 1 and slot % CAUSES != Cause.INVALIDATE:
        slot = slot_of(who, Cause.CAS_RETRY)
    charge(gpu.ledger, warp, slot, done - gpu.txn.now)
    return done


@inlined
def _slow_work(gpu: Gpu, row: Row) -> tuple[float, float]:
    """How long the work ahead of a row holds a unit's pipelines for special functions, and its tensor cores."""
    return (row.cycles & MOST_SLOW_WORK) * gpu.spec.special_ns, (row.cycles >> TILE_SHIFT) * gpu.spec.tile_ns


@internal
def _use_slow_pipelines(gpu: Gpu, unit: ComputeUnit, row: Row) -> float:
    """As with issue slots, the warp has had its own time in the lead-up, and waits only for the work ahead of it."""
    specials, tiles = _slow_work(gpu, row)
    free = max(unit.specials.free if specials else 0.0, unit.tiles.free if tiles else 0.0)
    occupy(gpu.txn, unit.specials, specials)
    occupy(gpu.txn, unit.tiles, tiles)
    return free


@inlined
def _comes_back(gpu: Gpu, warp: Warp, site: int) -> bool:
    word, bit = site >> 6, 1 << (site & 63)
    passed = (gpu.site_sets[warp.site_set, word] & bit) != 0
    if passed:
        _forget_sites(gpu, warp)
    gpu.site_sets[warp.site_set, word] |= bit
    return bool(passed)


@inlined
def _forget_sites(gpu: Gpu, warp: Warp) -> None:
    for word in range(gpu.site_sets.shape[1]):
        gpu.site_sets[warp.site_set, word] = 0


@inlined
def _await_loads(gpu: Gpu, warp: Warp, clock: float) -> float:
    charge(gpu.ledger, warp, signed(warp.loads_slot), warp.loads_done - clock)
    warp.load_bytes = 0
    return max(clock, warp.loads_done)


@inlined
def _stand_in_line(gpu: Gpu, warp: Warp, until: float, slot: int) -> None:
    """For the store buffers. A time that has passed gives up the warp's place."""
    unit = gpu.units[gpu.txn.unit]
    _leave_line(gpu, warp)
    if until > gpu.txn.now:
        unit.blocked_warps += 1
        warp.blocked = True
    if until > unit.unblocked:
        unit.unblocked, unit.blocking_slot = until, slot


@inlined
def _leave_line(gpu: Gpu, warp: Warp) -> None:
    if warp.blocked:
        gpu.units[gpu.txn.unit].blocked_warps -= 1
        warp.blocked = False
