"""Nothing waits for a store, or for an atomic that returns nothing, until the buffers on its way are full.

Then it holds up its warp, and only so many warps of a unit can be in line. They keep their places, as the scheduler
favours older warps, so the rest starve and run afterwards.
"""

from typing import Any

import numpy as np

from tracekit_replay.gpu.state import PORT_OUT, UNIT_QUEUES, Hierarchy
from tracekit_replay.jit import inlined


@inlined
def starved_until(memory: Hierarchy, warp: Any) -> tuple[Any, Any]:
    """When to try again if there is no place in line now, and who is to blame."""
    port = memory.queues[memory.trip.unit * UNIT_QUEUES + PORT_OUT]
    return port.held if port.blocked_warps >= memory.spec.blocked_warps and not warp.blocked else 0.0, port.slot


@inlined
def block_until(memory: Hierarchy, warp: Any, time: float, slot: Any) -> None:
    """A time that has passed gives up the warp's place."""
    port, blocked = memory.queues[memory.trip.unit * UNIT_QUEUES + PORT_OUT], time > memory.trip.now
    port.blocked_warps += np.int64(blocked) - np.int64(warp.blocked)
    warp.blocked = blocked
    if time > port.held:
        port.held, port.slot = time, slot
