"""The compiled loop: one turn of the earliest warp at a time."""

from typing import Any

import numpy as np

from tracekit_replay.gpu import codes
from tracekit_replay.gpu.access import CAS, LOAD
from tracekit_replay.gpu.backpressure import block_until, starved_until
from tracekit_replay.gpu.cas import end_round, take_loop
from tracekit_replay.gpu.flushes import begin_launch, is_jammed
from tracekit_replay.gpu.issue import await_loads, lead_up
from tracekit_replay.gpu.ledger import charge, close_account, note_barrier, settle_until, turn_to
from tracekit_replay.gpu.lookahead import warm_next_warps
from tracekit_replay.gpu.state import (
    DEVICE_QUEUES,
    DISPATCH,
    ISSUE_QUEUE,
    UNIT_QUEUES,
    Atomics,
    Gpu,
    Hierarchy,
    Lanes,
    Ledger,
)
from tracekit_replay.gpu.trip import occupy
from tracekit_replay.gpu.warp import begin_loop, loop_access, make_access, take_steps
from tracekit_replay.jit import compiled, inlined, step
from tracekit_replay.lowering.steps import Access
from tracekit_replay.reference import by_reference
from tracekit_replay.schedule.cursor import fetch
from tracekit_replay.schedule.loop import pick, postpone, retire
from tracekit_replay.schedule.state import Schedule
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Op

# A warp's phase. A CAS loop goes round from _RELOAD or _BEFORE to _AFTER.
_UNBORN, _LEAD_UP, _ISSUE, _RELOAD, _BEFORE, _ACCESS, _AFTER, _DONE = range(8)
_LOOP, _RELOADS, _BARRIER = int(Access.LOOP), int(Access.RELOADS), int(Op.BARRIER)
_FEW_RUNS = 4  # more runs of lanes than this in one instruction, and their addresses follow no stride
_RETRY_NS = 1000.0


@compiled
def advance(schedule: Schedule, gpu: Gpu, budget: int) -> bool:
    """Run about `budget` turns and lines. False once no warp can run."""
    return _run(by_reference(schedule), by_reference(gpu), budget)


@step
def _run(schedule: Schedule, gpu: Gpu, budget: int) -> bool:
    memory, lanes, atomics, ledger, warps = gpu.memory, gpu.lanes, gpu.atomics, gpu.ledger, gpu.warps
    spec, trip, control, rows = memory.spec, memory.trip, schedule.control[0], schedule.rows
    while budget > 0:
        stream = pick(schedule)
        if stream < 0:
            return False
        cursor, warp = schedule.cursors[stream], warps[stream]
        warm_next_warps(schedule, warps)
        _identify(spec, trip, cursor, stream)
        block, members = gpu.blocks[cursor.block], schedule.blocks[cursor.block]
        turn_to(ledger, warp, block, cursor.clock, control.ready + 1, control.recorded == 0)
        note_barrier(ledger, block, members.arrived, members.live)
        clock = visible = cursor.clock
        if warp.phase == _UNBORN:
            clock = _place(memory, ledger, block, schedule.launches[cursor.launch].start)
            warp.phase = _LEAD_UP
        elif warp.phase != _LEAD_UP:
            clock, visible = _execute(memory, lanes, atomics, ledger, warp, rows, cursor)
        budget -= 1 + trip.touched
        if warp.phase == _DONE:
            warp.phase, at_barrier = _LEAD_UP, lanes.requests[rows[cursor.at].request].op == _BARRIER
            ends = cursor.span == cursor.left
            if ends:
                block_until(memory, warp, 0.0, 0)
                clock = _finish(ledger, warp, clock)
            ledger.books.horizon = max(ledger.books.horizon, clock, visible)
            retire(schedule, stream, clock, visible)
            note_barrier(ledger, block, members.arrived, members.live)
            if ends or at_barrier:
                continue
            fetch(schedule, stream)
        if warp.phase == _LEAD_UP:
            row = rows[cursor.at]
            if warp.blocked and not lanes.requests[row.request].posted:
                block_until(memory, warp, 0.0, 0)
            clock, warp.phase = (
                lead_up(spec, ledger, warp, row, lanes.requests[row.request], cursor.span > _FEW_RUNS, clock),
                _ISSUE,
            )
        postpone(schedule, stream, clock)
    return True


@inlined
def _identify(spec: Any, trip: Any, cursor: Any, stream: Any) -> None:
    trip.now, trip.stream, trip.device, trip.repeat, trip.touched = cursor.clock, stream, cursor.device, 1, 0
    trip.launch = spec.launch_rows + cursor.launch
    trip.unit = cursor.device * spec.compute_units + cursor.unit
    trip.l2, within = cursor.device, np.int64(cursor.unit)
    if spec.l2_count > 1:
        trip.l2, within = cursor.device * spec.l2_count + within % spec.l2_count, within // spec.l2_count
    trip.side = within & spec.l2_partitions - 1


@step
def _place(memory: Hierarchy, ledger: Ledger, block: Any, launched: float) -> Any:
    """A device starts one block at a time."""
    spec, trip = memory.spec, memory.trip
    if block.start == 0:
        if launched > ledger.books.settled:
            settle_until(ledger, launched)
        begin_launch(memory, launched)
        dispatcher = memory.queues[spec.device_queues + trip.device * DEVICE_QUEUES + DISPATCH]
        block.start = trip.now + occupy(trip, dispatcher, spec.block_ns)
    return max(trip.now, block.start)


@inlined
def _execute(
    memory: Hierarchy, lanes: Lanes, atomics: Atomics, ledger: Ledger, warp: Any, rows: Array, cursor: Any
) -> tuple[Any, Any]:
    """Go through the phases until one takes time. Returns when the warp goes on, and when others see the result."""
    spec, trip, who = memory.spec, memory.trip, np.int64(rows[cursor.at].request)
    request = lanes.requests[who]
    clock = visible = issued = trip.now
    if warp.phase == _ISSUE:
        retry, slot = starved_until(memory, warp)
        if request.posted and retry > clock:
            charge(ledger, warp, slot, retry - clock)
            return retry, visible
        if request.access & _LOOP:
            warp.loop = take_loop(atomics)
            if not warp.loop:
                return clock + _RETRY_NS, visible
            begin_loop(memory, lanes, atomics, warp, rows, cursor)
        slots = memory.queues[trip.unit * UNIT_QUEUES + ISSUE_QUEUE]
        issued = max(slots.free, trip.now)
        occupy(trip, slots, (warp.work + 1) * spec.issue_ns)
        warp.phase = _RELOAD if warp.loop else _BEFORE
    if warp.loop:
        trip.repeat = atomics.loops[warp.loop].repeat
    while warp.phase != _DONE and clock == trip.now:
        steps = request.before if warp.phase == _BEFORE else request.after
        if warp.phase != _RELOAD and warp.phase != _ACCESS:
            if steps:
                clock = visible = take_steps(memory, ledger, warp, who, steps)
        elif warp.loop:
            op = LOAD if warp.phase == _RELOAD else CAS
            clock = visible = loop_access(memory, lanes, atomics, ledger, warp, who, op)
        elif request.size:
            clock, visible = make_access(memory, lanes, atomics, ledger, warp, rows, cursor)
        warp.phase += 2 if warp.phase == _ACCESS and not request.after else 1
        if warp.phase == _DONE and warp.loop:
            if end_round(lanes.requests, atomics, np.int64(warp.loop), is_jammed(memory)):
                warp.phase = _RELOAD if request.access & _RELOADS else _BEFORE
                break
            warp.loop = 0
    charge(ledger, warp, who * codes.CAUSES + codes.ISSUE, issued - clock)
    return max(clock, issued), visible


@step
def _finish(ledger: Ledger, warp: Any, clock: float) -> Any:
    """A warp ends once its loads are back. Its stores hold up only the end of the launch."""
    clock = await_loads(ledger, warp, clock)
    charge(ledger, warp, np.int64(warp.stores_slot), warp.stores_done - clock)
    close_account(ledger, warp)
    return clock
