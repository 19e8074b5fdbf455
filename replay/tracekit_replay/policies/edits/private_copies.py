"""Sending each thread's updates to its own copy of a datum, and reads to every copy."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tracekit_replay.policies.edits.lanes import Accesses, Lanes, rewrite_lanes
from tracekit_replay.policies.edits.rows import repeated
from tracekit_replay.policies.survey import thread_of
from tracekit_schemas.events import Array, Events

THREAD_BITS = 32


@dataclass(frozen=True, eq=False)
class PrivateCopies:
    first: Array  # this and `last` are by datum, sorted and disjoint
    last: Array
    keys: Array  # by copy, sorted: its datum, then its thread in the low THREAD_BITS
    targets: Array  # by copy
    sizes: Array  # by request; 0 if it is left alone
    gathers: Array  # by request: it reads every copy

    def rewrite(self, batches: Iterator[Events]) -> Iterator[Events]:
        most = np.bincount(self.keys >> THREAD_BITS).max()
        fan_out = np.where(self.gathers, most, 1) * (self.sizes > 0)
        for events in batches:
            yield from rewrite_lanes(events, fan_out[events.request], self._redirect)

    def _redirect(self, lanes: Lanes) -> Accesses:
        datum = datum_of(self.first, self.last, lanes.addr, self.sizes[lanes.request])
        low, high = (np.searchsorted(self.keys, bound << THREAD_BITS) for bound in (datum, datum + 1))
        # A thread that never writes a datum has no copy, and its one load goes to a neighbour's.
        own = np.minimum(
            np.searchsorted(self.keys, datum << THREAD_BITS | thread_of(lanes.stream, lanes.lane)), high - 1
        )
        gathers = (datum >= 0) & self.gathers[lanes.request]
        source, nth = repeated(np.where(gathers, high - low, 1))
        copy, datum, addr = np.where(gathers, low, own)[source] + nth, datum[source], lanes.addr[source]
        moved = self.targets[copy] + (addr - self.first[datum])
        return Accesses(source, nth, lanes.request[source], np.where(datum >= 0, moved, addr))


def datum_of(first: Array, last: Array, addr: Array, size: Array) -> Array:
    """The datum that holds each access whole, or -1."""
    datum = np.searchsorted(first, addr, "right") - 1
    return np.where((size > 0) & (addr + (size - 1).astype(np.uint64) <= last[datum]), datum, -1)
