"""The order of many ready streams, beside Python's own heap."""

import heapq
from itertools import count

import numpy as np
import pytest

from tests.schedule.paper import gpu, play
from tracekit_schemas.events import make_events
from tracekit_schemas.vocabulary import Op

ROUNDS = 12
DELAYS = {
    "all tied": lambda random, shape: np.zeros(shape),
    "often tied": lambda random, shape: random.integers(0, 4, shape),
    "spread": lambda random, shape: random.integers(0, 10_000, shape),
    "near or far": lambda random, shape: random.integers(0, 9, shape) * random.choice([1, 5000], shape),
    "each sooner": lambda random, shape: np.arange(np.prod(shape))[::-1].reshape(shape),
}


def turns_by_heap(work):
    """The source rows in the order of their turns. Ties go by arrival, and a stream needs a turn to end."""
    arrivals, turns = count(), []
    heap = [(0, next(arrivals), stream, 0) for stream in range(work.shape[1])]
    while heap:
        clock, _, stream, done = heapq.heappop(heap)
        if done < ROUNDS:
            turns.append(done * work.shape[1] + stream)
            heapq.heappush(heap, (clock + 1 + work[done, stream], next(arrivals), stream, done + 1))
    return turns


@pytest.mark.parametrize("streams", [1, 7, 49, 700])
@pytest.mark.parametrize("delays", DELAYS)
def test_streams_take_their_turns_as_from_a_heap(delays, streams):
    work = DELAYS[delays](np.random.default_rng(streams), (ROUNDS, streams))
    builder = gpu(streams, 1)
    builder.write(make_events(np.tile(np.arange(streams), ROUNDS), builder.request(Op.LOAD), work=work.ravel()))
    assert np.argsort(play(builder.program())["turns"]).tolist() == turns_by_heap(work)
    assert play(builder.program(), "recorded")["turns"] == list(range(work.size))
