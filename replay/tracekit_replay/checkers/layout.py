"""Where each thread stands: its number, the ranges of its neighbours, and the launches that end before its own."""

from typing import NamedTuple

import numpy as np
import polars as pl

from tracekit_replay.checkers.clocks import EVERYONE
from tracekit_replay.compiled.decorators import inlined, internal
from tracekit_replay.compiled.integers import signed, unsigned
from tracekit_replay.compiled.records import I32, I64, Record, Records
from tracekit_replay.compiled.searching import first_at_least
from tracekit_replay.passes.launch_order import phases_of
from tracekit_replay.passes.survey import blocks_of, folded, rows_of
from tracekit_replay.passes.tables import matching
from tracekit_replay.schedule.phases import ADDRESS_BITS, OF_THE_CLUSTER
from tracekit_schemas.events import Array, Events
from tracekit_schemas.limits import MAX_LANES
from tracekit_schemas.meanings import IS_COPY, TRIES_TO_WRITE, is_op
from tracekit_schemas.program import Program
from tracekit_schemas.vocabulary import PHASE_SHIFT, RANK_SHIFT, Agent, Op, Scope

# A scope's level is its place here. Scopes are compared by level, and state that is kept by scope has one for each.
LEVELS = sorted(Scope.modelled(), key=lambda scope: scope.rank)
CLUSTER_LEVEL = LEVELS.index(Scope.CLUSTER)

# The groups that a thread is in, each within the next, and the narrowest scope that holds each. The nearness of two
# threads is the place of the first group that they share.
_GROUPS = {
    "block": Scope.BLOCK,
    "cluster": Scope.CLUSTER,
    "l2": Scope.DEVICE,
    "device": Scope.DEVICE,
    "system": Scope.SYSTEM,
}
SAME_BLOCK, SAME_CLUSTER, SAME_L2, SAME_DEVICE, APART = range(len(_GROUPS))
LEVEL_AT = np.array([LEVELS.index(scope) for scope in _GROUPS.values()])  # by nearness
REACH_OF = np.searchsorted(LEVEL_AT, range(len(LEVELS)), "right") - 1  # by level: the furthest nearness that it holds

# A warp's copies have a channel for each mbarrier that they complete on. Those in groups go through one of these.
GROUP_CHANNELS = 4
COPY_CHANNEL, BULK_READS, BULK_WRITES, MATRIX_CHANNEL = range(GROUP_CHANNELS)
CHANNEL = (
    pl.when(pl.col("agent") == Agent.BULK)
    .then(pl.when(TRIES_TO_WRITE).then(BULK_WRITES).otherwise(BULK_READS))
    .otherwise(pl.when(pl.col("agent") == Agent.MATRIX).then(MATRIX_CHANNEL).otherwise(COPY_CHANNEL))
)
# A column that a shortened program's launches have: how many each is checked in the place of, itself included.
STANDS_FOR = "stands_for"


class Place(Record):
    """Of a stream, or of a channel, which is numbered after all the streams and has the threads after its warp's."""

    offset: I64  # of its block's shared memory, in its cluster's
    first: I32  # the thread that is its lane 0
    block: I32  # numbered through all launches
    home: I32  # the first block of its cluster
    issuer: I32  # the stream itself, or the one whose channel it is
    first_channel: I32  # this and the next are the stream's, among all channels
    channels: I32
    launch: I32  # a row of `launches`
    device: I32  # of that launch
    kernel: I32  # the same for launches of one name
    phase: I32  # launches of different phases never overlap


class Layout(NamedTuple):
    """Threads are numbered by device, L2, cluster, block, warp and lane, with room for `span` lanes in each warp."""

    streams: Records[Place]
    ranges: Array  # by block and nearness: the first thread that near, and the one past the last
    channels: Array  # rising: each one's stream, above the address of its mbarrier or a number past all of those
    span: int
    widest: int  # the lowest level that holds every thread


def new_layout(program: Program, l2_count: int) -> Layout:
    span, channels = MAX_LANES if program.kind == "gpu" else 1, _channels(program)
    owners = (channels >> PHASE_SHIFT).astype(np.int64)
    issuers = np.append(np.arange(len(program.streams)), owners)
    blocks, block_of = _blocks(program, l2_count)
    block_of = block_of[issuers]
    places = Place.array(len(issuers), block=block_of, issuer=issuers)
    order = np.lexsort((issuers, program.streams["warp"].to_numpy()[issuers], block_of))
    places["first"][order] = np.arange(len(order)) * span
    counts = np.bincount(owners, minlength=len(program.streams))
    places["first_channel"], places["channels"] = (np.cumsum(counts) - counts)[issuers], counts[issuers]
    for name in ("offset", "home", "launch", "device", "kernel", "phase"):
        places[name] = blocks[name].to_numpy()[block_of]
    bounds = np.append(0, np.cumsum(np.bincount(block_of))) * span
    ranges = np.zeros((len(blocks), len(_GROUPS), 2), np.int64)
    ranges[:, APART, 1] = EVERYONE
    for near, group in enumerate(list(_GROUPS)[:APART]):
        numbers = blocks[group].to_numpy()
        ranges[:, near, 0] = bounds[np.searchsorted(numbers, numbers)]
        ranges[:, near, 1] = bounds[np.searchsorted(numbers, numbers, "right")]
    return Layout(places, ranges, channels, span, int(LEVEL_AT[np.argmax(ranges[0, :, 1] >= len(places) * span)]))


def _blocks(program: Program, l2_count: int) -> tuple[pl.DataFrame, Array]:
    """A row for each, in the order of their threads, so that each group's number rises. Also each stream's row."""
    block_of, kernel = blocks_of(program) - 1, pl.col("kernel").fill_null("").rank("dense")
    any_stream = np.empty(block_of.max() + 1, np.int64)
    any_stream[block_of] = np.arange(len(block_of))
    launches = program.launches.select("device", kernel, phase=phases_of(program), size="cluster_blocks")
    blocks = program.streams["launch", "block"][any_stream].with_row_index()
    blocks = blocks.with_columns(*launches[blocks["launch"]]).with_columns(cluster=pl.col("block") // pl.col("size"))
    blocks = blocks.with_columns(l2=pl.col("cluster") % l2_count).sort("device", "l2", "index")
    blocks = blocks.with_columns(
        offset=pl.col("block") % pl.col("size") * (1 << int(RANK_SHIFT)),
        block=pl.int_range(pl.len()),
        cluster=pl.struct("launch", "cluster").rle_id(),
        l2=pl.struct("device", "l2").rle_id(),
    )
    clusters = blocks["cluster"].to_numpy()
    return blocks.with_columns(home=np.searchsorted(clusters, clusters)), np.argsort(blocks["index"])[block_of]


@inlined
def nearness(layout: Layout, block: int, thread: int) -> int:
    near = 0
    while not layout.ranges[block, near, 0] <= thread < layout.ranges[block, near, 1]:
        near += 1
    return near


@inlined
def level_between(layout: Layout, block: int, thread: int) -> int:
    """The lowest that holds both."""
    return signed(LEVEL_AT[nearness(layout, block, thread)])


@internal
def channel_of(layout: Layout, stream: int, name: int) -> int:
    """Its place in `streams`, or -1 if the stream has no copies there."""
    place, key = layout.streams[stream], (unsigned(stream) << unsigned(PHASE_SHIFT)) | unsigned(name)
    end = place.first_channel + place.channels
    index = first_at_least(layout.channels, key, signed(place.first_channel), end)
    return len(layout.streams) - len(layout.channels) + index if index < end and layout.channels[index] == key else -1


def _channels(program: Program) -> Array:
    copies = matching(program, IS_COPY)
    grouped = OF_THE_CLUSTER + program.requests.select(CHANNEL).to_series().to_numpy().astype(np.uint64)

    def keys(rows: Events) -> pl.DataFrame:
        name = np.where(copies[rows.request] & (rows.value > 0), rows.value & ADDRESS_BITS, grouped[rows.request])
        return pl.DataFrame({"key": rows.stream.astype(np.uint64) << PHASE_SHIFT | name})

    # A warp that only commits matrix operations can still wait for those of its warpgroup.
    used = matching(program, IS_COPY | (is_op(Op.ASYNC_COMMIT) & (pl.col("agent") == Agent.MATRIX)))
    found = folded(map(keys, rows_of(program, used)), pl.DataFrame.unique)
    return np.sort(found["key"].to_numpy())


def predecessors(program: Program, has_rows: Array) -> tuple[Array, Array]:
    """The launches with rows that each one waits for, as bounds into one array. An empty launch passes its own on."""
    lists: list[set[int]] = []
    passed_on: list[set[int]] = []
    for launch, (earlier, overlapped) in enumerate(program.launches.select("after", "overlaps").iter_rows()):
        lists.append({one for other in earlier for one in passed_on[other]})
        ends_with = set() if overlapped is None else passed_on[overlapped]
        passed_on.append({launch} if has_rows[launch] else lists[launch] | ends_with)
    bounds = np.cumsum([0, *map(len, lists)])
    return bounds, np.array([launch for launches in lists for launch in launches], np.int64)
