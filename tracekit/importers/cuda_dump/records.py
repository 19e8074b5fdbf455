"""Reads records.bin, and finds where in it each launch lies."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from tracekit.importers.files import read_blocks
from tracekit.recorders.cuda.dump import EXIT, RECORD_FIELDS
from tracekit.recorders.cuda.log import Launch
from tracekit_replay.progress import Advance
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import Array

RECORD = np.dtype(RECORD_FIELDS)
_BATCH_RECORDS = 1 << 18
_LAUNCHES_COMPARED = 256


def read_records(path: Path, launches: Sequence[Launch], advance: Advance, *, may_be_cut: bool) -> Iterator[Array]:
    """Batches of whole instructions, checked so that compiled code can trust them."""
    blocks, warps = (np.array([getattr(one, name) for one in launches] + [0]) for name in ("blocks", "block_warps"))
    rest, done = np.empty(0, RECORD), 0
    for block in read_blocks(path, advance, _BATCH_RECORDS * RECORD.itemsize):
        if len(block) % RECORD.itemsize and not may_be_cut:
            raise TracekitError(f"{path} ends in the middle of a record: it is cut off")
        records = np.concatenate([rest, np.frombuffer(block, RECORD, len(block) // RECORD.itemsize)])
        launch, mask = np.minimum(records["launch"], len(launches)), records["mask"]
        good = (records["block"] < blocks[launch].astype(np.uint64)) & (records["warp"] < warps[launch])
        good &= (mask != 0) & (records["kind"] <= EXIT) & (records["continues"] <= 1)
        heads = np.flatnonzero(records["continues"] == 0)
        good[:1] &= records["continues"][:1] == 0
        if good.all() and len(heads):
            lanes = np.add.reduceat(np.bitwise_count(mask), heads, dtype=np.int64)
            good[heads] = lanes == np.bitwise_count(np.bitwise_or.reduceat(mask, heads))
        if not good.all():
            raise TracekitError(f"{path}: record {done + int(np.argmin(good)) + 1:,} is damaged")
        whole = int(heads[-1]) if len(heads) else 0
        rest, done = records[whole:], done + whole
        yield records[:whole]
    yield rest


def survey(batches: Iterator[Array]) -> pl.DataFrame:
    """For each launch with a record: its `first` and `last`, `blocks` up to the highest seen, and `shared` bytes."""
    parts, done = [], 0
    for records in batches:
        rows = pl.DataFrame({name: records[name] for name in ("launch", "block", "kind", "size")})
        at = pl.col("index").cast(pl.Int64) + done
        shared = pl.col("size").filter(pl.col("kind") == EXIT).max().fill_null(0)
        figures = {"first": at.min(), "last": at.max(), "blocks": pl.col("block").max() + 1, "shared": shared}
        parts.append(rows.with_row_index().group_by("launch").agg(**figures))
        done += len(records)
    spans = pl.concat(parts).group_by("launch").agg(pl.col("first").min(), pl.col("last", "blocks", "shared").max())
    return spans.sort("launch")


def predecessors(first: Array, last: Array, launch: int) -> list[int]:
    """The earlier launches that had ended when this one began, less those that another of them follows."""
    earlier = np.arange(max(launch - _LAUNCHES_COMPARED, 0), launch)
    ended = earlier[last[earlier] < first[launch]]
    latest_start_after = np.maximum.accumulate(np.append(first[ended], -1)[::-1])[::-1][1:]
    return [int(number) for number in ended[last[ended] > latest_start_after]]
