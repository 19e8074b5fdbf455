"""Progress on standard error, for work that lasts and only on a terminal.

A thread of its own draws it, so a stage is shown even while it reports nothing, as while a kernel is emulated.
"""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tracekit_replay.progress import Advance, listening
from tracekit_schemas.words import printable

if TYPE_CHECKING:
    from rich.live import Live
    from rich.table import Table

_QUIET_SECONDS, _QUIET_SECONDS_WITHOUT_TOTAL, _FRAME_SECONDS = 0.7, 2.0, 0.15
_MOST_LINES = 5
_BAR_CELLS = 20


@dataclass(eq=False)
class Stage:
    description: str
    total: float | None
    started: float
    done: float = 0.0
    reported: float = 0.0  # when `done` last grew
    first: tuple[float, float] = (0.0, 0.0)  # those two after the first report

    def advance(self, amount: float) -> None:
        if amount > 0:
            self.done, self.reported = self.done + amount, time.monotonic()
            self.first = self.first if self.first[0] else (self.done, self.reported)

    def is_shown(self, now: float) -> bool:
        return now - self.started > (_QUIET_SECONDS if self.total else _QUIET_SECONDS_WITHOUT_TOTAL)

    def words(self, now: float) -> str:
        so_far = f"{_rounded(now - self.started)} so far"
        if not (self.total and self.done):
            return so_far
        # The first step may have waited for the compiler, so it sets the rate only while it is the only one.
        done, since = self.first if self.done > self.first[0] else (0.0, self.started)
        left = (self.total - self.done) * (self.reported - since) / (self.done - done) - (now - self.reported)
        return f"{min(self.done / self.total, 1):.0%}, {f'about {_rounded(left)} left' if left > 0 else so_far}"


def _rounded(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class _Display:
    def __init__(self) -> None:
        self._terminal = sys.stderr  # while lines are shown, Rich has its own there, which prints above them
        self._stages: list[Stage] = []
        self._live: Live | None = None
        self._lock = threading.RLock()
        self._closed = threading.Event()
        threading.Thread(target=self._keep_drawing, daemon=True).start()

    @contextmanager
    def stage(self, description: str, total: float | None) -> Iterator[Advance]:
        self._stages.append(stage := Stage(printable(description), total, time.monotonic()))
        try:
            yield stage.advance
        finally:
            self._stages.remove(stage)
            # What is printed next must not land among the lines.
            if not self._stages:
                self._draw()

    def close(self) -> None:
        self._closed.set()
        self._draw()

    def _keep_drawing(self) -> None:
        while not self._closed.wait(_FRAME_SECONDS):
            self._draw()

    def _draw(self) -> None:
        with self._lock, suppress(OSError):  # the terminal may have gone
            now = time.monotonic()
            shown = [stage for stage in self._stages.copy() if stage.is_shown(now)]
            if shown and not self._closed.is_set():
                self._started().update(_table(shown[:_MOST_LINES], now), refresh=True)
            elif self._live:
                live, self._live = self._live, None
                live.stop()

    def _started(self) -> "Live":
        if not self._live:
            from rich.console import Console
            from rich.live import Live

            console = Console(file=self._terminal, soft_wrap=True)
            self._live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
            self._live.start()
        return self._live


def _table(stages: list[Stage], now: float) -> "Table":
    from rich.progress_bar import ProgressBar
    from rich.table import Column, Table
    from rich.text import Text

    table = Table.grid(Column(max_width=34, no_wrap=True), Column(), Column(no_wrap=True), padding=(0, 1))
    for stage in stages:
        bar = ProgressBar(stage.total or None, stage.done, _BAR_CELLS)
        table.add_row(Text(stage.description), bar, Text(stage.words(now)))
    return table


@contextmanager
def showing_progress() -> Iterator[None]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    display = _Display()
    try:
        with listening(display.stage):
            yield
    finally:
        display.close()
