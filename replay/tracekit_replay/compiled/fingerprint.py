"""A digest of all that compiling a function reads: its bytecode, and each function and constant that it can reach.

Numba's own cache watches only the file that defines a function, and so misses an edit to what it imports. This follows
the objects themselves, however they were imported. Rewording a comment or a message changes nothing.
"""

import hashlib
from collections.abc import Callable
from enum import Enum, EnumType
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import types
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic

_PLAIN = {str, bytes, int, float, bool, type(None)}


def fingerprint(*values: Any) -> str:
    words: list[str] = []
    _describe(values, (), {}, words.append)
    return hashlib.sha256("\0".join(words).encode()).hexdigest()[:24]


def _describe(value: Any, names: tuple[str, ...], seen: dict[Any, int], say: Callable[[str], None]) -> None:
    """`names` are the attributes that the code in hand may take of a module or a class."""
    parts: Any = ()
    if type(value) in _PLAIN:
        say(repr(value))
    elif isinstance(value, Dispatcher):
        say(repr(sorted(value.targetoptions.items())))
        parts = [value.py_func]
    elif isinstance(value, _Intrinsic):
        parts = [value._defn]
    elif isinstance(value, FunctionType) and value.__module__.startswith(("numba", "numpy", "llvmlite")):
        say(value.__qualname__)
    elif isinstance(value, FunctionType):
        say(f"function {seen.get(value)}")
        if value not in seen:
            seen[value], names = len(seen), _names(value.__code__)
            used = {name: value.__globals__[name] for name in names if name in value.__globals__}
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            constants = tuple(None if one is value.__doc__ else one for one in value.__code__.co_consts)
            parts = [value.__code__.replace(co_consts=constants), value.__defaults__, cells, list(used.items())]
    elif isinstance(value, CodeType):
        parts = [value.co_code, value.co_names, value.co_varnames, value.co_consts]
    elif isinstance(value, ModuleType):
        say(value.__name__)
        if value.__name__.partition(".")[0] not in ("numba", "numpy", "llvmlite") and (value, names) not in seen:
            seen[value, names] = len(seen)
            parts = [(name, vars(value)[name]) for name in names if name in vars(value)]
    elif isinstance(value, EnumType):
        parts = [(name, getattr(value, name)) for name in names if name in value.__members__]
    elif isinstance(value, Enum):
        parts = [value.value]
    elif isinstance(value, type):
        say(f"{value.__module__}.{value.__qualname__} {getattr(value, '_fields', '')}")
    elif isinstance(value, types.BaseNamedTuple):
        parts = [value.instance_class, value.types]
    elif isinstance(value, types.ExternalFunction):
        say(f"{value.symbol} {value.sig}")
    elif isinstance(value, np.ndarray | np.generic):
        say(f"{value.dtype.descr} {value.shape} {value.tobytes().hex()}")
    elif isinstance(value, tuple | list):
        say(f"{len(value)} of {getattr(value, '_fields', '')}")
        parts = value
    else:
        say(repr(sorted(value) if isinstance(value, frozenset) else value))
    for part in parts:
        _describe(part, names, seen, say)


def _names(code: CodeType) -> tuple[str, ...]:
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant))
    return tuple(dict.fromkeys((*code.co_names, *inner)))
