"""How quickly the light commands start, beside a bare import of Typer, and how long the engine takes to compile."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRACEKIT = [sys.executable, "-m", "tracekit"]
LIGHT_COMMANDS = ("--help", "machines", "policies", "kernels", "formats")
TARGET = 4
FIRST_RUNS = {
    "CPU engine": ["lock-stripes", "--set", "iterations=8"],
    "GPU engine": ["team-atomics", "--set", "threads=64"],
}


def seconds(command: list[str], **environment: str) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
    return time.perf_counter() - start


def main() -> None:
    bare = min(seconds([sys.executable, "-c", "import typer"]) for _ in range(9))
    print(f"import typer: {bare * 1000:.0f} ms (best of 9)")
    for command in LIGHT_COMMANDS:
        best = min(seconds([*TRACEKIT, command]) for _ in range(9))
        print(f"tracekit {command}: {best * 1000:.0f} ms, {best / bare:.1f} times as long (target {TARGET})")
    for name, kernel in FIRST_RUNS.items():
        with tempfile.TemporaryDirectory() as folder:
            first, second = (
                seconds([*TRACEKIT, "emulate", *kernel, "-o", str(Path(folder) / run)], XDG_CACHE_HOME=folder)
                for run in ("first", "second")
            )
        print(f"compiling the {name} and the checker: {first - second:.0f} s, then the command takes {second:.1f} s")


if __name__ == "__main__":
    main()
