"""Capture and import in one step."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from tracekit.importers.cuda_dump.read import read
from tracekit.recorders.cuda.capture import capture
from tracekit.recorders.process import shell_status
from tracekit.store import DEFAULT_TRACE, AnyPath
from tracekit.store.trace import Trace
from tracekit.store.writer import check_output, new_trace
from tracekit_replay.folders import scratch_folder


def record_cuda(
    command: Sequence[str],
    output: AnyPath = DEFAULT_TRACE,
    *,
    max_events: int | None = None,
    kernels: Sequence[str] = (),
    launches: str | None = None,
    force: bool = False,
) -> tuple[Trace, int]:
    """The trace, and the program's exit status."""
    check_output(Path(output), force=force)
    with tempfile.TemporaryDirectory(prefix="tracekit-cuda-", dir=scratch_folder()) as dump:
        status = capture(command, Path(dump), max_events=max_events, kernels=kernels, launches=launches)
        with new_trace(output, "cuda", force=force) as writer:
            read([Path(dump)], writer)
    return Trace(output), shell_status(status)
