"""What holds for any program, and a plain model of sharing that the engine must agree with."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.timing.cpu.programs import TINY_CACHES, Script, hits, rebatched, run
from tracekit_replay.schedule import spool
from tracekit_replay.timing.cpu import build
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import make_events
from tracekit_schemas.meanings import IS_ORDERED
from tracekit_schemas.vocabulary import Flag, Form, Hint, Op, Order

SEEDS = st.integers(0, 1 << 30)
MACHINES = st.sampled_from(
    ["zen3", f"zen3,{TINY_CACHES},cores=3,cores_per_l3=2", "sapphire-rapids,line=128", "graviton3,cores=3"]
)


def drawn_program(seed, threads, rows=3000):
    draw, script = np.random.default_rng(seed), Script(threads)
    kinds = [script.request(op, size) for op in (Op.LOAD, Op.STORE) for size in (1, 8, 8, 8, 8, 200)]
    kinds += [script.request(op) for op in (Op.ATOMIC, Op.CAS, Op.FENCE, Op.STORE_FENCE, Op.FLUSH, Op.PREFETCH)]
    kinds += [script.request(Op.ATOMIC, form=form) for form in (Form.LOOP, Form.RELOADING_LOOP)]
    kinds += [script.request(Op.STORE, 16, hints=Hint.STREAMING), script.request(Op.STORE, order=Order.SEQ_CST)]
    kinds += [script.request(op, order=Order.SEQ_CST) for op in (Op.LOAD, Op.ATOMIC)]
    kinds += [script.request(op, order=Order.ACQUIRE) for op in (Op.LOAD, Op.FENCE)]
    request = np.where(draw.random(rows) < 0.7, kinds[1], draw.choice(kinds, rows))
    addr = draw.integers(0, draw.choice([16, 200, 50_000], rows)) * 4
    flags = (draw.random(rows) < 0.05) * Flag.AWAITS_LOADS
    # A large value makes the rows of its chunk of the spool take more words.
    value = np.where((draw.random(rows) < 0.01) & (request == kinds[1]), 1 << 40, 0)
    script.write(
        make_events(
            draw.integers(0, threads, rows),
            request,
            addr=addr,
            value=value,
            work=draw.integers(0, 9, rows),
            flags=flags,
        )
    )
    return script.program()


def assert_same(one, other):
    assert one.time_ns == other.time_ns
    assert all(table.equals(other.tables[name]) for name, table in one.tables.items())


@settings(max_examples=12)
@given(SEEDS, st.integers(1, 5), MACHINES, st.sampled_from(["clock", "recorded"]), st.integers(30, 500))
def test_results_repeat_whatever_the_batches_and_add_up(seed, threads, machine, schedule, batch):
    program = drawn_program(seed, threads)
    effects = run(program, machine, schedule)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spool, "CHUNK_ROWS", batch)
        assert_same(effects, run(rebatched(program, batch), machine, schedule))
    tables, counters = effects.tables, effects.counters
    assert tables["costs"]["time_ns"].sum() == pytest.approx(effects.time_ns)
    assert tables["costs"].select(pl.min_horizontal("time_ns", "thread_ns").min()).item() >= 0
    assert tuple(tables["sharing"].filter(is_false=kind)["hits"].sum() for kind in (True, False)) == hits(effects)
    assert tables["cas"].select("attempts", "retries").sum().row(0) == (
        counters["cas_attempts"],
        counters["cas_retries"],
    )
    assert tables["flushes"]["operations"].sum() == counters["l2_invalidates"] + counters["l2_writebacks"]
    assert tables["launches"].select(list(counters)).row(0, named=True) == counters


@settings(max_examples=10)
@given(SEEDS, MACHINES)
def test_a_lone_threads_delays_add_up_to_its_time_before_any_scaling(seed, machine):
    effects = run(drawn_program(seed, 1), machine)
    assert effects.tables["costs"]["thread_ns"].sum() == pytest.approx(effects.time_ns)


@settings(max_examples=10)
@given(SEEDS, MACHINES, st.sampled_from(["clock", "recorded"]))
@example(0, "zen3,cores=3", "clock")
@example(0, "grace", "clock")
def test_the_growth_of_the_tables_changes_nothing(seed, machine, schedule):
    program = drawn_program(seed, 4)
    effects = run(program, machine, schedule)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build, "_FIRST_CAPACITY", 20)
        patch.setattr(build, "_MAX_CAPACITY", 20)
        assert_same(effects, run(program, machine, schedule))


@settings(max_examples=5)
@given(SEEDS, st.sampled_from(["graviton3", "grace"]))
def test_on_arm_each_stronger_order_costs_a_lone_thread_more(seed, machine):
    program = drawn_program(seed, 1)

    def time_at(order):
        orders = pl.when(IS_ORDERED).then(int(order)).otherwise("order").cast(program.requests["order"].dtype)
        return run(replace(program, requests=program.requests.with_columns(order=orders)), machine).time_ns

    assert time_at(Order.RELAXED) < time_at(Order.ACQ_REL) <= time_at(Order.SEQ_CST)


def plain_sharing(accesses, line):
    """Unbounded caches, straight from the rule."""
    holders, written_since, found = {}, {}, [0, 0]
    for thread, addr, size, is_store in accesses:
        for number in range(addr // line, (addr + size - 1) // line + 1):
            touched = {byte for byte in range(addr, addr + size) if byte // line == number}
            lost = written_since.setdefault(number, {})
            if thread in lost:
                found[bool(lost.pop(thread) & touched)] += 1
            holders.setdefault(number, set()).add(thread)
            if is_store:
                lost |= {other: set() for other in holders[number] - {thread}}
                holders[number] = {thread}
                for written in lost.values():
                    written |= touched
    return tuple(found)


@settings(max_examples=40)
@given(SEEDS, st.integers(2, 12), st.sampled_from([64, 128]), st.sampled_from(["compact", "spread"]))
def test_sharing_agrees_with_the_plain_model(seed, threads, line, placement):
    draw, script = np.random.default_rng(seed), Script(threads)
    thread = np.repeat(draw.integers(0, threads, 200), 3)
    addr = np.cumsum(draw.choice([4, 4, 4, 1, 100], 600)) % 400
    columns = (thread, addr, draw.choice([1, 4, 4, 4, 16], 600), draw.random(600) < 0.5)
    script.accesses(*columns)
    expected = plain_sharing(zip(*(column.tolist() for column in columns), strict=True), line)
    assert hits(script.run(f"line={line},placement={placement}", "recorded")) == expected


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("line=48", "one of 16, 32, 64"),
        ("line=0", "'0' does not suit line"),
        ("l1_size=1000", "whole number of sets"),
        ("l2_ways=0", "l2_ways, which is a whole number from 1"),
        ("l3_size=1024GiB", "l3_size"),
        ("cores=0", "cores, which is a whole number from 1"),
        ("miss_slots=1000", "from 1 to 128"),
        ("dram_bandwidth=0", "dram_bandwidth, which is a number from 0.001"),
        ("placement=sprad", "Did you mean 'spread'"),
        ("l2_size=4GiB", "limit"),
    ],
)
def test_an_impossible_machine_is_refused(override, message):
    with pytest.raises(TracekitError, match=message):
        run(drawn_program(0, 20, 10), f"zen3,{override}")
