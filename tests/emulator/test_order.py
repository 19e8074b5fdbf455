"""Row order is an execution that can happen."""

import polars as pl
import pytest

from tests.emulator.spelled import lanes_of
from tracekit.emulator import nesting, sequencer


def nested(vectorised):
    def stencil(emu):
        x, flag, lock = emu.buffer("x", (9, 7, 40)), emu.buffer("flag"), emu.buffer("lock")
        t = emu.launch(2, 20, warp_size=8)
        loop = t.loop if vectorised else range
        for i in loop(9):
            t.where(t.index == 0).store(flag[0], i + 1, order="release")
            for j in loop(6, 0, -2):
                t.where((t.index + i + j) % 3 > 0).load(x[i, j, t.index])
                t.barrier()
            few = t.where(t.index % 7 == i)
            with few.lock(lock[0]):
                for j in loop(3):
                    few.store(x[i, j, 0])
            t.wait(flag[0], i + 1)

    return lanes_of(stencil).drop("site")


@pytest.mark.parametrize("rows", [1, 400, 1 << 19])
def test_vectorised_loops_give_the_rows_of_python_loops_whatever_the_batch_size(rows, monkeypatch):
    expected = nested(vectorised=False)
    monkeypatch.setattr(nesting, "HELD_ROWS", rows)
    monkeypatch.setattr(sequencer, "BATCH_ROWS", rows)
    assert nested(vectorised=True).equals(expected)


def test_a_long_loop_takes_few_passes():
    passes = []

    def long(emu):
        x, t = emu.buffer("x", 50_000), emu.cpu_threads(2)
        for i in t.loop(50_000):
            passes.append(len(i))
            t.load(x[i])

    assert lanes_of(long).height == 100_000
    assert passes == [1, 49_999]


@pytest.mark.parametrize("on_gpu", [False, True])
def test_critical_sections_do_not_overlap(on_gpu):
    def counter(emu):
        shared = emu.buffer("shared", 1, {"lock": 4, "sum": 4})
        t = emu.launch(1, 3) if on_gpu else emu.cpu_threads(3)
        for _ in t.loop(3):
            with t.lock(shared[0].lock):
                t.store(shared[0].sum)

    lanes = lanes_of(counter)
    assert lanes.select("thread", "op").rows() == [(n, op) for n in range(3) for op in ("cas", "store", "atomic")] * 3
    assert lanes["instruction"].n_unique() == 27


def waits(function):
    return lanes_of(function).filter(op="wait")["value"].to_list()


def test_a_wait_names_the_earliest_write_that_satisfies_it():
    def late(emu):
        flag, t = emu.buffer("flag"), emu.launch(1, 7)
        t.where(t.index > 3).atomic(flag[0], "add", 2)
        t.wait(flag[0], [0, 1, 2, 5, 1, 1, 1])

    assert waits(late) == [0, 1, 1, 3, 1, 2, 3]  # the writers cannot read what came before their own add


@pytest.mark.parametrize("by_launch", [False, True])
def test_a_wait_does_not_read_a_write_from_before_a_reset_that_precedes_it(by_launch):
    def reuse(emu):
        flag, t = emu.buffer("flag"), emu.launch(1, 2, warp_size=1)
        for value in (1, 0, 1):
            t.barrier()
            t = emu.launch(1, 2, warp_size=1) if by_launch else t
            t.where(t.index == 0).store(flag[0], value, order="release")
        t.where(t.index == 1).wait(flag[0], 1)

    assert waits(reuse) == [3]


@pytest.mark.parametrize(
    ("operation", "result"),
    [("add", 22), ("sub", 2), ("exchange", 10), ("and", 8), ("or", 14), ("xor", 6), ("min", 10), ("max", 12)],
)
def test_each_operation_changes_a_flag_by_its_rule(operation, result):
    def combine(emu):
        flag, t = emu.buffer("flag"), emu.cpu_threads(1)
        t.cas(flag[0], 12)
        t.cas(flag[0], 99, ok=False)
        t.atomic(flag[0], operation, 10)
        t.wait(flag[0], equals=result)

    assert waits(combine) == [2]


@pytest.mark.parametrize("rows", [1, 1 << 18])
def test_threads_written_one_after_the_other_take_turns_on_a_flag_that_is_reset(rows, monkeypatch):
    monkeypatch.setattr(sequencer, "BATCH_ROWS", rows)

    def mailbox(emu):
        full, t = emu.buffer("full"), emu.cpu_threads(2)
        for who, wanted in ((t.where(t.index == 1), 1), (t.where(t.index == 0), 0)):
            for _ in t.loop(3):
                who.wait(full[0], equals=wanted, order="acquire")
                who.store(full[0], 1 - wanted, order="release")

    lanes = lanes_of(mailbox)
    assert lanes["thread"].to_list() == [0, 0, 1, 1] * 3
    assert lanes.filter(op="wait")["value"].to_list() == [0, 1, 2, 3, 4, 5]


def test_blocks_that_wait_for_each_other_on_one_line_run_in_a_chain_with_their_barriers():
    def look_back(emu):
        done, x, t = emu.buffer("done", 3), emu.buffer("x"), emu.launch(3, 2, warp_size=1)
        t.where((t.thread == 0) & (t.block < 2)).wait(done[t.block + 1], 1)
        t.barrier()
        t.where(t.thread == 1).store(done[t.block], 1, order="release")
        emu.launch(1, 1).load(x[0])

    lanes = lanes_of(look_back).filter(pl.col("op") != "barrier")
    assert lanes.select("op", "block").rows() == [
        ("store", 2),
        ("wait", 1),
        ("store", 1),
        ("wait", 0),
        ("store", 0),
        ("load", 0),
    ]


def test_a_receiver_may_be_written_before_its_sender():
    def put(emu):
        data, flag = emu.buffer("data"), emu.buffer("flag")
        receiver, sender = emu.launch(1, 1, device=1), emu.launch(1, 1)
        receiver.wait(flag[0], 1)
        receiver.load(data[0])
        sender.store(data[0])
        sender.atomic(flag[0], "add", 1)

    assert lanes_of(put)["op"].to_list() == ["store", "atomic", "wait", "load"]
