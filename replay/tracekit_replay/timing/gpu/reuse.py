"""Replaying a cycle of launches only until it has settled. The cycles after that get the effects of the last few.

The program goes through the engine in parts, each with a schedule of its own, and the machine carries its state from
one to the next. So where nothing settles the result is that of a replay in one piece. Parts also bound the memory
that a program of many warps takes.
"""

import numpy as np

from tracekit_replay.passes.repeats.cycles import Stretch, stretches_of
from tracekit_replay.passes.repeats.likeness import MOST_WARPS_AT_ONCE, Likeness
from tracekit_replay.passes.repeats.parts import Parts
from tracekit_replay.timing.gpu.session import Session
from tracekit_replay.timing.gpu.settling import caches_have_settled, contents, is_steady
from tracekit_replay.timing.gpu.totals import Tally
from tracekit_schemas.events import Array
from tracekit_schemas.program import Program
from tracekit_schemas.vocabulary import Counter

_WARMING_CYCLES = 2
_FEWEST_PAIRS, _MOST_PAIRS = 2, 4  # of cycles, in the first sample


def worth_reusing(likeness: Likeness, schedule: str) -> list[Stretch]:
    sequence = likeness.interleaved if schedule == "recorded" else likeness.kernels
    return stretches_of(sequence, likeness.rows, lambda cycles: _WARMING_CYCLES + _first_sample(cycles))


def replay_with_reuse(program: Program, likeness: Likeness, stretches: list[Stretch], session: Session) -> None:
    replayer = _Replayer(program, likeness, session)
    for stretch in stretches:
        replayer.go_round(stretch)
    replayer.replay_until(len(likeness.rows))


class _Replayer:
    def __init__(self, program: Program, likeness: Likeness, session: Session) -> None:
        self._parts, self._session = Parts(program, likeness), session
        self._first_launches = np.searchsorted(likeness.phase_of_launch, np.arange(len(likeness.rows) + 1))
        self._first_warps = self._parts.first_streams
        self._phase = 0  # the first that has no effects yet

    def replay_until(self, phase: int) -> None:
        while self._phase < phase:
            fitting = (
                np.searchsorted(self._first_warps, self._first_warps[self._phase] + MOST_WARPS_AT_ONCE, "right") - 1
            )
            self._replay_until(min(max(int(fitting), self._phase + 1), phase))

    def go_round(self, stretch: Stretch) -> None:
        """Samples double until one is steady. If none is, the rest of the stretch is still to be replayed."""
        done, least = _WARMING_CYCLES, _first_sample(stretch.cycles)
        while (left := stretch.cycles - done) >= 2 * least:
            # A sample counts a whole number of times, so that all the tables still add up.
            size = min(range(least, min(2 * least, left // 2 + 1), 2), key=lambda size: size + left % size)
            done += left % size
            self.replay_until(stretch.after(done))
            before = contents(self._session.gpu)
            done += size
            sample = self._replay_until(stretch.after(done))
            if self._has_settled(stretch, done, size, sample, before):
                self._session.reuse(sample, int(self._first_launches[self._phase]), (stretch.cycles - done) // size)
                self._phase = stretch.end
                return
            least *= 2

    def _replay_until(self, phase: int) -> Tally:
        part, self._phase = self._parts.next_part(self._phase, phase), phase
        return self._session.replay(part.program, int(part.launches[0]))

    def _has_settled(self, stretch: Stretch, done: int, size: int, sample: Tally, before: Array) -> bool:
        gpu, totals = self._session.gpu, self._session.totals
        # A minimum or a maximum changes its word ever more rarely, so its retries never settle.
        if sample.sums["counts"][gpu.requests["selects"] & (gpu.requests["loop"] > 0)].any():
            return False
        launches = slice(*self._first_launches[[stretch.start, stretch.after(done)]])
        spans = totals.spans[launches].reshape(done, -1)
        counters = totals.by_launch[launches, : len(Counter)].reshape(done, -1, len(Counter)).sum(1)
        cycles = np.column_stack([spans.max(1) - spans.min(1), counters])
        is_even = is_steady(cycles[-size:], cycles.sum(0), stretch.cycles - done)
        return is_even and caches_have_settled(before, contents(gpu))


def _first_sample(cycles: int) -> int:
    return 2 * min(max(cycles // 32, _FEWEST_PAIRS), _MOST_PAIRS)
