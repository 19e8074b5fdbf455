"""Fetching the model's state into the host's caches ahead of use. It changes no result."""

from typing import Any

from tracekit_replay.gpu.addresses import side_of
from tracekit_replay.gpu.cache import likely_way, set_of
from tracekit_replay.gpu.l2 import partition
from tracekit_replay.gpu.state import Hierarchy
from tracekit_replay.jit import inlined, step
from tracekit_replay.prefetch import prefetch
from tracekit_replay.schedule.state import Schedule
from tracekit_schemas.events import Array
from tracekit_schemas.limits import MAX_LANES, MAX_WARPS


@inlined
def warm_next_warps(schedule: Schedule, warps: Array) -> None:
    """The next turn is that of the heap's first entry, and the one after of one of its children."""
    if schedule.control[0].ready < 3:
        return
    for place in range(1, 3):
        stream = schedule.ready[place].tag & MAX_WARPS - 1
        prefetch(schedule.cursors, stream)
        prefetch(schedule.cursors, stream + 1)
        prefetch(warps, stream)
        prefetch(warps, stream + 1)
    cursor = schedule.cursors[schedule.ready[0].tag & MAX_WARPS - 1]
    for row in range(cursor.at, cursor.at + min(cursor.span, MAX_LANES) + 2):
        prefetch(schedule.rows, row)


@step
def warm_lines(memory: Hierarchy, touches: Array, through_l1: Any) -> None:
    """First every set, and then the way that each set points to."""
    spec, trip, sets = memory.spec, memory.trip, memory.sets
    l1, near = memory.caches[trip.unit], memory.caches[partition(spec, trip.l2, trip.side)]
    lines = min(trip.touched, MAX_LANES)
    for index in range(lines):
        touch = touches[index]
        touch.l1_set, touch.l2_set = set_of(l1, touch.line), set_of(near, touch.line)
        touch.home_set = touch.l2_set + (side_of(spec, touch.line) - trip.side) * near.sets
        prefetch(sets, touch.l1_set)
        prefetch(sets, touch.l2_set)
        prefetch(sets, touch.home_set)
    for index in range(lines):
        touch = touches[index]
        if through_l1:
            prefetch(memory.ways, likely_way(l1, sets[touch.l1_set], touch.line)[0])
        way, present = likely_way(near, sets[touch.l2_set], touch.line)
        prefetch(memory.ways, way)
        if not (present and through_l1):
            prefetch(memory.ways, likely_way(near, sets[touch.home_set], touch.line)[0])
