"""Fences, write-backs and invalidates. A function that returns a float returns the time at which its step has ended."""

from tracekit_replay.compiled.bits import lowest_bit
from tracekit_replay.compiled.decorators import inlined, internal
from tracekit_replay.compiled.integers import unsigned
from tracekit_replay.machines.lowering.steps import Step
from tracekit_replay.timing import tallies
from tracekit_replay.timing.gpu.cache import invalidate
from tracekit_replay.timing.gpu.l2 import clean_line
from tracekit_replay.timing.gpu.ledger import charge
from tracekit_replay.timing.gpu.memory_side import partition
from tracekit_replay.timing.gpu.state import NOBODY, Gpu, Warp
from tracekit_replay.timing.gpu.transaction import begin, count, occupy, slot_of
from tracekit_replay.timing.tallies import mark
from tracekit_schemas.vocabulary import Cause, Counter

_JAMMED_LATENCIES = 200


@internal
def take_steps(gpu: Gpu, warp: Warp, request: int, steps: int) -> float:
    """A fence travels behind the warp's stores, so it overlaps with draining them."""
    txn = gpu.txn
    written = _write_back_l2(gpu, request) if steps & Step.WRITEBACK_L2 else txn.now
    fenced = max(written, warp.stores_done, warp.loads_done) if steps & Step.DRAIN else written
    if steps & Step.BLOCK_FENCE:
        fenced += gpu.spec.block_fence_ns * txn.repeat
    if steps & Step.DEVICE_FENCE:
        fenced = max(fenced, _device_fence(gpu))
    if steps & Step.SYSTEM_FENCE:
        fenced = max(fenced, _system_fence(gpu))
    clock = max(fenced, _invalidate_l2(gpu, request)) if steps & Step.INVALIDATE_L2 else fenced
    if steps & Step.INVALIDATE_L1:
        clock += _invalidate_l1(gpu, request) - txn.now
    charge(gpu.ledger, warp, slot_of(request, Cause.WRITEBACK), written - txn.now)
    charge(gpu.ledger, warp, slot_of(request, Cause.FENCE), fenced - written)
    charge(gpu.ledger, warp, slot_of(request, Cause.INVALIDATE), clock - fenced)
    return clock


@internal
def begin_launch(gpu: Gpu, start: float) -> None:
    """A launch starts with nothing stale. L2 stays warm, but L2s that are not coherent hand over their dirty lines."""
    spec, txn = gpu.spec, gpu.txn
    if gpu.caches[txn.unit].launched < start:
        gpu.caches[txn.unit].launched = start
        invalidate(gpu.caches[txn.unit], NOBODY)
    for l2 in range(txn.device * spec.l2_count, (txn.device + 1) * spec.l2_count):
        cache = partition(gpu, l2, 0)
        if cache.launched < start:
            cache.launched = start
            invalidate(cache, NOBODY)
            if spec.l2_count > 1 or (spec.devices > 1 and not spec.peer_cached_at_home):
                _clean_l2(gpu, l2)


@inlined
def is_jammed(gpu: Gpu) -> bool:
    """Whether an operation on this L2 would spend nearly all of its time in the queue."""
    backlog = gpu.l2s[gpu.txn.l2].flushes.free - gpu.txn.now
    return backlog > _JAMMED_LATENCIES * (gpu.spec.l2_flush_ns + gpu.spec.dram_latency_ns)


@inlined
def _device_fence(gpu: Gpu) -> float:
    """A unit asks every L2 slice in rounds, and a round serves all of its warps that were waiting when it started."""
    spec, txn, unit = gpu.spec, gpu.txn, gpu.units[gpu.txn.unit]
    if unit.fence_round <= txn.now:
        start = unit.fence_round + spec.device_fence_round_ns if unit.fence_round else txn.now
        wait = occupy(txn, gpu.devices[txn.device].device_fences, spec.device_fence_queue_ns)
        unit.fence_round = max(start, txn.now + wait)
    return unit.fence_round + spec.device_fence_ns * txn.repeat


@inlined
def _system_fence(gpu: Gpu) -> float:
    """The whole device shares one queue, where warps of a unit that arrive together count as one.

    Each warp's fence leaves through the unit's port, as a store does, so the more warps run it the fewer are together.
    The longer the queue, the more fences merge within it. One that finds another under way also waits out that one's
    round trip to the host. With several devices, each fence also goes over the links to all of their L2s.
    """
    spec, txn, unit, device = gpu.spec, gpu.txn, gpu.units[gpu.txn.unit], gpu.devices[gpu.txn.device]
    issued = max(txn.now + occupy(txn, unit.port_out, spec.port_write_ns) / txn.repeat, unit.issue.free)
    if unit.merge_until <= issued:
        alone = spec.system_fence_ns + (spec.system_fence_round_ns if device.system_fence_done > txn.now else 0.0)
        alone += spec.link_latency_ns if spec.devices > 1 else 0.0
        together = 1 + max(device.system_fences.free - txn.now, 0.0) / max(spec.system_fence_backlog_ns, 1.0)
        service = spec.devices * spec.system_fence_queue_ns / together
        served = max(issued, txn.now + occupy(txn, device.system_fences, service))
        unit.merge_until = issued + spec.system_fence_merge_ns
        unit.merged_done = device.system_fence_done = served + alone * txn.repeat
    return max(unit.merged_done, txn.now)


@inlined
def _write_back_l2(gpu: Gpu, request: int) -> float:
    txn = gpu.txn
    lines, writing = _clean_l2(gpu, txn.l2)
    count(gpu, request, Counter.L2_WRITEBACKS, txn.repeat)
    count(gpu, request, tallies.LINES_WRITTEN_BACK, lines)
    mark(gpu.timeline, txn.now, tallies.WRITEBACKS, txn.repeat)
    return _queue_at_l2(gpu) + writing


@inlined
def _invalidate_l2(gpu: Gpu, request: int) -> float:
    txn = gpu.txn
    for side in range(gpu.spec.l2_partitions):
        count(gpu, request, tallies.L2_LINES_DROPPED, invalidate(partition(gpu, txn.l2, side), request))
    count(gpu, request, Counter.L2_INVALIDATES, txn.repeat)
    mark(gpu.timeline, txn.now, tallies.INVALIDATES, txn.repeat)
    return _queue_at_l2(gpu)


@inlined
def _invalidate_l1(gpu: Gpu, request: int) -> float:
    txn = gpu.txn
    count(gpu, request, tallies.L1_LINES_DROPPED, invalidate(gpu.caches[txn.unit], request))
    count(gpu, request, Counter.L1_INVALIDATES, txn.repeat)
    mark(gpu.timeline, txn.now, tallies.INVALIDATES, txn.repeat)
    return txn.now + gpu.spec.l1_invalidate_ns * txn.repeat


@inlined
def _queue_at_l2(gpu: Gpu) -> float:
    spec, txn = gpu.spec, gpu.txn
    turn = occupy(txn, gpu.l2s[txn.l2].flushes, spec.l2_flush_queue_ns)
    return txn.now + max(turn - spec.l2_flush_queue_ns + spec.l2_flush_ns, spec.l2_flush_ns * txn.repeat)


@internal
def _clean_l2(gpu: Gpu, l2: int) -> tuple[int, float]:
    """Walk the list of dirty sets. Returns the number of lines written, and how long the last of them takes."""
    txn = gpu.txn
    lines, latency, repeat, txn.repeat = 0, 0.0, txn.repeat, 1
    begin(txn, 0.0, Cause.WRITEBACK)
    for side in range(gpu.spec.l2_partitions):
        cache = partition(gpu, l2, side)
        for place in range(cache.first_set, cache.first_set + cache.listed):
            cache_set = gpu.sets[gpu.dirty_sets[place]]
            cache_set.listed = False
            while cache_set.dirty:
                latency = max(latency, clean_line(gpu, l2, cache_set, lowest_bit(unsigned(cache_set.dirty)), True))
                lines += 1
        cache.listed = 0
    txn.repeat = repeat
    return lines, latency + txn.wait
