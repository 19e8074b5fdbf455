"""What a kernel file says before its first row, and the layout that this row shows."""

import re
from dataclasses import dataclass
from math import prod

from tracekit.importers.text import Chunk, line_error, quoted
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.limits import MAX_WARPS

_FIELD = re.compile(rb"^-([^=\n]+?) *= *(.*?) *$", re.MULTILINE)
_BODY = re.compile(rb"^(?:#BEGIN_TB|[^-#\s])", re.MULTILINE)
_ROW = re.compile(rb"^((?:\d+ +){0,12}?)[0-9a-fA-F]{4,16} +[0-9a-fA-F]{8} +\d +(?:U?R\d+ +)*[A-Z]", re.MULTILINE)
_MAX_BLOCK_THREADS = 1024


@dataclass(frozen=True)
class Header:
    kernel: str
    grid: tuple[int, ...]
    block_threads: int
    shared_bytes: int
    registers: int
    sm_version: int
    queue: int
    shared_base: int
    local_base: int
    grouped: bool
    has_lines: bool
    leading: int  # the numbers that come before the source line or pc in a row
    body: int  # where the rows begin in the first chunk

    @property
    def block_warps(self) -> int:
        return -(-self.block_threads // 32)


def read_header(chunk: Chunk) -> Header:
    body = found.start() if (found := _BODY.search(chunk.data)) else len(chunk.data)
    fields = {field[1].decode(errors="replace").lower(): field for field in _FIELD.finditer(chunk.data, 0, body)}

    def text(name: str) -> str:
        if name not in fields:
            raise chunk.error(body, f"the header has no '-{name} = ' line: it is cut off, or no Accel-Sim kernel file")
        return fields[name][2].decode(errors="replace")

    def refusal(name: str, why: str) -> TracekitError:
        return chunk.error(fields[name].start(), f"{name} {quoted(text(name))} {why}")

    def number(name: str, bits: int) -> int:
        value = text(name) if name in fields else "0"
        if not re.fullmatch(r"0x[0-9a-fA-F]{1,16}|[0-9]{1,20}", value):
            raise refusal(name, "is not a number")
        if (parsed := int(value, 16 if "x" in value else 10)) >> bits:
            raise refusal(name, "is too large")
        return parsed

    def shape(name: str) -> tuple[int, ...]:
        if not (sides := re.fullmatch(r"\( *([1-9]\d{0,9}), *([1-9]\d{0,9}), *([1-9]\d{0,9}) *\)", text(name))):
            raise refusal(name, "is not of the form (x,y,z)")
        return tuple(map(int, sides.groups()))

    version = "accelsim tracer version"
    if version in fields and not re.fullmatch(r"1\.2|[2-5](\.0)?", text(version)):
        raise refusal(version, "cannot be read: tracekit reads versions 1.2 to 5")
    kernel, grid, threads = text("kernel name"), shape("grid dim"), prod(shape("block dim"))
    if threads > _MAX_BLOCK_THREADS:
        raise refusal("block dim", f"has more than {_MAX_BLOCK_THREADS} threads")
    if prod(grid) * -(-threads // 32) > MAX_WARPS:
        raise refusal("grid dim", f"has more than {MAX_WARPS:,} warps, which is the limit")
    if not found:
        raise line_error(chunk.path, chunk.line_at(body), "the file ends before its first instruction: it is cut off")

    # The format comment is often wrong and TOOL_TRACE_CORE leaves no mark in the header, so the first row decides.
    grouped, has_lines = chunk.data.startswith(b"#", body), number("enable lineinfo", 1) == 1
    row = _ROW.search(chunk.data, body)
    leading = len(row[1].split()) - has_lines if row else 0 if grouped else 4
    if row and leading not in ((0, 2, 4, 6) if grouped else (4, 6)):
        raise chunk.error(row.start(), f"{len(row[1].split())} numbers before the pc fit no tracer from 1.2 to 5")
    return Header(
        kernel,
        grid,
        threads,
        number("shmem", 32),
        number("nregs", 16),
        number("binary version", 16),
        number("cuda stream id", 64),
        number("shmem base_addr", 64),
        number("local mem base_addr", 64),
        grouped,
        has_lines,
        leading,
        body,
    )
