"""How quickly commands start, beside bare imports of their libraries, and how long the engine takes to compile."""

import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import TRACEKIT, measure
from benchmarks.release import CHECKOUT, replay_afresh, run_from

LIGHT_COMMANDS = ("--help", "machines", "policies", "kernels", "formats")
TARGET, REPLAY_TARGET = 4, 1.5
LIBRARIES = "import numba, polars, duckdb"
TURNS = 9
FIRST_RUNS = {
    "CPU engine": ["lock-stripes", "--set", "iterations=8"],
    "GPU engine": ["team-atomics", "--set", "threads=64"],
}


def small_replays(folder: Path) -> None:
    """Each is checked, and has no stored run to reuse."""
    cpu, gpu = shutil.copytree(CHECKOUT / "fixtures" / "demo", folder / "cpu"), folder / "gpu"
    run_from(CHECKOUT, "emulate", "warp-put", "--set", "groups=1", "--no-analyze", "--output", gpu)
    turns = [
        (measure(sys.executable, "-c", LIBRARIES), *(replay_afresh(CHECKOUT, trace) for trace in (cpu, gpu)))
        for _ in range(TURNS)
    ]
    bare, *replays = (min(cost.elapsed for cost in costs) for costs in zip(*turns, strict=True))
    print(f"{LIBRARIES}: {bare:.2f} s elapsed (best of {TURNS})")
    for kind, best in zip(("CPU", "GPU"), replays, strict=True):
        verdict = f"target {REPLAY_TARGET}{'' if best <= REPLAY_TARGET * bare else ', MISSED'}"
        print(
            f"tracekit replay, a small {kind} trace: {best:.2f} s, {best / bare:.2f} times as long ({verdict})",
            flush=True,
        )


def light_commands() -> None:
    bare = min(measure(sys.executable, "-c", "import typer").elapsed for _ in range(TURNS))
    print(f"import typer: {bare * 1000:.0f} ms elapsed (best of {TURNS})")
    for command in LIGHT_COMMANDS:
        best = min(run_from(CHECKOUT, command).elapsed for _ in range(TURNS))
        print(f"tracekit {command}: {best * 1000:.0f} ms, {best / bare:.1f} times as long (target {TARGET})")


def first_runs() -> None:
    for name, kernel in FIRST_RUNS.items():
        with tempfile.TemporaryDirectory() as folder:
            first, second = (
                measure(*TRACEKIT, "emulate", *kernel, "-o", Path(folder, run), XDG_CACHE_HOME=folder).elapsed
                for run in ("first", "second")
            )
        print(f"compiling the {name} and the checker: {first - second:.0f} s, then the command takes {second:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        small_replays(Path(scratch))
    light_commands()
    first_runs()
