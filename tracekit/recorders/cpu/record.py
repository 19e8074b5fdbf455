"""Running a program built with `tracekit cc`, and storing its trace."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from tracekit.recorders.cpu.blind_spots import declare_blind_spots
from tracekit.recorders.cpu.capture import EVENTS, Capture, note_run, prepare_capture
from tracekit.recorders.cpu.codes import CAPTURE_VARIABLE, DEFAULT_MAX_EVENTS, SEED_VARIABLE, Stop
from tracekit.recorders.cpu.convert import Converter
from tracekit.recorders.cpu.idioms import Idioms
from tracekit.recorders.cpu.modules import Code
from tracekit.recorders.cpu.prebuilt import Prebuilt
from tracekit.recorders.cpu.selection import select_calls
from tracekit.recorders.cpu.stopwatch import input_position, measure
from tracekit.recorders.cpu.toolchain import RECORDING_LIBRARY, preloading, runtime_folder
from tracekit.recorders.process import describe_signal, find_program, fixed_addresses, run_program, shell_status
from tracekit.store import AnyPath
from tracekit.store.atomic import temporary_folder
from tracekit.store.recordings import CPU_RECORDER, NothingRecordedError, recording_folder
from tracekit.store.trace import Trace
from tracekit.store.writer import check_output, new_trace
from tracekit_replay.progress import stage
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.vocabulary import ACCESSES

# Threads take turns, so one that spun in gcc's OpenMP runtime would hold up those that it waits for. LLVM's yields its
# turn as it spins. It must not sleep, since it does so on a condition, whose waking would be replayed as the program's.
_OPENMP_WAITS = {"GOMP_SPINCOUNT": "0", "KMP_BLOCKTIME": "infinite"}


def record_cpu(
    command: Sequence[str],
    output: AnyPath,
    *,
    max_events: int | None = None,
    functions: Sequence[str] = (),
    marked: bool = False,
    seed: int = 0,
    timed: bool = False,
    force: bool = False,
) -> tuple[Trace, int]:
    """The trace, and the program's exit status as a shell gives it."""
    find_program(command)
    check_output(Path(output), force=force)
    selected = select_calls(command, functions) if functions else None
    # The raw events can be gigabytes, and the temporary folder may be in memory.
    with recording_folder(Path(output), EVENTS, force=force) as folder:
        cap = max_events or DEFAULT_MAX_EVENTS
        prepare_capture(folder, max_events=cap, marked=marked, selected=selected, seed=seed)
        note_run(folder, command[:1])
        position = input_position()
        settings = _OPENMP_WAITS | _on_any_core() | {CAPTURE_VARIABLE: str(folder), SEED_VARIABLE: str(seed)}
        with preloading(runtime_folder() / RECORDING_LIBRARY) as preload, fixed_addresses():
            status = run_program(command, settings | preload)
        note_run(folder, command[:1], status)
        capture, measured_ns = Capture(folder), None
        if timed and capture.files:
            with temporary_folder() as scratch:
                measured_ns = measure(command, capture.files, status, position, scratch)
        with stage("converting the recording"):
            _convert(capture, command, status, output, force=force, measured_ns=measured_ns)
    return Trace(output), shell_status(status)


def _on_any_core() -> dict[str, str]:
    """LLVM's OpenMP asks the kernel itself for the cores that it may use, and would start fewer threads."""
    is_narrowed = len(os.sched_getaffinity(0)) != os.cpu_count()
    is_placed = os.environ.keys() & {"KMP_AFFINITY", "OMP_PLACES", "OMP_PROC_BIND", "GOMP_CPU_AFFINITY"}
    return {"KMP_AFFINITY": "norespect,none"} if is_narrowed and not is_placed else {}


def finish_cpu(folder: Path, command: Sequence[str], status: int, output: AnyPath, *, force: bool) -> None:
    capture = Capture(folder)
    for path in capture.rebuilt():
        raise TracekitError(
            f"{path} has changed since {folder} was recorded, so its names would be wrong: "
            "put the recorded build back with its old time, or record again"
        )
    _convert(capture, command, status, output, force=force)


def _convert(
    capture: Capture,
    command: Sequence[str],
    status: int,
    output: AnyPath,
    *,
    force: bool,
    measured_ns: float | None = None,
) -> None:
    code = Code(capture)
    idioms = Idioms(capture, code)
    if not idioms.executions[[op in ACCESSES for op in capture.points["op"].tolist()]].any():
        # A program that ran whole and well has failed at nothing, and its trace must still replace an earlier one.
        if status or not capture.is_whole:
            raise NothingRecordedError(_why_empty(command, capture, status))
        logging.getLogger("tracekit").warning("%s made no memory access in code built with `tracekit cc`.", command[0])
    prebuilt = Prebuilt(code, capture.points)
    with new_trace(output, CPU_RECORDER, force=force) as writer:
        writer.details |= {"input": Path(command[0]).name, "exit status": str(shell_status(status))}
        writer.architecture, writer.built = "x86-64", code.build_times().get
        writer.measured_ns = measured_ns
        declare_blind_spots(capture, code, prebuilt, writer, status)
        Converter(capture, idioms, code, prebuilt, writer).run()


def _why_empty(command: Sequence[str], capture: Capture, status: int) -> str:
    counts = capture.counts
    ending = f"was ended by {describe_signal(status)}" if status < 0 else f"exited with status {status}"
    if not capture.family.size:
        return (
            f"nothing was recorded: {command[0]} {ending} and ran no code built with `tracekit cc`. "
            "Compile and link it again with `tracekit cc` or `tracekit c++`, for example with make CC='tracekit cc'"
        )
    if counts["stop_reason"] == Stop.DISK:
        reason = "the disk is full"
    elif capture.past_cap:
        reason = "the cap was reached before the first access: raise --max-events"
    elif capture.unlogged["filtered"] and counts["marked"]:
        reason = "it made no access between tracekit_start() and tracekit_stop()"
    elif capture.unlogged["filtered"]:
        reason = "the functions given to --function made no access"
    else:
        reason = f"it {ending} without a memory access in code built with `tracekit cc`"
    return f"the trace of {command[0]} is empty, because {reason}"
