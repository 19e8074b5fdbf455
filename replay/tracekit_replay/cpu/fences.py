"""Fences. They move no line: the cost is the wait for what is outstanding."""

from typing import Any

from tracekit_replay.cpu.pipeline import await_loads, await_stores, spend, stall
from tracekit_replay.cpu.state import Cpu
from tracekit_replay.cpu.streaming import close_buffer
from tracekit_replay.jit import inlined, step
from tracekit_replay.lowering.steps import Step
from tracekit_schemas.vocabulary import Cause

FENCING_STEPS = int(Step.DRAIN | Step.STORE_FENCE | Step.FULL_FENCE)
_STORE_FENCE, _FULL_FENCE = int(Step.STORE_FENCE), int(Step.FULL_FENCE)


@step
def fence(cpu: Cpu, core: Any, plan: Any, steps: int) -> None:
    """With no steps, it is the wait that a locked operation begins with."""
    control = cpu.control[0]
    # Ordinary stores already leave in order, so sfence waits only when there are streaming ones.
    if steps != _STORE_FENCE:
        await_loads(cpu, core)
    if steps != _STORE_FENCE or core.open_buffers or core.streamed > core.clock:
        _close_buffers(cpu, core)
        await_stores(cpu, core, plan.request)
        stall(control, core, plan, Cause.FENCE.value, core.streamed)
    if steps & (_STORE_FENCE | _FULL_FENCE):
        spend(
            control, core, plan, Cause.FENCE.value, control.fence_ns if steps & _FULL_FENCE else control.store_fence_ns
        )


@inlined
def end_thread(cpu: Cpu, core: Any) -> None:
    await_loads(cpu, core)
    _close_buffers(cpu, core)
    await_stores(cpu, core, -1)


@inlined
def _close_buffers(cpu: Cpu, core: Any) -> None:
    while core.open_buffers:
        close_buffer(cpu, core, 0)
