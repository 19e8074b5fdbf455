"""A stored trace."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from tracekit.store import DEFAULT_TRACE, AnyPath
from tracekit_schemas import FORMAT_VERSION
from tracekit_schemas.errors import TracekitError

MANIFEST = "trace.json"
FORMAT_NAME = "tracekit"


class Trace:
    """A trace folder, checked to be one. It is a path wherever the API takes one."""

    def __init__(self, path: AnyPath = DEFAULT_TRACE) -> None:
        self.path = Path(path)
        read_manifest(self.path)

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Trace({str(self.path)!r})"


def is_trace(path: Path) -> bool:
    try:
        return bool(json.loads((path / MANIFEST).read_bytes())["format"] == FORMAT_NAME)
    except (OSError, ValueError, KeyError, TypeError):
        return False


def read_manifest(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise TracekitError(f"no trace at {path}: make one with `tracekit ingest`, `emulate` or `record`")
    if not is_trace(path):
        with suppress(FileNotFoundError, NotADirectoryError):
            (path / MANIFEST).read_bytes()  # a trace that may not be read is reported as that
        raise TracekitError(f"{path} is not a tracekit trace: if a profiler wrote it, run `tracekit ingest` on it")
    manifest: dict[str, Any] = json.loads((path / MANIFEST).read_bytes())
    if manifest.get("version") != FORMAT_VERSION:
        raise TracekitError(
            f"{path} has format version {manifest.get('version')}, and this tracekit reads version {FORMAT_VERSION}: "
            "upgrade tracekit"
        )
    return manifest


def data_folder(path: Path) -> Path:
    """It is named by the trace's id, so that a view which looks in another trace's folder fails."""
    return path / f"data-{read_manifest(path)['id']}"
