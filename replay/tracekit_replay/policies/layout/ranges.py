"""Separating the bytes of a line by who writes them, for data whose type the trace does not show."""

import numpy as np
import polars as pl

from tracekit_replay.passes.line_uses import line_uses
from tracekit_replay.passes.survey import among
from tracekit_replay.passes.tables import matching
from tracekit_replay.policies.layout.address_map import ElementPiece, Segment, moving
from tracekit_replay.policies.layout.space import FreeSpace, place_copies
from tracekit_replay.policies.plan import Plan
from tracekit_schemas.events import Array
from tracekit_schemas.limits import MAX_WARPS
from tracekit_schemas.meanings import IS_STRONG, TRIES_TO_WRITE
from tracekit_schemas.program import Program

MAX_LINES = 1 << 15
WIDEST_DATUM = 16  # a wider access is a copy of several
# An access that spans two bytes binds them, unless it is this much rarer than those to either, as a merged
# initialisation is. An atomic always binds.
_RARE = 4


def separated(program: Program, lines: Array, movable: Array, line: int, unit: int, space: FreeSpace) -> Plan:
    """`lines` come most wanted first. Of each, the bytes of `movable` requests go apart from those of other writers."""
    caveats = (f"only {MAX_LINES:,} of the {len(lines):,} lines are separated",) if len(lines) > MAX_LINES else ()
    groups = _grouped(_bytes(program, lines[:MAX_LINES], movable, line), max(line // unit, 1))
    groups = groups.filter(pl.col("copy").max().over("line") > 0)
    if groups.is_empty():
        return Plan()
    run = (pl.col("addr").diff() != 1) | (pl.col("line").diff() != 0) | (pl.col("group") != pl.col("group").shift())
    spans = (
        groups.filter(pl.col("copy") > 0)
        .group_by(run.fill_null(True).cum_sum().alias("run"), maintain_order=True)
        .agg(pl.col("request", "copy").first(), first=pl.col("addr").min(), last=pl.col("addr").max())
    )
    segments = Segment.array(spans.height, first=spans["first"], last=spans["last"], end_piece=1)
    segments["target"], regions = place_copies(program, spans, space, line, unit)
    segments["extent"] = segments["stride"] = segments["last"] - segments["first"] + 1
    move = moving(program, segments, ElementPiece.array(1), np.ones(program.requests.height, bool))
    if move is None:
        return Plan(caveats=("an atomic access spans the bytes that would move",))
    sizes = groups.filter("movable").group_by("line", "group").len()["len"].to_numpy().astype(np.int64)
    return move.then(Plan(regions=regions, caveats=caveats, bytes_added=int((-sizes % unit).sum())))


def _bytes(program: Program, lines: Array, movable: Array, line: int) -> pl.DataFrame:
    """A row per byte that is touched, in order."""
    # A failed CAS changes no byte, but it takes the line from its readers as a write does.
    writer = pl.when(among("request", matching(program, TRIES_TO_WRITE))).then(pl.col("stream").fill_null(MAX_WARPS))
    uses = (
        line_uses(program, lines, line)
        .group_by("line", "offset", "size", "request", writer=writer)
        .agg(count=pl.max_horizontal("reads", "writes").sum())
    )
    request = uses["request"].to_numpy()
    uses = uses.with_columns(
        symbol=program.requests["symbol"].gather(request),
        whole_size=program.requests["size"].gather(request),
        strong=matching(program, IS_STRONG)[request],
        movable=movable[request],
        within=pl.int_ranges(0, "size", dtype=pl.UInt32),
    ).explode("within")
    narrow, strong, inner = pl.col("whole_size") <= WIDEST_DATUM, pl.col("strong"), pl.col("within") > 0
    # A GPU's atomics queue by the line whoever issues them, so there each word goes its own way.
    word = pl.col("offset").filter(strong & pl.col("writer").is_not_null() & (program.kind == "gpu")).min()
    return (
        uses.group_by("line", addr=pl.col("line") + pl.col("offset") + pl.col("within"))
        .agg(
            pl.col("request").sort_by("count", "request").last(),
            pl.col("symbol").sort_by("count", "request").last(),
            pl.col("movable").any(),
            pl.col("count").sum(),
            writers=pl.col("writer").drop_nulls().unique().hash().bitwise_xor(),
            writer_count=pl.col("writer").drop_nulls().n_unique(),
            word=word,
            bound=(strong & inner).any(),
            spanning=pl.col("count").filter(narrow & inner).sum(),
            pinned=((narrow | strong) & (pl.col("size") < pl.col("whole_size"))).any(),
        )
        .sort("addr")
    )


def _grouped(touched: pl.DataFrame, per_line: int) -> pl.DataFrame:
    """Adds each byte's `group`, and the `copy` of its line that it goes to. Copy 0 is the line itself."""
    bound = pl.col("bound") | (pl.col("spanning") * _RARE > pl.min_horizontal("count", pl.col("count").shift()))
    datums = touched.with_columns(datum=(~bound).cum_sum(), group=pl.struct("writers", "symbol", "word").hash())
    datums = datums.with_columns(
        pl.col("group").unique().bitwise_xor().over("datum"), pl.col("movable").any().over("datum")
    ).with_columns(group=pl.when("movable").then("group").otherwise(0))
    # A datum that runs into another line cannot move. Failing one, true sharing keeps its address, for comparison.
    groups = (
        datums.group_by("line", "group")
        .agg(pl.col("addr").min(), stays=(pl.col("pinned") | ~pl.col("movable")).any(), most=pl.max("writer_count"))
        .sort("line", "stays", "most", "addr", descending=[False, True, True, False])
        .select("line", "group", copy=pl.when("stays").then(0).otherwise(pl.int_range(pl.len()).over("line")))
        .with_columns(pl.col("copy") // per_line)
    )
    return datums.join(groups, on=("line", "group"), maintain_order="left")
