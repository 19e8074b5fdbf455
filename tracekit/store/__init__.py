"""Traces and their runs on disk."""

from os import PathLike
from pathlib import Path

DEFAULT_TRACE = Path("tracekit.data")
AnyPath = str | PathLike[str]
