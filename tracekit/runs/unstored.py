"""Runs that were only tried are not stored. The latest stay in memory, to be checked or stored with no new replay."""

import threading
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial

from tracekit.runs.compute import Outcome, compute
from tracekit.runs.job import Job
from tracekit.runs.pool import most_at_once, run_tasks
from tracekit.store.reader import read_table
from tracekit_schemas.effects import EFFECTS

MOST_STREAMS_AT_ONCE = 1 << 21  # a run takes about 500 bytes for each
_MOST = 64
_LATEST: dict[str, Outcome] = {}
_LOCK = threading.Lock()


def outcomes_of(
    wanted: Sequence[Job], jobs: int | None, cluster: str | None, *, remember: bool
) -> Generator[tuple[int, Outcome], None, None]:
    """Each job's index and outcome, as it ends. Closing the generator stops the rest."""
    known, jobs = [_LATEST.get(job.key) for job in wanted], most_at_once(_fitting(wanted) if jobs is None else jobs)
    options = {"detailed": not remember, "two_cores": cluster is None and 2 * len(wanted) <= jobs}
    tasks = [
        partial(compute, job, job.code, had if had is None or job.check else _unchecked(had), **options)
        for job, had in zip(wanted, known, strict=True)
    ]
    with closing(run_tasks(f"{len(tasks):,} runs", tasks, jobs, cluster)) as outcomes:
        for index, outcome in outcomes:
            # One without costs has its timing in the store, from where it may go.
            if remember and "costs" in outcome.tables:
                _remember(wanted[index].key, outcome)
            yield index, outcome


def _fitting(wanted: Sequence[Job]) -> int:
    """One run for each core, but fewer where their streams would take too much memory together."""
    streams = max((len(read_table(trace, "streams")) for trace in {job.trace for job in wanted}), default=0)
    return min(most_at_once(None), max(MOST_STREAMS_AT_ONCE // max(streams, 1), 1))


def _unchecked(outcome: Outcome) -> Outcome:
    return Outcome(outcome.timed, None, {name: table for name, table in outcome.tables.items() if name in EFFECTS})


def _remember(key: str, outcome: Outcome) -> None:
    with _LOCK:
        if outcome.checked and outcome.checked.lasting:
            _LATEST[key] = outcome
        else:
            _LATEST.setdefault(key, _unchecked(outcome))
        if len(_LATEST) > _MOST:
            del _LATEST[next(iter(_LATEST))]
