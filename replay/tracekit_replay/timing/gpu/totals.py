"""What the parts of a replay add up to. A part can count several times, in the place of the parts that repeat it."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from tracekit_replay.schedule.lock_uses import lock_table
from tracekit_replay.schedule.state import Schedule
from tracekit_replay.timing.gpu.loop import close_books
from tracekit_replay.timing.gpu.state import CAUSES, Gpu
from tracekit_replay.timing.tallies import COLUMNS, Timeline
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Cause

_METERED = ("busy", "atomic_busy")


class Tally:
    """Of one part, which has just been replayed."""

    def __init__(self, gpu: Gpu, scheduler: Schedule, start: float, meters_before: list[Array]) -> None:
        launches = scheduler.launches
        self.start, self.end = start, float(launches["end"].max(initial=start))
        close_books(gpu.ledger, self.end)
        shares, delays = (gpu.ledger.costs[name].reshape(-1, CAUSES) for name in ("time_ns", "thread_ns"))
        delays[: len(scheduler.waited), Cause.WAIT] += scheduler.waited
        counts, self.by_launch = np.split(gpu.counts.reshape(-1, COLUMNS), [len(gpu.requests)])
        launch_ns = np.array(float(gpu.ledger.books.launch_ns))
        self.sums = {"shares": shares, "delays": delays, "counts": counts, "wins": gpu.wins, "launch_ns": launch_ns}
        self.spans = np.stack([launches["start"] - launches["delay"], launches["end"]], axis=1)
        self.metered = [after - before for after, before in zip(meters(gpu), meters_before, strict=True)]
        self.locks, self.timeline = lock_table(scheduler), gpu.timeline


def meters(gpu: Gpu) -> list[Array]:
    """Views of what goes on counting from one part to the next: the work of each queue, and the hits of sharing."""
    return [
        gpu.sharing.rows["hits"],
        *(view for field in gpu if isinstance(field, np.ndarray) for view in _work(field)),
    ]


def _work(records: Array) -> Iterator[Array]:
    for name in records.dtype.names or ():
        yield from [records[name]] if name in _METERED else _work(records[name])


class Totals:
    def __init__(self, launches: int) -> None:
        self.time_ns, self.reused = 0.0, np.zeros(launches, bool)
        self.by_launch, self.spans = np.zeros((launches, COLUMNS), np.int64), np.zeros((launches, 2))
        self.sums: dict[str, Array] = {}
        self.timeline = Timeline.one(width=16)
        self._locks: list[pl.DataFrame] = []
        self._unmetered: list[Array] = []

    def add(self, tally: Tally, first_launch: int, times: int = 1) -> None:
        """So many times in a row, from that launch on."""
        shifts = self.time_ns - tally.start + (tally.end - tally.start) * np.arange(times)
        launches = slice(first_launch, first_launch + times * len(tally.spans))
        self.by_launch[launches] = np.tile(tally.by_launch, (times, 1))
        self.spans[launches] = (tally.spans + shifts[:, None, None]).reshape(-1, 2)
        self.time_ns = float(tally.end + shifts[-1])
        self.sums = {name: self.sums.get(name, 0) + times * values for name, values in tally.sums.items()}
        self._locks.append(tally.locks.with_columns(pl.exclude("request", "addr") * times))
        self._add_marks(tally, shifts)

    def reuse(self, tally: Tally, first_launch: int, times: int) -> None:
        """The same for launches that the engine never sees."""
        self.add(tally, first_launch, times)
        self.reused[first_launch : first_launch + times * len(tally.spans)] = True
        so_far = self._unmetered or [np.zeros_like(amount) for amount in tally.metered]
        self._unmetered = [had + times * amount for had, amount in zip(so_far, tally.metered, strict=True)]

    def close(self, gpu: Gpu) -> None:
        """Bring the engine's own meters up to date."""
        for meter, amount in zip(meters(gpu), self._unmetered, strict=False):
            meter += amount

    @property
    def locks(self) -> pl.DataFrame:
        return pl.concat(self._locks).group_by("request", "addr").sum().sort("request", "addr")

    def _add_marks(self, tally: Tally, shifts: Array) -> None:
        own, whole = tally.timeline, self.timeline
        if not len(used := np.flatnonzero(own.counts.any(1))):
            return
        starts = np.maximum(used * own.width, tally.start)
        while whole.width < own.width or starts[-1] + shifts[-1] >= whole.width * len(whole.counts):
            halved = whole.counts[::2] + whole.counts[1::2]
            whole.counts[:], whole.width = np.concatenate([halved, 0 * halved]), 2 * whole.width
        for start, counts in zip(starts, own.counts[used], strict=True):
            buckets = ((start + shifts) / whole.width).astype(np.int64)
            whole.counts[:] += np.bincount(buckets, minlength=len(whole.counts))[:, None] * counts
