"""Time and peak memory of each command as a trace grows tenfold: in rows, launches, threads, regions or racing sites.

`cpu-rows` is a generic table of threads that update private arrays, read a shared one, and add to adjacent counters.
The others are in `growing.py`. The commands run in turn, so each reuses the runs that those before it have stored.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.growing import TRACES
from benchmarks.inputs import FOLDER
from benchmarks.measuring import TRACEKIT, measure
from tracekit.store import DEFAULT_TRACE

BATCH_ROWS, TURN_ROWS = 1_000_000, 1000
ARRAY_WORDS, TABLE_WORDS = 1 << 20, 1 << 13
LIMIT_MIB = 2048
THREADS = 8
SIZES = {"cpu-rows": 10_000_000} | {name: size for name, (*_, size) in TRACES.items()}
COMMANDS = {"replay": ["--no-check"], "check": [], "analyze": [], "report": ["-o", "report.html"]}


def table_batch(first, rows, threads):
    row = np.arange(first, first + rows)
    thread, turn = row // TURN_ROWS % threads, row // (TURN_ROWS * threads)
    own_row = turn * TURN_ROWS + row % TURN_ROWS
    step = np.where(row % TURN_ROWS == TURN_ROWS - 1, 3, own_row % 3)
    element = ((thread + 1) << 32) + own_row // 3 % ARRAY_WORDS * 8
    addr = np.choose(step, [element, (1 << 20) + own_row * 7919 % TABLE_WORDS * 8, element, 4096 + thread * 8])
    names = {
        "op": ["load", "load", "store", "atomic"],
        "site": ["sum.c:10", "sum.c:11", "sum.c:12", "sum.c:14"],
        "symbol": ["array", "table", "array", "counters"],
    }
    columns = {name: pa.DictionaryArray.from_arrays(step.astype(np.int8), texts) for name, texts in names.items()}
    return pa.table(columns | {"thread": thread, "addr": addr, "size": np.full(rows, 8)})


def write_table(path, rows, threads):
    schema, encodings = table_batch(0, 1, threads).schema, {"addr": "BYTE_STREAM_SPLIT"}
    listed = [name for name in schema.names if name not in encodings]
    with pq.ParquetWriter(path, schema, compression="zstd", use_dictionary=listed, column_encoding=encodings) as file:
        for first in range(0, rows, BATCH_ROWS):
            file.write_table(table_batch(first, min(BATCH_ROWS, rows - first), threads))


def measure_all(name, size):
    """The cost of each command."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
        costs = {}
        if name == "cpu-rows":
            write_table(Path(folder) / "table.parquet", size, THREADS)
            costs["ingest"] = measure(*TRACEKIT, "ingest", "table.parquet", "--no-analyze", folder=folder)
        else:
            measure(sys.executable, "-m", "benchmarks.growing", name, str(size), Path(folder) / DEFAULT_TRACE)
        for command, options in COMMANDS.items():
            found_a_race = (1,) * (command == "check" and "racing" in name)
            costs[command] = measure(*TRACEKIT, command, *options, folder=folder, statuses=found_a_race or (0,))
        return costs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", metavar="TRACE", help=f"of {', '.join(SIZES)}; by default all")
    parser.add_argument("--billion", action="store_true", help="also 1,000,000,000 rows; needs 25 GB of scratch space")
    options = parser.parse_args()
    print(f"{'trace':<20}{'size':>14}  {'command':<8}{'elapsed s':>10}{'CPU s':>8}{'peak MiB':>10}{'CPU growth':>12}")
    for name in options.traces or SIZES:
        measure_all(name, SIZES[name] // 20)  # compiles whatever is not compiled yet
        before = {}
        for size in [SIZES[name], 10 * SIZES[name]] + [1_000_000_000] * (options.billion and name == "cpu-rows"):
            for command, (elapsed, cpu, peak) in measure_all(name, size).items():
                growth = f"{cpu / before[command]:11.1f}x" if command in before else ""
                over = "  TOO FAST" * (cpu > 10 * before.get(command, cpu)) + f"  OVER {LIMIT_MIB} MiB" * (
                    peak > LIMIT_MIB
                )
                print(
                    f"{name:<20}{size:>14,}  {command:<8}{elapsed:10.1f}{cpu:8.1f}{peak:10.0f}{growth}{over}",
                    flush=True,
                )
                before[command] = cpu


if __name__ == "__main__":
    main()
