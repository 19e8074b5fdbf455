from typing import NamedTuple

import numpy as np

from tracekit_replay.compiled.decorators import compiled
from tracekit_replay.compiled.pointers import by_reference, unwrapped


class Inner(NamedTuple):
    values: np.ndarray


class Outer(NamedTuple):
    inner: Inner
    copies: np.ndarray


@compiled
def _copy_both_ways(state, index):
    usual, fast = by_reference(state), unwrapped(by_reference(state))
    usual.copies[0] = usual.inner.values[-index]
    fast.copies[np.int32(index)] = fast.inner.values[np.uint8(index)]
    fast.copies[2:][0] = len(fast.inner.values)


def test_both_kinds_of_reference_reach_the_same_arrays():
    state = Outer(Inner(np.array([10, 20, 30, 40])), np.zeros(3, np.int64))
    _copy_both_ways(state, 1)
    assert state.copies.tolist() == [40, 20, 4]
