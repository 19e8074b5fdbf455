import logging
from collections.abc import Sequence
from pathlib import Path

from tracekit.importers.files import read_head
from tracekit.recorders.cuda.dump import FORMAT, LOG, RECORDS
from tracekit.recorders.cuda.log import parse_log
from tracekit.recorders.cuda.outcome import losses, why_empty
from tracekit.sass.kernels import machine_for
from tracekit.store.writer import TraceWriter
from tracekit.wording import counted
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.vocabulary import Blind, Severity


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
        raise TracekitError(f"{folder}: {why_empty(log)}" if "input" in writer.details else why_empty(log))
    writer.details |= {"command": log.start.command, "gpu": log.start.gpu}
    writer.machine = machine_for(log.start.sm_version)
    writer.skip("warp instructions past the cap", log.totals["capped"], Severity.DATA_LOSS)
    writer.skip("warp instructions of launches that the filters left out", log.totals["filtered"], Severity.NOTICE)
    writer.skip("other processes that launched kernels", log.totals["other process"], Severity.DATA_LOSS)
    lost = losses(log)
    if (unended := convert(records, log, writer)) and not log.totals["capped"]:
        writer.skip("warps whose records stop before their end", unended, Severity.DATA_LOSS)
        lost.append(f"The records of {counted(unended, 'warp')} stop before their end.")
    for sentence in lost:
        logging.getLogger("tracekit").warning(sentence)
    if lost:
        writer.blind[Blind.DROPPED] = " ".join([*lost, writer.blind.get(Blind.DROPPED, "")]).strip()
