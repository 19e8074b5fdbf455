"""Fences that ask the memory system for an acknowledgement. Each returns the time at which it has come."""

from typing import Any

from tracekit_replay.gpu.state import (
    DEVICE_FENCES,
    DEVICE_QUEUES,
    FENCE_MERGE,
    FENCE_ROUND,
    ISSUE_QUEUE,
    SYSTEM_FENCES,
    UNIT_QUEUES,
)
from tracekit_replay.gpu.trip import occupy
from tracekit_replay.jit import step
from tracekit_schemas.events import Array


@step
def device_fence(spec: Any, trip: Any, queues: Array) -> Any:
    """A unit asks every L2 slice in rounds, and a round serves all of its warps that were waiting when it started."""
    rounds = queues[trip.unit * UNIT_QUEUES + FENCE_ROUND]
    if rounds.held <= trip.now:
        slices = queues[spec.device_queues + trip.device * DEVICE_QUEUES + DEVICE_FENCES]
        start = rounds.held + spec.device_fence_round_ns if rounds.held else trip.now
        rounds.held = max(start, trip.now + occupy(trip, slices, spec.device_fence_queue_ns))
    return rounds.held + spec.device_fence_ns * trip.repeat


@step
def system_fence(spec: Any, trip: Any, queues: Array) -> Any:
    """The whole device shares one queue, where warps of a unit that arrive together count as one.

    The longer the queue, the more fences merge within it. One that finds another under way also waits out that one's
    round trip to the host.
    """
    merged = queues[trip.unit * UNIT_QUEUES + FENCE_MERGE]
    issued = max(trip.now, queues[trip.unit * UNIT_QUEUES + ISSUE_QUEUE].free)
    if merged.held <= issued:
        shared = queues[spec.device_queues + trip.device * DEVICE_QUEUES + SYSTEM_FENCES]
        alone = spec.system_fence_ns + (spec.system_fence_round_ns if shared.held > trip.now else 0.0)
        together = 1 + max(shared.free - trip.now, 0.0) / max(spec.system_fence_backlog_ns, 1.0)
        served = max(issued, trip.now + occupy(trip, shared, spec.system_fence_queue_ns / together))
        merged.held, merged.free = issued + spec.system_fence_merge_ns, served + alone * trip.repeat
        shared.held = merged.free
    return max(merged.free, trip.now)
