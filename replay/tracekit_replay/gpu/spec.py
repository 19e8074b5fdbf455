"""A machine's values, checked and put in one record for compiled code."""

from typing import Any

import numpy as np

from tracekit_replay.machine import Machine
from tracekit_replay.schedule.state import Capacity
from tracekit_schemas.errors import TracekitError

SECTOR = 32
MAX_WAYS = 16
_MAX_COLUMNS = 256

_COUNTS = {
    "compute_units": (1, 4096),
    "warp_size": (1, 64),
    "unit_blocks": (1, 1 << 20),
    "unit_threads": (1, 1 << 20),
    "unit_registers": (1, 1 << 30),
    "unit_shared_bytes": (1, 1 << 30),
    "loop_instructions": (0, 1 << 20),
    "scatter_instructions": (0, 1 << 20),
    "lane_load_bytes": (1, 1 << 20),
    "blocked_warps": (1, 1 << 20),
    "l1_size": (SECTOR, 1 << 24),
    "l1_ways": (1, MAX_WAYS),
    "l1_width": (4, 4096),
    "l2_count": (1, 64),
    "l2_size": (SECTOR, 1 << 32),
    "l2_ways": (1, MAX_WAYS),
    "l2_dirty_ways": (1, MAX_WAYS),
    "l2_kept_dirty_ways": (0, MAX_WAYS),
    "l2_partial_ways": (1, MAX_WAYS),
    "l2_slices": (1, 1024),
    "l2_slice_bits": (0, (1 << 13) - 1),
    "mall_size": (0, 1 << 32),
    "dram_burst": (1, 4096),
    "atomic_window": (1, 1 << 20),
}
_CHOICES = {
    "line": (32, 64, 128),
    "l1_fetch": (32, 64, 128),
    "l2_fetch": (32, 64, 128),
    "l1_tag_banks": (1, 2, 4),
    "l2_partitions": (1, 2),
}
_FLAGS = ("l1_bank_conflicts", "partial_writes_fetch", "peer_cached_at_home", "link_per_pair")
_TIMES = (
    *("launch_ns", "block_ns", "issue_ns", "instruction_ns", "access_ns", "store_buffer_ns", "shared_latency_ns"),
    *("l1_latency_ns", "l1_cycle_ns", "port_read_ns", "port_write_ns", "l2_latency_ns", "l2_far_ns", "l2_request_ns"),
    *(
        "mall_latency_ns",
        "dram_latency_ns",
        "dram_activate_ns",
        "dram_refresh_ns",
        "dram_refresh_period_ns",
        "l2_merge_ns",
        "dram_write_batch_ns",
    ),
    *(
        "dram_turnaround_ns",
        "link_latency_ns",
        "atomic_ns",
        "atomic_return_ns",
        "atomic_request_ns",
        "cas_round_ns",
        "atomic_repeat_ns",
        "atomic_link_ns",
    ),
    *("block_fence_ns", "device_fence_ns", "device_fence_round_ns", "device_fence_queue_ns", "system_fence_ns"),
    *("system_fence_round_ns", "system_fence_queue_ns", "system_fence_merge_ns", "system_fence_backlog_ns"),
    *("l1_invalidate_ns", "l2_flush_ns", "l2_flush_queue_ns"),
)
# Each bandwidth becomes the nanoseconds that one sector holds one of its queues.
_BANDWIDTHS = ("port_in", "port_out", "l2_read", "l2_write", "fabric", "mall", "dram", "link")
_DERIVED = ("line_shift", "page_shift", "columns", "slices", "slice_groups", "channels", "devices", "units_per_l2")
# Where each kind of queue and cache starts in its array.
_PLACES = ("unit_queues", "slice_queues", "l2_queues", "channel_queues", "device_queues", "link_queues", "l2s", "malls")
_OF_THE_TRACE = ("counts_work", "has_dependencies", "default_home", "launch_rows")

SPEC = np.dtype(
    [(name, "i8") for name in (*_COUNTS, *_CHOICES, *_FLAGS, *_DERIVED, *_PLACES, *_OF_THE_TRACE)]
    + [(name, "f8") for name in (*_TIMES, *(f"{name}_sector_ns" for name in _BANDWIDTHS))]
    + [("column_of", "u1", (_MAX_COLUMNS,))]
)


def read_spec(machine: Machine) -> Any:
    if machine.kind != "gpu":
        raise TracekitError(f"machine {machine.name} is not a GPU")
    spec = np.zeros(1, SPEC)[0]
    for name, (least, most) in _COUNTS.items():
        _require(machine, least <= _number(machine, name) <= most, f"{name} runs from {least} to {most}")
        spec[name] = machine.integer(name)
    for name, choices in _CHOICES.items():
        _require(machine, _number(machine, name) in choices, f"{name} is one of {', '.join(map(str, choices))}")
        spec[name] = machine.integer(name)
    for name in _FLAGS:
        spec[name] = machine.flag(name)
    for name in _TIMES:
        _require(machine, 0 <= _number(machine, name) <= 1e9, f"{name} runs from 0 to a second")
        spec[name] = machine.number(name)
    _shape(machine, spec)
    per_l2, per_device = spec["l2_slices"], spec["channels"]
    queues = {"l2_read": per_l2, "l2_write": per_l2, "mall": per_device, "dram": per_device}
    for name in _BANDWIDTHS:
        bandwidth = _number(machine, f"{name}_bandwidth")
        _require(machine, bandwidth >= 1e-3, f"{name}_bandwidth is in GB/s, and at least 0.001")
        spec[f"{name}_sector_ns"] = SECTOR * queues.get(name, 1) / bandwidth
    return spec


def capacity_of(spec: Any) -> Capacity:
    limits = {name: int(spec[f"unit_{name}"]) for name in ("blocks", "threads", "shared_bytes", "registers")}
    return Capacity(int(spec["compute_units"]), int(spec["l2_count"]), **limits, launch_ns=float(spec["launch_ns"]))


def _shape(machine: Machine, spec: Any) -> None:
    line, partitions = int(spec["line"]), int(spec["l2_partitions"])
    _require(machine, spec["compute_units"] % spec["l2_count"] == 0, "compute_units is a multiple of l2_count")
    _require(machine, spec["l2_slices"] % partitions == 0, "l2_slices is a multiple of l2_partitions")
    _require(machine, spec["dram_refresh_ns"] < spec["dram_refresh_period_ns"], "dram_refresh_ns is under its period")
    least = {"l1_size": spec["l1_ways"] * line, "l2_size": spec["l2_ways"] * line * partitions}
    for name, size in (least | ({"mall_size": MAX_WAYS * line} if spec["mall_size"] else {})).items():
        _require(machine, spec[name] >= size, f"{name} is at least {size}, for one set of lines")
    spec["line_shift"] = line.bit_length() - 1
    spec["slices"] = spec["l2_slices"] // partitions
    spec["channels"] = spec["l2_slices"] * spec["l2_count"]
    spec["units_per_l2"] = spec["compute_units"] // spec["l2_count"]
    for name in ("l1_fetch", "l2_fetch"):
        spec[name] = min(spec[name], line)
    chosen = int(spec["l2_slice_bits"]) // line
    bits = [bit for bit in range(chosen.bit_length()) if chosen >> bit & 1]
    while spec["slices"] % (1 << len(bits)):
        bits.pop()
    spec["page_shift"], spec["columns"] = bits[-1] + 1 if bits else 0, 1 << len(bits)
    spec["slice_groups"] = spec["slices"] // spec["columns"]
    spec["column_of"] = [sum((n >> bit & 1) << at for at, bit in enumerate(bits)) for n in range(_MAX_COLUMNS)]


def _number(machine: Machine, name: str) -> float:
    _require(machine, not isinstance(machine.values.get(name), str | list | dict), f"{name} is a number")
    return machine.number(name)


def _require(machine: Machine, holds: bool, rule: str) -> None:
    if not holds:
        raise TracekitError(f"machine {machine.name}: {rule}")
