"""The check of a program whose launches repeat, beside the check of every launch."""

from dataclasses import replace
from random import Random

import numpy as np
import polars as pl
import pytest

from tests.checkers.drawn import Batch, Execution
from tests.checkers.drawn_asynchronous import AsynchronousExecution
from tests.timing.gpu.paper import Script
from tracekit_replay.checkers import check
from tracekit_replay.machines.machine import load_machine
from tracekit_replay.passes.repeats import cycles
from tracekit_schemas.events import Events, concat_events, events_from
from tracekit_schemas.vocabulary import LaunchKind, Op, Order, Role, Scope

H100 = load_machine("h100")
DATA, FLAG = 1 << 20, 1 << 30


@pytest.fixture(autouse=True)
def _even_small_programs(monkeypatch):
    monkeypatch.setattr(cycles, "FEWEST_ROWS_SAVED", 1)


@pytest.fixture
def checked(monkeypatch):
    """The number of launches in each program that the checker has been given."""
    launches, plain = [], check._either_way
    monkeypatch.setattr(
        check, "_either_way", lambda one, *rest: launches.append(len(one.launches)) or plain(one, *rest)
    )
    return launches


def looping(seed):
    """A cycle of drawn executions on the same data. Some turns run beside the one before, or beside a host's copy."""
    random = Random(seed)
    kind = random.choice((Execution, Execution, AsynchronousExecution))
    batch = Batch(random, "gpu", 0, kind if kind is AsynchronousExecution else None)
    cycle, writes = [random.random() for _ in range(random.choice((1, 1, 2)))], {}
    turns = [random.random()] * random.randrange(2) + cycle * 9 + [random.random()] * random.randrange(2)
    odd_turn, oddity = random.randrange(len(turns)), random.choice(("none", "none", "beside", "copy", "copies"))
    for number, turn in enumerate(turns):
        before, first_row = list(batch.sinks), len(batch.pending)
        batch.random, batch.in_turn = Random(turn), (number, oddity) != (odd_turn, "beside")
        execution = kind(batch, 0)
        batch.sinks += [] if batch.in_turn else before
        for row in range(first_row, len(batch.pending)):
            stream, request, addr, stride, mask, value, work, flags, saw = batch.pending[row]
            is_wait = any(one.request == request and one.op == Op.WAIT for one in execution.operations)
            value, saw = value + is_wait * writes.get(addr, 0), saw and saw + writes.get(addr, 0)
            batch.pending[row] = (stream, request, addr, stride, mask, value, work, flags, saw)
        for one in execution.operations:
            writes[one.addr] = writes.get(one.addr, 0) + (one.writes and one.strong and one.space == 0)
        if oddity == "copies" or (number, oddity) == (odd_turn, "copy"):
            batch.sinks.append(batch.launch("copy", 1, 1, after=before, kind=LaunchKind.COPY))
            stream = int(batch.warps(batch.sinks[-1], 0, 0)[0])
            batch.pending.append((stream, batch.request(Op.STORE, 64), execution.base, 0, 1, 0, 0, 0, 0))
    if batch.pending:
        batch.write(events_from(dict(zip(Events._fields, zip(*batch.pending, strict=True), strict=False))))
    return batch.program()


def answers(safety):
    """The full check has a row for each launch, and the same early instance."""
    tables = {
        name: table.rows()
        if name == "reorderings"
        else table.group_by("request", "other_request", maintain_order=True)
        .agg(pl.sum("accesses"), pl.exclude("accesses").first())
        .rows()
        for name, table in safety.tables.items()
    }
    return replace(safety, tables=tables)


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 200), marks=pytest.mark.slow)])
def test_drawn_loops_have_the_answers_and_the_faults_of_a_full_check(seeds, checked):
    verdicts = []
    for seed in seeds:
        program, machine = looping(seed), load_machine(("h100", "mi300x", "mi250x")[seed % 3])
        short = check.check_program(program, machine)
        verdicts += [short.verdict] * (checked[-1:] < [len(program.launches)])
        assert answers(short) == answers(check.check_program(program, machine, reuse=False)), seed
    assert len(verdicts) >= len(seeds) / 2
    assert {"safe", "race"} <= set(verdicts)


def interleaved_at_random(program, seed):
    """Each warp's rows stay in order."""
    events = concat_events(list(program.batches()))
    launch = program.streams["launch"].to_numpy()[events.stream]
    turns = events.stream[np.lexsort((np.random.default_rng(seed).random(events.rows), launch))]
    order = np.empty(events.rows, np.int64)
    order[np.argsort(turns, kind="stable")] = np.argsort(events.stream, kind="stable")
    return replace(program, batches=lambda: iter([events.take(order)]))


def sweeps(*, racing=(), launches=40):
    """Each warp reads its neighbour's word of one buffer and writes its own of the other, unless its launch races."""
    script = Script()
    for launch in range(launches):
        warps, source = script.start(2, 2), DATA * (1 + launch % 2)
        script.do(warps, Op.LOAD, source + 4 * np.array([1, 2, 3, 0]), at="read")
        script.do(warps, Op.STORE, (source if launch in racing else 3 * DATA - source) + 4 * np.arange(4), at="write")
        script.do(warps, Op.ATOMIC, FLAG, returns=False)
    return script.program()


def test_plain_data_is_checked_once_however_the_source_interleaved_it(checked):
    assert check.check_program(interleaved_at_random(sweeps(), 1), H100).verdict == "safe"
    assert checked == [1 + 4]


@pytest.mark.parametrize("racing", [[0], [21], [39], range(40)])
def test_a_race_in_any_launch_is_found_and_counted(racing, checked):
    for program in (sweeps(racing=racing), interleaved_at_random(sweeps(racing=racing), 2)):
        assert check.check_program(program, H100).tables["races"]["accesses"].sum() == 4 * len(racing)
    assert checked[0] < 14


def test_a_hand_over_that_one_launch_makes_too_early_is_found(checked):
    """Every warp has the same rows in each launch, but once the reader's come first."""
    script = Script()
    for launch in range(30):
        writer, reader = script.start(2)
        sending = [(writer, Op.STORE, DATA, Order.PLAIN), (writer, Op.STORE, FLAG, Order.RELEASE)]
        receiving = [(reader, Op.LOAD, FLAG, Order.ACQUIRE), (reader, Op.LOAD, DATA, Order.PLAIN)]
        for warp, op, addr, order in receiving + sending if launch == 17 else sending + receiving:
            script.do(warp, op, addr, order=order)
    races = check.check_program(script.program(), H100).tables["races"]
    assert races["stream", "other_stream", "accesses"].rows() == [(2 + 2 * 17, 1 + 2 * 17, 1)]
    assert checked == [1 + 2 + 1 + 2]


@pytest.mark.parametrize(("behind", "verdict"), [(0, "safe"), (1, "race"), (9, "race")])
def test_a_wait_after_the_launches_that_are_left_out_names_the_same_write(behind, verdict, checked):
    script = Script()
    for launch in range(1, 31):
        writer, reader = script.start(2)
        script.do(writer, Op.STORE, DATA)
        script.do(writer, Op.ATOMIC, FLAG, order=Order.RELEASE, scope=Scope.DEVICE)
        script.do(reader, Op.WAIT, FLAG, order=Order.ACQUIRE, value=launch - behind * (launch == 30))
        script.do(reader, Op.LOAD, DATA, at=f"k:{launch == 30}")
    assert check.check_program(script.program(), H100).verdict == verdict
    assert checked == [31 if behind > 1 else 4]


@pytest.mark.parametrize("reuse", [True, False])
@pytest.mark.parametrize("launches", [1, 2, 20])
def test_the_end_of_a_launch_does_not_test_the_acquire_of_a_locks_first_taker(launches, reuse):
    """The warp that happens to come first in each launch takes the lock with no acquire."""
    script = Script()
    for _ in range(launches):
        for warp, order in zip(script.start(2), (Order.RELAXED, Order.ACQUIRE), strict=True):
            script.do(warp, Op.CAS, FLAG, order=order, role=Role.LOCK, at=f"take:{order}")
            script.do(warp, Op.STORE, DATA)
            script.do(warp, Op.STORE, FLAG, order=Order.RELEASE, role=Role.UNLOCK)
    assert check.check_program(script.program(), H100, reuse=reuse).verdict == "unproven"
