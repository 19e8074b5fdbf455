"""Where tracekit keeps what outlasts a command and belongs to no trace."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """For what can be built again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tracekit"


def config_folder() -> Path:
    """For the user's machine files."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "tracekit"


def scratch_folder() -> str | None:
    """For files that grow with a trace. /tmp is often memory."""
    return os.environ.get("TMPDIR") or ("/var/tmp" if os.access("/var/tmp", os.W_OK) else None)
