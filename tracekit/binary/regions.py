"""The regions of the blocks that a trace touches."""

import numpy as np
import polars as pl

from tracekit.binary.layouts import NO_LABEL, Layouts
from tracekit_replay.builder import FOREVER, ProgramBuilder
from tracekit_schemas.events import Array

_BLOCK = ("extent", "base", "size")
_LIFETIME = (pl.col("born").min(), pl.col("died").max())


class Regions:
    """Blocks that one site allocates again and again at one address make one region, so these follow the footprint."""

    def __init__(self, layouts: Layouts) -> None:
        self._layouts = layouts
        self._parts: list[pl.DataFrame] = []

    def note(self, bases: Array, sizes: Array, block: Array, label: Array, row: Array | None) -> None:
        """Accesses, each with its block, label and row number. Without row numbers the blocks live for ever."""
        if not len(block):
            return
        moment = {"born": row, "died": row + np.uint64(1)} if row is not None else {}
        touched = pl.DataFrame({"block": block, "label": label, **moment})
        if row is None:
            touched = touched.unique().with_columns(born=pl.lit(0, pl.UInt64), died=pl.lit(FOREVER, pl.UInt64))
        touched = touched.group_by("block", "label").agg(_LIFETIME).filter(pl.col("label") != NO_LABEL)
        labels, index = np.unique(touched["label"].to_numpy(), return_inverse=True)
        extents = np.array([self._layouts.labels[label].extent for label in labels.tolist()], np.int64)
        blocks = touched["block"].to_numpy()
        placed = pl.DataFrame({"extent": extents[index], "base": bases[blocks], "size": sizes[blocks]})
        self._parts.append(placed.hstack(touched.select("born", "died")))
        if sum(map(len, self._parts[1:])) > len(self._parts[0]):
            self._parts = [self._merged()]

    def add_to(self, builder: ProgramBuilder) -> None:
        for number, base, block_size, born, died in (
            self._merged().sort("born", "base", "extent").rows() if self._parts else ()
        ):
            extent = self._layouts.extents[number]
            size = extent.size or block_size - extent.offset
            builder.region(extent.name, base + extent.offset, size, stride=extent.stride, born=born, died=died)

    def _merged(self) -> pl.DataFrame:
        return pl.concat(self._parts).group_by(_BLOCK).agg(_LIFETIME)
