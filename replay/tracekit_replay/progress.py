"""Long work says how far it is. Whoever owns a terminal may listen."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Advance = Callable[[float], None]
Listener = Callable[[str, float | None], AbstractContextManager[Advance]]

_listener: ContextVar[Listener] = ContextVar(
    "listener", default=lambda _description, _total: nullcontext(lambda _: None)
)


def stage(description: str, total: float | None = None) -> AbstractContextManager[Advance]:
    """Enter it, and call what it yields with each amount done."""
    return _listener.get()(description, total)


def each(description: str, items: Sequence[Item]) -> Iterator[Item]:
    """A stage of equal steps."""
    with stage(description, len(items)) as advance:
        for item in items:
            yield item
            advance(1)


def current_listener() -> Listener:
    """For a thread that this one starts."""
    return _listener.get()


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """For this thread only."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
