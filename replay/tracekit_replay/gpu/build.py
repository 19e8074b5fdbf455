"""The engine's starting state, for one program on one machine."""

from itertools import accumulate
from typing import Any

import numpy as np
import polars as pl

from tracekit_replay.gpu import state
from tracekit_replay.gpu.addresses import LOCAL_BASE, LOCAL_DEVICE_SHIFT
from tracekit_replay.gpu.banks import BANK_DEPTH, BANKS
from tracekit_replay.gpu.cas import WIN_COLUMNS
from tracekit_replay.gpu.codes import CAUSES, COLUMNS
from tracekit_replay.gpu.sharing import DETAILED_ROWS, PAIR_ROWS
from tracekit_replay.gpu.spec import MAX_WAYS
from tracekit_replay.gpu.state import Atomics, Gpu, Hierarchy, Lanes, Ledger
from tracekit_replay.lowering.steps import Access, Lowered, Step
from tracekit_replay.program import Program
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import Array
from tracekit_schemas.limits import MAX_DEVICES, MAX_LANES
from tracekit_schemas.vocabulary import ACCESSES, Blind, Op, Role

_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly
_HUGE_PAGE = 2 << 20
_MAX_LOOPS = 1 << 17
_MAX_WAYS_IN_ALL = 1 << 28
_TRACKED = 1 << 16  # lines that atomics queue on, and words that CAS loops are after


def new_gpu(program: Program, lowered: Lowered, spec: Any, blocks: int) -> Gpu:
    spec["counts_work"] = Blind.INSTRUCTIONS not in program.blind
    spec["has_dependencies"] = Blind.DEPENDENCIES not in program.blind
    requests = _requests(program, lowered, spec)
    most_lines = MAX_LANES * (int(requests["size"].max(initial=0)) // int(spec["line"]) + 2)
    lanes = Lanes(
        requests,
        touches=np.zeros(most_lines, state.TOUCH),
        seen=np.zeros(_table_size(most_lines), state.SEEN),
        banks=np.zeros(BANKS * BANK_DEPTH, np.int64),
    )
    slots = max(len(requests), 1) * CAUSES
    ledger = Ledger(_one(state.BOOKS), np.zeros(slots, state.COST), np.zeros(slots, np.int64))
    warps = np.zeros(len(program.streams), state.WARP)
    return Gpu(
        _hierarchy(program, spec), lanes, _atomics(requests, len(warps)), ledger, warps, np.zeros(blocks, state.BLOCK)
    )


def _one(dtype: np.dtype[np.void]) -> Any:
    return np.zeros(1, dtype)[0]


def _aligned(length: int, dtype: np.dtype[np.void]) -> Array:
    """Zeros that start on a huge page of the host, so that no record straddles two of its cache lines either."""
    raw = np.zeros(length * dtype.itemsize + 2 * _HUGE_PAGE, np.uint8)
    return raw[-raw.ctypes.data % _HUGE_PAGE :][: length * dtype.itemsize].view(dtype)


def _table_size(entries: int) -> int:
    return 2 << entries.bit_length()


def _requests(program: Program, lowered: Lowered, spec: Any) -> Array:
    table = program.requests
    op, site = table["op"].to_numpy(), table["site"].to_numpy().astype(np.uint64)
    requests = np.zeros(len(table), state.REQUEST)
    for name in ("op", "space", "ok"):
        requests[name] = table[name].to_numpy()
    requests["before"], requests["access"], requests["after"] = lowered
    requests["size"] = np.where(np.isin(op, (*ACCESSES, Op.PREFETCH, Op.WAIT)), table["size"].to_numpy(), 0)
    requests["site"] = np.where(site == 0, np.uint64(0), np.uint64(1) << site % np.uint64(64))
    updates = np.isin(op, (Op.ATOMIC, Op.CAS))
    requests["returns"] = (op == Op.LOAD) | (updates & table["returns"].to_numpy())
    locks = table["role"].is_in([Role.LOCK, Role.LOCK_SHARED]).to_numpy()
    requests["blocks"] = (op == Op.WAIT) | locks | (lowered.after != 0)
    requests["posted"] = ((op == Op.STORE) | updates) & ((requests["returns"] | requests["blocks"]) == 0)
    loops = (lowered.access & Access.LOOP) != 0
    requests["loop"] = np.cumsum(loops) * loops
    requests["posted"] &= ~loops & (lowered.before == 0)
    requests["awaits"] = (lowered.before & (Step.DRAIN | Step.BLOCK_FENCE)) != 0
    if not spec["has_dependencies"]:
        requests["awaits"] |= updates | np.isin(op, (Op.STORE, Op.FENCE, Op.BARRIER))
    return requests


def _atomics(requests: Array, warps: int) -> Atomics:
    looping = int(requests["loop"].max(initial=0))
    loops = 1 + (min(warps, _MAX_LOOPS) if looping else 0)
    sharing_rows = DETAILED_ROWS + PAIR_ROWS + 2 * len(requests)
    return Atomics(
        pools=_one(state.POOLS),
        hot_lines=np.zeros(_TRACKED, state.HOT_LINE),
        contended=np.zeros(_TRACKED, state.CONTENDED),
        loops=np.zeros(loops, state.LOOP),
        groups=np.zeros(loops * MAX_LANES, state.GROUP),
        wins=np.zeros((looping + 1) * WIN_COLUMNS, np.int64),
        sharing=np.zeros(sharing_rows, state.SHARING),
        sharing_index=np.zeros(_table_size(sharing_rows), np.int32),
    )


def _hierarchy(program: Program, spec: Any) -> Hierarchy:
    running = program.launches["device"].to_numpy()
    devices = 1 + int(max(running.max(initial=0), program.regions["device"].to_numpy().max(initial=0)))
    if devices > MAX_DEVICES:
        raise TracekitError(f"device {devices - 1}: the limit is {MAX_DEVICES} devices, numbered from 0")
    spec["devices"], spec["launch_rows"] = devices, len(program.requests)
    # A trace of a single GPU has all of its memory there, whatever its number.
    spec["default_home"] = running[0] if len(set(running)) == 1 else 0
    per_device = {
        "unit_queues": spec["compute_units"] * state.UNIT_QUEUES,
        "slice_queues": spec["channels"],
        "l2_queues": spec["l2_count"] * state.L2_QUEUES,
        "channel_queues": spec["channels"] * state.CHANNEL_QUEUES,
        "device_queues": state.DEVICE_QUEUES,
        "link_queues": devices,
    }
    *starts, queue_count = accumulate((devices * size for size in per_device.values()), initial=0)
    for name, start in zip(per_device, starts, strict=True):
        spec[name] = start
    queues = np.zeros(queue_count, state.QUEUE)
    queues["refresh_due"] = np.arange(queue_count) * _GOLDEN % 1 * spec["dram_refresh_period_ns"]
    caches = _caches(spec, devices)
    sets, ways = int(caches["sets"].sum()), int((caches["sets"] * caches["ways"]).sum())
    if ways > _MAX_WAYS_IN_ALL:
        raise TracekitError(f"the caches of {devices} devices hold {ways} lines: the limit is {_MAX_WAYS_IN_ALL}")
    timeline = _one(state.TIMELINE)
    timeline["width"] = 16.0
    return Hierarchy(
        spec=spec,
        trip=_one(state.TRIP),
        timeline=timeline,
        queues=queues,
        caches=caches,
        sets=_aligned(sets, state.SET),
        ways=_aligned(ways, state.WAY),
        dirty_sets=np.zeros(sets, np.int32),
        homes=_homes(program.regions, spec),
        counts=np.zeros((len(program.requests) + len(program.launches)) * COLUMNS, np.int64),
    )


def _caches(spec: Any, devices: int) -> Array:
    partitions = spec["l2_partitions"]
    each = devices * np.array([spec["compute_units"], spec["l2_count"] * partitions, 1])
    sizes = np.array([spec["l1_size"], spec["l2_size"] // partitions, spec["mall_size"]])
    ways = np.array([spec["l1_ways"], spec["l2_ways"], MAX_WAYS])
    caches = np.zeros(each.sum(), state.CACHE)
    caches["ways"], caches["sets"] = ways.repeat(each), (sizes // spec["line"] // ways).repeat(each)
    caches["first_set"], caches["epoch"] = np.cumsum(caches["sets"]) - caches["sets"], 1
    caches["kept_dirty"] = np.repeat([0, spec["l2_kept_dirty_ways"], 0], each)
    # Neighbouring pages have their homes in different partitions, so they share sets to fill each evenly.
    caches["fold"] = np.repeat([5, 4 + partitions, 5], each)
    spec["l2s"], spec["malls"] = each[0], each[0] + each[1]
    return caches


def _homes(regions: pl.DataFrame, spec: Any) -> Array:
    if spec["devices"] == 1:
        return np.zeros(0, state.HOME)
    away = regions.filter((pl.col("device") != spec["default_home"]) & (pl.col("size") > 0))
    devices = np.arange(spec["devices"], dtype=np.uint64)
    base = np.concatenate([away["base"].to_numpy(), LOCAL_BASE + (devices << np.uint64(LOCAL_DEVICE_SHIFT))])
    size = np.concatenate([away["size"].to_numpy(), np.full(len(devices), 1 << LOCAL_DEVICE_SHIFT, np.uint64)])
    homes, shift = np.zeros(len(base), state.HOME), np.uint64(spec["line_shift"])
    homes["first"], homes["end"] = base >> shift, (base + (size - np.uint64(1)) >> shift) + np.uint64(1)
    homes["device"] = np.concatenate([away["device"].to_numpy(), devices])
    homes.sort(order="first")
    homes["end"] = np.maximum.accumulate(homes["end"])
    return homes
