"""400 launches of one kernel on the same data, beside the first release. Run `python -m benchmarks.repeats`.

It is the whole `replay` command, checker included. The kernel's data fits in L2.
"""

from pathlib import Path

from benchmarks.release import replay_beside_release

TARGET = 5

if __name__ == "__main__":
    replay_beside_release("400 launches", ["emulate", Path(__file__).resolve().with_name("relaxation.py")], TARGET)
