"""Running a program built with `tracekit cc`, and storing its trace."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tracekit.recorders.cpu.blind_spots import declare_blind_spots
from tracekit.recorders.cpu.capture import Capture, prepare_capture
from tracekit.recorders.cpu.codes import CAPTURE_VARIABLE, DEFAULT_MAX_EVENTS, Stop
from tracekit.recorders.cpu.convert import Converter
from tracekit.recorders.cpu.idioms import Idioms
from tracekit.recorders.cpu.modules import Code
from tracekit.recorders.cpu.selection import select_calls
from tracekit.recorders.cpu.toolchain import RECORDING_LIBRARY, runtime_folder
from tracekit.recorders.process import describe_signal, find_program, run_program, shell_status
from tracekit.store import AnyPath
from tracekit.store.atomic import staging_folder
from tracekit.store.trace import Trace
from tracekit.store.writer import check_output, new_trace
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.vocabulary import ACCESSES


def record_cpu(
    command: Sequence[str],
    output: AnyPath,
    *,
    max_events: int | None = None,
    functions: Sequence[str] = (),
    marked: bool = False,
    force: bool = False,
) -> tuple[Trace, int]:
    """The trace, and the program's exit status as a shell gives it."""
    find_program(command)
    check_output(Path(output), force=force)
    selected = select_calls(command, functions) if functions else None
    target = Path(output).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    # The raw events can be gigabytes, and the temporary folder may be in memory.
    with staging_folder(target) as folder, _preloadable(runtime_folder() / RECORDING_LIBRARY) as library:
        prepare_capture(folder, max_events=max_events or DEFAULT_MAX_EVENTS, marked=marked, selected=selected)
        preload = f"{library} {os.environ.get('LD_PRELOAD', '')}".strip()
        status = run_program(command, {CAPTURE_VARIABLE: str(folder), "LD_PRELOAD": preload})
        capture = Capture(folder)
        idioms = Idioms(capture)
        if not idioms.executions[[op in ACCESSES for op in capture.points["op"].tolist()]].any():
            raise TracekitError(_why_empty(command, capture, status))
        code = Code(capture)
        with new_trace(output, "cpu recorder", force=force) as writer:
            writer.details |= {"input": shlex.join(command), "exit status": str(shell_status(status))}
            declare_blind_spots(capture, idioms, code, writer, status)
            Converter(capture, idioms, code, writer).run()
    return Trace(output), shell_status(status)


@contextmanager
def _preloadable(library: Path) -> Iterator[Path]:
    """LD_PRELOAD splits at spaces and colons."""
    if not {" ", ":"} & set(str(library)):
        yield library
        return
    with TemporaryDirectory() as folder:
        (Path(folder) / library.name).symlink_to(library)
        yield Path(folder) / library.name


def _why_empty(command: Sequence[str], capture: Capture, status: int) -> str:
    counts = capture.counts
    ending = f"was ended by {describe_signal(status)}" if status < 0 else f"exited with status {status}"
    if not counts["owner"]:
        return (
            f"nothing was recorded: {command[0]} {ending} and ran no code built with `tracekit cc`. "
            "Compile and link it again with `tracekit cc` or `tracekit c++`, for example with make CC='tracekit cc'"
        )
    if counts["stop_reason"] == Stop.DISK:
        reason = "the disk is full"
    elif capture.past_cap:
        reason = "the cap was reached before the first access: raise --max-events"
    elif counts["other_processes"]:
        reason = "it ran several processes, and only the first is recorded: record the one that does the work by itself"
    elif capture.unlogged["filtered"] and counts["marked"]:
        reason = "it made no access between tracekit_start() and tracekit_stop()"
    elif capture.unlogged["filtered"]:
        reason = "the functions given to --function made no access"
    else:
        reason = f"it {ending} without a memory access in code built with `tracekit cc`"
    return f"the trace of {command[0]} is empty, because {reason}"
