"""One part of a run on a second core, while its own thread does another."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from tracekit_replay.progress import Advance, current_listener, listening

Result = TypeVar("Result")


class _UnwantedError(Exception):
    pass


@contextmanager
def meanwhile(task: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Starts the task, and yields a wait for its result. Leaving without that stops it when it next reports."""
    left, show = threading.Event(), current_listener()

    @contextmanager
    def follow(description: str, total: float | None) -> Iterator[Advance]:
        def advance(amount: float) -> None:
            if left.is_set():
                raise _UnwantedError
            shown(amount)

        with show(description, total) as shown:
            yield advance

    def run() -> Result:
        with listening(follow):
            return task()

    thread = ThreadPoolExecutor(1)
    try:
        yield thread.submit(run).result
    finally:
        left.set()
        thread.shutdown(wait=False)
