"""The benchmark of whole programs: its scripts, and guards on its figures. Expected values are the H100's."""

import csv
import shutil
import subprocess
import sys
from argparse import Namespace

import pytest

from benchmarks.h100.accuracy import DOCS
from benchmarks.h100.recorded import accuracy, measure
from benchmarks.h100.recorded.cases import HERE, POLICIES, SETS, measured

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")


def options(**given):
    return Namespace(**{"set": SETS, "only": "", "dumps": None, "measured": HERE, "machine": "h100"} | given)


def test_each_cases_launches_are_added_up_from_its_mark_on():
    metrics = [metric for some in measure.COUNTERS.values() for metric in some]
    rows = [("Kernel Name", *metrics), ("", *["unit"] * len(metrics))]
    launches = [("case_mark()", "9"), ("a()", "1,000"), ("b()", "20"), ("case_mark()", "9"), ("a()", "3")]
    rows += [(name, *[value] * len(metrics)) for name, value in launches]
    report = "==PROF== Connected\nx.one right\n" + "\n".join(",".join(f'"{cell}"' for cell in row) for row in rows)
    counts = measure.counted(report, ["x.one", "x.two"])
    assert [(one["launches"], one["ncu_time_ns"], one["l2_atomic_sectors"]) for one in counts.values()] == [
        (2, 1020, 2040),
        (1, 3, 6),
    ]


def test_a_compressed_dump_is_set_beside_its_measured_time(fixtures, tmp_path):
    measure.compress(
        shutil.copytree(fixtures / "cuda" / "order" / "ticket_lock", tmp_path / "dumps" / "lock.system.partial")
    )
    results = measure.Results(tmp_path, "seen")
    for case, time in (("lock.system", 12), ("lock.device", 8)):
        results.add(case, measured_us=time, warm_us=time)
    (traces := tmp_path / "traces").mkdir()
    figures = accuracy.results_of(options(set=["seen"], dumps=tmp_path / "dumps", measured=tmp_path), traces)["seen"]
    assert [one[:2] for one in figures.cold + figures.gains if one.real] == [("lock.system", 12), ("lock.device", 1.5)]


@pytest.mark.slow
@needs_nvcc
def test_timing_goes_on_from_where_it_stopped(tmp_path):
    nvcc = f"{sys.executable} -m tracekit nvcc -DREHEARSAL"
    command = [sys.executable, "-m", measure.__name__, tmp_path, "--set", "unseen", "--stage", "time", "--nvcc", nvcc]
    for only in ("ticket_lock.system", "ticket_lock"):
        subprocess.run([*command, "--only", only], check=True, cwd=DOCS.parent)
    with (tmp_path / "unseen.csv").open() as file:
        rows = [(row["case"], row["rounds"], row["wrong_results"]) for row in csv.DictReader(file)]
    assert rows == [("ticket_lock.system", "2", "0/62"), ("ticket_lock.device", "2", "0/62")]


@pytest.mark.slow
@needs_nvcc
def test_locks_barriers_and_contended_atomics_take_as_long_as_on_the_hardware(tmp_path):
    only = r"^(lock|lock_classic|cg|append|compute|poll)\.|one_counter.cas|f16.native"
    figures = accuracy.results_of(options(set=["seen"], only=only), tmp_path)["seen"]
    assert len(figures.cold) == 12
    missed = {one.case: one.ratio for one in figures.cold + figures.gains if not 0.75 < one.ratio < 1.25}
    # These two CAS loops are among the manual's known misses, and must get no worse.
    assert missed.keys() <= {"scatter_f16.native", "one_counter.native"}
    assert all(1 / 1.5 < ratio < 1.35 for ratio in missed.values())


def test_each_what_if_names_a_case():
    assert POLICIES.keys() <= measured("seen").keys() | measured("unseen").keys()
