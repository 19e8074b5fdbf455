"""A GPU with round figures and no limits but those that a test turns on, and small programs for it."""

import numpy as np
import polars as pl
import pytest

from tracekit_replay.machines.machine import load_machine
from tracekit_replay.passes.lanes import pack_lanes
from tracekit_replay.timing.gpu.engine import simulate_gpu
from tracekit_schemas.builder import ProgramBuilder
from tracekit_schemas.events import make_events
from tracekit_schemas.vocabulary import Blind, Cause

LAUNCH, L1, L2, MALL, DRAM, LINK = 1000, 10, 100, 200, 300, 1000
_FREE = """block issue access l1_cycle port_read port_write l2_request l2_merge dram_refresh dram_activate
    dram_write_batch dram_turnaround atomic atomic_request atomic_repeat atomic_link atomic_return cas_round
    device_fence_round device_fence_queue system_fence_round system_fence_queue system_fence_merge l1_invalidate
    l2_flush_queue barrier barrier_warp warp block_setup mall_turnaround tlb_miss"""
_BOUNDLESS = "port_in port_out l2_read l2_write fabric mall dram link"
PAPER = ",".join(
    [
        "compute_units=8,l2_partitions=1,l2_slices=1,instruction_ns=1,loop_instructions=0,scatter_instructions=0",
        f"launch_ns={LAUNCH},l1_latency_ns={L1},shared_latency_ns={L1},l2_latency_ns={L2},mall_latency_ns={MALL}",
        f"dram_latency_ns={DRAM},link_latency_ns={LINK},l2_far_ns=50,store_buffer_ns=100",
        "system_fence_backlog_ns=1e9,block_fence_ns=5,device_fence_ns=250,system_fence_ns=600,l2_flush_ns=400",
        "atomic_forwards_integers=false,merged_reads=1,merged_writes=1",
        "ends_after_stores=false,l1_takes_quads=false,l1_in_order=false",
        *(f"{name}_ns=0" for name in _FREE.split()),
        *(f"{name}_bandwidth=1e15" for name in _BOUNDLESS.split()),
    ]
)


class Script(ProgramBuilder):
    """Unless it `sees` them, the trace is blind to dependencies, as a generic table is."""

    def __init__(self, blocks=1, warps=1, *, sees=False, **launch):
        super().__init__("gpu")
        if not sees:
            self.cannot_see(Blind.DEPENDENCIES, "no registers")
        self.start(blocks, warps, **launch)

    def start(self, blocks=1, warps=1, **launch):
        """Returns the new launch's streams."""
        number = self.launch("k", blocks, warps * launch.get("warp_size", 32), **launch)
        return self.warps(number, *np.divmod(np.arange(blocks * warps), warps))

    def do(self, warp, op, addr=0, size=4, *, lanes=1, stride=None, at="k:1", value=0, **details):
        """An instruction for each of `warp` and `addr`, which may be arrays. Returns the request."""
        columns = {name: details.pop(name, 0) for name in ("work", "flags", "depends", "cycles")}
        request = self.request(op, size, site=self.site(at), **details)
        stride = size if stride is None else stride
        self.write(make_events(warp, request, addr=addr, stride=stride, mask=(1 << lanes) - 1, value=value, **columns))
        return request

    def scatter(self, warp, op, addresses, size=4, **details):
        lanes = np.arange(len(addresses))
        self.write(pack_lanes(warp, self.request(op, size, **details), addresses, lanes, lanes == 0))

    def run(self, overrides="", machine="h100", schedule="clock"):
        return simulate_gpu(self.program(), load_machine(f"{machine},{PAPER},{overrides}".rstrip(",")), schedule)


def took(effects):
    """The time without one launch's overhead."""
    return pytest.approx(effects.time_ns - LAUNCH, abs=0.01)


def counts(effects, *names):
    return tuple(effects.counters[name] for name in names)


def costs(effects, column="time_ns"):
    """By request and cause, without the launch and the crumbs."""
    table = effects.tables["costs"].filter(pl.col("request").is_not_null(), pl.col(column) > 0.01)
    return {
        (request, Cause(cause).label): round(ns, 2) for request, cause, ns in table["request", "cause", column].rows()
    }


def flushes(effects):
    return sorted(effects.tables["flushes"].rows())
