"""Machine code on disk: first what came with the wheel, then what this user has compiled.

A file's name covers the function's fingerprint, its argument types, the compiler and the CPU, so none is ever stale.
Beside the private parts of Numba that `decorators.py` lists, this uses `CodeLibrary._get_module_for_linking`.
"""

import fcntl
import hashlib
import logging
import os
import pickle
import platform
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numba
from numba.core import caching, compiler, serialize
from numba.core.runtime import rtsys

from tracekit_replay.compiled.fingerprint import fingerprint
from tracekit_replay.compiled.watching import compiling
from tracekit_replay.folders import cache_folder

SHIPPED = Path(__file__).with_name("shipped")
# What a wheel is compiled for. NumPy and Polars need at least as much.
PORTABLE_CPU = {"x86_64": "x86-64-v2"}.get(platform.machine(), "generic")
_UNUSED_SECONDS = 30 * 24 * 3600
_DIGEST_BYTES = hashlib.sha256().digest_size


class CodeCache(caching.NullCache):  # type: ignore[misc]
    """It stands in for a dispatcher's own cache."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's own cache would first import all that it needs to compile, which takes a third of a second.
        rtsys.initialize(context)
        for path in self._paths(signature):
            with suppress(OSError):
                content = path.read_bytes()
                # Damaged machine code could crash, or give a wrong answer.
                if hashlib.sha256(content[_DIGEST_BYTES:]).digest() == content[:_DIGEST_BYTES]:
                    if path.parent != SHIPPED:
                        path.touch()
                    return _rebuilt(context, *pickle.loads(content[_DIGEST_BYTES:]))
        _announce()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        """With no room to keep it, it is compiled again next time."""
        if result.library.has_dynamic_globals:
            raise TypeError(f"{self._dispatcher} holds an address, such as a large array's: pass that as an argument")
        *_, path = self._paths(signature)
        *parts, environments = result._reduce()
        # Loading an environment imports its module. Those for arrays take 40 ms, and code with no constants needs none.
        needed = [one for one in environments if one.consts or not one.globals["__name__"].startswith("numba.np.")]
        content = serialize.dumps((*parts, tuple(needed)))
        with suppress(OSError):
            path.with_suffix(".part").write_bytes(hashlib.sha256(content).digest() + content)
            path.with_suffix(".part").replace(path)
            _prune(path.parent)

    @contextmanager
    def turn(self, signature: Any) -> Iterator[None]:
        """Commands that need the same code at once compile it once between them."""
        with ExitStack() as held:
            if not any(path.exists() for path in self._paths(signature)):
                *_, path = self._paths(signature)
                with suppress(OSError):
                    fcntl.flock(held.enter_context(path.with_suffix(".lock").open("w")), fcntl.LOCK_EX)
                    held.callback(path.with_suffix(".lock").unlink, missing_ok=True)
                held.enter_context(compiling(self._dispatcher))
            yield

    def _paths(self, signature: Any) -> Iterator[Path]:
        function = self._dispatcher.py_func
        stem = f"{function.__module__}.{function.__name__}-{_key(self._dispatcher, tuple(signature))}"
        yield SHIPPED / f"{stem}-{PORTABLE_CPU}.code"
        folder = cache_folder() / "compiled"
        with suppress(OSError):
            folder.mkdir(mode=0o700, exist_ok=True)
        yield folder / f"{stem}-{os.environ.get('NUMBA_CPU_NAME') or _host(self._dispatcher)}.code"


def _rebuilt(context: Any, saved: tuple[str, str, tuple[bytes, bytes]], described: Any, *rest: Any) -> Any:
    """The bitcode beside the machine code takes longer to load, and only compiling a caller needs it."""
    name, kind, (machine_code, bitcode) = saved
    # Numba looks up only those symbols of the machine code that the bitcode defines.
    entries = (described.llvm_func_name, described.llvm_cpython_wrapper_name, described.llvm_cfunc_wrapper_name)
    stand_in = llvm.parse_assembly("\n".join(f'@"{entry}" = global i8 0' for entry in entries)).as_bitcode()
    result = compiler.CompileResult._rebuild(context, (name, kind, (machine_code, stand_in)), described, *rest)
    result.library._get_module_for_linking = cache(partial(llvm.parse_bitcode, bitcode))
    return result


@cache
def _key(dispatcher: Any, signature: tuple[Any, ...]) -> str:
    return fingerprint(dispatcher, signature, _compiler())


@cache
def _compiler() -> list[str]:
    """These two files extend Numba, so they are part of the compiler."""
    ours = [Path(__file__).with_name(name).read_text(encoding="utf-8") for name in ("decorators.py", "pointers.py")]
    python = f"{sys.implementation.cache_tag} {sys.platform} {platform.machine()}"
    return [python, numba.__version__, llvmlite.__version__, str(bool(numba.config.BOUNDSCHECK)), *ours]


def _host(dispatcher: Any) -> str:
    return fingerprint(dispatcher.targetctx.codegen().magic_tuple())[:8]


def _prune(folder: Path) -> None:
    for path in folder.iterdir():
        if path.stat().st_mtime < time.time() - _UNUSED_SECONDS:
            (shutil.rmtree if path.is_dir() else Path.unlink)(path)


@cache
def _announce() -> None:
    logging.getLogger("tracekit").info("Compiling for this machine. It happens once, and can take a minute.")
