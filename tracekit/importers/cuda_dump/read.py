import signal
from collections.abc import Sequence
from pathlib import Path

from tracekit.importers.cuda_dump.log import Log, parse_log
from tracekit.importers.files import read_head
from tracekit.recorders.cuda.dump import FORMAT, LOG, RECORDS
from tracekit.sass.kernels import kernel_name, machine_for
from tracekit.store.writer import TraceWriter
from tracekit.wording import counted
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.vocabulary import Blind, Severity

_NAMES_SHOWN = 8


def recognises(path: Path, head: bytes) -> bool:
    return (path / LOG).is_file() if path.is_dir() else head.startswith(f'{{"format": "{FORMAT}"'.encode())


def read(paths: Sequence[Path], writer: TraceWriter) -> None:
    # Recognising another format should not wait for Numba.
    from tracekit.importers.cuda_dump.convert import convert

    folder = paths[0] if paths[0].is_dir() else paths[0].parent
    if len(paths) > 1 or not (folder / LOG).is_file():
        raise TracekitError(f"{paths[0]}: give one dump, which is a folder that holds {LOG}")
    log = parse_log(folder / LOG)
    records = next(iter(sorted(folder.glob(f"{RECORDS}*"))), None)
    if not log.launches or not records or not read_head(records):
        raise TracekitError(_why_empty(log, folder))
    writer.details |= {"command": log.start.command, "gpu": log.start.gpu}
    writer.machine = machine_for(log.start.sm_version)
    losses = _losses(log, writer)
    if (unended := convert(records, log, writer)) and not log.totals["capped"]:
        writer.skip("warps whose records stop before their end", unended, Severity.DATA_LOSS)
        losses.append(f"The records of {counted(unended, 'warp')} stop before their end.")
    if losses:
        writer.blind[Blind.DROPPED] = " ".join([*losses, writer.blind.get(Blind.DROPPED, "")]).strip()


def _losses(log: Log, writer: TraceWriter) -> list[str]:
    capped, filtered, others, stalled = (
        log.totals[name] for name in ("capped", "filtered", "other process", "stalled")
    )
    writer.skip("warp instructions past the cap", capped, Severity.DATA_LOSS)
    writer.skip("warp instructions of launches that the filters left out", filtered, Severity.NOTICE)
    writer.skip("other processes that launched kernels", others, Severity.DATA_LOSS)
    status = log.status or 0
    sentences = {
        f"The recorder stopped the program, whose kernels had only polled for {stalled} s: they wait for something "
        "that did not come. Recording needs more registers, so blocks that must all run at once may not fit: "
        "use a smaller grid, or set TRACEKIT_CUDA_PATIENCE to more seconds.": stalled,
        f"Recording stopped at the cap of {counted(log.start.max_events, 'event')} and dropped {capped:,} more: "
        "raise --max-events, or choose with --kernel and --launches.": capped,
        f"The filters left out launches with {counted(filtered, 'event')}.": filtered,
        f"Only the first process to launch a kernel is recorded, and {counted(others, 'other')} did too: "
        "record each process with a command of its own.": others,
        f"The program was ended by signal {-status} ({_signal_name(-status)}).": status < 0,
    }
    failures = [f"The recorder failed at {failure}." for failure in dict.fromkeys(log.failures)]
    return [sentence for sentence, applies in sentences.items() if applies] + failures[:_NAMES_SHOWN]


def _signal_name(number: int) -> str | None:
    return signal.strsignal(number) if number in signal.valid_signals() else None


def _why_empty(log: Log, folder: Path) -> str:
    command, names = log.start.command, list(dict.fromkeys(map(kernel_name, log.kernels)))
    if log.failures:
        return f"nothing of `{command}` was recorded: the recorder failed at {log.failures[0]}"
    if log.launches:
        return f"{folder / RECORDS} is missing or empty"
    if names:
        shown = ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")
        return f"no launch passed --kernel and --launches, which count from 0. `{command}` launched {shown}"
    ending = f", and ended with status {log.status}" if log.status else ""
    if log.totals["injected"]:
        return f"`{command}` launched no kernel{ending}"
    return f"`{command}` never started CUDA{ending}. For a CPU program, leave out --cuda"
