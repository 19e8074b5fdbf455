"""The bytes of an input file, decompressed as they are read."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from tracekit_replay.progress import Advance, stage
from tracekit_schemas import limits
from tracekit_schemas.errors import TracekitError

BLOCK_BYTES = 1 << 22
HEAD_BYTES = 1 << 20

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"BZh": bz2.open,
    b"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
    b"\x04\x22\x4d\x18": lambda file: pa.CompressedInputStream(file, "lz4"),
}
# A damaged zip header can also claim an unknown method or a password, which are RuntimeErrors.
_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    lzma.LZMAError,
    zlib.error,
    zipfile.BadZipFile,
    pa.ArrowException,
)


def reading(paths: Sequence[Path]) -> AbstractContextManager[Advance]:
    """One progress bar for these files. Hand what it yields to whatever reads them."""
    name = paths[0].name if len(paths) == 1 else f"{len(paths)} files"
    return stage(f"Reading {name}", sum(path.stat().st_size for path in paths) or None)


def read_blocks(path: Path, advance: Advance | None = None, size: int = BLOCK_BYTES) -> Iterator[bytes]:
    """The content in blocks of `size` bytes; only the last is shorter. `advance` is given bytes of the file itself."""
    with path.open("rb") as file, damage_reported(path):
        start = file.peek(8)
        stream = next((unpack(file) for magic, unpack in _DECOMPRESSORS.items() if start.startswith(magic)), file)
        total = reported = 0
        while block := stream.read(size):
            total += len(block)
            check_size(path, total)
            if advance:
                position = file.tell() if file.seekable() else total
                advance(position - reported)
                reported = position
            yield block


def read_head(path: Path) -> bytes:
    return b"" if path.is_dir() else next(read_blocks(path, size=HEAD_BYTES), b"")


def check_size(path: Path, decompressed: int) -> None:
    if decompressed > limits.MAX_DECOMPRESSED_BYTES:
        raise TracekitError(f"{path} unpacks to more than {limits.MAX_DECOMPRESSED_BYTES:,} bytes, which is the limit")


@contextmanager
def damage_reported(path: Path) -> Iterator[None]:
    """For a decompressor or decoder at work on `path`."""
    try:
        yield
    except _DAMAGE as error:
        raise TracekitError(f"{path} is cut off or damaged: {error}") from error
