"""Run tables with no rows. DuckDB refuses a pattern that matches no file, so every trace has these."""

import tempfile
from functools import cache
from pathlib import Path

import polars as pl

from tracekit.runs.naming import named
from tracekit.runs.run import Run
from tracekit.runs.stored import summary_table, write_run_table
from tracekit_replay.builder import ProgramBuilder
from tracekit_replay.frames import frame
from tracekit_schemas.effects import EFFECTS, SAFETY
from tracekit_schemas.vocabulary import Counter


@cache
def empty_run() -> dict[str, bytes]:
    """Each file's name and content."""
    with tempfile.TemporaryDirectory() as folder:
        _write(Path(folder))
        return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def _write(folder: Path) -> None:
    texts = ("policy", "machine", "bottleneck", "verdict", "visibility", "calibration", "schedule")
    blank = Run(
        **dict.fromkeys(texts, ""),
        time_ns=0.0,
        speedup=0.0,
        clear_change=False,
        bytes_added=0,
        added_races=0,
        added_stale_reads=0,
        caveats=[],
        counters={counter.label: 0 for counter in Counter},
    )
    summary_table(blank).clear().write_parquet(folder / "summary.parquet")
    program = ProgramBuilder().program()
    for name, schema in (EFFECTS | SAFETY).items():
        table = named(name, frame(schema), program)
        write_run_table(folder, name, table.with_columns(added=pl.lit(False)) if name in SAFETY else table, blank)
