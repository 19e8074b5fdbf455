"""Running the compiler's own tools."""

import shutil
import subprocess
from pathlib import Path

from tracekit_schemas.errors import TracekitError


def find_tool(name: str) -> str:
    if found := shutil.which(name):
        return found
    raise TracekitError(f"{name} was not found: install binutils")


def run_tool(name: str, *arguments: str | Path, text: str = "", folder: Path | None = None) -> str:
    """Its output, given `text` as its input."""
    ran = subprocess.run(
        [find_tool(name), *arguments],
        input=text,
        cwd=folder,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if ran.returncode:
        raise TracekitError(f"{Path(name).name} failed: {ran.stderr.strip()}")
    return ran.stdout
