"""On a machine with the GPU: `python -m benchmarks.h100.measure FOLDER SET...` writes FOLDER/SET.csv for each set.

A time is the median of 31 launches between CUDA events, each with L2 clean and cold. Counters are Nsight Compute's.
"""

import csv
import io
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.h100.cuda import source
from benchmarks.h100.language import Case

METRICS = {
    "l1_load_requests": "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum",
    "l1_load_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "l1_load_hit_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld_lookup_hit.sum",
    "l1_store_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum",
    "l1_atom_requests": "l1tex__t_requests_pipe_lsu_mem_global_op_atom.sum",
    "l2_read_sectors": "lts__t_sectors_srcunit_tex_op_read.sum",
    "l2_atom_sectors": "lts__t_sectors_srcunit_tex_op_atom.sum",
    "l2_red_sectors": "lts__t_sectors_srcunit_tex_op_red.sum",
    "l2_sectors": "lts__t_sectors.sum",
    "l2_sectors_busiest_slice": "lts__t_sectors.max",
    "l2_sectors_mean_slice": "lts__t_sectors.avg",
    "l2_sectors_between_partitions": "lts__t_sectors_srcunit_ltcfabric.sum",
    "dram_read_bytes": "dram__bytes_read.sum",
    "dram_write_bytes": "dram__bytes_write.sum",
}


def _run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def measure(cases: list[Case], output: Path, scratch: Path) -> None:
    program = scratch / "cases"
    program.with_suffix(".cu").write_text(source(cases))
    _run("nvcc", "-w", "-O3", "-arch=sm_90", program.with_suffix(".cu"), "-o", program)
    times = zip(_run(program, "31").split(), _run(program, "31").split(), strict=True)
    rows = [[case.name, *pair] for case, pair in zip(cases, times, strict=True)]
    _write(output, rows)  # profiling is the slow part, and may be cut short
    options = ["--clock-control", "none", "-k", "regex:^case", "--csv", "--page", "raw", "--print-units", "base"]
    report = _run("ncu", *options, "--metrics", ",".join(METRICS.values()), program, "1")
    profiled = csv.DictReader(io.StringIO(report[report.index('"ID"') :]))
    by_kernel = {row["Kernel Name"].split("(")[0]: row for row in profiled}
    for number, row in enumerate(rows):
        row += [by_kernel[f"case{number}"].get(metric, "").replace(",", "") for metric in METRICS.values()]
    _write(output, rows)


def _write(output: Path, rows: list[list[str]]) -> None:
    with output.open("w") as file:
        csv.writer(file, lineterminator="\n").writerows([["case", "time_us", "time_us_repeat", *METRICS], *rows])


if __name__ == "__main__":
    for name in sys.argv[2:]:
        with tempfile.TemporaryDirectory() as folder:
            measure(import_module(f"benchmarks.h100.{name}").CASES, Path(sys.argv[1]) / f"{name}.csv", Path(folder))
