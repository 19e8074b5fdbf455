"""Neighbouring rows that differ only in lane and address. They are most rows, and their words are read once."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from tracekit.importers.sheet import LINE
from tracekit.importers.table.sources import Batch
from tracekit_schemas.events import Array


@dataclass(frozen=True)
class Runs:
    lanes: Batch  # every row
    heads: Batch  # the first row of each run
    lengths: Array

    def spread(self, values: Array) -> Array:
        """From a value for each run to one for each row."""
        return values.repeat(self.lengths)


def find_runs(batch: Batch) -> Runs:
    shared = pl.exclude("addr", "lane", LINE)
    changed = batch.rows.select(pl.any_horizontal(pl.int_range(pl.len()) == 0, shared.ne_missing(shared.shift())))
    starts = changed.to_series().arg_true()
    heads = replace(batch, rows=batch.rows[starts])
    return Runs(batch, heads, np.diff(starts.to_numpy().astype(np.int64), append=batch.rows.height))
