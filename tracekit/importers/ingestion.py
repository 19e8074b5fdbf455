"""From files to a stored trace."""

import os
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from pathlib import Path

from tracekit.counters.attach import attach_counters, merged
from tracekit.counters.layouts import is_counter_file
from tracekit.importers.files import read_head
from tracekit.importers.registry import COUNTER_FORMATS, FORMATS, Format, format_named
from tracekit.importers.text import quoted, read_chunks
from tracekit.store import DEFAULT_TRACE, AnyPath
from tracekit.store.trace import Trace, is_trace
from tracekit.store.writer import TraceWriter, new_trace
from tracekit_replay.frames import frame
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.tables import MEASURED


def ingest(
    paths: AnyPath | Iterable[AnyPath],
    output: AnyPath = DEFAULT_TRACE,
    *,
    format: str | None = None,
    binary: AnyPath | None = None,
    force: bool = False,
) -> Trace:
    """Import a profiler's files as one trace. Their format is recognised from their content unless it is named.

    `binary` is the program that was traced. It gives names to a CPU trace's instructions and global variables.
    Counter files join the trace that the other files make, or, given alone, the trace at `output`.
    """
    inputs = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    _check_inputs(inputs)
    counters = [path for path in inputs if (format or "").lower() in COUNTER_FORMATS or is_counter_file(path)]
    if not (inputs := [path for path in inputs if path not in counters]):
        attach_counters(Path(output), counters)
        return Trace(output)
    chosen = format_named(format) if format else _common_format(inputs)
    with new_trace(output, chosen.name, force=force) as stored, _naming(binary, stored, output) as writer:
        writer.details["input"] = str(inputs[0]) + (f" and {len(inputs) - 1} more" if len(inputs) > 1 else "")
        import_module(chosen.module).read(inputs, writer)
        if counters:
            launches = writer.side_tables()["launches"]
            writer.observe("measured", merged(frame(MEASURED), counters, launches, writer.kind))
    return Trace(output)


def _naming(binary: AnyPath | None, writer: TraceWriter, output: AnyPath) -> AbstractContextManager[TraceWriter]:
    if binary is None:
        return nullcontext(writer)
    from tracekit.binary.naming import named_by

    return named_by(Path(binary), writer, Path(output))


def recognise(path: Path) -> Format:
    if not path.is_file() and not path.is_dir():
        raise TracekitError(f"{path} can be read only once, so its format cannot be recognised: give --format")
    head = read_head(path).removeprefix(BOM_UTF8)
    for entry in FORMATS:
        if import_module(entry.module).recognises(path, head):
            return entry
    raise TracekitError(_why_unrecognised(path, head))


def _check_inputs(paths: Sequence[Path]) -> None:
    if not paths:
        raise TracekitError("no file to import")
    for path in paths:
        if not path.exists():
            raise TracekitError(f"{path}: no such file or folder")
        if is_trace(path):
            raise TracekitError(f"{path} is a tracekit trace already: give it to `tracekit analyze` or `replay`")
        if path.is_file():
            _check_head(path, read_head(path))


def _check_head(path: Path, head: bytes) -> None:
    if not head.removeprefix(BOM_UTF8).strip():
        raise TracekitError(f"{path} is empty")
    if head.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        raise TracekitError(f"{path}:1: the text is UTF-16: save the file as UTF-8")


def _common_format(paths: Sequence[Path]) -> Format:
    first = recognise(paths[0])
    for path in paths[1:]:
        if (other := recognise(path)) != first:
            raise TracekitError(f"{paths[0]} is {first.name} and {path} is {other.name}: a trace has one format")
    return first


def _why_unrecognised(path: Path, head: bytes) -> str:
    advice = "`tracekit formats` lists what can be read, and --format names one"
    if path.is_dir():
        return f"{path}: no trace is recognised in this folder, so name its files. {advice}"
    if head.startswith(b"PK"):
        return f"{path} is a zip archive or a workbook: unpack it, or save the sheet as CSV"
    if b"\0" in head[:512]:
        return f"{path}: unrecognised binary format. {advice}"
    if head.lstrip().startswith(b"[") and b'"op"' in head:
        return f"{path} is one JSON array, and a table is JSON Lines: convert it with `jq -c '.[]'`"
    # Reading it as text also refuses a line past the limit.
    text = next(read_chunks(path))
    start = len(text.data) - len(text.data.lstrip())
    first = quoted(text.data[start:].split(b"\n", 1)[0].decode(errors="replace"))
    return f"{path}:{text.line_at(start)}: unrecognised format, starting {first}. {advice}"
