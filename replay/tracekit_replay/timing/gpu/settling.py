"""Whether the cycles that were just replayed can stand for all those that follow."""

import numpy as np

from tracekit_replay.timing.gpu.state import Gpu
from tracekit_schemas.events import Array

TOLERANCE = 0.01


def contents(gpu: Gpu) -> Array:
    """For each cache that outlasts a launch: the sectors that it holds, and the words that are dirty."""
    totals = []
    for cache in gpu.caches[gpu.spec.first_l2 :]:  # type: ignore[attr-defined]
        sets = gpu.sets[cache.first_set : cache.first_set + cache.sets]
        ways = sets["first_way"][sets["order"] != 0][:, None] + np.arange(cache.ways)
        totals.append([np.bitwise_count(gpu.ways[name][ways]).sum() for name in ("valid", "dirty")])
    return np.array(totals, np.int64)


def caches_have_settled(before: Array, after: Array) -> bool:
    """Their `contents`, on either side of the cycles. While they fill, hits can end at any time."""
    return bool((np.abs(after - before).sum(0) <= TOLERANCE * after[:, 0].sum() * np.array([1, 8])).all())


def is_steady(samples: Array, so_far: Array, remaining: int) -> bool:
    """`samples` has the time and the counters of each of an even number of cycles, and `so_far` those of the stretch.

    No two cycles are quite alike, as blocks go to other units and DRAM pauses at other moments. So for each column,
    what the remaining cycles could differ from the mean by must be within the tolerance of the stretch's total.
    """
    count = len(samples)
    drift = np.abs(samples[: count // 2].mean(0) - samples[count // 2 :].mean(0))
    doubt = _doubt_of_mean(samples)
    if count >= 8:
        # Blocks can swap partitions of L2 at each cycle, which is no noise.
        doubt = np.minimum(doubt, _doubt_of_mean((samples[::2] + samples[1::2]) / 2))
    return bool((remaining * (doubt + drift) <= TOLERANCE * (so_far + remaining * samples.mean(0))).all())


def _doubt_of_mean(samples: Array) -> Array:
    """The factor is just above Student's t for one chance in a thousand, from four samples up."""
    count = len(samples)
    return np.asarray((3.6 + 180 / count**2) * samples.std(0, ddof=1) / count**0.5)
