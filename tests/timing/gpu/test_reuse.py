"""Reusing launches, beside a replay of every one."""

from random import Random

import numpy as np
import polars as pl
import pytest

from tests.timing.gpu.paper import DRAM, L2, LAUNCH, Script
from tests.timing.gpu.test_properties import GPUS, by_instruction
from tracekit_replay.machines.machine import load_machine
from tracekit_replay.passes.repeats import cycles, parts
from tracekit_replay.schedule import SCHEDULES
from tracekit_replay.timing.gpu import reuse
from tracekit_replay.timing.gpu.engine import simulate_gpu
from tracekit_schemas.vocabulary import Cause, Counter, Form, LaunchKind, Op, Order, Rmw, Role, Scope, Space

FLAG, LOCK = 1 << 30, 1 << 31


@pytest.fixture(autouse=True)
def _even_small_programs(monkeypatch):
    monkeypatch.setattr(cycles, "FEWEST_ROWS_SAVED", 1)


def reused(effects):
    notes = [caveat for caveat in effects.caveats if "--no-reuse" in caveat]
    return int(notes[0].split()[0]) if notes else 0


class Solver(Script):
    """A drawn cycle of kernels, with others before, among and after its turns."""

    def __init__(self, seed, turns):
        super().__init__(sees=bool(seed % 2))
        random, self.signals, self.lasts = Random(seed), 0, [0]
        self.buffers = random.choice((2, 4, 12))
        cycle = [[random.random() for _ in range(random.choice((1, 1, 2)))] for _ in range(random.choice((1, 2, 3)))]
        odd_turn = random.choice((turns, turns // 2))
        self.side_by_side([random.random()])
        for turn in range(turns):
            for kernels in cycle:
                self.side_by_side(kernels)
            if seed % 3 == 0:
                self.lasts = [self.launch("copy", 1, 1, after=self.lasts, kind=LaunchKind.COPY)]
                self.do(self.warps(self.lasts[0], 0, 0), Op.STORE, 8 * turn)
            if turn == odd_turn:
                self.side_by_side([random.random()])
        self.side_by_side([random.random()])

    def side_by_side(self, seeds):
        before, self.lasts = self.lasts, []
        for queue, seed in enumerate(seeds):
            random = Random(seed)
            warps = self.start(random.choice((1, 7, 24)), random.choice((1, 4)), after=before, queue=queue)
            self.lasts.append(len(self._launches) - 1)
            for line in range(random.randint(2, 6)):
                self.step(random, warps, f"k{seed}:{line}", queue)

    def step(self, random, warps, at, queue):
        base, places = random.randrange(self.buffers) << 20, np.arange(len(warps))
        kind = random.choice(("load",) * 4 + ("store",) * 3 + ("add", "loop", "fence", "spill", "flag", "lock"))
        stride = random.choice((4, 4, 32, 128))
        if kind in ("load", "store"):
            op, hints = Op[kind.upper()], random.choice((0, 0, 0, 1, 2))
            self.do(warps, op, base + places * 32 * stride, lanes=32, stride=stride, at=at, hints=hints, work=9)
        elif kind == "add":
            self.do(warps, Op.ATOMIC, base + places * 128, lanes=8, stride=0, at=at)
        elif kind == "loop":
            self.do(warps, Op.ATOMIC, base + places * 128, lanes=3, stride=0, at=at, form=Form.LOOP)
        elif kind == "fence":
            self.do(warps, Op.FENCE, at=at, scope=random.choice((Scope.DEVICE, Scope.SYSTEM)))
            self.do(warps, Op.BARRIER, at=at)
        elif kind == "spill":
            self.do(warps, Op.STORE, lanes=32, stride=0, at=at, space=Space.LOCAL)
        elif kind == "flag" and queue == 0:
            self.signals += 1
            self.do(warps[0], Op.STORE, FLAG, at=at, order=Order.RELEASE)
            self.do(warps[-1], Op.WAIT, FLAG, at=at, order=Order.ACQUIRE, value=self.signals)
        elif kind == "lock":
            for warp in warps[:3]:
                self.do(warp, Op.CAS, LOCK, at=at, order=Order.ACQUIRE, role=Role.LOCK)
                self.do(warp, Op.STORE, LOCK, at=at, order=Order.RELEASE, role=Role.UNLOCK)


def drawn_machine(seed):
    random = Random(seed)
    overrides = random.choice(("", "", ",l2_size=256KiB", ",l2_size=64KiB,l1_size=4KiB", ",start=warm"))
    # With few units, blocks take turns, and with a quick launch its overhead hides nothing.
    return load_machine(
        random.choice(GPUS) + overrides + ",compute_units=8,unit_blocks=2,launch_ns=50" * (seed // 2 % 2)
    )


def assert_adds_up(effects):
    tables, counters = effects.tables, effects.counters
    assert tables["costs"]["time_ns"].sum() == pytest.approx(effects.time_ns)
    assert tables["launches"]["end_ns"].max() == pytest.approx(effects.time_ns)
    assert {counter.label: tables["launches"][counter.label].sum() for counter in Counter} == counters
    operations = counters["l1_invalidates"] + counters["l2_invalidates"] + counters["l2_writebacks"]
    assert tables["flushes"]["operations"].sum() == operations
    assert tables["timeline"]["writebacks"].sum() + tables["timeline"]["invalidates"].sum() == operations
    assert tables["timeline"]["refetches"].sum() == tables["flushes"]["refetches"].sum()
    assert tables["sharing"]["hits"].sum() == counters["false_sharing_hits"] + counters["true_sharing_hits"]
    assert tables["cas_histogram"]["successes"].sum() == counters["cas_attempts"] - counters["cas_retries"]


def assert_within_a_percent(short, full):
    assert short.time_ns == pytest.approx(full.time_ns, rel=0.01)
    assert short.counters == pytest.approx(full.counters, rel=0.01)
    assert short.tables["locks"]["acquisitions"].sum() == full.tables["locks"]["acquisitions"].sum()
    for column in ("start_ns", "end_ns"):
        assert (short.tables["launches"][column] - full.tables["launches"][column]).abs().max() < full.time_ns / 100
    shares = pl.concat([short.tables["costs"], full.tables["costs"].with_columns(-pl.col("time_ns"))])
    assert shares.group_by("request").sum()["time_ns"].abs().max() < full.time_ns / 100
    # So the cache operations are not bunched where the replayed cycles are.
    halves = [
        one.tables["timeline"].filter(pl.col("start_ns") < full.time_ns / 2)["invalidates"].sum()
        for one in (short, full)
    ]
    assert halves[0] == pytest.approx(halves[1], abs=0.03 * full.tables["timeline"]["invalidates"].sum())


@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 60), marks=pytest.mark.slow)])
def test_time_and_counters_stay_within_a_percent_of_a_full_replay(seeds):
    shortened = 0
    for seed in seeds:
        program, machine = Solver(seed, 40 + seed * 7 % 90).program(), drawn_machine(seed)
        short, full = (simulate_gpu(program, machine, SCHEDULES[seed % 5 == 4], reuse=on) for on in (True, False))
        assert_adds_up(short)
        assert_within_a_percent(short, full)
        assert not reused(full)
        shortened += reused(short) > 0
    assert shortened >= len(seeds) / 2


@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 16), marks=pytest.mark.slow)])
def test_where_nothing_settles_the_parts_make_up_the_whole(seeds, monkeypatch):
    asked = []
    monkeypatch.setattr(reuse, "is_steady", lambda *_: asked.append(True))
    monkeypatch.setattr(reuse, "MOST_WARPS_AT_ONCE", 500)
    for seed in seeds:
        program, machine = by_instruction(Solver(seed, 30).program(), 97), drawn_machine(seed)
        pieces, whole = (simulate_gpu(program, machine, reuse=on) for on in (True, False))
        assert (pieces.time_ns, pieces.bottleneck, pieces.caveats) == (whole.time_ns, whole.bottleneck, whole.caveats)
        for name, table in whole.tables.items():
            assert np.allclose(
                pieces.tables[name].drop(pl.selectors.string()), table.drop(pl.selectors.string()), equal_nan=True
            ), name
    assert len(asked) >= len(seeds)


def loads(addresses, **details):
    """A launch for each."""
    script = Script()
    for number, addr in enumerate(addresses):
        script.do(script.start() if number else 0, Op.LOAD, addr, **details)
    return script


def test_only_the_first_of_many_equal_launches_misses():
    effects = loads([0] * 400).run()
    assert reused(effects) >= 360
    assert effects.time_ns == pytest.approx(400 * LAUNCH + DRAM + 399 * L2)
    assert effects.counters["l2_misses"] == 1
    assert effects.tables["launches"]["end_ns"].to_list() == pytest.approx(
        DRAM - L2 + (LAUNCH + L2) * np.arange(1, 401)
    )
    assert effects.tables["costs"].filter(cause=Cause.LAUNCH)["time_ns"].item() == pytest.approx(400 * LAUNCH)


def test_a_launch_after_those_that_are_reused_finds_the_caches_as_they_leave_them():
    effects = loads([0, 4096] * 100 + [4096, 8192]).run()
    assert reused(effects) > 100
    assert effects.tables["launches"]["l2_misses"].to_list() == [1, 1] + [0] * 199 + [1]


def test_launches_on_other_data_are_all_replayed():
    effects = loads(np.arange(100) * 4096).run()
    assert (reused(effects), effects.counters["l2_misses"]) == (0, 100)


def test_a_launch_that_differs_only_at_its_end_is_replayed():
    script = Script()
    for launch in range(100):
        warp = script.start()
        script.do(warp.repeat(50), Op.LOAD, [0] * 49 + [4096 * (launch == 70)])
    effects = script.run()
    assert reused(effects) > 50
    assert effects.tables["launches"]["l2_misses"].to_list() == [0, 1] + [0] * 69 + [1] + [0] * 29


def test_queues_that_never_meet_are_replayed_in_full():
    script = Script()
    for launch in range(100):
        script.do(script.start(queue=launch % 2), Op.LOAD)
    assert not reused(script.run())


def test_a_maximum_that_retries_ever_less_is_replayed_in_full():
    script = Script()
    for _ in range(100):
        script.do(script.start(), Op.ATOMIC, lanes=32, stride=0, form=Form.LOOP, rmw=Rmw.MAX)
    assert not reused(script.run())


def test_a_lock_that_is_held_from_one_launch_to_a_later_one_is_timed():
    script = Script()
    script.do(0, Op.CAS, LOCK, role=Role.LOCK)
    for _ in range(100):
        script.do(script.start(), Op.LOAD)
    script.do(script.start(), Op.STORE, LOCK, order=Order.RELEASE, role=Role.UNLOCK)
    assert script.run().tables["locks"]["held_ns"].item() > 100 * (LAUNCH + L2)


@pytest.mark.parametrize(("held", "is_reused"), [(1 << 20, True), (10, False)])
def test_rows_need_not_come_in_the_order_of_their_launches(held, is_reused, monkeypatch):
    monkeypatch.setattr(parts, "MOST_ROWS_HELD", held)
    script = Script()
    for warp in [0, *(script.start() for _ in range(99))][::-1]:
        script.do(warp, Op.LOAD)
    effects = script.run()
    assert effects.time_ns == pytest.approx(100 * LAUNCH + DRAM + 99 * L2)
    assert bool(reused(effects)) == is_reused


def test_launches_that_never_overlap_spill_to_the_same_lines():
    assert loads([0] * 3, space=Space.LOCAL).run().counters["l2_misses"] == 1
