"""Counters by request and by launch, and cache operations over time."""

from typing import Any

from tracekit_replay.gpu.codes import COLUMNS
from tracekit_replay.gpu.state import BUCKETS
from tracekit_replay.jit import inlined, step
from tracekit_schemas.events import Array

WRITEBACKS, INVALIDATES, REFETCHES = range(3)


@inlined
def count(counts: Array, trip: Any, request: Any, column: Any, amount: Any) -> None:
    counts[request * COLUMNS + column] += amount
    counts[trip.launch * COLUMNS + column] += amount


@step
def mark(timeline: Any, trip: Any, column: Any) -> None:
    while trip.now >= timeline.width * BUCKETS:
        timeline.width *= 2
        for bucket in range(BUCKETS):
            for kind in range(3):
                held = timeline.counts[bucket, kind]
                timeline.counts[bucket, kind] = 0
                timeline.counts[bucket // 2, kind] += held
    timeline.counts[int(trip.now / timeline.width), column] += trip.repeat
