"""On a machine with the GPU: `python3 -m benchmarks.h100.recorded.measure FOLDER` times, counts and captures each case.

It needs only Python's standard library and the CUDA toolkit, and PyTorch and Triton for their own cases. It writes
FOLDER/SET.csv and FOLDER/dumps/CASE. Each result is kept as it comes, and a second run goes on from
there, so the work can be split over several short runs.
"""

import csv
import json
import lzma
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from benchmarks.h100.recorded.cases import (
    FRAMEWORKS,
    HERE,
    PROGRAMS,
    SETS,
    built,
    is_traced,
    listed,
    sources,
)

STAGES = ("time", "capture", "count")
_L1, _L2 = "l1tex__t_sectors_pipe_lsu_mem_global_op", "lts__t_sectors_srcunit_tex_op"
COUNTERS = {
    "ncu_time_ns": ["gpu__time_duration.sum"],
    "instructions": ["smsp__inst_executed.sum"],
    "dram_read_bytes": ["dram__bytes_read.sum"],
    "dram_write_bytes": ["dram__bytes_write.sum"],
    "l1_load_sectors": [f"{_L1}_ld.sum"],
    "l1_store_sectors": [f"{_L1}_st.sum"],
    "l2_read_sectors": [f"{_L2}_read.sum"],
    "l2_write_sectors": [f"{_L2}_write.sum"],
    "l2_atomic_sectors": [f"{_L2}_atom.sum", f"{_L2}_red.sum"],
    "shared_bank_conflicts": ["l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum"],
}
_COLUMNS = ("case", "measured_us", "warm_us", "rounds", "spread_percent", "launches", *COUNTERS, "wrong_results")
_MARKS = re.compile("case_mark|spin_kernel")
_RECORDER = HERE.parents[2] / "tracekit" / "recorders" / "cuda"
_ROUNDS, _LAUNCHES, _MOST_EVENTS, _PATIENCE_SECONDS, _RECORD_BYTES, _CAPTURES = 2, 31, 6_000_000, 90, 48, 8


def _output(*command: str | Path) -> str:
    """What it printed, even if it failed or hung: one case must not cost the others their turn."""
    ran = subprocess.run(["timeout", "-k", "2", str(_PATIENCE_SECONDS), *command], stdout=subprocess.PIPE, text=True)
    if ran.returncode:
        print(f"warning: {shlex.join(map(str, command))[:200]} ended with status {ran.returncode}", file=sys.stderr)
    return ran.stdout


def counted(report: str, cases: Sequence[str]) -> dict[str, Counter[str]]:
    """From the raw page of Nsight Compute, on which a mark comes ahead of each case's launches."""
    names, counts = iter(cases), dict[str, Counter[str]]()
    for row in list(csv.DictReader(line for line in report.splitlines() if line.startswith('"')))[1:]:
        if _MARKS.search(row["Kernel Name"]):
            totals = counts[next(names)] = Counter()
        elif counts:
            totals["launches"] += 1
            for name, metrics in COUNTERS.items():
                totals[name] += sum(int(float(row[metric].replace(",", ""))) for metric in metrics)
    return counts


class Results:
    def __init__(self, folder: Path, name: str) -> None:
        self._table, self._notes = folder / f"{name}.csv", folder / f"{name}.json"
        self.rows: dict[str, dict[str, object]] = json.loads(self._notes.read_text()) if self._notes.exists() else {}

    def lacking(self, column: str, cases: Sequence[str]) -> list[str]:
        return [case for case in cases if column not in self.rows.get(case, {})]

    def add(self, case: str, **columns: object) -> None:
        self.rows.setdefault(case, {"case": case}).update(columns)
        self._notes.write_text(json.dumps(self.rows))
        with self._table.open("w") as file:
            table = csv.DictWriter(file, _COLUMNS, lineterminator="\n")
            table.writeheader()
            table.writerows(row for row in self.rows.values() if "measured_us" in row)


def time_cases(program: Sequence[str], cases: Sequence[str], results: Results) -> None:
    rows = [row for _ in range(_ROUNDS) for row in csv.reader(_output(*program, "time", *cases).splitlines())]
    for case in cases:
        if rounds := [[float(cell) for cell in row[1:]] for row in rows if row[:1] == [case]]:
            cold, warm, wrong = zip(*rounds, strict=True)
            times = {"measured_us": f"{median(cold):.2f}", "warm_us": f"{median(warm):.2f}", "rounds": len(rounds)}
            spread = f"{100 * (max(cold) - min(cold)) / median(cold):.1f}"
            results.add(case, **times, spread_percent=spread, wrong_results=f"{sum(wrong):.0f}/{_LAUNCHES * len(cold)}")


def count_cases(program: Sequence[str], cases: Sequence[str], results: Results) -> None:
    metrics = ",".join(metric for some in COUNTERS.values() for metric in some)
    options = ["--clock-control", "none", "--csv", "--page", "raw", "--print-units", "base", "--metrics", metrics]
    options += ["--profile-from-start", "off"] if str(FRAMEWORKS) in program else []
    for case, counts in counted(_output("ncu", *options, *program, "marked", *cases), cases).items():
        results.add(case, **counts)


def capture(program: Sequence[str], case: str, dumps: Path, *options: str) -> None:
    shutil.rmtree(dump := dumps / f"{case}.partial", ignore_errors=True)
    options += ("--max-events", str(_MOST_EVENTS))
    _output(sys.executable, _RECORDER, "-o", dump, *options, "--", *program, "once", case)
    compress(dump)


def capture_cases(program: Sequence[str], cases: Sequence[str], dumps: Path, measured: str) -> None:
    """Side by side, since starting takes most of the time, but alone on the GPU where the recorder measures."""
    alone = [case for case in cases if re.search(measured, case)]
    with ThreadPoolExecutor(_CAPTURES) as pool:
        list(pool.map(lambda case: capture(program, case, dumps), (case for case in cases if case not in alone)))
    for case in alone:
        capture(program, case, dumps, "--measure")


def compress(dump: Path) -> None:
    filters = [{"id": lzma.FILTER_DELTA, "dist": _RECORD_BYTES}, {"id": lzma.FILTER_LZMA2, "preset": 2}]
    for records in (found := list(dump.glob("records*.bin"))):
        with records.open("rb") as plain, lzma.open(f"{records}.xz", "wb", filters=filters) as packed:
            shutil.copyfileobj(plain, packed)
        records.unlink()
    if found:
        dump.rename(dump.with_suffix(""))


def _programs(given: Namespace, scratch: Path, pool: ThreadPoolExecutor) -> Iterator[tuple[str, list[str]]]:
    compiler = shlex.split(given.nvcc)
    builds = [(name, pool.submit(built, one, scratch, compiler)) for name in given.set for one in sources(name)]
    yield from [(name, build.result()) for name, build in builds]
    if "seen" in given.set and find_spec("torch") and find_spec("triton"):
        yield "seen", [sys.executable, str(FRAMEWORKS)]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--set", nargs="+", choices=SETS, default=PROGRAMS)
    parser.add_argument("--stage", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--only", default="", metavar="REGEX", help="of cases")
    parser.add_argument("--measure", default="^compute", metavar="REGEX", help="of cases whose loops hide their work")
    parser.add_argument("--nvcc", default="nvcc", metavar="COMMAND")
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # or the recorder would follow its pool of workers
    given, started = parser.parse_args(), time.monotonic()
    (dumps := given.folder / "dumps").mkdir(parents=True, exist_ok=True)
    results = {name: Results(given.folder, name) for name in given.set}
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        programs = [(name, program, listed(program)) for name, program in _programs(given, Path(scratch), pool)]
        for stage in given.stage:
            for name, program, every in programs:
                cases = [case for case in every if re.search(given.only, case)]
                if stage == "time" and (left := results[name].lacking("measured_us", cases)):
                    time_cases(program, left, results[name])
                elif stage == "count" and (left := results[name].lacking("launches", cases)):
                    count_cases(program, left, results[name])
                elif stage == "capture":
                    left = [case for case in cases if is_traced(case) and not (dumps / case).exists()]
                    capture_cases(program, left, dumps, given.measure)
                print(f"{time.monotonic() - started:4.0f} s: {stage} {Path(program[-1]).name}", flush=True)


if __name__ == "__main__":
    main()
