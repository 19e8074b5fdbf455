"""Building and running the probes."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from tracekit_schemas.errors import TracekitError

PROBES = Path(__file__).parent / "probes"
_LONGEST_RUN_SECONDS = 120


def build(source: Path, program: Path, *flags: str) -> Path:
    names = [os.environ["CC"]] if os.environ.get("CC", "").strip() else ["cc", "gcc", "clang"]
    compiler = next((command for command in map(shlex.split, names) if shutil.which(command[0])), None)
    if compiler is None:
        raise TracekitError(f"no C compiler ({', '.join(names)}) was found: install gcc or clang, or name one in CC")
    _run(
        f"compiling {source.name}",
        [*compiler, "-O2", "-pthread", f"-I{PROBES}", *flags, str(source), "-o", str(program)],
    )
    return program


def figures(program: Path, *arguments: object) -> list[tuple[str, list[float]]]:
    """The name and the numbers on each line of its output."""
    lines = _run(f"the {program.name} probe", [str(program), *map(str, arguments)]).splitlines()
    return [(name, [float(number) for number in numbers]) for name, *numbers in map(str.split, lines)]


def _run(what: str, command: list[str]) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_LONGEST_RUN_SECONDS)
    except subprocess.TimeoutExpired:
        raise TracekitError(f"{what} did not end in {_LONGEST_RUN_SECONDS} s: try when the machine is idle") from None
    if done.returncode:
        raise TracekitError(f"{what} failed with status {done.returncode}. {done.stderr.strip()[:500]}".strip())
    return done.stdout
