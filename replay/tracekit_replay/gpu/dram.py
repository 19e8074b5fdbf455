"""A DRAM channel: bursts, open rows, refresh, and writes that go in batches."""

from typing import Any

import numpy as np

from tracekit_replay.gpu.codes import DRAM
from tracekit_replay.gpu.spec import SECTOR
from tracekit_replay.gpu.trip import enqueue
from tracekit_replay.jit import inlined, step


@step
def read_dram(spec: Any, trip: Any, channel: Any, line: Any, sectors: Any) -> Any:
    """Returns the latency beyond L2."""
    _refresh(spec, trip, channel)
    row = line >> spec.page_shift
    enqueue(trip, channel, _transfer_ns(spec, sectors, row == channel.read_row), DRAM)
    channel.read_row, channel.reading, trip.level = row, 1, DRAM
    return max(spec.dram_latency_ns - spec.l2_latency_ns, 0.0)


@step
def write_dram(spec: Any, trip: Any, channel: Any, line: Any, sectors: Any) -> None:
    """Writes collect until they are worth turning the bus round for. Reads then wait for the whole batch."""
    _refresh(spec, trip, channel)
    row = line >> spec.page_shift
    channel.held += _transfer_ns(spec, sectors, row == channel.write_row)
    channel.write_row, service = row, 0.0
    if channel.held >= spec.dram_write_batch_ns:
        service = channel.held + channel.reading * spec.dram_turnaround_ns
        channel.held, channel.reading = 0.0, 0
    enqueue(trip, channel, service, DRAM)


@inlined
def _refresh(spec: Any, trip: Any, channel: Any) -> None:
    """Channels pause in turn, so the more of them a warp waits for, the likelier it is to meet a pause."""
    if trip.now >= channel.refresh_due:
        began = trip.now - (trip.now - channel.refresh_due) % spec.dram_refresh_period_ns
        channel.free = max(channel.free, began) + spec.dram_refresh_ns
        channel.refresh_due = began + spec.dram_refresh_period_ns


@inlined
def _transfer_ns(spec: Any, sectors: Any, row_is_open: bool) -> Any:
    on_the_bus = max(np.float64(sectors), spec.dram_burst / SECTOR) * spec.dram_sector_ns
    return on_the_bus if row_is_open else max(on_the_bus, spec.dram_activate_ns)
