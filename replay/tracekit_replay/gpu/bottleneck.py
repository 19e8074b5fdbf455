"""Naming the resource that limits a run."""

from tracekit_replay.gpu import state
from tracekit_replay.gpu.state import Hierarchy

_NEAR_ITS_LIMIT = 0.6


def bottleneck(memory: Hierarchy, time_ns: float, launch_ns: float) -> str:
    if launch_ns >= time_ns - launch_ns:
        return "launch"
    spec, busy, atomic = memory.spec, memory.queues["busy"], memory.queues["atomic_busy"]
    units = busy[: spec["slice_queues"]].reshape(-1, state.UNIT_QUEUES)
    l2s = busy[spec["l2_queues"] : spec["channel_queues"]].reshape(-1, state.L2_QUEUES)
    channels = busy[spec["channel_queues"] : spec["device_queues"]].reshape(-1, state.CHANNEL_QUEUES)
    devices = busy[spec["device_queues"] : spec["link_queues"]].reshape(-1, state.DEVICE_QUEUES)
    loads = {
        "atomic": busy[atomic * 2 > busy].max(initial=0),  # first, to win a tie with the slice that does them
        "issue": units[:, state.ISSUE_QUEUE].max(),
        "l1": units[:, state.L1_QUEUE].max(),
        "l2": max(
            busy[spec["slice_queues"] : spec["l2_queues"]].max(),
            units[:, [state.PORT_IN, state.PORT_OUT]].max(),
            l2s[:, state.FABRIC].max(),
        ),
        "l3": channels[:, state.MEMORY_SIDE].max(),
        "dram": channels[:, state.DRAM_BUS].max(),
        "link": busy[spec["link_queues"] :].max(),
        "flush": l2s[:, state.FLUSHES].max(),
        "fence": devices[:, [state.DEVICE_FENCES, state.SYSTEM_FENCES]].max(),
        "launch": devices[:, state.DISPATCH].max(),
    }
    busiest = max(loads, key=loads.__getitem__)
    return busiest if loads[busiest] >= _NEAR_ITS_LIMIT * (time_ns - launch_ns) else "latency"
