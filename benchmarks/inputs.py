"""Inputs that several benchmarks share. Each is made once and kept under build/bench/, or $TRACEKIT_BENCH_INPUTS."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

FOLDER = Path(os.environ.get("TRACEKIT_BENCH_INPUTS") or Path(__file__).resolve().parent.parent / "build" / "bench")
_TEXT_BYTES = 320_000


def tool(name: str) -> str:
    return shutil.which(name) or sys.exit(f"this benchmark needs {name}: install it")


def real_program() -> list[str]:
    """The command behind the real trace: gzip, compressing a part of Python's manual."""
    text = FOLDER / "manual.txt"
    if not text.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        text.write_bytes(("".join(topics.values()).encode() * 2)[:_TEXT_BYTES])
    return [tool("gzip"), "--stdout", str(text)]


def lackey_trace() -> Path:
    """About 1 GB of Lackey's text for `real_program`. Recording it takes a few minutes."""
    path = FOLDER / "gzip.lackey"
    if not path.exists():
        command = real_program()
        print(f"Recording {path} with Lackey. It happens once, and takes a few minutes.", file=sys.stderr)
        partial = path.with_suffix(f".{os.getpid()}.partial")
        lackey = [tool("valgrind"), "--tool=lackey", "--trace-mem=yes", f"--log-file={partial}"]
        subprocess.run([*lackey, *command], env={}, stdout=subprocess.DEVNULL, check=True)
        partial.rename(path)
    return path


if __name__ == "__main__":
    print(lackey_trace())
