"""The phases of an instruction. Each takes a turn of its own, so that caches and queues see events in time order.

Every function here returns when the warp goes on.
"""

from typing import Any

import numpy as np

from tracekit_replay.gpu import codes
from tracekit_replay.gpu.access import ATOMIC, CAS, LOAD, PREFETCH, STORE, send
from tracekit_replay.gpu.backpressure import block_until
from tracekit_replay.gpu.banks import conflict_cycles
from tracekit_replay.gpu.cas import count_recorded, join_contest
from tracekit_replay.gpu.coalesce import coalesce
from tracekit_replay.gpu.codes import CAUSES
from tracekit_replay.gpu.fences import device_fence, system_fence
from tracekit_replay.gpu.flushes import invalidate_l1, invalidate_l2, write_back_l2
from tracekit_replay.gpu.lane_groups import group_lanes, touch_groups
from tracekit_replay.gpu.ledger import charge
from tracekit_replay.gpu.state import Atomics, Hierarchy, Lanes, Ledger
from tracekit_replay.jit import inlined, step
from tracekit_replay.lowering.steps import Step
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Op, Space

_WRITEBACK_L2, _DRAIN = int(Step.WRITEBACK_L2), int(Step.DRAIN)
_BLOCK_FENCE, _DEVICE_FENCE, _SYSTEM_FENCE = int(Step.BLOCK_FENCE), int(Step.DEVICE_FENCE), int(Step.SYSTEM_FENCE)
_INVALIDATE_L2, _INVALIDATE_L1 = int(Step.INVALIDATE_L2), int(Step.INVALIDATE_L1)
_WAIT, _SHARED = int(Op.WAIT), int(Space.SHARED)


@step
def take_steps(memory: Hierarchy, ledger: Ledger, warp: Any, who: Any, steps: Any) -> Any:
    """Fences and cache operations. A fence travels behind the warp's stores, so it overlaps with draining them."""
    spec, trip = memory.spec, memory.trip
    written = write_back_l2(memory, who) if steps & _WRITEBACK_L2 else trip.now
    fenced = max(written, warp.stores_done, warp.loads_done) if steps & _DRAIN else written
    if steps & _BLOCK_FENCE:
        fenced += spec.block_fence_ns * trip.repeat
    if steps & _DEVICE_FENCE:
        fenced = max(fenced, device_fence(spec, trip, memory.queues))
    if steps & _SYSTEM_FENCE:
        fenced = max(fenced, system_fence(spec, trip, memory.queues))
    clock = fenced
    if steps & _INVALIDATE_L2:
        clock = max(clock, invalidate_l2(memory, who))
    if steps & _INVALIDATE_L1:
        clock += invalidate_l1(memory, who) - trip.now
    charge(ledger, warp, who * CAUSES + codes.WRITEBACK, written - trip.now)
    charge(ledger, warp, who * CAUSES + codes.FENCE, fenced - written)
    charge(ledger, warp, who * CAUSES + codes.INVALIDATE, clock - fenced)
    return clock


@inlined
def make_access(
    memory: Hierarchy, lanes: Lanes, atomics: Atomics, ledger: Ledger, warp: Any, rows: Array, cursor: Any
) -> tuple[Any, Any]:
    """Any access but a CAS loop. Also returns when it is complete."""
    spec, trip, who = memory.spec, memory.trip, np.int64(rows[cursor.at].request)
    request = lanes.requests[who]
    op, conflicts = LOAD if request.op == _WAIT else request.op, 0
    if ATOMIC <= op <= CAS:
        group_lanes(spec, trip, memory.counts, lanes, atomics, rows, cursor, 0)
        conflicts = touch_groups(spec, trip, lanes, atomics.groups, atomics.loops[0], 0)
        if op == CAS:
            count_recorded(trip, memory.counts, lanes.requests, rows, cursor)
    else:
        coalesce(spec, trip, lanes, rows, cursor)
    if request.space == _SHARED or (op == LOAD and spec.l1_bank_conflicts and cursor.span == 1):
        conflicts = max(conflicts, conflict_cycles(lanes, rows, cursor))
    entry, longest, done, slot = send(memory, lanes, atomics, op, who, conflicts)
    if request.blocks:
        charge(ledger, warp, who * CAUSES + codes.WAIT if request.op == _WAIT else slot, done - trip.now)
        return done, done
    held = max(spec.access_ns, entry)
    charge(ledger, warp, who * CAUSES + (codes.L1 if entry > spec.access_ns else codes.ISSUE), held)
    if request.returns:
        warp.load_bytes += max(request.size, 4)
        if done > warp.loads_done:
            warp.loads_done, warp.loads_slot = done, slot
        return trip.now + held, done
    if request.posted:
        block_until(memory, warp, trip.now + longest - spec.store_buffer_ns, slot)
    charge(ledger, warp, slot, longest - spec.store_buffer_ns - held)
    clock = trip.now + max(held, longest - spec.store_buffer_ns)
    if op == PREFETCH:
        return clock, clock
    if done > warp.stores_done and (op != STORE or trip.touched):
        warp.stores_done, warp.stores_slot = done, slot
    return clock, done


@step
def begin_loop(memory: Hierarchy, lanes: Lanes, atomics: Atomics, warp: Any, rows: Array, cursor: Any) -> None:
    spec, trip, number = memory.spec, memory.trip, np.int64(warp.loop)
    group_lanes(spec, trip, memory.counts, lanes, atomics, rows, cursor, number)
    join_contest(trip, memory.counts, lanes.requests, atomics, number)
    count_recorded(trip, memory.counts, lanes.requests, rows, cursor)


@inlined
def loop_access(memory: Hierarchy, lanes: Lanes, atomics: Atomics, ledger: Ledger, warp: Any, who: Any, op: Any) -> Any:
    """The load or the CAS of one round."""
    spec, trip, loop = memory.spec, memory.trip, atomics.loops[warp.loop]
    conflicts = touch_groups(spec, trip, lanes, atomics.groups, loop, np.int64(warp.loop))
    _, _, done, slot = send(memory, lanes, atomics, op, who, conflicts if op == CAS else min(conflicts, 1))
    if op == CAS:
        done += spec.cas_round_ns * trip.repeat
    retries = loop.round > 1 and slot % CAUSES != codes.INVALIDATE
    charge(ledger, warp, who * CAUSES + codes.CAS_RETRY if retries else slot, done - trip.now)
    return done
