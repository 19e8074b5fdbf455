"""The memory model's verdict, on what the litmus format cannot say."""

import numpy as np
import pytest

from tests.checkers.paper import DATA, FLAG, Paper, missing, rows
from tracekit_schemas.events import make_events
from tracekit_schemas.vocabulary import Op, Order, Role


def test_a_race_names_its_threads_its_address_and_its_hand_over():
    paper = Paper()
    sender, receiver = paper.grid()
    paper.row(sender, "store", DATA, mask=0b100)
    paper.row(sender, "store", FLAG, mask=0b100, order="relaxed", at="put.cu:40")
    paper.row(sender, "fence", mask=0b100, order="release", at="put.cu:41")
    paper.row(receiver, "wait", FLAG, mask=0b10, value=1, order="acquire")
    paper.row(receiver, "load", DATA, mask=0b10)
    assert rows(paper.check()) == [
        {
            "request": 0,
            "other_request": 4,
            "addr": DATA,
            "stream": sender,
            "lane": 2,
            "other_stream": receiver,
            "other_lane": 1,
            "accesses": 1,
            "missing": "fence-after-signal",
            "reason": "the fence at put.cu:41 comes after the flag is written at put.cu:40",
            "scope": 1,
            "signal_request": 1,
            "wait_request": 3,
            "fence_request": 2,
        }
    ]


@pytest.mark.parametrize(("named", "verdict"), [(1, "race"), (2, "safe")])
def test_a_wait_reads_the_write_that_it_names_whatever_came_since(named, verdict):
    paper = Paper()
    sender, receiver = paper.grid()
    paper.row(sender, "store", DATA)
    for order in ("relaxed", "release", "relaxed"):
        paper.row(sender, "store", FLAG, order=order)
    paper.row(receiver, "wait", FLAG, value=named, order="acquire")
    paper.row(receiver, "load", DATA)
    assert paper.check().verdict == verdict


def test_a_wait_may_be_listed_before_its_write():
    paper = Paper()
    sender, receiver = paper.grid()
    paper.row(receiver, "wait", FLAG, value=1, order="acquire")
    paper.row(receiver, "load", DATA)
    paper.row(sender, "store", DATA)
    paper.row(sender, "store", FLAG, order="release")
    assert paper.check().verdict == "safe"


@pytest.mark.parametrize(("mask", "faults"), [(0b011, set()), (0b101, {"barrier"})])
def test_a_warp_barrier_orders_only_its_lanes(mask, faults):
    paper = Paper()
    (warp,) = paper.grid(1)
    paper.row(warp, "store", DATA, mask=0b01)
    paper.row(warp, "warp_barrier", mask=mask)
    paper.row(warp, "load", DATA, mask=0b10)
    assert missing(paper.check()) == faults


@pytest.mark.parametrize("space", ["global", "shared"])
def test_a_warp_that_ends_before_a_barrier_takes_no_part_in_it(space):
    paper = Paper()
    early, late = paper.grid(1, 2)
    paper.row(early, "store", DATA, space=space)
    paper.row(late, "barrier")
    paper.row(late, "load", DATA, space=space)
    assert missing(paper.check()) == {"barrier"}


def test_the_lane_that_waits_protects_the_others_only_through_a_barrier():
    paper = Paper()
    sender, _, waiter, reader = paper.grid(2, 2)
    paper.row(sender, "store", DATA)
    paper.row(sender, "store", FLAG, order="release")
    paper.row(waiter, "wait", FLAG, value=1, order="acquire")
    paper.row(reader, "load", DATA)
    assert missing(paper.check()) == {"barrier-after-acquire"}


@pytest.mark.parametrize(("order", "verdict"), [("acq_rel", "safe"), ("relaxed", "race")])
def test_a_lock_orders_only_through_its_accesses(order, verdict):
    paper = Paper("cpu")
    for thread in paper.threads(2):
        paper.row(thread, "cas", FLAG, order=order, role=Role.LOCK)
        paper.row(thread, "store", DATA)
        paper.row(thread, "atomic", FLAG, order=order, role=Role.UNLOCK)
    assert paper.check().verdict == verdict


def fenced_lock(fences, *, barrier=False):
    """Each block's thread has its own code, and `fences` are their scopes after taking and before freeing."""
    paper = Paper()
    streams = paper.grid(1, 2) if barrier else paper.grid()
    for stream, (taken, freeing) in zip(streams, fences, strict=True):
        if barrier and stream == streams[1]:
            paper.row(stream, "barrier")
        paper.row(stream, "cas", FLAG, order="relaxed", role=Role.LOCK, at=f"lock{stream}")
        if taken:
            paper.row(stream, "fence", scope=taken)
        paper.row(stream, "store", DATA, at=f"store{stream}")
        if freeing:
            paper.row(stream, "fence", scope=freeing)
        paper.row(stream, "atomic", FLAG, order="relaxed", role=Role.UNLOCK, at=f"unlock{stream}")
        if barrier and stream == streams[0]:
            paper.row(stream, "barrier")
    return paper.check()


@pytest.mark.parametrize("weak", [None, "block"])
def test_a_lock_that_is_right_only_in_the_recorded_order_is_unproven(weak):
    assert fenced_lock([("device", "device")] * 2).verdict == "safe"
    for fences in ([(weak, "device"), ("device", "device")], [("device", "device"), ("device", weak)]):
        safety = fenced_lock(fences)
        assert (safety.verdict, rows(safety)) == ("unproven", [])
        assert "store1 and store0 race if their lock is taken in another order" in safety.doubts[0]
        assert fenced_lock(fences, barrier=True).verdict == "safe"


def use_after_section(kind, *, first, second, flag=False):
    """One thread reads the data under the lock. The other then has its own section, and overwrites it after that.

    `first` and `second` are what each does to another variable in its section. With `flag`, the second has seen one.
    """
    paper = Paper(kind)
    early, late = paper.grid() if kind == "gpu" else paper.threads(2)
    data, other = (paper.symbol(name, region=name) for name in ("item", "done"))

    def use(stream, op, addr, symbol, at):
        paper.write(make_events(stream, paper.request(Op[op], 4, site=paper.site(at), symbol=symbol), addr=addr))

    for stream, op in ((early, first), (late, second)):
        if flag and stream == late:
            paper.row(late, "load", FLAG + 8, order="relaxed")
        paper.row(stream, "cas", FLAG, order="acquire", role=Role.LOCK)
        if stream == early:
            use(early, "LOAD", DATA, data, "inside")
            if flag:
                paper.row(early, "store", FLAG + 8, order="relaxed")
        use(stream, op, DATA + 64, other, "other")
        paper.row(stream, "atomic", FLAG, order="release", role=Role.UNLOCK)
    use(late, "STORE", DATA, data, "outside")
    return paper.check()


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("op", ["LOAD", "STORE"])
def test_a_lock_that_passes_no_value_orders_nothing_outside_it(kind, op):
    safety = use_after_section(kind, first=op, second=op)
    assert (safety.verdict, rows(safety)) == ("unproven", [])
    assert "outside and inside race if their lock is taken in another order" in safety.doubts[0]


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_a_thread_that_may_have_learned_the_order_can_rely_on_it(kind):
    assert use_after_section(kind, first="STORE", second="LOAD").verdict == "safe"
    assert use_after_section(kind, first="LOAD", second="LOAD", flag=True).verdict == "safe"


@pytest.mark.parametrize(("after", "verdict"), [([1], "safe"), ([], "race")])
def test_launches_are_ordered_only_by_what_they_wait_for_even_through_an_empty_one(after, verdict):
    paper = Paper()
    (first,) = paper.grid(1)
    paper.grid(1)
    (second,), (bystander,) = paper.grid(1, after=after), paper.grid(1, after=[])
    paper.row(first, "store", DATA)
    paper.row(second, "load", DATA)
    paper.row(bystander, "load", FLAG)
    assert paper.check().verdict == verdict


@pytest.mark.parametrize(
    ("space", "blocks", "verdict"), [("shared", 1, "race"), ("shared", 2, "safe"), ("local", 1, "safe")]
)
def test_shared_memory_belongs_to_a_block_and_local_memory_to_a_lane(space, blocks, verdict):
    paper = Paper()
    for warp in paper.grid(blocks, 2 // blocks):
        paper.row(warp, "store", DATA, space=space)
    assert paper.check().verdict == verdict


@pytest.mark.parametrize(("order", "verdict"), [("release", "safe"), ("relaxed", "race")])
def test_a_flag_in_shared_memory_counts_its_writes_across_barriers(order, verdict):
    paper, shared = Paper(), {"space": "shared", "scope": "block"}
    warps = paper.grid(2, 2)
    for sender, receiver in (warps[:2], warps[2:]):
        paper.row(sender, "store", FLAG, order="relaxed", **shared)
        paper.row(sender, "barrier")
        paper.row(receiver, "barrier")
        paper.row(sender, "store", DATA, **shared)
        paper.row(sender, "store", FLAG, order=order, **shared)
        paper.row(receiver, "wait", FLAG, value=2, order="acquire", **shared)
        paper.row(receiver, "load", DATA, **shared)
    assert paper.check().verdict == verdict


def test_processes_do_not_share_addresses():
    paper = Paper("cpu")
    for process in (10, 11):
        paper.row(paper.thread(0, process), "store", DATA)
    assert paper.check().verdict == "safe"


@pytest.mark.parametrize(("size", "verdict"), [(3, "race"), (4, "safe"), (1 << 63, "safe")])
def test_an_allocation_forgets_the_earlier_life_of_its_bytes(size, verdict):
    paper = Paper("cpu")
    old, new = paper.threads(2)
    paper.row(old, "store", DATA)
    paper.row(new, "allocate", DATA, value=size)
    paper.row(new, "store", DATA)
    assert paper.check().verdict == verdict


@pytest.mark.parametrize(("straggler", "faults"), [(None, []), (77, [77])])
def test_one_unordered_reader_is_found_among_thousands(straggler, faults):
    paper = Paper()
    writer, *readers = paper.grid(300)
    releases = [reader for reader in readers if reader != straggler]
    paper.write(make_events(readers, paper.request(Op.LOAD), addr=DATA, mask=(1 << 32) - 1))
    paper.write(make_events(releases, paper.request(Op.ATOMIC, order=Order.RELEASE), addr=FLAG, mask=(1 << 32) - 1))
    paper.row(writer, "load", FLAG, order="acquire")
    paper.row(writer, "store", DATA)
    assert [row["stream"] for row in rows(paper.check())] == faults


def test_a_wide_access_is_counted_once():
    paper = Paper("cpu")
    writer, reader = paper.threads(2)
    paper.write(make_events(writer, paper.request(Op.STORE), addr=DATA + 4 * np.arange(1000)))
    paper.row(reader, "load", DATA, 4000)
    assert [row["accesses"] for row in rows(paper.check())] == [1]


def test_data_written_after_its_flag_is_told_so():
    paper = Paper("cpu")
    sender, receiver = paper.threads(2)
    paper.row(sender, "store", FLAG, order="release", at="a.c:1")
    paper.row(sender, "store", DATA, at="a.c:2")
    paper.row(receiver, "load", FLAG, order="acquire")
    paper.row(receiver, "load", DATA)
    assert rows(paper.check())[0]["reason"].startswith("the store at a.c:2 comes after the signal or unlock at a.c:1")


def test_the_hand_over_is_found_when_the_reader_got_there_first():
    paper = Paper()
    signaller, laggard, receiver, _ = paper.grid(2, 2)
    paper.row(signaller, "store", FLAG, order="release")
    paper.row(receiver, "wait", FLAG, value=1, order="acquire")
    paper.row(receiver, "load", DATA)
    paper.row(laggard, "store", DATA)
    assert missing(paper.check()) == {"barrier-before-release"}
