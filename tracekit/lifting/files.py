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
    return stage(f"reading {name}", sum(path.stat().st_size for path in paths) or None)


def read_blocks(path: Path, advance: Advance | None = None, size: int = BLOCK_BYTES) -> Iterator[bytes]:
    """The content in blocks of `size` bytes; only the last is shorter. `advance` is given bytes of the file itself."""
    reported, looked_ahead = 0, False
    for block, packed, unpacked in _unpack(path, size):
        if not looked_ahead and _swollen(packed, unpacked):
            _look_ahead(path, unpacked)
            looked_ahead = True
        if advance:
            advance(packed - reported)
            reported = packed
        yield block


def read_head(path: Path) -> bytes:
    if path.is_dir():
        return b""
    return next((block for block, _, _ in _unpack(path, HEAD_BYTES)), b"")


def check_size(path: Path, packed: int, unpacked: int) -> None:
    if unpacked > limits.MAX_DECOMPRESSED_BYTES:
        raise TracekitError(f"{path} unpacks to more than {limits.MAX_DECOMPRESSED_BYTES:,} bytes, which is the limit")
    if unpacked > limits.FREELY_DECOMPRESSED_BYTES and _swollen(packed, unpacked):
        raise TracekitError(
            f"{path} unpacks to more than {limits.MAX_EXPANSION:,} times its size, which is the limit past "
            f"{limits.FREELY_DECOMPRESSED_BYTES:,} bytes. If it really is a trace, decompress it first"
        )


def _unpack(path: Path, size: int) -> Iterator[tuple[bytes, int, int]]:
    """Each block, with the bytes read from the file and the bytes unpacked so far."""
    with path.open("rb") as file, damage_reported(path):
        start = file.peek(8)
        stream = next((unpack(file) for magic, unpack in _DECOMPRESSORS.items() if start.startswith(magic)), file)
        unpacked = 0
        while block := stream.read(size):
            unpacked += len(block)
            packed = file.tell() if file.seekable() else unpacked
            check_size(path, packed, unpacked)
            yield block, packed, unpacked


def _swollen(packed: int, unpacked: int) -> bool:
    return unpacked > packed * limits.MAX_EXPANSION


def _look_ahead(path: Path, reached: int) -> None:
    """Unpacking alone meets the limit in a second or two, where parsing up to it can take minutes."""
    for _, _, unpacked in _unpack(path, BLOCK_BYTES):
        if unpacked > max(reached, limits.FREELY_DECOMPRESSED_BYTES):
            return


@contextmanager
def damage_reported(path: Path) -> Iterator[None]:
    """For a decompressor or decoder at work on `path`."""
    try:
        yield
    except _DAMAGE as error:
        raise TracekitError(f"{path} is cut off or damaged: {error}") from error
