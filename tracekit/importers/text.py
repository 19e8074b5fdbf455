"""Text input in chunks of whole lines, each of which knows its place in the file."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from tracekit.importers.files import BLOCK_BYTES, read_blocks
from tracekit_replay.progress import Advance
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import Array
from tracekit_schemas.limits import MAX_LINE_BYTES

_QUOTED_CHARACTERS = 60


@dataclass(frozen=True)
class Chunk:
    path: Path
    first_line: int  # from 1
    data: bytes  # every line ends in \n alone, so a parser needs no other bound
    unterminated: bool = False  # the file ended without a line end, as a cut-off one does; this chunk is that line

    @property
    def array(self) -> Array:
        return np.frombuffer(self.data, np.uint8)

    @cached_property
    def last_line(self) -> int:
        return self.line_at(len(self.data)) - 1

    def line_at(self, offset: int) -> int:
        return self.first_line + int(np.count_nonzero(self.array[:offset] == ord("\n")))

    def text_at(self, offset: int) -> str:
        """The line that holds this byte."""
        start = self.data.rfind(b"\n", 0, offset) + 1
        return self.data[start : self.data.index(b"\n", offset)].decode(errors="replace")

    def error(self, offset: int, message: str) -> TracekitError:
        return line_error(self.path, self.line_at(offset), message)

    def lines(self) -> pl.DataFrame:
        """Columns `line` and `text`."""
        text = pl.Series("text", [self.data[:-1].decode(errors="replace")]).str.split("\n")[0]
        return pl.DataFrame({"line": np.arange(len(text)) + self.first_line, "text": text})


def line_error(path: Path, line: int, message: str) -> TracekitError:
    return TracekitError(f"{path}:{line}: {message}")


def refuse_lines(chunk: Chunk, lines: pl.DataFrame, reason: str) -> None:
    """Raises for the first of these rows of `chunk.lines()`, if there is one."""
    if lines.height:
        raise line_error(chunk.path, lines["line"][0], f"{quoted(lines['text'][0])}: {reason}")


def quoted(text: str) -> str:
    """A piece of the input, short enough for a message."""
    return f"'{text[:_QUOTED_CHARACTERS]}{'...' if len(text) > _QUOTED_CHARACTERS else ''}'"


def unix_lines(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def read_chunks(path: Path, advance: Advance | None = None, size: int = BLOCK_BYTES) -> Iterator[Chunk]:
    """A byte-order mark is dropped, any line end becomes \\n, and a line past the limit is refused."""
    return split_chunks(path, read_blocks(path, advance, size))


def split_chunks(path: Path, blocks: Iterable[bytes]) -> Iterator[Chunk]:
    line, rest = 1, b""
    for number, block in enumerate(blocks):
        block = block if number else block.removeprefix(BOM_UTF8)
        # A final \r may be half of a line end, so it waits for the next block.
        end = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
        if end:
            chunk = Chunk(path, line, unix_lines(b"".join((rest, memoryview(block)[:end]))))
            _check_lengths(chunk)
            yield chunk
            line, rest = chunk.last_line + 1, b""
        rest += block[end:]
        if len(rest) > MAX_LINE_BYTES:
            raise _too_long(path, line)
    if rest.strip():
        yield Chunk(path, line, unix_lines(rest + b"\n"), unterminated=not rest.endswith(b"\r"))


def _check_lengths(chunk: Chunk) -> None:
    start = 0
    while start < len(chunk.data):
        end = chunk.data.rfind(b"\n", start, start + MAX_LINE_BYTES + 1)
        if end < 0:
            raise _too_long(chunk.path, chunk.line_at(start))
        start = end + 1


def _too_long(path: Path, line: int) -> TracekitError:
    return line_error(path, line, f"the line is longer than {MAX_LINE_BYTES:,} bytes, which is the limit")
