"""Long work says how far it is. Whoever owns a terminal may listen."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[float], None]
Listener = Callable[[str, float | None], AbstractContextManager[Advance]]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def stage(description: str, total: float | None = None) -> AbstractContextManager[Advance]:
    """Enter it, and call what it yields with each amount done."""
    listener = _listener.get()
    return listener(description, total) if listener else nullcontext(lambda _done: None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """For this thread only."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
