"""Times of copies, phases and early launches, worked out on paper."""

import pytest

from tests.timing.gpu.paper import DRAM, L1, L2, LAUNCH, Script, costs, counts, took
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.vocabulary import Agent, Form, LaunchKind, Op, Order, Scope, Space, completion

MBARRIER, BULK_NS = 0x800, 40
SHARED = {"space": Space.SHARED}


def copy(script, addr, agent=Agent.COPY, size=4, value=0):
    read = script.do(0, Op.ASYNC_READ, addr, size, agent=agent, value=value, at=f"k:{addr}")
    script.do(0, Op.ASYNC_WRITE, addr % 1024, size, agent=agent, value=value, at=f"k:{addr}", **SHARED)
    return read


@pytest.mark.parametrize(("work", "expected"), [(0, DRAM + L1 + 50), (200, DRAM + L1 + 50), (1000, 1050)])
def test_a_warp_works_while_its_copy_is_on_its_way(work, expected):
    script = Script()
    copy(script, 0x1000)
    script.do(0, Op.ASYNC_COMMIT, agent=Agent.COPY)
    script.do(0, Op.ASYNC_WAIT, agent=Agent.COPY, work=work)
    script.do(0, Op.WORK, work=50)
    assert took(script.run()) == expected


@pytest.mark.parametrize(("pending", "waited"), [(0, 100 + DRAM + L1), (1, DRAM + L1), (2, 100)])
def test_a_wait_leaves_the_latest_groups_pending(pending, waited):
    script = Script()
    copy(script, 0x1000)
    script.do(0, Op.ASYNC_COMMIT, agent=Agent.COPY)
    script.do(0, Op.WORK, work=100)
    copy(script, 0x2000)
    script.do(0, Op.ASYNC_COMMIT, agent=Agent.COPY)
    script.do(0, Op.ASYNC_WAIT, agent=Agent.COPY, value=pending)
    script.do(0, Op.WORK, work=1000)
    assert took(script.run()) == waited + 1000


def test_a_phase_ends_with_its_bulk_copy_which_passes_l1_by():
    script = Script(warps=2)
    script.do(1, Op.PHASE_WAIT, MBARRIER, 8, value=1, **SHARED)
    script.do(1, Op.WORK, work=50)
    read = copy(script, 0x1000, Agent.BULK, 512, completion(MBARRIER, 1))
    effects = script.run(f"bulk_copy_ns={BULK_NS}")
    assert took(effects) == DRAM + BULK_NS + L1 + 50
    assert counts(effects, "l1_load_sectors", "l2_read_sectors", "dram_read_bytes") == (0, 16, 512)
    spent = costs(effects)
    assert max(spent, key=spent.get) == (read, "dram")


@pytest.mark.parametrize(("op", "waited"), [(Op.ASYNC_WAIT_READ, L1), (Op.ASYNC_WAIT, L1 + L2)])
def test_a_bulk_store_frees_its_source_before_it_is_complete(op, waited):
    script = Script()
    script.do(0, Op.ASYNC_READ, 0, 128, agent=Agent.BULK, **SHARED)
    script.do(0, Op.ASYNC_WRITE, 0x1000, 128, agent=Agent.BULK)
    script.do(0, Op.ASYNC_COMMIT, agent=Agent.BULK)
    script.do(0, op, agent=Agent.BULK)
    script.do(0, Op.WORK, work=1000)
    assert took(script.run("bulk_copy_ns=0")) == waited + 1000


def test_a_phase_ends_no_earlier_than_the_one_before():
    script = Script(warps=3)
    script.do(0, Op.PHASE_ARRIVE, MBARRIER, 8, value=1, work=500, **SHARED)
    script.do(1, Op.PHASE_ARRIVE, MBARRIER, 8, value=2, work=100, **SHARED)
    script.do(2, Op.PHASE_WAIT, MBARRIER, 8, value=2, **SHARED)
    script.do(2, Op.WORK, work=50)
    assert took(script.run()) == 550


def test_a_named_barrier_holds_only_those_of_its_block_that_wait():
    script = Script(blocks=2, warps=2)
    for first, (arrives, waits) in ((0, (100, 0)), (2, (0, 300))):
        script.do(first, Op.BARRIER_ARRIVE, 1, value=2, work=arrives)
        script.do(first, Op.WORK, work=400)
        script.do(first + 1, Op.BARRIER, 1, value=2, work=waits)
        script.do(first + 1, Op.WORK, work=450 - waits)
    assert took(script.run()) == 100 + 450


def test_a_cluster_meets_and_reads_a_neighbour():
    script = Script(blocks=4, cluster_blocks=2)
    for warp, work in enumerate((0, 200, 0, 500)):
        script.do(warp, Op.CLUSTER_ARRIVE, value=1, work=work, order=Order.RELAXED)
        script.do(warp, Op.CLUSTER_WAIT, value=1)
    script.do(0, Op.LOAD, 1 << 32, space=Space.CLUSTER, work=400)
    assert took(script.run("cluster_latency_ns=70")) == 200 + 400 + L1 + 70


@pytest.mark.parametrize(
    ("lets_start", "waits", "expected"),
    [(True, True, 3000 + 100), (True, False, 3000), (False, True, 3000 + LAUNCH + 500 + 100)],
)
def test_an_early_launch_hides_its_start_and_ends_after_the_one_before(lets_start, waits, expected):
    script = Script()
    script.do(0, Op.LAUNCH_DEPENDENTS if lets_start else Op.WORK, work=200)
    script.do(0, Op.WORK, work=2800)
    [early], [last] = script.start(overlaps=0), script.start()
    script.do(early, Op.WORK, work=500)
    script.do(early, Op.LAUNCH_WAIT if waits else Op.WORK)
    script.do(early, Op.WORK, work=100)
    script.do(last, Op.WORK, work=7)
    assert took(script.run()) == expected + LAUNCH + 7


def test_the_hosts_copies_take_no_time_and_say_so():
    script = Script()
    script.do(0, Op.WORK, work=100)
    script.do(script.start(kind=LaunchKind.MEMSET), Op.STORE, 0x1000, 4096)
    script.do(script.start(), Op.LOAD, 0x1000)
    effects = script.run()
    assert took(effects) == 100 + LAUNCH + DRAM
    assert "in no time" in effects.caveats[0]


@pytest.mark.parametrize(("form", "expected"), [(Form.NATIVE, 2 * 250), (Form.ASSUMED, 0)])
def test_order_that_is_only_assumed_costs_nothing(form, expected):
    script, ordering = Script(), {"order": Order.RELEASE, "scope": Scope.CLUSTER, "form": form}
    script.do(0, Op.FENCE, **ordering)
    script.do(0, Op.PHASE_ARRIVE, MBARRIER, 8, value=1, **SHARED, **ordering)
    assert took(script.run()) == expected


def test_a_volatile_load_passes_l1_by():
    script = Script()
    for _ in range(2):
        script.do(0, Op.LOAD, 0x1000, order=Order.VOLATILE)
    assert took(script.run()) == DRAM + L2


def test_warps_that_wait_for_each_others_phases_are_named():
    script = Script(warps=2)
    for warp in range(2):
        script.do(warp, Op.PHASE_WAIT, 8 * warp, 8, value=1, **SHARED)
        script.do(warp, Op.PHASE_ARRIVE, 8 - 8 * warp, 8, value=1, **SHARED)
    with pytest.raises(TracekitError, match="block 0 warp 0 and 1 more wait at an mbarrier at k:1"):
        script.run()


@pytest.mark.parametrize(("details", "gap"), [({}, 400), ({"in_graph": True}, 150), ({"commands_ahead": 2}, 3 * 400)])
def test_a_launch_behind_another_pays_less_than_the_first(details, gap):
    script = Script()
    script.do(0, Op.WORK, work=100)
    script.do(script.start(**details), Op.WORK, work=100)
    assert took(script.run("queued_launch_ns=400,graph_launch_ns=150")) == 100 + gap + 100
