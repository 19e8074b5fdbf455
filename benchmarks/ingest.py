"""`ingest --no-analyze` as a whole command: Lackey's text beside mawk and gzip, then the generic table.

python -m benchmarks.ingest
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.inputs import lackey_trace, tool
from benchmarks.measuring import Cost, measure
from benchmarks.release import CHECKOUT, RELEASE, released_source, run_from

REPEATS = 3
TABLE_LANES = {"parquet": 1 << 25, "csv": 1 << 23, "jsonl": 1 << 21}


def ingest(path: Path, trace: Path, source: Path = CHECKOUT) -> Cost:
    return run_from(source, "ingest", path.resolve(), "-o", trace, "--force", "--no-analyze")


def lackey(folder: Path) -> None:
    text, trace = lackey_trace(), folder / "trace"
    turns = [
        (
            ingest(text, trace),
            ingest(text, folder / "released", released_source()),
            measure(tool("mawk"), "{n+=NF}", text),
        )
        for _ in range(REPEATS)
    ]
    (_, ours, memory), (_, released, _), (_, mawk, _) = (
        min(costs, key=lambda one: one.cpu) for costs in zip(*turns, strict=True)
    )
    print(f"Lackey, {text.stat().st_size / 1e9:.2f} GB, best of {REPEATS}: {ours:.1f} CPU-s and {memory:.0f} MiB")
    print(f"  mawk '{{n+=NF}}': {mawk:.1f} CPU-s; ratio {ours / mawk:.2f}")
    verdict = "target: no worse" + ("" if ours <= released else ", MISSED")
    print(f"  release {RELEASE}: {released:.1f} CPU-s; its ratio {released / mawk:.2f} ({verdict})")
    measure(tool("gzip"), "-6", "--stdout", text, output=folder / "text.gz")
    stored, packed = sum(path.stat().st_size for path in trace.rglob("*.parquet")), (folder / "text.gz").stat().st_size
    print(
        f"  Parquet {stored / 1e6:.1f} MB, gzip -6 {packed / 1e6:.1f} MB; ratio {stored / packed:.2f} (target: under 1)"
    )


def copy_kernel(lanes: int) -> pl.LazyFrame:
    row = pl.int_range(pl.len(), dtype=pl.UInt64)
    instr = row // 32
    return pl.LazyFrame({"size": np.full(lanes, 4, np.uint8)}).with_columns(
        instr=instr,
        block=instr // 16 % 1056,
        warp=instr // 2 % 8,
        lane=row % 32,
        op=pl.when(instr % 2 == 0).then(pl.lit("load")).otherwise(pl.lit("store")),
        addr=(instr % 2 + 1) * (1 << 32) + (instr // 2 * 32 + row % 32) * 4,
        site=pl.format("copy.cu:{}", instr % 2 + 4),
    )


def write_table(form: str, path: Path) -> None:
    table = copy_kernel(TABLE_LANES[form])
    {"parquet": table.sink_parquet, "csv": table.sink_csv, "jsonl": table.sink_ndjson}[form](path)


def tables(folder: Path) -> None:
    for form, lanes in TABLE_LANES.items():
        # A child's peak memory starts from its parent's, so the table is made in a process of its own.
        measure(sys.executable, __file__, form, folder / "table")
        _, seconds, memory = ingest(folder / "table", folder / "trace")
        print(f"Table as {form}, {lanes / 1e6:.1f} M lanes: {lanes / seconds / 1e6:.2f} M a CPU-s, {memory:.0f} MiB")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        write_table(sys.argv[1], Path(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            lackey(Path(scratch))
            tables(Path(scratch))
