"""`team-atomics` at its upstream size, emulated and replayed on mi250x. The target is about a minute, under 2 GiB."""

import json
import os
import subprocess
import sys
import tempfile
import time

THREADS, RETRIES = 2_621_440, 1_300_234_240


def measure(folder, *arguments):
    """One command's JSON, wall and CPU seconds, and peak GiB."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "tracekit", *arguments, "--json"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"tracekit {' '.join(arguments)} failed")
    return json.loads(output), (time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20)


def main():
    with tempfile.TemporaryDirectory() as folder:
        measure(folder, "emulate", "team-atomics")  # compiles whatever is not compiled yet
        _, emulated = measure(folder, "emulate", "team-atomics", "--set", f"threads={THREADS}", "--no-analyze")
        result, replayed = measure(folder, "replay", "--machine", "mi250x")
    [run] = result["runs"]
    if run["counters"]["cas_retries"] != RETRIES:
        sys.exit(f"the replay made {run['counters']['cas_retries']:,} retries, not {RETRIES:,}")
    print(f"team-atomics with {THREADS:,} threads on mi250x: {RETRIES:,} retries, verdict {run['verdict']}")
    total = (emulated[0] + replayed[0], emulated[1] + replayed[1], max(emulated[2], replayed[2]))
    for name, (wall, cpu, peak) in {"emulate": emulated, "replay and check": replayed, "both": total}.items():
        print(f"{name:<17}{wall:6.1f} s wall{cpu:7.1f} s CPU{peak:6.2f} GiB")


if __name__ == "__main__":
    main()
