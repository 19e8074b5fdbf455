"""Long work says how far it is. Whoever owns a terminal may listen."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

Advance = Callable[[float], None]
Listener = Callable[[str, float | None], AbstractContextManager[Advance]]

_listeners: list[Listener] = []


def stage(description: str, total: float | None = None) -> AbstractContextManager[Advance]:
    """Enter it, and call what it yields with each amount done."""
    return _listeners[-1](description, total) if _listeners else nullcontext(lambda _done: None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()
