import numpy as np
import pytest

from tests.timing.gpu.paper import DRAM, L2, LAUNCH, Script, costs, counts, took
from tracekit_replay.timing.gpu.build import DETAILED_SHARING_ROWS
from tracekit_schemas.vocabulary import Blind, DataType, Form, Op, Order, Rmw, Scope, Space

PIPELINE = "atomic_ns=10,atomic_repeat_ns=30"
HITS = ("false_sharing_hits", "true_sharing_hits")
CAS = ("cas_instructions", "cas_attempts", "cas_retries", "cas_loads")


@pytest.mark.parametrize(("stride", "sectors", "hits"), [(4, 4, 0), (0, 32, 31), (32, 32, 0)])
def test_lanes_share_a_packet_unless_they_share_a_word(stride, sectors, hits):
    script = Script()
    script.do(0, Op.ATOMIC, lanes=32, stride=stride)
    assert counts(script.run(), "l2_atomic_sectors", *HITS) == (sectors, 0, hits)


@pytest.mark.parametrize(("returns", "time"), [(True, DRAM + 3 * L2), (False, DRAM)])
def test_nothing_waits_for_an_atomic_whose_result_is_unused(returns, time):
    script = Script()
    script.do(0, Op.ATOMIC, [0] * 4, returns=returns)
    assert took(script.run()) == time


@pytest.mark.parametrize(("gap", "hits", "cause"), [(0, (0, 1), "true_sharing"), (4, (1, 0), "false_sharing")])
def test_an_atomic_that_queues_behind_another_on_its_line_is_sharing(gap, hits, cause):
    script = Script(2)
    script.do(0, Op.STORE, 256, lanes=32, at="k:0")
    first = script.do(0, Op.ATOMIC, 264, work=1)
    second = script.do(1, Op.ATOMIC, 264 + gap, work=2, at="k:2")
    effects = script.run("atomic_repeat_ns=300")
    assert took(effects) == 1 + 2 * 300 + L2
    assert counts(effects, *HITS) == hits
    assert effects.tables["sharing"].rows() == [(256, 8 + gap, second, 8, first, gap > 0, 1)]
    assert (second, cause) in costs(effects)


@pytest.mark.parametrize(("gap", "work"), [(128, 0), (4, 1000)])
def test_atomics_on_other_lines_or_at_other_times_are_not_sharing(gap, work):
    script = Script(2)
    script.do([0, 1], Op.ATOMIC, [0, gap], work=[0, work])
    assert counts(script.run(PIPELINE), *HITS) == (0, 0)


@pytest.mark.parametrize(("words", "each"), [(1, 30), (2, 10 + 20 / 2), (4, 10 + 20 / 4)])
def test_the_pipeline_stalls_as_often_as_a_sector_follows_itself(words, each):
    script = Script(4)
    turn = np.arange(4000) % 4
    script.do(turn, Op.ATOMIC, 32 * (turn % words), returns=False)
    effects = script.run(PIPELINE)
    assert effects.time_ns - LAUNCH == pytest.approx(4000 * each, rel=0.02)
    assert effects.bottleneck == "atomic"


def test_past_its_bound_the_sharing_table_keeps_the_hits_without_their_lines():
    script = Script()
    words = DETAILED_SHARING_ROWS + 100
    script.do(0, Op.ATOMIC, 4 * np.arange(words), lanes=3, stride=0, returns=False)
    sharing = script.run().tables["sharing"]
    assert (len(sharing), sharing["hits"].sum()) == (DETAILED_SHARING_ROWS + 1, 2 * words)
    assert sharing.filter(sharing["line"].is_null())["offset", "hits"].rows() == [(None, 200)]


@pytest.mark.parametrize(("form", "loads", "trips"), [(Form.LOOP, 4, 4), (Form.RELOADING_LOOP, 10, 4 + 3)])
def test_four_lanes_on_a_word_take_four_rounds(form, loads, trips):
    script = Script()
    loop = script.do(0, Op.ATOMIC, lanes=4, stride=0, form=form, value=3)
    effects = script.run()
    assert took(effects) == DRAM + trips * L2
    assert counts(effects, *CAS, "l2_atomic_sectors") == (4, 10, 6, loads, 10)
    assert effects.tables["cas"].rows() == [(loop, 10, 6, 4 * 3)]
    assert effects.tables["cas_histogram"].rows() == [(loop, attempt, 1) for attempt in (1, 2, 3, 4)]
    assert costs(effects)[loop, "cas_retry"] == (trips - 1) * L2


@pytest.mark.parametrize("warps", [5, 1500])
def test_warps_after_one_word_win_one_at_a_time(warps):
    script = Script(warps)
    script.do(np.arange(warps), Op.ATOMIC, form=Form.LOOP, order=Order.ACQUIRE)
    effects = script.run("compute_units=64")
    attempts = warps * (warps + 1) // 2
    assert counts(effects, *CAS, "l1_invalidates") == (attempts, attempts, attempts - warps, warps, attempts)
    assert took(effects) == DRAM + warps * L2
    assert effects.tables["cas_histogram"]["successes"].sum() == warps


def test_a_loop_that_has_ended_is_no_rival():
    script = Script(2)
    script.do([0, 1], Op.ATOMIC, form=Form.LOOP, work=[0, 1000])
    assert script.run().tables["cas"]["attempts", "retries", "observed_attempts"].rows() == [(2, 0, None)]


def test_the_shared_memory_of_two_blocks_is_not_one_word():
    script = Script(2)
    script.do([0, 1], Op.ATOMIC, lanes=2, stride=0, form=Form.LOOP, space=Space.SHARED, scope=Scope.BLOCK)
    assert counts(script.run(), "cas_attempts", "l2_atomic_sectors", *HITS) == (6, 0, 0, 0)


def test_a_single_cas_has_the_outcome_that_was_recorded():
    script = Script()
    failed = script.do(0, Op.CAS, [0, 0], lanes=3, ok=False)
    won = script.do(0, Op.CAS, lanes=3)
    effects = script.run()
    assert effects.tables["cas"].rows() == [(failed, 6, 6, 6), (won, 3, 0, 3)]
    assert effects.tables["cas_histogram"].rows() == [(won, 1, 3)]


def test_loops_jammed_behind_cache_operations_keep_their_counts_and_that_queues_time():
    script = Script(200)
    loop = {"form": Form.LOOP, "order": Order.SEQ_CST, "scope": Scope.SYSTEM}
    script.do(np.arange(200), Op.ATOMIC, 128 * np.arange(200), lanes=32, stride=0, **loop)
    effects = script.run("l2_flush_queue_ns=2000", "mi250x")
    assert counts(effects, "cas_attempts", "l2_writebacks", "l2_invalidates") == (200 * 528, 200 * 32, 200 * 32)
    assert effects.time_ns == pytest.approx(2 * 200 * 32 * 2000, rel=0.01)


def test_only_a_maximum_that_changes_its_word_makes_other_lanes_fail():
    """Of 16 values in random order, 1 + 1/2 + ... + 1/16 beat all before them: three, which win one a round."""
    script = Script()
    script.do(0, Op.ATOMIC, lanes=16, stride=0, form=Form.LOOP, rmw=Rmw.MAX)
    effects = script.run()
    assert counts(effects, *CAS) == (3, 13 + 1 + 2 + 3, 1 + 2, 16)
    assert effects.tables["cas_histogram"].select("attempt", "successes").rows() == [(1, 14), (2, 1), (3, 1)]


@pytest.mark.parametrize(
    ("details", "blind", "each"),
    [({}, False, 10), ({"dtype": DataType.FLOAT}, False, 30), ({}, True, 30)],
)
def test_where_integers_are_forwarded_only_floats_and_unknown_types_stall(details, blind, each):
    script = Script(4)
    if blind:
        script.cannot_see(Blind.TYPES, "no types")
    script.do(np.arange(4000) % 4, Op.ATOMIC, returns=False, **details)
    effects = script.run(f"{PIPELINE},atomic_forwards_integers=true")
    assert effects.time_ns - LAUNCH == pytest.approx(4000 * each, rel=0.02)


def test_the_two_halves_of_a_word_make_each_other_fail():
    script = Script()
    script.do(0, Op.ATOMIC, size=2, lanes=4, dtype=DataType.FLOAT)
    effects = script.run()
    assert counts(effects, *CAS) == (2, 2 * (1 + 2), 2, 4)
    assert took(effects) == DRAM + 2 * L2


@pytest.mark.parametrize(("space", "counter"), [(Space.GLOBAL, "l2_atomic_sectors"), (Space.SHARED, "shared_cycles")])
@pytest.mark.parametrize(("form", "turns"), [(Form.NATIVE, 32), (Form.COMBINED, 1)])
def test_combined_lanes_on_one_address_go_as_one(space, counter, form, turns):
    script = Script()
    script.do(0, Op.ATOMIC, lanes=32, stride=0, form=form, space=space)
    assert counts(script.run(), counter) == (turns,)


def test_a_slow_warp_misses_several_wins_in_one_attempt():
    """The first warp's seven lanes win at 100 ns intervals. The second fences for 250 ns in each round."""
    script = Script(2)
    script.do(0, Op.ATOMIC, lanes=7, stride=0, form=Form.LOOP)
    slow = script.do(1, Op.ATOMIC, form=Form.LOOP, order=Order.RELEASE, at="k:2")
    # Its rounds start at 300, 650, 1,000 and 1,350 ns, and the last of the others' wins is at 900.
    assert script.run().tables["cas"].filter(request=slow)["attempts"].item() == 4
