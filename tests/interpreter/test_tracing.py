"""The trace of an interpreted kernel, and the verdicts on it."""

import numpy as np
import polars as pl
import pytest

import tracekit
from tests.interpreter.launching import kernel, traced
from tests.interpreter.test_control import GRID_BARRIER, LOCKED_ADD, MEETING, zeros
from tracekit.interpreter.platform import Fill
from tracekit.interpreter.ptx.decode import decode_ptx
from tracekit.interpreter.tracing import Selection
from tracekit.store.reader import read_program, read_reruns
from tracekit_schemas.events import concat_events
from tracekit_schemas.vocabulary import TILE_SHIFT, Blind, Flag, Form, Op, Role


def trace_of(folder, body, blocks, threads, *arrays, selection=None, seed=0, **options):
    with traced(folder / "trace", selection, seed=seed) as device:
        device.run(kernel(body) if isinstance(body, str) else body, blocks, threads, *arrays, **options)
    return folder / "trace"


def rows_of(trace):
    program = read_program(trace)
    rows = pl.DataFrame(concat_events(list(program.batches()))._asdict()).join(
        program.requests, on="request", maintain_order="left"
    )
    return rows.with_columns(site=program.sites["name"][rows["site"]], symbol=program.symbols["name"][rows["symbol"]])


def verdict(trace, *policies):
    return tracekit.check(trace, policies, jobs=1).runs[-1].verdict


def test_rows_have_lines_names_work_and_dependencies(tmp_path):
    body = """
        .shared .align 4 .b8 first[4]; .shared .align 4 .b8 second[128]; mad.wide.u32 %rd1, %thread, 4, %x;
        ld.global.u32 %r1, [%rd1];
        mad.wide.u32 %rd2, %r1, 4, %y; ld.global.u32 %r2, [%rd2];
        ld.global.u32 %r3, [%z];
        xor.b32 %r4, %r2, %r3; st.shared.u32 [first], %r4;
        mad.lo.u32 %r5, %thread, 4, second; st.shared.u32 [%r5], 0;
    """
    rows = rows_of(trace_of(tmp_path, body, 1, 32, np.arange(0, 64, 2, dtype=np.uint32), zeros(64), zeros(1)))
    waits = Flag.AWAITS_LOADS
    assert rows.select("site", "symbol", "stride", "flags", "depends").rows() == [
        ("k.cu:2", "x", 4, 0, 0),
        ("k.cu:4", "z", 0, 0, 0),  # it needs no other load, so it goes ahead
        ("k.cu:3", "y", 8, waits, 2),
        ("k.cu:5", "first", 0, waits, 0),
        ("k.cu:6", "second", 4, 0, 0),
    ]
    assert rows["work"].sum() == 5  # reading %tid, three addresses and the xor


def test_a_loop_with_no_access_counts_each_pass(tmp_path):
    body = "mov.u32 %r1, 0; L: add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 100; @%p1 bra L; st.global.u32 [%x], %r1;"
    assert rows_of(trace_of(tmp_path, body, 1, 1, zeros(1)))["work"].sum() == 300


def test_neighbouring_shared_loads_join_where_aligned(tmp_path):
    loads = (
        "ld.shared.u32 %r1, [%r5]; ld.shared.u32 %r2, [%r5+4]; ld.shared.u32 %r3, [%r5+8]; ld.shared.u32 %r4, [%r5+12];"
    )
    lines = (
        f"mad.lo.u32 %r{6 + n}, %thread, {step}, s; {loads.replace('%r5', f'%r{6 + n}')}"
        for n, step in enumerate((16, 8, 4))
    )
    rows = rows_of(trace_of(tmp_path, ".shared .align 4 .b8 s[1024];" + "\n".join(lines), 1, 32))
    assert rows.filter(op=Op.LOAD)["size"].to_list() == [16, 8, 8, 4, 4, 4, 4]


def test_a_spin_is_one_wait_for_the_write_that_ended_it(tmp_path):
    trace = trace_of(tmp_path, GRID_BARRIER, 5, 32, zeros(1))
    assert rows_of(trace).filter(site="k.cu:3").select("op", "value").rows() == [(Op.WAIT, 5)] * 5
    assert verdict(trace) == "safe"


@pytest.mark.parametrize("width", [32, 64])
def test_a_cas_loop_is_one_update(tmp_path, width):
    module = decode_ptx(
        kernel("""
        ld.global.u32 %r1, [%x];
        L: mov.u32 %r2, %r1; add.u32 %r3, %r2, 1; atom.cas.b32 %r1, [%x], %r2, %r3;
        setp.ne.u32 %p1, %r1, %r2; @%p1 bra L;
    """)
    )
    module.warp_size = width
    trace = trace_of(tmp_path, module, 2, width, zeros(1))
    rows = rows_of(trace).filter(symbol="x")
    instructions = rows.group_by((pl.col("flags") & Flag.CONTINUES == 0).cum_sum(), "op", "form").agg(pl.sum("mask"))
    assert instructions.drop("flags").rows() == [(Op.ATOMIC, Form.LOOP, (1 << width) - 1)] * 2
    assert verdict(trace) == "safe"


def test_a_lock_that_nobody_had_to_wait_for_is_still_one(tmp_path):
    trace = trace_of(tmp_path, LOCKED_ADD, 3, 1, zeros(1), zeros(1))
    assert rows_of(trace).filter(symbol="x")["role"].to_list() == [Role.LOCK, Role.UNLOCK] * 3
    assert (verdict(trace), verdict(trace, "order=relaxed")) == ("safe", "race")


def test_a_strong_load_names_the_write_that_it_saw(tmp_path):
    body = """
        setp.ge.u32 %p1, %thread, 1; setp.ge.u32 %p2, %thread, 2; mad.wide.u32 %rd1, %thread, 4, %x;
        @%p1 st.relaxed.gpu.u32 [%rd1], 5; @%p2 red.add.u32 [%rd1], 1;
        ld.relaxed.gpu.u32 %r1, [%rd1];
    """
    rows = rows_of(trace_of(tmp_path, body, 1, 3, zeros(3)))
    assert rows.filter(op=Op.LOAD).select("mask", "saw").rows() == [(1, 1), (2, 2), (4, 3)]


# Block 1 reads the data whatever the flag says. That is ordered only if block 0 happens to come first.
LUCKY = """
    setp.ne.u32 %p1, %block, 0; @%p1 bra READ;
    st.global.u32 [%y], 1; st.release.gpu.u32 [%x], 1; ret;
    READ: ld.acquire.gpu.u32 %r1, [%x];
    ld.global.u32 %r2, [%y];
"""


@pytest.mark.parametrize("blocks", [2, 100])
def test_the_opposite_schedule_shows_a_race_that_the_first_hides(tmp_path, blocks):
    others_leave = f"rem.u32 %r1, %block, {blocks - 1}; setp.ne.u32 %p1, %r1, 0; @%p1 ret;"
    trace = trace_of(tmp_path, others_leave + LUCKY.lstrip(), blocks, 1, zeros(1), zeros(1))
    assert rows_of(trace).filter(site="k.cu:3")["saw"].to_list() == [2]
    result = tracekit.check(trace, jobs=1)
    assert (result.runs[0].verdict, set(result.races.select("site", "other_site").row(0))) == (
        "race",
        {"k.cu:2", "k.cu:4"},
    )
    assert "another schedule" in result.runs[0].caveats[0]


@pytest.mark.parametrize("reader", [0, 1])
def test_so_it_does_where_warps_take_turns(tmp_path, reader):
    work = "W: ld.relaxed.gpu.u32 %r3, [%z]; add.u32 %r4, %r3, 1; setp.gt.u32 %p2, %r4, 5; @%p2 bra W;"
    body = LUCKY.replace("%block, 0", f"%block, {1 - reader}").replace("READ:", f"READ: {work}")
    assert verdict(trace_of(tmp_path, body, 2, 1, zeros(1), zeros(1), zeros(1))) == "race"


def test_warps_share_a_work_queue(tmp_path):
    body = "L: atom.add.u32 %r1, [%x], 1; st.global.u32 [%y], 0; setp.lt.u32 %p1, %r1, 36; @%p1 bra L;"
    rows = rows_of(trace_of(tmp_path, body, 4, 1, zeros(1), zeros(1)))
    assert rows.filter(symbol="x")["stream"].value_counts()["count"].to_list() == [10] * 4


def test_the_program_sees_nothing_of_the_opposite_schedule(tmp_path):
    with traced(tmp_path / "trace") as device:
        body = "atom.add.u32 %r1, [%x], 1; mad.wide.u32 %rd1, %index, 4, %y; st.global.u32 [%rd1], %r1;"
        count, tickets = device.run(kernel(body), 4, 1, zeros(1), zeros(4))
    assert (count[0], tickets.tolist()) == (4, [0, 1, 2, 3])
    assert [next(rerun.batches()).stream[0] for rerun in read_reruns(tmp_path / "trace")] == [3]


def test_a_kernel_that_reads_no_flag_needs_one_schedule(tmp_path):
    trace = trace_of(tmp_path, "red.add.u32 [%x], 1;", 4, 32, zeros(1))
    assert (list(read_reruns(trace)), verdict(trace)) == ([], "safe")


def test_safe_is_unproven_if_the_opposite_schedule_fails(tmp_path):
    body = "setp.ne.u32 %p1, %block, 0; atom.add.u32 %r1, [%x], 1; setp.ne.u32 %p2, %r1, %block;\n@%p2 trap;"
    (run,) = tracekit.check(trace_of(tmp_path, body, 2, 1, zeros(1)), jobs=1).runs
    assert run.verdict == "unproven"
    assert "k.cu:2: kernel k traps" in " ".join(run.caveats)


def test_both_schedules_wait_for_a_kernel_that_is_launched_late(tmp_path):
    with traced(tmp_path / "trace") as device:
        (first, _), (second, _) = device.array(zeros(1)), device.array(zeros(1))
        for queue, flags in ((1, (first, second)), (2, (second, first))):
            device.gpu.queue(queue)
            device.gpu.wait(device.submit(kernel(MEETING), 1, 1, *flags, queue=queue), patient=True)
    assert Blind.SCHEDULES not in read_program(tmp_path / "trace").blind
    assert verdict(tmp_path / "trace") == "safe"


def test_a_seed_gives_one_schedule_and_another_seed_another(tmp_path):
    def order(name, seed):
        (tmp_path / name).mkdir()
        return rows_of(trace_of(tmp_path / name, "red.add.u32 [%x], 1;", 16, 64, zeros(1), seed=seed))[
            "stream"
        ].to_list()

    assert order("a", 1) == order("b", 1) != order("c", 2)


def test_past_the_cap_a_kernel_still_computes(tmp_path):
    with traced(tmp_path / "trace", Selection(max_events=10)) as device:
        assert device.run(kernel("red.add.u32 [%x], 1;"), 100, 32, zeros(1))[0][0] == 3200
    assert (len(rows_of(tmp_path / "trace")), verdict(tmp_path / "trace")) == (10, "unknown")


def test_filters_choose_among_launches(tmp_path):
    with traced(tmp_path / "trace", Selection(kernels=["k*"], launches=range(1, 2))) as device:
        address, count = device.array(zeros(1))
        for blocks in (1, 2, 4):
            device.gpu.wait(device.submit(kernel("red.add.u32 [%x], 1;"), blocks, 1, address))
        assert count[0] == 7
    assert read_program(tmp_path / "trace").launches["blocks"].to_list() == [2]


@pytest.mark.parametrize(("waits", "expected"), [(True, "safe"), (False, "race")])
def test_a_memset_in_another_queue_needs_an_event(tmp_path, waits, expected):
    with traced(tmp_path / "trace") as device:
        address, _ = device.array(zeros(1))
        for queue in (1, 2):
            device.gpu.queue(queue)
        device.gpu.submit(1, Fill(address, b"\0", 4))
        device.gpu.mark(7, 1)
        if waits:
            device.gpu.queue_waits(2, 7)
        device.submit(kernel("ld.global.u32 %r1, [%x];"), 1, 1, address, queue=2)
    assert verdict(tmp_path / "trace") == expected


@pytest.mark.parametrize(("waits", "expected"), [(True, "safe"), (False, "race")])
def test_a_bulk_copy_completes_on_its_mbarrier(tmp_path, waits, expected):
    body = f"""
        .shared .align 16 .b8 tile[256]; .shared .align 8 .b64 full; setp.eq.u32 %p1, %thread, 63;
        @%p1 mbarrier.init.shared.b64 [full], 1; fence.proxy.async; bar.sync 0;
        @%p1 mbarrier.arrive.expect_tx.shared.b64 _, [full], 256;
        @%p1 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [%x], 256, [full];
        {"W: mbarrier.try_wait.parity.shared.b64 %p2, [full], 0; @!%p2 bra W;" * waits}
        mad.lo.u32 %r1, %thread, 4, tile; ld.shared.u32 %r2, [%r1];
        mad.wide.u32 %rd1, %thread, 4, %y; st.global.u32 [%rd1], %r2;
    """
    with traced(tmp_path / "trace") as device:
        given, copied = device.run(kernel(body), 1, 64, np.arange(1, 65, dtype=np.uint32), zeros(64))
    assert (given == copied).all() or not waits
    assert verdict(tmp_path / "trace") == expected


@pytest.mark.parametrize(("stays", "expected"), [(True, "safe"), (False, "race")])
def test_blocks_of_a_cluster_read_each_others_shared_memory(tmp_path, stays, expected):
    meet = "barrier.cluster.arrive; barrier.cluster.wait;"
    body = f"""
        .shared .align 4 .b32 mine; st.shared.u32 [mine], %block; {meet}
        mov.u32 %r1, %cluster_ctarank; xor.b32 %r1, %r1, 1; mapa.shared::cluster.u32 %r2, mine, %r1;
        ld.shared::cluster.u32 %r3, [%r2]; mad.wide.u32 %rd1, %block, 4, %x; st.global.u32 [%rd1], %r3;
        {meet * stays}
    """
    with traced(tmp_path / "trace") as device:
        assert device.run(kernel(body), 4, 1, zeros(4), cluster=(2, 1, 1))[0].tolist() == [1, 0, 3, 2]
    assert verdict(tmp_path / "trace") == expected


@pytest.mark.parametrize(
    ("body", "combined"),
    [
        ("red.global.add.u32 [%x], 1;", True),
        ("atom.global.add.u32 %r1, [%x], %thread; st.global.u32 [%y], %r1;", True),
        ("mad.wide.u32 %rd1, %block, 4, %x; red.global.max.s32 [%rd1], %thread;", True),
        ("ld.global.u32 %r1, [%y]; mad.wide.u32 %rd1, %r1, 4, %x; red.global.add.u32 [%rd1], 1;", True),
        (".shared .align 4 .b8 s[128]; mad.lo.u32 %r1, %thread, 4, s; red.shared.add.u32 [%r1], 1;", True),
        (".shared .align 4 .b8 s[128]; mad.lo.u32 %r1, %thread, 4, s; red.shared.add.u32 [%r1], 2;", False),
        ("shr.u32 %r1, %thread, 5; mad.wide.u32 %rd1, %r1, 4, %x; red.global.add.u32 [%rd1], 1;", False),
        ("atom.global.max.s32 %r1, [%x], %thread; st.global.u32 [%y], %r1;", False),
        ("cvt.u64.u32 %rd1, %thread; red.global.add.u64 [%x], %rd1;", False),
        ("red.global.add.f32 [%x], 0f3F800000;", False),
    ],
)
def test_a_warps_atomics_are_combined_where_ptxas_combines_them(tmp_path, body, combined):
    rows = rows_of(trace_of(tmp_path, body, 1, 32, zeros(2), zeros(1)))
    assert set(rows.filter(op=Op.ATOMIC)["form"]) == {Form.COMBINED if combined else Form.NATIVE}


def test_special_functions_and_products_are_counted_through_a_folded_loop(tmp_path):
    body = """
        sin.approx.f32 %f1, %f0; rsqrt.approx.f32 %f2, %f1; add.f32 %f3, %f2, %f2;
        mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%f4,%f5,%f6,%f7}, {0,0,0,0}, {0,0}, {%f3,%f3,%f3,%f3};
        ld.global.u32 %r1, [%x];
        L: mov.u32 %r2, %r1; add.u32 %r3, %r2, 1; atom.global.cas.b32 %r1, [%x], %r2, %r3;
        setp.ne.u32 %p1, %r1, %r2; @%p1 bra L; st.global.f32 [%y], %f4;
    """
    assert rows_of(trace_of(tmp_path, body, 1, 32, zeros(1), zeros(1)))["cycles"].sum() == 2 + (1 << TILE_SHIFT)


@pytest.mark.parametrize(("again", "known"), [("setp.ne.u32 %p1, %r1, 0;", False), ("setp.ne.u32 %p1, 0, 0;", True)])
def test_a_loop_of_exchanges_says_that_its_rounds_are_as_they_fell(tmp_path, again, known):
    body = f"""
        mov.u32 %r1, 1;
        L: atom.global.exch.b32 %r2, [%x], 0; add.u32 %r2, %r2, %r1; atom.global.exch.b32 %r1, [%x], %r2;
        {again} @%p1 bra L;
    """
    assert (Blind.TRIP_COUNTS not in read_program(trace_of(tmp_path, body, 1, 32, zeros(1), zeros(1))).blind) == known
