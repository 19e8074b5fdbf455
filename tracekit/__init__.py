"""What would this cache, fence, atomic or layout change gain, and is it still correct?

The public API is the names in `__all__`. They load on first use, so that commands start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tracekit_schemas.errors import TracekitError

if TYPE_CHECKING:
    from tracekit.emulator.run import emulate as emulate
    from tracekit.importers.ingestion import ingest as ingest
    from tracekit.store.trace import Trace as Trace

_HOMES = {
    "emulate": "tracekit.emulator.run",
    "ingest": "tracekit.importers.ingestion",
    "Trace": "tracekit.store.trace",
}

__all__ = ["TracekitError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tracekit' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)
