"""Numba decorators, with a disk cache that is keyed by every source file that a function can call into.

Numba's own cache watches only the file that defines a function, and lives beside it, where users may not write.
"""

import hashlib
import logging
import os
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, codegen, compiler
from numba.core.runtime import rtsys

from tracekit_replay.folders import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])

_IMPORT = re.compile(r"^from (tracekit[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_OUR_SYMBOL = re.compile(r"_ZN\d+tracekit")


def compiled(function: Function) -> Function:
    """A function that Python calls. It may allocate, and is compiled once per version of its sources."""
    dispatcher = numba.njit(nogil=True, error_model="numpy", pipeline_class=_Compiler)(function)
    dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


def step(function: Function) -> Function:
    """A function that only compiled code calls. It cannot allocate, and so pays for no reference counts."""
    return _callee(function, inline=False)


def inlined(function: Function) -> Function:
    """A small or hot `step`, which is always inlined into its caller."""
    return _callee(function, inline=True)


def _callee(function: Function, *, inline: bool) -> Function:
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    dispatcher = numba.njit(forceinline=inline, pipeline_class=_Compiler, **options)(function)
    # Numba would compile the function, and all that it calls, again for each constant that is passed to it.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, named: resolve(tuple(map(numba.types.unliteral, args)), named)
    return cast(Function, dispatcher)


class _CalleeLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Code that is only ever linked into its callers.

    Numba would optimise it and generate machine code for it, and then do so again at each level of calls above it.
    """

    codegen = SimpleNamespace(set_env=lambda _name, _environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, _name: str) -> int:
        self._ensure_finalized()
        return 0


class _CallerLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        # An array is passed as seven words. Once callees are private, LLVM drops the words that they do not use.
        for function in self._final_module.functions:
            if function.linkage.name == "linkonce_odr" and _OUR_SYMBOL.match(function.name):
                function.linkage = "internal"
        super()._optimize_final_module()


class _Compiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        library = _CalleeLibrary if self.state.flags.no_cpython_wrapper else _CallerLibrary
        self.state.library = library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


@cache
def _source(module: str) -> str:
    return Path(sys.modules[module].__file__ or "").read_text(encoding="utf-8")


@cache
def _fingerprint(module: str) -> str:
    reached, pending = set(), [module]
    while pending:
        name = pending.pop()
        if name in reached or name not in sys.modules:
            continue
        reached.add(name)
        for package, names in _IMPORT.findall(_source(name)):
            pending += [package, *(f"{package}.{member}" for member in re.findall(r"\w+", names))]
    setting = [sys.version, numba.__version__, os.environ.get("NUMBA_BOUNDSCHECK", "")]
    return hashlib.sha256("\0".join(setting + [_source(name) for name in sorted(reached)]).encode()).hexdigest()[:20]


class _Locator(caching._CacheLocator):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        self._module = function.__module__
        self._py_file = function.__code__.co_filename

    def get_cache_path(self) -> str:
        return str(cache_folder() / "compiled" / f"{self._module}-{_fingerprint(self._module)}")

    def get_source_stamp(self) -> str:
        return _fingerprint(self._module)

    def get_disambiguator(self) -> str:
        return "0"

    @classmethod
    def from_function(cls, function: Callable[..., Any], _file: str) -> "_Locator":
        return cls(function)


class _Storage(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _Storage

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import all that it needs to compile, which takes a third of a second.
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            if (loaded := self._load_overload(signature, context)) is not None:
                return loaded
        _announce()
        return None


@cache
def _announce() -> None:
    logging.getLogger("tracekit").info("Compiling for this machine. It happens once, and takes about half a minute.")
