"""Shared memory whose lines several warps use, beside a comparison of every pair of bytes."""

from itertools import combinations
from random import Random

import numpy as np
import pytest

from tracekit_replay.checkers import check
from tracekit_replay.machines.machine import load_machine
from tracekit_schemas.builder import ProgramBuilder
from tracekit_schemas.events import make_events
from tracekit_schemas.vocabulary import Op, Space

H100 = load_machine("h100")


def verdict_of(accesses):
    """Each is (warp, op, size, addr, stride, lanes), and two blocks of two warps make them all."""
    builder = ProgramBuilder("gpu")
    builder.warps(builder.launch("k", 2, 64), [0, 0, 1, 1], [0, 1, 0, 1])
    for warp, op, size, addr, stride, lanes in accesses:
        request = builder.request(op, size, space=Space.SHARED)
        builder.write(make_events([warp, warp + 2], request, addr=addr, stride=stride, mask=(1 << lanes) - 1))
    return check.check_program(builder.program(), H100).verdict


def warps_meet(accesses):
    def touched(size, addr, stride, lanes):
        return set((addr + stride * np.arange(lanes)[:, None] + np.arange(size)).flat)

    return any(
        one[0] != other[0] and Op.STORE in (one[1], other[1]) and touched(*one[2:]) & touched(*other[2:])
        for one, other in combinations(accesses, 2)
    )


def test_the_rows_of_a_padded_tile_need_no_second_pass(monkeypatch):
    monkeypatch.setattr(check, "sweep", lambda _plan: pytest.fail("a line was contested"))
    assert verdict_of([(row % 2, Op.STORE, 4, 132 * row, 4, 32) for row in range(8)]) == "safe"


@pytest.mark.parametrize(("second", "verdict"), [(124, "race"), (126, "race"), (128, "safe")])
def test_rows_race_only_if_they_have_a_byte_in_common(second, verdict):
    assert verdict_of([(0, Op.STORE, 4, 0, 4, 32), (1, Op.LOAD, 2, second, 2, 32)]) == verdict


@pytest.mark.slow
def test_drawn_pairs_of_accesses_race_only_if_they_have_a_byte_in_common():
    random, races = Random(0), 0
    for _ in range(150):
        accesses = []
        for warp in range(2):
            size, op = random.choice([1, 2, 4, 8, 16]), random.choice([Op.LOAD, Op.STORE, Op.STORE])
            addr, stride = 992 + random.randrange(0, 64, size), size * random.choice([1, 1, 2, 3])
            accesses.append((warp, op, size, addr, stride, random.randint(1, 6)))
        races += warps_meet(accesses)
        assert verdict_of(accesses) == ("race" if warps_meet(accesses) else "safe"), accesses
    assert 30 < races < 120
