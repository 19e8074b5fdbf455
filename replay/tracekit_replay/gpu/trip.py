"""Queues, and the time of one line's trip through them.

A trip joins every queue at the moment of issue, and the queues drain side by side, so it waits only for the longest.
Booking each at the moment of arrival instead would leave gaps that an earlier arrival, issued later, could not use.
"""

from typing import Any

from tracekit_replay.gpu.codes import CAUSES, INVALIDATE, L1, NOBODY
from tracekit_replay.jit import inlined


@inlined
def set_out(trip: Any, wait: float, cause: Any) -> None:
    trip.wait, trip.queued_at, trip.level, trip.ready, trip.blame = wait, cause, L1, 0.0, NOBODY


@inlined
def occupy(trip: Any, queue: Any, service: float) -> Any:
    """The time until the queue has served this too."""
    service *= trip.repeat
    queue.free = max(queue.free, trip.now) + service
    queue.busy += service
    return queue.free - trip.now


@inlined
def enqueue(trip: Any, queue: Any, service: float, cause: Any) -> None:
    wait = occupy(trip, queue, service)
    if wait > trip.wait:
        trip.wait, trip.queued_at = wait, cause


@inlined
def arrival(trip: Any, latency: float) -> Any:
    return max(trip.now + max(latency + trip.wait, latency * trip.repeat), trip.ready)


@inlined
def main_cause(trip: Any, latency: float) -> Any:
    if trip.ready > trip.now + latency + trip.wait:
        return trip.ready_cause
    return trip.queued_at if trip.wait > latency else trip.level


@inlined
def blamed_slot(trip: Any, latency: float) -> Any:
    if trip.blame >= 0:
        return trip.blame * CAUSES + INVALIDATE
    return trip.request * CAUSES + main_cause(trip, latency)
