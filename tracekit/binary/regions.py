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

    def note_variables(self, bases: Array, sizes: Array, variable: Array, label: Array) -> None:
        """Accesses to variables that live for ever. Each of these has labels of its own."""
        owner = np.full(len(self._layouts.labels), -1)
        owner[label] = variable
        seen = np.flatnonzero(owner >= 0)
        lifetime = {"born": pl.lit(0, pl.UInt64), "died": pl.lit(FOREVER, pl.UInt64)}
        self._add(bases, sizes, pl.DataFrame({"block": owner[seen], "label": seen}).with_columns(**lifetime))

    def note_blocks(self, bases: Array, sizes: Array, block: Array, label: Array, row: Array) -> None:
        """Accesses, each with its block, label and row number. A block lives from its first to its last."""
        touched = pl.DataFrame({"block": block, "label": label, "born": row, "died": row + np.uint64(1)})
        self._add(bases, sizes, touched.group_by("block", "label").agg(_LIFETIME))

    def _add(self, bases: Array, sizes: Array, touched: pl.DataFrame) -> None:
        touched = touched.filter(pl.col("label") != NO_LABEL)
        labels, index = np.unique(touched["label"].to_numpy(), return_inverse=True)
        extents = np.array([self._layouts.labels[label].extent for label in labels.tolist()], np.int64)
        blocks = touched["block"].to_numpy()
        placed = pl.DataFrame({"extent": extents[index], "base": bases[blocks], "size": sizes[blocks]})
        self._parts.append(placed.hstack(touched.select("born", "died")))
        if sum(map(len, self._parts[1:])) > len(self._parts[0]):
            self._parts = [self._merged()]

    def add_to(self, builder: ProgramBuilder) -> None:
        blocks = self._merged().sort("born", "base", "extent").iter_rows() if self._parts else ()
        for number, base, block_size, born, died in blocks:
            extent = self._layouts.extents[number]
            size = extent.size or block_size - extent.offset
            builder.region(extent.name, base + extent.offset, size, stride=extent.stride, born=born, died=died)

    def _merged(self) -> pl.DataFrame:
        return pl.concat(self._parts).group_by(_BLOCK).agg(_LIFETIME)
