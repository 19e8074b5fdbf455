from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.timing.gpu.paper import Script
from tracekit_replay.passes.repeats import cycles
from tracekit_replay.passes.repeats.likeness import likeness_of
from tracekit_schemas.events import ROW_COLUMNS, concat_events
from tracekit_schemas.vocabulary import Op


@pytest.fixture(autouse=True)
def _even_small_programs(monkeypatch):
    monkeypatch.setattr(cycles, "FEWEST_ROWS_SAVED", 1)


def stretches(text, needed=2):
    return cycles.stretches_of(np.array(list(text.encode())), np.ones(len(text), np.int64), lambda _: needed)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("a" * 400, [(0, 1, 400)]),
        ("xyz" + "ab" * 9 + "az", [(3, 2, 9)]),
        ("x" + "abac" * 7 + "y" + "d" * 5, [(1, 4, 7), (30, 1, 5)]),
        (("a" * 4 + "b") * 20, [(0, 5, 20)]),
        (("a" * 20 + "b") * 3, [(0, 1, 20), (21, 1, 20), (42, 1, 20)]),
        ("abcacbabcbac", []),
    ],
)
def test_the_cycles_that_save_the_most_are_chosen(text, found):
    assert stretches(text) == found


@given(st.lists(st.tuples(st.text("abc", min_size=1, max_size=5), st.integers(1, 12)), min_size=1, max_size=6))
def test_stretches_are_apart_and_go_round(pieces):
    text, end = "".join(cycle * times for cycle, times in pieces), 0
    for stretch in (found := stretches(text)):
        assert stretch.start >= end
        assert text[stretch.start : (end := stretch.end)] == text[stretch.start : stretch.after(1)] * stretch.cycles
    assert found or max(times for _, times in pieces) < 3


def five_launches(**of_the_last):
    script = Script(2)
    script.request(Op.STORE)
    for launch in range(5):
        warps = script.start(2, **of_the_last if launch == 4 else {}) if launch else np.arange(2)
        script.do(warps.repeat(2), Op.LOAD, [0, 4, 8, 12], lanes=2)
    return script.program()


@pytest.mark.parametrize("column", ROW_COLUMNS)
def test_a_change_to_any_column_of_one_row_tells_a_launch_apart(column):
    program = five_launches()
    events = concat_events(list(program.batches()))
    changed = getattr(events, column).copy()
    changed[-1] ^= 1
    likeness = likeness_of(replace(program, batches=lambda: iter([events.having(**{column: changed})])))
    assert likeness.kernels.tolist() == likeness.by_warp.tolist() == [0, 0, 0, 0, 1]


@pytest.mark.parametrize(("order", "by_warp"), [([17, 16, 18, 19], 1), ([18, 16, 17, 19], 0)])
def test_the_order_within_a_warp_counts_and_that_between_warps_is_told_apart(order, by_warp):
    program = five_launches()
    events = concat_events(list(program.batches())).take(np.array([*range(16), *order]))
    likeness = likeness_of(replace(program, batches=lambda: iter([events])))
    assert (likeness.by_warp[-1], likeness.interleaved[-1]) == (by_warp, 1)


@pytest.mark.parametrize("detail", ["shared_bytes", "registers", "cluster_blocks"])
def test_a_launch_that_takes_other_room_is_told_apart(detail):
    assert likeness_of(five_launches(**{detail: 2})).kernels.tolist() == [0, 0, 0, 0, 1]
