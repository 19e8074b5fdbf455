"""One part of a run on a second core, while its own thread does another."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from tracekit.runs.pool import stopped_by
from tracekit_replay.progress import listening

Result = TypeVar("Result")


@contextmanager
def meanwhile(task: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Starts the task, and yields a wait for its result. Leaving without that stops it when it next reports."""
    left = threading.Event()
    follow = stopped_by(left)

    def run() -> Result:
        with listening(follow):
            return task()

    thread = ThreadPoolExecutor(1)
    try:
        yield thread.submit(run).result
    finally:
        left.set()
        thread.shutdown(wait=False)
