"""Queues, and the time of one line's transaction through them.

A transaction joins every queue at the moment of issue, and the queues drain side by side, so it waits only for the
longest. Booking each at the moment of arrival would leave gaps that an earlier arrival, issued later, could not use.
"""

from tracekit_replay.compiled.decorators import inlined
from tracekit_replay.timing.gpu.state import CAUSES, NOBODY, Gpu, Queue, Transaction
from tracekit_replay.timing.tallies import COLUMNS, REFETCHES, mark
from tracekit_schemas.vocabulary import Cause


@inlined
def begin(txn: Transaction, wait: float, cause: int) -> None:
    txn.wait, txn.wait_cause, txn.level, txn.ready, txn.invalidator = wait, cause, Cause.L1, 0.0, NOBODY


@inlined
def occupy(txn: Transaction, queue: Queue, service: float) -> float:
    """The time until the queue has served this too."""
    service *= txn.repeat
    queue.free = max(queue.free, txn.now) + service
    queue.busy += service
    return queue.free - txn.now


@inlined
def enqueue(txn: Transaction, queue: Queue, service: float, cause: int) -> None:
    wait = occupy(txn, queue, service)
    # The host cannot predict which wait is longer, so that is multiplied by and not branched on.
    txn.wait_cause += (cause - txn.wait_cause) * (wait > txn.wait)
    txn.wait = max(txn.wait, wait)


@inlined
def arrival(txn: Transaction, latency: float) -> float:
    return max(txn.now + max(latency + txn.wait, latency * txn.repeat), txn.ready)


@inlined
def main_cause(txn: Transaction, latency: float) -> int:
    if txn.ready > txn.now + latency + txn.wait:
        return txn.ready_cause
    return txn.wait_cause if txn.wait > latency else txn.level


@inlined
def slot_of(request: int, cause: int) -> int:
    return request * CAUSES + cause


@inlined
def blamed_slot(txn: Transaction, latency: float) -> int:
    if txn.invalidator != NOBODY:
        return slot_of(txn.invalidator, Cause.INVALIDATE)
    return slot_of(txn.request, main_cause(txn, latency))


@inlined
def count(gpu: Gpu, request: int, column: int, amount: int) -> None:
    counts, launch_row = gpu.counts, gpu.txn.launch_row
    counts[request * COLUMNS + column] += amount
    counts[launch_row * COLUMNS + column] += amount


@inlined
def count_refetch(gpu: Gpu, invalidator: int, column: int, amount: int) -> None:
    """The transaction misses only because of that request's invalidate, which therefore pays for it."""
    txn = gpu.txn
    txn.invalidator = invalidator
    count(gpu, txn.invalidator, column, amount)
    mark(gpu.timeline, txn.now, REFETCHES, txn.repeat)
