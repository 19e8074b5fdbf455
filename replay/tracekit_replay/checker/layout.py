"""Where each thread stands: its number, the ranges of its neighbours, and the launches that end before its own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from tracekit_replay.checker.clocks import EVERYONE
from tracekit_replay.jit import inlined
from tracekit_replay.program import Program
from tracekit_schemas.events import Array
from tracekit_schemas.limits import MAX_LANES

# How near two threads are.
SAME_BLOCK, SAME_L2, SAME_DEVICE, APART = range(4)

STREAM = np.dtype(
    [
        ("first", "i4"),  # the number of lane 0
        ("block", "i4"),
        ("launch", "i4"),
        ("device", "i4"),
        ("kernel", "i4"),
        ("process", "i4"),
        ("phase", "i4"),  # launches of different phases never overlap
    ]
)


class Layout(NamedTuple):
    """Threads are numbered by device, L2, block, warp and lane, with room for `span` lanes in each warp."""

    streams: Array
    ranges: Array  # by block and nearness: the first thread that near, and the one past the last
    span: int
    widest: int  # the narrowest scope that holds every thread


def new_layout(program: Program, l2_count: int) -> Layout:
    span = MAX_LANES if program.kind == "gpu" else 1
    device = program.launches["device"].gather(program.streams["launch"])
    ranked = program.streams.with_columns(device, l2=pl.col("block") % l2_count)
    ranked = ranked.sort("device", "l2", "launch", "block", "warp").with_columns(
        first=pl.int_range(pl.len()) * span,
        block=pl.struct("launch", "block").rle_id(),
        l2=pl.struct("device", "l2").rle_id(),
    )
    blocks = ranked.group_by("block", maintain_order=True).agg(
        pl.col("l2", "device").first(), low=pl.col("first").min(), high=pl.col("first").max() + span
    )
    ranges = np.zeros((len(blocks), APART + 1, 2), np.int64)
    ranges[:, APART, 1] = EVERYONE
    for nearness, group in enumerate(("block", "l2", "device")):
        ranges[:, nearness] = blocks.select(pl.col("low").min().over(group), pl.col("high").max().over(group))
    streams, order = np.zeros(len(ranked), STREAM), ranked["stream"].to_numpy()
    for name in ("first", "block", "launch", "device"):
        streams[name][order] = ranked[name].to_numpy()
    streams["process"][order] = ranked["process"].rank("dense").to_numpy() - 1
    streams["kernel"] = program.launches["kernel"].fill_null("").rank("dense").to_numpy()[streams["launch"]]
    streams["phase"] = _phases(program.launches["after"].to_list())[streams["launch"]]
    return Layout(streams, ranges, span, (len(blocks) > 1) + (device.n_unique() > 1))


@inlined
def nearness(ranges: Array, block: int, thread: int) -> int:
    near = 0
    while not ranges[block, near, 0] <= thread < ranges[block, near, 1]:
        near += 1
    return near


@inlined
def scope_for(near: int) -> int:
    """The narrowest scope that holds two threads that near."""
    return (near + 1) >> 1


def _phases(after: Sequence[Sequence[int]]) -> Array:
    """A phase begins where every first launch of the rest waits for every last launch so far."""
    unblocked_by: dict[int, list[int]] = {}
    for launch, earlier in enumerate(after):
        unblocked_by.setdefault(max(earlier, default=-1), []).append(launch)
    firsts, lasts = set(unblocked_by.get(-1, ())), set[int]()
    begins = np.zeros(len(after), np.int32)
    for launch, earlier in enumerate(after):
        begins[launch] = all(len(lasts) <= len(after[first]) and lasts.issubset(after[first]) for first in firsts)
        firsts.discard(launch)
        firsts.update(unblocked_by.get(launch, ()))
        lasts.difference_update(earlier)
        lasts.add(launch)
    return np.cumsum(begins) - 1


def predecessors(program: Program, has_rows: Array) -> tuple[Array, Array]:
    """The launches with rows that each one waits for, as bounds into one array. An empty launch passes its own on."""
    lists: list[set[int]] = []
    for earlier in program.launches["after"].to_list():
        lists.append({one for launch in earlier for one in ([launch] if has_rows[launch] else lists[launch])})
    bounds = np.cumsum([0, *map(len, lists)])
    return bounds, np.array([launch for launches in lists for launch in launches], np.int64)
