import numpy as np
import pytest

from tests.timing.gpu.paper import DRAM, L1, L2, LINK, Script, costs, counts, flushes, took
from tracekit_schemas.vocabulary import Op, Order, Scope


@pytest.mark.parametrize(("scope", "time"), [(Scope.BLOCK, L2), (Scope.DEVICE, 250), (Scope.SYSTEM, 600)])
def test_a_fence_travels_behind_the_store_before_it(scope, time):
    script = Script()
    script.do(0, Op.STORE)
    script.do(0, Op.FENCE, scope=scope, at="k:2")
    assert took(script.run()) == time


def test_a_drain_waits_for_the_warps_own_stores():
    script = Script()
    script.region("theirs", 0, 128, device=1)
    script.do(0, Op.STORE)
    drain = script.do(0, Op.DRAIN, at="k:2")
    assert costs(script.run()) == {(drain, "fence"): L2 + LINK}


def test_a_fence_that_holds_up_a_block_pays_and_the_barrier_does_not():
    script = Script(1, 4)
    fence = script.do(3, Op.FENCE, order=Order.RELEASE)
    barrier = script.do(np.arange(4), Op.BARRIER, at="k:2")
    load = script.do(np.arange(4), Op.LOAD, 128 * np.arange(4), at="k:3")
    effects = script.run()
    assert costs(effects) == {(fence, "fence"): 250, (load, "dram"): DRAM}
    assert costs(effects, "thread_ns")[barrier, "wait"] == 3 * 250


def test_a_block_at_its_barrier_weighs_as_much_as_one_that_is_loading():
    script = Script(2, 4)
    fence = script.do(3, Op.FENCE, order=Order.RELEASE)
    script.do(np.arange(4), Op.BARRIER, at="k:2")
    load = script.do(np.arange(4, 8), Op.LOAD, 128 * np.arange(4), at="k:3")
    assert costs(script.run(f"device_fence_ns={DRAM}")) == {(fence, "fence"): DRAM / 2, (load, "dram"): DRAM / 2}


def test_the_warps_of_a_unit_share_its_next_round_of_device_fences():
    script = Script(1, 8)
    script.do(np.arange(8), Op.FENCE, work=np.arange(8))
    assert took(script.run("device_fence_round_ns=200")) == 200 + 250


@pytest.mark.parametrize(("apart", "queued"), [(0, 2), (3, 8)])
def test_system_fences_queue_unless_warps_of_a_unit_arrive_together(apart, queued):
    script = Script(2, 4)
    script.do(np.arange(8), Op.FENCE, scope=Scope.SYSTEM, work=np.arange(8) % 4 * apart)
    assert took(script.run("system_fence_queue_ns=40,system_fence_merge_ns=2")) == 40 * queued + 600


@pytest.mark.parametrize(("scope", "refetches"), [(Scope.BLOCK, 0), (Scope.DEVICE, 1)])
def test_an_acquire_empties_l1_and_pays_for_the_refetch(scope, refetches):
    script = Script()
    script.do(0, Op.LOAD, [0, 128])
    acquire = script.do(0, Op.FENCE, order=Order.ACQUIRE, scope=scope, at="k:2")
    script.do(0, Op.LOAD)
    effects = script.run()
    assert took(effects) == 2 * DRAM + (L2 if refetches else L1)
    assert flushes(effects) == [(acquire, "l1", "invalidate", 1, 2, 1)] * refetches
    assert costs(effects).get((acquire, "invalidate"), 0) == L2 * refetches
    assert effects.tables["timeline"]["invalidates", "refetches"].sum().row(0) == (refetches, refetches)


def test_a_miss_on_a_sector_that_was_never_held_is_no_refetch():
    script = Script()
    script.do(0, Op.LOAD)
    acquire = script.do(0, Op.FENCE, order=Order.ACQUIRE, at="k:2")
    script.do(0, Op.LOAD, 64)
    assert flushes(script.run()) == [(acquire, "l1", "invalidate", 1, 1, 0)]


def test_a_release_writes_back_the_dirty_lines_whoever_wrote_them():
    script = Script(2)
    store = script.do(0, Op.STORE, 128 * np.arange(3), lanes=32)
    release = script.do(1, Op.FENCE, order=Order.RELEASE, scope=Scope.SYSTEM, work=[500, 0], at="k:2")
    effects = script.run(machine="mi250x")
    assert flushes(effects) == [(release, "l2", "writeback", 2, 3, 0)]
    assert costs(effects, "thread_ns")[release, "writeback"] == 2 * 400 + DRAM - L2
    assert dict(effects.tables["traffic"]["request", "dram_write_bytes"].rows()) == {store: 3 * 128, release: 0}


def test_an_l2_invalidate_drops_only_other_devices_lines():
    script = Script()
    script.region("theirs", 4096, 128, device=1)
    script.do(0, Op.LOAD, [0, 4096])
    acquire = script.do(0, Op.FENCE, order=Order.ACQUIRE, scope=Scope.SYSTEM, at="k:2")
    script.do(0, Op.LOAD, [0, 4096])
    effects = script.run(machine="mi250x")
    assert flushes(effects) == [(acquire, "l1", "invalidate", 1, 2, 2), (acquire, "l2", "invalidate", 1, 1, 1)]
    assert costs(effects)[acquire, "invalidate"] == 400 + L2 + DRAM + LINK


def test_cache_operations_queue_at_their_l2():
    script = Script(8)
    script.do(np.arange(8), Op.FENCE, order=Order.RELEASE, scope=Scope.SYSTEM)
    assert took(script.run("l2_flush_queue_ns=200", "mi250x")) == 7 * 200 + 400
    assert took(script.run("l2_flush_queue_ns=200", "mi300x")) == 400


@pytest.mark.parametrize(
    ("machine", "operations"),
    [
        ("h100", (0, 0, 1)),
        ("mi100", (0, 0, 1)),
        ("mi250x", (0, 0, 1)),
        ("mi300x", (1, 1, 1)),
        ("mi300x-cpx", (0, 0, 1)),
    ],
)
def test_a_device_fence_touches_l2_only_where_there_are_several(machine, operations):
    script = Script()
    script.do(0, Op.FENCE, order=Order.ACQ_REL, lanes=32)
    assert counts(script.run(machine=machine), "l2_writebacks", "l2_invalidates", "l1_invalidates") == operations


@pytest.mark.parametrize(("warps", "queued"), [(1, 1), (2, 1), (8, 4)])
def test_a_system_fence_costs_more_when_more_warps_run_it(warps, queued):
    """They leave the unit 10 ns apart, so two at a time are close enough to go as one."""
    script = Script(1, warps)
    script.do(np.arange(warps), Op.FENCE, scope=Scope.SYSTEM)
    assert took(script.run("port_write_ns=10,system_fence_merge_ns=15,system_fence_queue_ns=100")) == queued * 100 + 600


def test_a_system_fence_also_asks_each_other_device():
    script = Script(2)
    script.do([0, 1], Op.FENCE, scope=Scope.SYSTEM)
    script.do(script.start(device=3), Op.FENCE, scope=Scope.BLOCK)
    assert took(script.run("system_fence_queue_ns=40")) == 2 * 4 * 40 + 600 + LINK  # two fences, four devices


@pytest.mark.parametrize("warps", [1, 8])
def test_a_barrier_counts_its_warps_one_at_a_time(warps):
    script = Script(1, warps)
    script.do(np.tile(np.arange(warps), 3), Op.BARRIER)
    assert took(script.run("barrier_ns=20,barrier_warp_ns=3,block_fence_ns=0")) == 3 * (20 + 3 * warps)
