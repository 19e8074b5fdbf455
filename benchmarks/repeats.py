"""400 launches of one kernel on the same data, beside the first release. Run `python -m benchmarks.repeats`.

It is the whole `replay` command, checker included. The kernel's data fits in L2.
"""

from pathlib import Path

from benchmarks.release import replay_beside_release

TARGET = 5
SIDES = (512, 256)  # the first fills an H100 once, and the second a quarter of it

if __name__ == "__main__":
    for side in SIDES:
        making: list[str | Path] = [
            "emulate",
            Path(__file__).resolve().with_name("relaxation.py"),
            "--set",
            f"side={side}",
        ]
        replay_beside_release(f"400 launches of {side**2:,} threads", making, TARGET)
