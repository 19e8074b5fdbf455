import errno
import io
import os
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.schedule.paper import emit, gpu, play, section, threads
from tracekit_replay.compiled.decorators import compiled
from tracekit_replay.schedule import build, packing, spool
from tracekit_replay.schedule.cursor import position
from tracekit_replay.schedule.loop import pick, retire
from tracekit_replay.schedule.run import run_to_end, with_schedule
from tracekit_replay.schedule.state import Capacity
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import ROW_COLUMNS, concat_events, make_events
from tracekit_schemas.vocabulary import Blind, Op, Order, Role, Space


def test_a_barrier_holds_warps_listed_one_after_the_other():
    builder = gpu(1, 3)
    for warp, work in ((0, 0), (1, 9)):
        emit(builder, warp, Op.LOAD, work=work)
        emit(builder, warp, Op.BARRIER)
        emit(builder, warp, Op.LOAD)
    emit(builder, 2, Op.LOAD)  # it ends without arriving
    assert (
        play(builder.program())["started"] == play(builder.program(), "recorded")["started"] == [0, 1, 11, 0, 10, 11, 0]
    )


def test_blocks_take_turns_on_full_units_and_launches_follow_each_other():
    builder = gpu(3, 1)
    for block, work in enumerate((9, 4, 0)):
        emit(builder, block, Op.LOAD, work=work)
    builder.launch("empty", 1, 32)
    emit(builder, builder.warps(builder.launch("next", 1, 32), 0, 0)[0], Op.LOAD)
    result = play(builder.program(), units=2, blocks=1, launch_ns=100.0)
    assert result["started"] == [100, 100, 105, 310]
    assert result["units"][:3] == [0, 1, 1]


def test_blocks_go_round_the_groups():
    builder = gpu(6, 1)
    for block in range(6):
        emit(builder, block, Op.LOAD)
    assert play(builder.program(), units=4, groups=2)["units"] == [0, 1, 2, 3, 0, 1]


@pytest.mark.parametrize("order", ["clock", "recorded"])
def test_a_wait_ends_with_the_write_that_it_names(order):
    builder = threads(2)
    emit(builder, 1, Op.WAIT, 8, value=2)
    emit(builder, 0, Op.STORE, 8)  # plain, so it does not count
    for _ in range(3):
        emit(builder, 0, Op.STORE, 8, work=9, order=Order.RELAXED)
    assert play(builder.program(), order)["started"][0] == 21


def test_a_shared_memory_flag_belongs_to_its_block():
    builder = gpu(2, 2)
    for block, work in ((0, 0), (1, 9)):
        emit(builder, 2 * block, Op.ATOMIC, 8, work=work, space=Space.SHARED)
        emit(builder, 2 * block + 1, Op.WAIT, 8, value=1, space=Space.SHARED)
    assert play(builder.program())["started"] == [0, 1, 0, 10]


def test_locks_go_to_whoever_asks_first():
    builder = threads(3)
    for thread, arrival in ((0, 5), (1, 3), (2, 0)):
        emit(builder, thread, Op.LOAD, work=arrival)
        section(builder, thread, 8)
    assert play(builder.program())["started"][1::3] == [21, 11, 1]
    assert play(builder.program(), "recorded")["started"][1::3] == [6, 16, 26]


def test_readers_share_a_lock_and_a_writer_waits_for_all():
    builder = threads(3)
    for thread in (0, 1):
        section(builder, thread, 4 + thread, roles=(Role.LOCK_SHARED, Role.UNLOCK_SHARED))
    section(builder, 2, 0)
    assert play(builder.program())["started"][::2] == [0, 0, 7]


def test_a_deadlock_falls_back_to_the_recorded_order():
    builder = threads(2)
    for thread, (outer, inner) in enumerate(((64, 128), (128, 64))):
        emit(builder, thread, Op.CAS, outer, role=Role.LOCK)
        section(builder, thread, 0, inner)
        emit(builder, thread, Op.ATOMIC, outer, role=Role.UNLOCK)
    result = play(builder.program())
    assert result["started"] == [0, 1, 2, 3, 3, 4, 5, 6]
    assert "recorded order" in result["caveats"][0]


def test_threads_start_meet_and_join():
    builder = threads(3)
    emit(builder, 0, Op.SPAWN, value=1, work=4)
    emit(builder, 0, Op.SPAWN, value=2, work=4)
    emit(builder, 0, Op.JOIN, value=1)
    for thread in (1, 2):
        emit(builder, thread, Op.BARRIER, 7, value=2)
        emit(builder, thread, Op.LOAD)
    assert play(builder.program())["started"] == [0, 5, 12, 5, 11, 10, 11]


def test_waits_that_nothing_satisfies_are_named_unless_events_were_dropped():
    builder = threads(1)
    emit(builder, 0, Op.WAIT, 8, value=1, site=builder.site("ring.c:7"))
    with pytest.raises(TracekitError, match=r"thread 0 waits for a flag at ring\.c:7"):
        play(builder.program())
    builder.cannot_see(Blind.DROPPED, "The cap was reached.")
    assert "dropped" in play(builder.program())["caveats"][0]


def test_blocks_that_wait_for_one_that_does_not_fit_are_told_so():
    builder = gpu(2, 1)
    emit(builder, 0, Op.WAIT, 8, value=1)
    emit(builder, 1, Op.ATOMIC, 8)
    assert "would hang" in play(builder.program(), blocks=1)["caveats"][0]


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(1, 4)), min_size=1, max_size=40),
    st.integers(1, 30),
    st.sampled_from([0, 100, 1 << 20]),
)
def test_every_instruction_is_seen_whole_whatever_the_chunks_and_windows(instructions, chunk, held):
    builder, expected, clocks = gpu(5, 1), [], [0] * 5
    for stream, span in instructions:
        lanes = np.arange(span)
        builder.write(make_events(stream, builder.request(Op.LOAD), mask=1 << lanes, flags=lanes > 0))
        expected += [(clocks[stream], span)] + [(-1, -1)] * (span - 1)
        clocks[stream] += 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spool, "CHUNK_ROWS", chunk)
        patch.setattr(spool, "HELD_BYTES", held)
        patch.setattr(build, "MAX_SLOTS", 2)
        patch.setattr(build, "MAX_SLOT_ROWS", 1)
        for order in ("clock", "recorded"):
            result = play(builder.program(), order)
            assert list(zip(result["started"], result["spans"], strict=True)) == expected


@compiled
def _collect(schedule, rows):
    for _ in range(len(rows) + 1):
        stream = pick(schedule)
        if stream >= 0:
            rows[position(schedule, stream)] = schedule.rows[schedule.cursors[stream].at]
            retire(schedule, stream, 0.0, 0.0)
    return False


SPOOLED = [name for name in ROW_COLUMNS if name not in ("stream", "request")]


@pytest.mark.parametrize("names", [*([name] for name in SPOOLED), SPOOLED], ids="+".join)
@pytest.mark.parametrize("large", [False, True])
def test_every_column_of_a_row_comes_back_from_the_spool(names, large):
    builder = threads(2)
    # Even values, since the lowest bit of `flags` joins rows.
    made_up = {name: np.iinfo(ROW_COLUMNS[name].dtype).max - 1 if large else 2 * len(name) for name in names}
    requests = [builder.request(op) for op in (Op.LOAD, Op.STORE, Op.LOAD)]
    columns = {name: [ROW_COLUMNS[name].default, value, value - 2] for name, value in made_up.items()}
    events = make_events([1, 0, 1], requests, **columns)
    builder.write(events)
    rows = packing.Row.array(3)
    with_schedule(builder.program(), "clock", Capacity(), lambda one: run_to_end(one, "", lambda: _collect(one, rows)))
    for name in ("request", *SPOOLED):
        assert rows[name].tolist() == getattr(events, name).tolist(), name


@settings(max_examples=30, deadline=None)
@given(st.integers(0, 1 << 32), st.sampled_from([1, 20, 300, 9000]), st.sampled_from([0, 200_000, 1 << 30]))
def test_rows_come_back_whatever_their_widths_and_runs_and_wherever_they_are_kept(seed, run, held):
    draw, builder, count = np.random.default_rng(seed), threads(3), 20_000
    request, shared, batches = builder.request(Op.LOAD), make_events(0, 0, addr=np.zeros(count)), []
    for _ in range(3):
        columns = {"stream": np.repeat(draw.integers(0, 3, count), run)[:count], "request": request}
        for name in SPOOLED:
            most = np.iinfo(ROW_COLUMNS[name].dtype).bits
            kept = np.uint64((1 << int(draw.integers(0, most + 1))) - 1)
            high, low = (draw.integers(0, 1 << 64, size, np.uint64) for size in (1, count))
            # A column that is left out is the same array in every batch.
            if draw.random() < 0.6:
                columns[name] = ((high & ~kept | low & kept) & ~np.uint64(1)).astype(ROW_COLUMNS[name].dtype)
        batches.append(shared.having(**columns))
    program, rows = replace(builder.program(), batches=batches.__iter__), packing.Row.array(3 * count)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spool, "CHUNK_ROWS", int(draw.integers(1, 3 * count)))
        patch.setattr(spool, "HELD_BYTES", held)
        with_schedule(program, "clock", Capacity(), lambda one: run_to_end(one, "", lambda: _collect(one, rows)))
    for name in SPOOLED:
        assert np.array_equal(rows[name], getattr(concat_events(batches), name)), name


def test_a_row_takes_only_the_bits_that_vary(monkeypatch):
    monkeypatch.setattr(spool, "HELD_BYTES", 0)
    for work, words in ((1 << 15, 1), (1 << 16, 2)):  # 48 bits of address, and 16 or 17 of work
        with spool.spooled([make_events(0, 0, addr=[1 << 47, 8], value=1 << 60, work=[0, work])], 1) as stored:
            assert os.fstat(stored.descriptor).st_size == 2 * 8 * words


def test_spools_share_one_limit_of_memory_and_give_it_back(monkeypatch):
    monkeypatch.setattr(spool, "HELD_BYTES", 100 * 8)
    batches = [make_events(0, 0, addr=range(60))]
    for _ in range(2):
        with spool.spooled(batches, 1) as first, spool.spooled(batches, 1) as second:
            assert first.descriptor == -1
            assert os.fstat(second.descriptor).st_size == 60 * 8


class FullDisk(io.BytesIO):
    def write(self, _data):
        raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("rows", [3, 100_000])
def test_a_full_scratch_folder_is_named_with_what_to_do(rows, monkeypatch):
    monkeypatch.setattr(spool, "HELD_BYTES", 0)
    monkeypatch.setattr(spool.tempfile, "TemporaryFile", lambda **_: io.BufferedRandom(FullDisk()))
    with pytest.raises(TracekitError, match="set TMPDIR"), spool.spooled([make_events(0, 0, addr=range(rows))], 1):
        pass


@pytest.mark.parametrize("held_bytes", [0, 1 << 20])
@pytest.mark.parametrize("order", ["clock", "recorded"])
def test_waking_a_stream_leaves_the_wakers_rows_alone_though_they_share_a_slot(order, held_bytes, monkeypatch):
    monkeypatch.setattr(build, "MAX_SLOTS", 1)
    monkeypatch.setattr(spool, "HELD_BYTES", held_bytes)
    builder = gpu(3, 1)
    for waiter in range(2):
        emit(builder, waiter, Op.WAIT, 64 + 4 * waiter, value=1)
    raises = builder.request(Op.STORE, order=Order.RELAXED)
    builder.write(make_events(2, raises, addr=64, stride=4, mask=0b11, work=9))
    assert play(builder.program(), order)["started"] == [10, 10, 0]
