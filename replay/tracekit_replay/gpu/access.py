"""Sending the lines of one instruction on their trips."""

from typing import Any

import numpy as np

from tracekit_replay.gpu import codes
from tracekit_replay.gpu.atomics import update_line
from tracekit_replay.gpu.banks import lookup_cycles
from tracekit_replay.gpu.counting import count
from tracekit_replay.gpu.l1 import load_line, prefetch_line, store_line
from tracekit_replay.gpu.lookahead import warm_lines
from tracekit_replay.gpu.state import L1_QUEUE, UNIT_QUEUES, Atomics, Hierarchy, Lanes
from tracekit_replay.gpu.trip import arrival, blamed_slot, occupy, set_out
from tracekit_replay.jit import step
from tracekit_replay.lowering.steps import Access
from tracekit_schemas.vocabulary import Op, Space

LOAD, STORE, ATOMIC, CAS, PREFETCH = (int(op) for op in (Op.LOAD, Op.STORE, Op.ATOMIC, Op.CAS, Op.PREFETCH))
_GLOBAL, _LOOP, _MISS_L1 = int(Space.GLOBAL), int(Access.LOOP), int(Access.MISS_L1)
_FITS_THE_HOST = 1 << 14


@step
def send(
    memory: Hierarchy, lanes: Lanes, atomics: Atomics, op: Any, first: Any, conflicts: Any
) -> tuple[Any, Any, Any, Any]:
    """Returns the wait for the L1 pipeline and the longest in any queue, when all is done, and who is to blame."""
    spec, trip = memory.spec, memory.trip
    if trip.ways_used > _FITS_THE_HOST:
        warm_lines(memory, lanes.touches, op == LOAD)
    service = max(np.float64(conflicts), lookup_cycles(spec, trip, lanes.touches)) * spec.l1_cycle_ns
    entry = longest = occupy(trip, memory.queues[trip.unit * UNIT_QUEUES + L1_QUEUE], service)
    done = trip.now + entry + (0.0 if trip.touched else spec.shared_latency_ns * trip.repeat)
    slot = first * codes.CAUSES + codes.L1
    if op == LOAD and lanes.requests[first].space == _GLOBAL:
        count(memory.counts, trip, first, codes.L1_LOAD_REQUESTS, trip.repeat)
    for index in range(trip.touched):
        touch = lanes.touches[index]
        request = lanes.requests[touch.request]
        trip.request, trip.access = touch.request, request.access
        set_out(trip, entry, codes.L1)
        if op == LOAD:
            if trip.access & _LOOP:
                trip.access &= ~_MISS_L1  # that bit is the CAS's, and its load is an ordinary one
            latency = load_line(memory, touch.line, touch.words, request.space == _GLOBAL)
        elif op == STORE:
            latency = store_line(memory, touch.line, touch.words, request.space == _GLOBAL)
        elif op == PREFETCH:
            latency = prefetch_line(memory, touch.line)
        else:
            latency = update_line(memory, atomics, touch, op == CAS, op == CAS or request.returns != 0)
        longest = max(longest, trip.wait)
        if arrival(trip, latency) > done:
            done, slot = arrival(trip, latency), blamed_slot(trip, latency)
    return entry, longest, done, slot
