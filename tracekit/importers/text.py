"""Text input in chunks of whole lines, each of which knows its place in the file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from io import IncrementalNewlineDecoder
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl
import webencodings

from tracekit.lifting.files import BLOCK_BYTES, HEAD_BYTES, damage_reported, read_blocks, read_head, reading
from tracekit_replay.progress import Advance
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import Array
from tracekit_schemas.limits import MAX_LINE_BYTES

_QUOTED_CHARACTERS = 60


@dataclass(frozen=True)
class Chunk:
    path: Path
    first_line: int  # from 1
    data: bytes  # UTF-8, in which every line ends in \n alone, so a parser needs no other bound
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

    def cut_off(self) -> TracekitError:
        """For an unterminated chunk that its format cannot tell to be whole."""
        return self.error(0, f"{quoted(self.text_at(0))}: the file is cut off here. Remove this line, or end it")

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


def text_head(path: Path) -> bytes:
    """The start of the file as a chunk would hold it. Nothing for a folder, or a pipe, which is read only once."""
    head = read_head(path) if path.is_file() else b""
    return _decoder(path)(head, len(head) < HEAD_BYTES)


def read_chunks(path: Path, advance: Advance | None = None, size: int = BLOCK_BYTES) -> Iterator[Chunk]:
    """A line past the limit is refused."""
    return split_chunks(path, read_blocks(path, advance, size))


def chunks_of(paths: Sequence[Path]) -> Iterator[Chunk]:
    """One file after another, under one progress bar."""
    with reading(paths) as advance:
        for path in paths:
            yield from read_chunks(path, advance)


def split_chunks(path: Path, blocks: Iterable[bytes]) -> Iterator[Chunk]:
    line, rest, decode = 1, b"", _decoder(path)
    for block in chain(blocks, [b""]):
        text = decode(block, not block)
        if end := text.rfind(b"\n") + 1:
            chunk = Chunk(path, line, b"".join((rest, memoryview(text)[:end])))
            _check_lengths(chunk)
            yield chunk
            line, rest = chunk.last_line + 1, b""
        rest += text[end:]
        if len(rest) > MAX_LINE_BYTES:
            raise _too_long(path, line)
    if rest.strip():
        yield Chunk(path, line, rest + b"\n", unterminated=True)


def _decoder(path: Path) -> Callable[[bytes, bool], bytes]:
    """From a block, and whether it is the last, to UTF-8 with \\n. The file is UTF-8 or what its byte-order mark says.

    Bytes that are no UTF-8 pass unchanged, since a log may hold any output of the traced program.
    """
    characters = webencodings.IncrementalDecoder("utf-8", "surrogateescape")
    decoder, is_idle = IncrementalNewlineDecoder(characters, translate=True), False

    def decode(block: bytes, is_last: bool) -> bytes:
        nonlocal is_idle  # the file is UTF-8, and the decoder holds back neither part of a character nor a \r
        if is_idle and b"\r" not in block:
            return block
        with damage_reported(path):
            text = decoder.decode(block, is_last).encode(errors="surrogateescape")
        is_idle = characters.encoding is webencodings.UTF8 and block[-1:].isascii() and block[-1:] not in b"\r"
        return text

    return decode


def _check_lengths(chunk: Chunk) -> None:
    start = 0
    while start < len(chunk.data):
        end = chunk.data.rfind(b"\n", start, start + MAX_LINE_BYTES + 1)
        if end < 0:
            raise _too_long(chunk.path, chunk.line_at(start))
        start = end + 1


def _too_long(path: Path, line: int) -> TracekitError:
    return line_error(path, line, f"the line is longer than {MAX_LINE_BYTES:,} bytes, which is the limit")
