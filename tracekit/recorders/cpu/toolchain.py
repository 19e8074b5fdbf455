"""The real compiler, and the runtime that it builds on first use."""

import hashlib
import os
import shutil
import sys
from pathlib import Path

from tracekit.binary.tools import run_tool
from tracekit.recorders.cpu.codes import c_header
from tracekit.store.atomic import locked
from tracekit_replay.folders import cache_folder
from tracekit_schemas.errors import TracekitError

SOURCES = Path(__file__).parent / "runtime"

# Both have this name inside. Programs link to the idle one, and `record` preloads the other in its place.
LIBRARY = "libtracekit.so"
RECORDING_LIBRARY = "libtracekit-recording.so"

_HOOKS = ("accesses", "atomics", "log", "points", "retries", "spins")
_INTERCEPTORS = ("channels", "heap", "locks", "once", "openmp", "start", "threads")
_FLAGS = ("-std=gnu11", "-O2", "-fPIC", "-mcx16", "-D_GNU_SOURCE", "-U_FORTIFY_SOURCE", "-fvisibility=hidden")
_COMPILERS = {"cc": ("TRACEKIT_CC", "gcc", "clang"), "c++": ("TRACEKIT_CXX", "g++", "clang++")}


def find_compiler(name: str) -> str:
    """`CC` is not read, since it may well be tracekit itself."""
    variable, *others = _COMPILERS[name]
    if chosen := os.environ.get(variable):
        if found := shutil.which(chosen):
            return found
        raise TracekitError(f"{variable} is '{chosen}', which is not a program: set it to gcc's or clang's path")
    if found := next(filter(None, map(shutil.which, (name, *others))), None):
        return found
    raise TracekitError(
        f"no {'C' if name == 'cc' else 'C++'} compiler was found: install {' or '.join(others)}, "
        f"or set {variable} to its path"
    )


def runtime_folder() -> Path:
    """It holds both libraries."""
    if (sys.platform, os.uname().machine) != ("linux", "x86_64"):
        raise TracekitError("recording needs Linux on x86-64: elsewhere, trace with drmemtrace and `tracekit ingest`")
    sources = b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]")))
    version = hashlib.sha256(sources + c_header().encode()).hexdigest()[:20]
    folder = cache_folder().absolute() / "recorder" / version
    if not (folder / LIBRARY).exists():
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder):
            if not (folder / LIBRARY).exists():
                _build(folder)
    return folder


def _build(folder: Path) -> None:
    from tempfile import TemporaryDirectory

    compiler = find_compiler("cc")
    with TemporaryDirectory(dir=folder) as name:
        work = Path(name)
        (work / "codes.h").write_text(c_header(), encoding="utf-8")
        sources = [SOURCES / f"{part}.c" for part in _HOOKS + _INTERCEPTORS]
        run_tool(compiler, "-c", *_FLAGS, "-I.", *sources, folder=work)
        for library, parts in ((RECORDING_LIBRARY, _HOOKS + _INTERCEPTORS), (LIBRARY, _HOOKS)):
            objects = [f"{part}.o" for part in parts]
            link = ("-shared", f"-Wl,-soname,{LIBRARY}", "-Wl,-z,now", "-pthread", "-ldl")
            run_tool(compiler, *objects, *link, "-o", library, folder=work)
            (work / library).rename(folder / library)
