"""Where tracekit keeps what outlasts a command and belongs to no trace."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from tracekit_schemas.errors import TracekitError


def cache_folder() -> Path:
    """For what can be built again. A container's user often has no home to write in, and gets a temporary folder."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tracekit"
    with suppress(OSError):
        usual.mkdir(parents=True, exist_ok=True)
    if os.access(usual, os.W_OK):
        return usual
    spare = Path(tempfile.gettempdir()) / f"tracekit-cache-{os.getuid()}"
    spare.mkdir(mode=0o700, exist_ok=True)
    # Code is loaded from it, so nobody else may have made it.
    if spare.lstat().st_uid != os.getuid():
        raise TracekitError(f"{usual} cannot be written, and {spare} is another user's: set XDG_CACHE_HOME")
    return spare


def config_folder() -> Path:
    """For the user's machine files."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "tracekit"


def scratch_folder() -> str | None:
    """For files that grow with a trace. /tmp is often memory."""
    return os.environ.get("TMPDIR") or ("/var/tmp" if os.access("/var/tmp", os.W_OK) else None)
