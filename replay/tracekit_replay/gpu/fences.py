"""Fences that ask the memory system for an acknowledgement. Each returns the time at which it has come."""

from typing import Any

from tracekit_replay.gpu.state import (
    DEVICE_FENCES,
    DEVICE_QUEUES,
    FENCE_MERGE,
    FENCE_ROUND,
    SYSTEM_FENCES,
    UNIT_QUEUES,
)
from tracekit_replay.gpu.trip import occupy
from tracekit_replay.jit import inlined, step
from tracekit_schemas.events import Array


@step
def device_fence(spec: Any, trip: Any, queues: Array) -> Any:
    """A unit asks every L2 slice in rounds, and a round serves all of its warps that were waiting when it started."""
    rounds = queues[trip.unit * UNIT_QUEUES + FENCE_ROUND]
    if rounds.held <= trip.now:
        slices = queues[spec.device_queues + trip.device * DEVICE_QUEUES + DEVICE_FENCES]
        start = _next_round(rounds, trip.now, spec.device_fence_round_ns)
        rounds.held = max(start, trip.now + occupy(trip, slices, spec.device_fence_queue_ns))
    return rounds.held + spec.device_fence_ns * trip.repeat


@step
def system_fence(spec: Any, trip: Any, queues: Array) -> Any:
    """The whole device shares one queue and one series of rounds. Only warps of a unit that arrive together merge."""
    merged = queues[trip.unit * UNIT_QUEUES + FENCE_MERGE]
    if merged.held <= trip.now:
        shared = queues[spec.device_queues + trip.device * DEVICE_QUEUES + SYSTEM_FENCES]
        served = trip.now + occupy(trip, shared, spec.system_fence_queue_ns)
        if shared.held < served:
            shared.held = _next_round(shared, served, spec.system_fence_round_ns)
        merged.held, merged.free = trip.now + spec.system_fence_merge_ns, shared.held
    return max(merged.free, trip.now) + spec.system_fence_ns * trip.repeat


@inlined
def _next_round(rounds: Any, now: float, period: float) -> Any:
    return max(now, rounds.held + period) if rounds.held else now
