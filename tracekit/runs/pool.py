"""Running tasks side by side: in threads, since compiled code holds no interpreter lock, or on a Dask cluster."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

import polars as pl

from tracekit_replay.progress import Advance, Listener, current_listener, each, listening, stage
from tracekit_schemas.errors import TracekitError

Result = TypeVar("Result")

CONNECT_SECONDS = 10
WORKER_SECONDS = 60


class _StoppedError(Exception):
    pass


def stopped_by(stop: threading.Event) -> Listener:
    """This thread's listener, for a task in another. Once `stop` is set, that task ends at its next report."""
    show = current_listener()

    @contextmanager
    def listener(description: str, total: float | None) -> Iterator[Advance]:
        def advance(amount: float) -> None:
            if stop.is_set():
                raise _StoppedError
            shown(amount)

        with show(description, total) as shown:
            yield advance

    return listener


def most_at_once(jobs: int | None) -> int:
    if jobs is not None and jobs < 1:
        raise TracekitError(f"jobs must be 1 or more, not {jobs}")
    # Polars is loaded anyway, and its count of cores heeds both the affinity mask and a container's CPU quota.
    return jobs or pl.thread_pool_size()


def run_tasks(
    description: str, tasks: Sequence[Callable[[], Result]], jobs: int | None, cluster: str | None
) -> Generator[tuple[int, Result], None, None]:
    """Each task's index and result, as it ends. Closing the generator stops the rest."""
    workers = min(most_at_once(jobs), len(tasks))
    if cluster is not None:
        yield from _on_cluster(description, tasks, cluster)
    elif workers > 1:
        yield from _in_threads(description, tasks, workers)
    else:
        yield from enumerate(task() for task in (each(description, tasks) if len(tasks) > 1 else tasks))


def _in_threads(description: str, tasks: Sequence[Callable[[], Result]], workers: int) -> Iterator[tuple[int, Result]]:
    stop = threading.Event()
    done, show = [0.0] * len(tasks), stopped_by(stop)

    def run(index: int) -> Result:
        @contextmanager
        def follow(step: str, total: float | None) -> Iterator[Advance]:
            # How many stages a task has is not known, so each is taken for a quarter of what is left.
            share = (1 - done[index]) / 4

            def advance(amount: float) -> None:
                done[index] = min(done[index] + share * amount / (total or float("inf")), 1)
                shown(amount)

            with show(step, total) as shown:
                yield advance

        with listening(follow):
            return tasks[index]()

    pool = ThreadPoolExecutor(workers)
    try:
        with stage(description, len(tasks)) as report:
            pending = {pool.submit(run, index): index for index in range(len(tasks))}
            shown = 0.0
            while pending:
                for future in sorted(wait(pending, 0.1, FIRST_COMPLETED).done, key=pending.__getitem__):
                    index = pending.pop(future)
                    done[index] = 1
                    yield index, future.result()
                report(sum(done) - shown)
                shown = sum(done)
    finally:
        stop.set()
        pool.shutdown(wait=False, cancel_futures=True)


def _on_cluster(description: str, tasks: Sequence[Callable[[], Result]], address: str) -> Iterator[tuple[int, Result]]:
    """Tasks return their results and the caller stores them, so Dask can repeat those of a worker that dies."""
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError as error:
        raise TracekitError('--cluster needs Dask: in the tracekit checkout, run `pip install ".[cluster]"`') from error
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TracekitError(f"no Dask scheduler answers at {address}: start one with `dask scheduler`") from error
    with client, stage(description, len(tasks)) as report:
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError as error:
            raise TracekitError(f"the scheduler has no workers: start one with `dask worker {address}`") from error
        futures = {client.submit(_call, task, pure=False): index for index, task in enumerate(tasks)}
        for future in as_completed(futures, loop=client.loop):
            try:
                yield futures[future], future.result()
            except KilledWorker as error:
                raise TracekitError("every worker that took one of the runs died: give them more memory") from error
            report(1)


def _call(task: Callable[[], Result]) -> Result:
    return task()
