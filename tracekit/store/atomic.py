"""Changes to folders that a kill, a full disk or a second command cannot leave half done."""

import ctypes
import fcntl
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_STAGING = ".tracekit-staging-"
_AT_WORKING_FOLDER, _RENAME_EXCHANGE = -100, 2


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """The lock goes with the process, so a kill leaves none behind."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


@contextmanager
def staging_folder(beside: Path) -> Iterator[Path]:
    """An empty folder on the same file system, removed afterwards. Those of killed commands are removed first."""
    holder = beside.parent / f"{_STAGING}{uuid.uuid4().hex[:12]}"
    with locked(beside.parent):
        for abandoned in beside.parent.glob(f"{_STAGING}*"):
            with suppress(OSError), locked(abandoned, wait=False):
                shutil.rmtree(abandoned)
        try:
            (holder / "new").mkdir(parents=True)
        except OSError as error:
            raise OSError(error.errno, f"cannot write in this folder: {error.strerror}", str(beside.parent)) from error
        claim = os.open(holder, os.O_RDONLY)
        fcntl.flock(claim, fcntl.LOCK_EX)
    try:
        yield holder / "new"
    finally:
        shutil.rmtree(holder, ignore_errors=True)
        os.close(claim)


def replace_folder(staged: Path, target: Path, keep_as: Path | None = None) -> None:
    """Put a staging folder at `target`. What was there moves to `keep_as`, or goes when the staging ends."""
    if not target.exists():
        staged.rename(target)
        return
    if keep_as is not None:
        if keep_as.exists():
            keep_as.rename(staged.with_name("older"))
        target.rename(keep_as)
    elif _exchange(staged, target):
        return
    else:
        target.rename(staged.with_name("old"))
    staged.rename(target)


def _exchange(one: Path, other: Path) -> bool:
    """Linux swaps two folders in one step on most file systems."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    here = _AT_WORKING_FOLDER
    return rename is not None and rename(here, bytes(one), here, bytes(other), _RENAME_EXCHANGE) == 0


def write_file(path: Path, content: bytes) -> None:
    if path.exists() and not path.is_file():
        path.write_bytes(content)  # a pipe or a device, which must stay what it is
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with staging_folder(target) as folder:
        (folder / "file").write_bytes(content)
        (folder / "file").replace(target)
