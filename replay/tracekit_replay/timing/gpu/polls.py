"""The time of a hand-over. A trace has one access for a whole spin, and the scheduler holds that back until the write
that ends the spin is complete. But the warp was polling all along, and so were the others that wait there.
"""

from tracekit_replay.compiled.decorators import internal
from tracekit_replay.schedule.state import Cursor
from tracekit_replay.timing.gpu.state import LOAD, Gpu, GpuRequest


@internal
def end_of_spin(gpu: Gpu, request: GpuRequest, cursor: Cursor, trip: float) -> float:
    """When the poll that succeeds is back, if one alone takes `trip`.

    A poll that reaches the line just behind the write is back when the write is acknowledged. A flag's waiter has its
    next one there half a period later on average, and a lock goes to the first of all its waiters. Once their polls
    fill the slice, the period is that of its queue, and the write has to stand in that too.
    """
    spec, pollers = gpu.spec, max(cursor.pollers, 1)
    atomic = spec.atomic_ns + spec.atomic_request_ns
    period = max(trip, pollers * (spec.l2_request_ns if request.kind == LOAD else atomic))
    behind = period / (pollers + 1) + spec.cas_round_ns if request.locks else period / 2
    return gpu.txn.now + max(period - trip + behind, trip - cursor.spun)
