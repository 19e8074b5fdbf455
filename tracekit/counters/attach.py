"""Matches a counter file's launches with a trace's, and stores its values."""

import io
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from tracekit.counters.layouts import read_metrics
from tracekit.counters.values import with_values
from tracekit.sass.kernels import kernel_name, short_name
from tracekit.store.atomic import locked, write_file
from tracekit.store.reader import read_table
from tracekit.store.trace import data_folder, is_trace, read_manifest
from tracekit.wording import counted
from tracekit_replay.frames import frame
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.tables import MEASURED

_UNNAMED = re.compile(r"(kernel|launch)[ _-]?\d*")
_OF_THE_RUNTIME = "__amd_rocclr_"


def attach_counters(trace: Path, paths: Sequence[Path]) -> None:
    """Add the files' values to a stored trace."""
    if not is_trace(trace):
        raise TracekitError(
            f"{paths[0]} has totals per launch and no addresses, so it cannot be replayed, and {trace} is no trace to "
            "attach it to: give it to `ingest` with the trace's files, or name an existing trace with -o"
        )
    with locked(trace):
        kind, launches = read_manifest(trace)["kind"], read_table(trace, "launches")
        content = io.BytesIO()
        measured = merged(read_table(trace, "measured"), paths, launches, kind)
        pq.write_table(measured.to_arrow(), content, compression="zstd", write_page_checksum=True)
        write_file(data_folder(trace) / "measured.parquet", content.getvalue())


def merged(measured: pl.DataFrame, paths: Sequence[Path], launches: pl.DataFrame, kind: str) -> pl.DataFrame:
    """A file replaces what it gave before, and what others gave for the same launch and counter."""
    if kind != "gpu":
        raise TracekitError(f"{paths[0]} has a GPU's counters, and the trace is of a CPU program")
    for path in paths:
        values = with_values(path, read_metrics(path))
        values = values.join(_matches(path, values, launches), on="id", how="left", maintain_order="left")
        names = {name: kernel_name(name) for name in values["kernel"].unique()}
        values = frame(MEASURED, values.with_columns(pl.col("kernel").replace(names), file=pl.lit(str(path))))
        kept = measured.filter(pl.col("file") != str(path))
        for same in ("counter", "metric"):
            kept = kept.join(values, on=["launch", same], how="anti", maintain_order="left")
        measured = pl.concat([kept, values])
    return measured


def _matches(path: Path, values: pl.DataFrame, launches: pl.DataFrame) -> pl.DataFrame:
    """The n-th launch of a kernel in the file is the n-th in the trace. Profilers cut namespaces short."""
    theirs = values.unique("id", maintain_order=True).filter(~pl.col("kernel").str.starts_with(_OF_THE_RUNTIME))
    unnamed = all(_UNNAMED.fullmatch(name) for name in launches["kernel"])

    def keyed(table: pl.DataFrame, number: str) -> pl.DataFrame:
        names = pl.Series(["" if unnamed else short_name(name) for name in table["kernel"]], dtype=pl.String)
        return table.select(number, name=names).with_columns(nth=pl.int_range(pl.len()).over("name"))

    ours, given = keyed(launches, "launch"), keyed(theirs, "id")
    matches = given.join(ours, on=["name", "nth"])
    log = logging.getLogger("tracekit")
    if left := len(given) - len(matches):
        first = theirs.join(matches, on="id", how="anti", maintain_order="left")["kernel"][0]
        log.warning(
            f"{path}: the trace lacks {left:,} of its {counted(len(given), 'launch', 'launches')}, the first being of "
            f"{kernel_name(first)}. They are stored with nothing modelled beside them."
        )
    if unmeasured := len(ours.join(given, on="name", how="semi")) - len(matches):
        log.warning(f"{path} lacks {unmeasured:,} of its kernels' launches, so its own are taken to be the first.")
    if values["counter"].is_null().all():
        log.warning(f"{path} has no metric that tracekit models. Its values are in the `measured_metrics` view.")
    return matches.select("id", "launch")
