"""Compiling as a stage of progress. The work is taken to follow the bytecode of the functions not yet compiled."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

from numba.core import event
from numba.core.dispatcher import Dispatcher

from tracekit_replay.progress import Advance, stage

# The last step optimises all of the code together, and reports nothing.
_WITH_LAST_STEP = 1.5


@contextmanager
def compiling(dispatcher: Any) -> Iterator[None]:
    sizes = {one: len(one.py_func.__code__.co_code) for one in _reached(dispatcher, set())}
    with (
        stage("compiling", _WITH_LAST_STEP * sum(sizes.values())) as advance,
        event.install_listener("numba:compile", _Watcher(sizes, advance)),
    ):
        yield


def _reached(dispatcher: Any, seen: set[Any]) -> set[Any]:
    seen.add(dispatcher)
    function = dispatcher.py_func
    named = [function.__globals__.get(name) for name in function.__code__.co_names]
    modules = [vars(value) for value in named if isinstance(value, ModuleType)]
    for value in (*named, *(module.get(name) for module in modules for name in function.__code__.co_names)):
        if isinstance(value, Dispatcher) and value not in seen and not value.overloads:
            _reached(value, seen)
    return seen


class _Watcher(event.Listener):  # type: ignore[misc]
    def __init__(self, sizes: dict[Any, int], advance: Advance) -> None:
        self._sizes, self._advance = sizes, advance

    def on_start(self, _event: Any) -> None:
        pass

    def on_end(self, ended: Any) -> None:
        # A listener stops a run by raising, and Numba would remember that as a fault of the function's.
        with suppress(Exception):
            self._advance(self._sizes.pop(ended.data["dispatcher"], 0))
