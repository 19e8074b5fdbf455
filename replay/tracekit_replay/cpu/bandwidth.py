"""When a line arrives: after its latency, and after its turn on the core's port and on the paths to memory."""

from typing import Any

from tracekit_replay.cpu.state import DRAM, FAR, L3, NEAR
from tracekit_replay.jit import inlined
from tracekit_schemas.events import Array


@inlined
def latency_of(control: Any, source: int) -> float:
    if source == L3:
        return float(control.l3_latency_ns)
    if source == DRAM:
        return float(control.dram_latency_ns)
    return float(control.transfer_ns if source == NEAR else control.far_transfer_ns)


@inlined
def carry_in(control: Any, core: Any, l3_free: Array, source: int) -> float:
    """When bandwidth lets a line arrive. The write-backs that the core has caused since its last miss go first."""
    owed, core.owed_lines = core.owed_lines, 0
    busy = control.core_read_line_ns if source in (DRAM, FAR) else control.l3_line_ns
    return carry(control, core, l3_free, busy + owed * control.core_writeback_line_ns, owed + (source == DRAM))


@inlined
def carry(control: Any, core: Any, l3_free: Array, port_ns: float, dram_lines: int) -> float:
    core.port_free = max(core.port_free, core.clock) + port_ns
    if not (dram_lines and control.by_clock):
        return float(core.port_free)
    l3_free[core.group] = max(l3_free[core.group], core.clock) + dram_lines * control.l3_dram_line_ns
    control.dram_free = max(control.dram_free, core.clock) + dram_lines * control.dram_line_ns
    return float(max(core.port_free, l3_free[core.group], control.dram_free))
