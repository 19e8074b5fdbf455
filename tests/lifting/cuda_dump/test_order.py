"""What is stored of polls, locks, copies and names, from dumps of the programs in fixtures/cuda."""

import polars as pl
import pytest

import tracekit
from tests.importers.stored import imported
from tracekit.lifting.cuda_dump.host_order import HostOrder
from tracekit.lifting.cuda_dump.log import Call
from tracekit_schemas.vocabulary import TILE_SHIFT, Blind, Form, Hint, LaunchKind, Order, Role, Scope, Space, completion


@pytest.fixture
def dump(fixtures, tmp_path):
    return lambda case: imported(tmp_path, fixtures / "cuda" / case)


def test_each_ticket_waits_for_as_many_releases(dump):
    lanes = dump("order/ticket_lock").lanes
    drawn = lanes.filter(op="atomic", symbol_name="next_ticket")["block"].to_list()
    waits = lanes.filter(op="wait", symbol_name="now_serving", order=Order.ACQUIRE)
    assert dict(waits.select("block", "value").rows()) == {block: ticket for ticket, block in enumerate(drawn)}
    assert len(waits) == 6


@pytest.mark.parametrize(("case", "takes"), [("exchange_lock", 6), ("look_then_lock", 6), ("bucket_locks", 16)])
def test_a_lock_is_taken_and_freed_once_by_each_thread_and_no_attempt_is_left(dump, case, takes):
    stored = dump(f"order/{case}")
    on_the_lock = stored.lanes.filter(pl.col("op") != "load", symbol_name="locks")
    assert sorted(on_the_lock["role"]) == [Role.LOCK] * takes + [Role.UNLOCK] * takes
    assert stored.count_skipped("failed attempts") > 0
    assert not {Blind.INTERLEAVING, Blind.CAS_OUTCOMES} & set(stored.program.blind)


def test_a_block_that_waits_for_a_lock_goes_round_its_loop_once(dump):
    path = dump("order/block_lock").lanes.filter(pl.col("op") != "work", lane=0)
    leader = ["barrier", "cas", "store", "barrier", "load", "load", "store", "barrier", "store"]
    other = ["barrier", "barrier", "load", "load", "store", "barrier"]
    assert sorted(warp["op"].to_list() for warp in path.partition_by("stream")) == [other] * 6 + [leader] * 6


def test_an_atomic_that_only_polls_is_one_wait(dump):
    assert dump("order/poll_by_atomic").lanes.filter(symbol_name="flag").select("op", "value").rows() == [
        ("atomic", 0),
        ("wait", 1),
    ]


def test_loads_that_wait_for_nothing_stay_and_a_hint_is_no_atomic(dump):
    loads = dump("order/reread").lanes.filter(op="load").select("order", "hints").rows()
    assert loads == [(Order.PLAIN, Hint.BYPASS_L1)] + [(Order.VOLATILE, 0)] * 5


def test_adding_halves_is_an_update_of_their_word_by_all_lanes_at_once(dump):
    updates = dump("order/add_halves").lanes.filter(symbol_name="locks")
    assert updates.select("op", "form", "size", "addr").n_unique() == 1
    assert updates.select("op", "form", "size").row(0) == ("atomic", Form.LOOP, 4)
    assert (len(updates), (updates["flags"] & 1 == 0).sum()) == (16, 2)


def test_only_the_first_cas_succeeded(dump):
    assert dump("order/bad_failed_cas").lanes.filter(op="cas").select("block", "ok").rows() == [(0, True), (1, False)]


def test_a_fence_under_a_branch_is_there_for_the_block_that_took_it(dump):
    lanes = dump("order/last_block").lanes
    last = lanes.filter(op="atomic")["block"][-1]
    assert sorted(lanes.filter(op="fence")["block"]) == sorted([0, 1, 2, 3, last])


def test_an_acquire_within_the_block(dump):
    waits = dump("order/block_flag").lanes.filter(op="wait")
    assert waits.select("symbol_name", "space", "order", "scope").rows() == [
        ("ready", Space.SHARED, Order.ACQUIRE, Scope.BLOCK)
    ]


@pytest.mark.parametrize(("case", "why"), [("order/dawdle", "waited too long"), ("without_turns", "13.3 or later")])
def test_without_turns_the_order_is_not_claimed(dump, case, why):
    assert why in dump(case).program.blind[Blind.INTERLEAVING]


def test_a_tensor_copy_that_an_older_api_does_not_report_is_declared(dump):
    assert "tensor loads" in dump("without_tensor_copies").program.blind[Blind.ACCESSES]


def test_a_copy_names_the_phase_that_its_readers_wait_for(dump):
    first = dump("hopper/bulk_load").lanes.filter(warp=0, lane=0)
    full = first.filter(op="phase_arrive")["addr"][0]
    for op in ("phase_arrive", "phase_wait"):
        assert first.filter(op=op, addr=full)["value"].to_list() == [1, 2, 3]
    assert first.filter(op="async_write")["value"].to_list() == [completion(full, phase) for phase in (1, 2, 3)]


def test_a_tensor_copy_reads_the_rows_of_its_box(dump):
    stored = dump("hopper/tensor_load")
    reads, base = stored.lanes.filter(op="async_read"), stored.program.regions.filter(name="buffer1")["base"][0]
    assert reads.select(pl.col("addr") - base, "size").rows() == [((32 * row + 16) * 4, 64) for row in (2, 3, 4, 5)]


def test_a_block_reads_the_other_of_its_cluster(dump):
    loads = dump("hopper/cluster_swap").lanes.filter(op="load", space=Space.CLUSTER)
    assert set(loads.select("block", pl.col("addr") // (1 << 32)).rows()) == {(0, 1), (1, 0), (2, 1), (3, 0)}


def test_a_graphs_branches_are_not_ordered_with_each_other(dump):
    launches = dump("host/chains").program.launches
    threads = launches["block_threads"].to_list()
    edges = {
        (threads[before], threads[at]) for at, after in launches.select("launch", "after").rows() for before in after
    }
    assert edges == {(1, 2), (2, 3), (9, 10), (10, 11)}


def test_only_a_copy_that_could_race_is_stored(dump):
    assert dump("host/bad_copy").program.launches["kind"].to_list() == [LaunchKind.COPY, LaunchKind.KERNEL]
    assert dump("host/copy").program.launches["kind"].to_list() == [LaunchKind.KERNEL]


def test_each_process_of_a_job_has_its_tensors_by_name_and_its_kernel_by_line(dump):
    stored = dump("tensors")
    stores = stored.lanes.filter(op="store")
    assert stores.group_by("process", "symbol_name").len().sort("process").rows() == [
        (0, "weights", 256),
        (1, "weights", 256),
    ]
    assert set(stored.lanes.filter(op="load")["symbol_name"]) == {"weights", "steps"}
    assert stores["site_name"].str.starts_with("tensors.py:7 vectorized_elementwise_kernel+").all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "wheres"),
    [
        ("host/event", ("cells", "buffer1")),
        ("tensors", ("weights", "buffer1", "tensors.py:7", "vectorized_elementwise_kernel+0x800")),
    ],
)
def test_a_policy_takes_the_new_names_and_the_old(fixtures, tmp_path, case, wheres):
    trace = tracekit.ingest(fixtures / "cuda" / case, tmp_path / "trace")
    _, *runs = tracekit.replay(trace, [f"nt-stores@{where}" for where in wheres], check=False, jobs=1)
    assert len(runs) == len(wheres)
    assert not [caveat for run in runs for caveat in run.caveats if "changes no" in caveat]


def test_each_warp_of_a_multiply_has_its_tile_once(dump):
    batches = dump("hopper/multiply").program.batches()
    assert sum(int((events.cycles >> TILE_SHIFT).sum()) for events in batches) == 4


@pytest.mark.parametrize(("case", "in_graph"), [("graph", True), ("event", False)])
def test_a_launch_says_whether_it_is_in_a_graph(dump, case, in_graph):
    assert dump(f"host/{case}").program.launches["in_graph"].any() == in_graph


def test_the_transfers_and_changes_of_queue_between_two_launches_are_counted():
    steps = [("memset", 1), ("launch", 1), ("memset", 1), ("copy", 1), ("launch", 1), ("launch", 1)]
    calls = [Call(event=event, queue=queue) for event, queue in steps]
    calls += [Call(event="mark", queue=1, marker=7), Call(event="queue waits", queue=2, marker=7)]
    calls.append(Call(event="launch", queue=2))
    launches, transfers = (
        {call for call in calls if call.event in kinds} for kinds in (["launch"], ["memset", "copy"])
    )
    assert list(HostOrder(calls).commands_ahead(launches, transfers).values()) == [0, 2, 0, 1]
