"""What one run of a command costs."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

TRACEKIT = (sys.executable, "-m", "tracekit")


class Cost(NamedTuple):
    elapsed: float  # seconds
    cpu: float  # seconds, with its children's
    peak_mib: float  # resident; it starts from that of this process


def measure(
    *command: str | Path,
    folder: str | Path | None = None,
    output: str | Path = os.devnull,
    statuses: tuple[int, ...] = (0,),
    **environment: str,
) -> Cost:
    """A command that ends with another status ends the benchmark."""
    started = time.perf_counter()
    with (
        Path(output).open("wb") as sink,
        subprocess.Popen(command, cwd=folder, stdout=sink, env=os.environ | environment) as process,
    ):
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in statuses:
        sys.exit(f"{shlex.join(map(str, command))} failed")
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
