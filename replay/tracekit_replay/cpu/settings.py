"""A CPU machine's values, checked, since compiled code checks nothing."""

from typing import Any

import numpy as np

from tracekit_replay.machine import Machine
from tracekit_schemas.errors import TracekitError, unknown_name

PLACEMENTS = ("compact", "spread")
MAX_MISS_SLOTS = 128
MAX_WRITE_BUFFERS = 32
MAX_CACHE_LINES = 1 << 26

_COUNTS = {
    "line": (16, 4096),
    "cores": (1, 4096),
    "cores_per_l3": (1, 4096),
    "window": (1, 1 << 20),
    "store_buffer": (1, 1 << 20),
    "miss_slots": (1, MAX_MISS_SLOTS),
    "write_buffers": (1, MAX_WRITE_BUFFERS),
}
_TIMES = (
    *("instruction_ns", "access_ns", "l1_latency_ns", "l2_latency_ns", "l3_latency_ns", "dram_latency_ns"),
    *("transfer_ns", "far_transfer_ns", "hold_ns", "far_hold_ns", "locked_ns", "split_lock_ns"),
    *("fence_ns", "store_fence_ns", "flush_ns", "partial_write_ns", "streaming_drain_ns"),
)
# Each becomes `NAME_line_ns`, the time for which one line occupies it.
_BANDWIDTHS = ("l2", "l3", "core_read", "core_writeback", "core_streaming", "l3_dram", "dram")

SETTINGS = np.dtype(
    [(name, "i8") for name in (*_COUNTS, "line_shift", "prefetcher")]
    + [(name, "f8") for name in (*_TIMES, *(f"{name}_line_ns" for name in _BANDWIDTHS))]
)


def read_settings(machine: Machine) -> dict[str, Any]:
    """By the names of SETTINGS."""
    values: dict[str, Any] = {name: int(_within(machine, name, *bounds)) for name, bounds in _COUNTS.items()}
    line = values["line"]
    if line & (line - 1):
        raise TracekitError(f"machine {machine.name}: line is {line}, and must be a power of two")
    values |= {name: _within(machine, name, 0, 10**9) for name in _TIMES}
    values |= {f"{name}_line_ns": line / _within(machine, f"{name}_bandwidth", 0.001, 10**9) for name in _BANDWIDTHS}
    return values | {"line_shift": line.bit_length() - 1, "prefetcher": machine.flag("prefetcher")}


def read_geometry(machine: Machine) -> list[tuple[int, int]]:
    """The sets and ways of each level."""
    line, geometry = machine.integer("line"), []
    for level in ("l1", "l2", "l3"):
        ways = int(_within(machine, f"{level}_ways", 1, 1 << 16))
        size = int(_within(machine, f"{level}_size", 1, MAX_CACHE_LINES * line))
        if size % (ways * line):
            raise TracekitError(
                f"machine {machine.name}: {level}_size is {size:,} bytes, which is not a whole number of sets of "
                f"{ways} ways of {line} bytes: change {level}_size or {level}_ways"
            )
        geometry.append((size // (ways * line), ways))
    return geometry


def place_threads(machine: Machine, threads: int) -> tuple[list[int], list[int]]:
    """Each thread's core, and each of those cores' L3. Only what is used gets a number."""
    placement, cores = machine.text("placement"), machine.integer("cores")
    if placement not in PLACEMENTS:
        raise TracekitError(f"machine {machine.name}: {unknown_name('placement', placement, PLACEMENTS)}")
    per_l3 = machine.integer("cores_per_l3")
    groups = -(-cores // per_l3)
    used = range(min(threads, cores))
    core_of = [thread % cores for thread in range(threads)]
    return core_of, [core // per_l3 if placement == "compact" else core % groups for core in used]


def _within(machine: Machine, name: str, low: float, high: float) -> float:
    value = machine.values.get(name)
    if isinstance(value, int | float | None) and low <= machine.number(name) <= high:
        return machine.number(name)
    raise TracekitError(f"machine {machine.name}: {name} is {value}, and must be from {low:,} to {high:,}")
