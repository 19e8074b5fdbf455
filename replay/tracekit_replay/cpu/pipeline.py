"""The out-of-order core. A miss stalls it only once the window, the store buffer or the miss slots are full."""

from typing import Any

from tracekit_replay.cpu.settings import MAX_MISS_SLOTS
from tracekit_replay.cpu.state import LOADS, NEVER, STORES, Cpu
from tracekit_replay.jit import inlined, step
from tracekit_schemas.vocabulary import Cause


@inlined
def charge(control: Any, plan: Any, cause: int, delay: float) -> None:
    plan.spent[2 * cause] += delay * control.weight
    plan.spent[2 * cause + 1] += delay


@inlined
def spend(control: Any, core: Any, plan: Any, cause: int, delay: float) -> None:
    core.clock += delay
    charge(control, plan, cause, delay)


@inlined
def stall(control: Any, core: Any, plan: Any, cause: int, until: float) -> None:
    if until > core.clock:
        charge(control, plan, cause, until - core.clock)
        core.clock = until


@inlined
def miss_slot(core: Any, which: int, position: int) -> int:
    return int((3 * core.number + which) * MAX_MISS_SLOTS + (position & (MAX_MISS_SLOTS - 1)))


@step
def enqueue(cpu: Cpu, core: Any, which: int, request: int, cause: int, line: int, done: float) -> None:
    control, queue = cpu.control[0], cpu.queues[3 * core.number + which]
    if queue.count == control.miss_slots:
        retire_misses(cpu, core, which, NEVER, 1, -1)
    miss = cpu.misses[miss_slot(core, which, queue.first + queue.count)]
    miss.line, miss.request, miss.cause, miss.done = line, request, cause, done
    queue.count += 1
    queue.last_done = max(queue.last_done, done)
    if which == LOADS:
        miss.due = core.instructions + control.window
        core.loads_due = min(core.loads_due, miss.due)
    elif which == STORES:
        miss.due = core.stores + control.store_buffer
        core.stores_due = min(core.stores_due, miss.due)


@step
def retire_misses(cpu: Cpu, core: Any, which: int, reached: int, most: int, fence: int) -> None:
    """Wait for up to `most` misses that are due by `reached`.

    If a request waits as a `fence`, the delay is its own, except where the miss came from sharing.
    """
    control, queue = cpu.control[0], cpu.queues[3 * core.number + which]
    miss = cpu.misses[miss_slot(core, which, queue.first)]
    while queue.count and most and miss.due <= reached:
        own = fence < 0 or miss.cause == Cause.FALSE_SHARING.value or miss.cause == Cause.TRUE_SHARING.value
        stall(
            control,
            core,
            cpu.plans[miss.request if own else fence],
            miss.cause if own else Cause.FENCE.value,
            miss.done,
        )
        queue.first += 1
        queue.count -= 1
        most -= 1
        miss = cpu.misses[miss_slot(core, which, queue.first)]
    if which == LOADS:
        core.loads_due = miss.due if queue.count else NEVER
    elif which == STORES:
        core.stores_due = miss.due if queue.count else NEVER


@inlined
def await_loads(cpu: Cpu, core: Any) -> None:
    if core.loads_due != NEVER:
        retire_misses(cpu, core, LOADS, NEVER, NEVER, -1)


@inlined
def await_stores(cpu: Cpu, core: Any, fence: int) -> None:
    if core.stores_due != NEVER:
        retire_misses(cpu, core, STORES, NEVER, NEVER, fence)
