"""Times of recorded programs: that there is one answer, and that it is the one worked out on paper for zen3."""

from contextlib import nullcontext
from ctypes.util import find_library
from itertools import combinations, count

import polars as pl
import pytest

import tracekit
from tests.recorders.cpu.programs import COMPILERS, build_text, counts, needs_compiler, on_one_core, rows, using
from tracekit_schemas.vocabulary import Flag, Form, Spin

pytestmark = [needs_compiler, pytest.mark.parametrize("compiler", COMPILERS)]


@pytest.fixture
def record(built, compiler, tmp_path):
    numbers = count()

    def once(name, *arguments, options=(), one_core=False, **choices):
        command = [built(f"times/{name}.c", *options, compiler=compiler), *arguments]
        with on_one_core() if one_core else nullcontext():
            return tracekit.record(command, tmp_path / f"trace{next(numbers)}", **choices).trace

    return once


def baseline(trace):
    return tracekit.replay(trace, machines=["zen3"], check=False)[0]


def spread(times):
    return max(times) / min(times)


def test_a_ring_takes_the_same_time_however_it_was_interleaved(record):
    traces = [record("spsc_schedule", "1000000", one_core=one_core) for one_core in (False, True)]
    traces += [record("spsc_schedule", "1"), record("spsc_schedule", "1000000", seed=1)]
    times = [baseline(trace).time_ns for trace in traces]
    assert spread(times[:3]) < 1.1
    assert spread(times) < 1.2  # another seed is another execution, and the manual says how far that can move the time
    assert tracekit.check(traces[0]).runs[0].verdict == "safe"


def test_one_seed_gives_one_trace_and_jobs_are_shared_as_on_many_cores(record):
    def order(**choices):
        return rows(record("pool", **choices)).filter(pl.col("data").str.starts_with("done"))["stream"]

    first = order()
    assert first[:1400].to_list() == order(one_core=True)[:1400].to_list() != order(seed=1)[:1400].to_list()
    assert spread(first.value_counts()["count"]) < 1.25
    assert first.n_unique() == 3


@pytest.mark.slow
def test_threads_that_sleep_on_a_condition_get_one_answer_too(record):
    times = [baseline(record("pool", "queued", one_core=one_core)).time_ns for one_core in (False, True) * 2]
    # A virtual machine that stalls for 20 ms can cost a thread its turn, so one recording may differ.
    assert min(map(spread, combinations(times, 3))) < 1.1


@pytest.mark.slow
def test_polling_under_a_lock_gives_way_and_a_team_has_the_machines_size(record, compiler, monkeypatch):
    if compiler == "clang" and not find_library("omp"):
        pytest.skip("needs LLVM's OpenMP runtime")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    traces = [rows(record("locked_poll", options=("-fopenmp",), one_core=one_core)) for one_core in (False, True)]
    # Each of the 400 hand-overs needs one look that succeeds, and it takes a few more to see that a loop only reads.
    assert min(len(trace.filter(data="turn", op="load")) for trace in traces) < 400 * 10
    assert len({len(trace.filter(data="members", op="store")) for trace in traces}) == 1


def test_a_chain_of_multiplications_takes_its_cycles_and_leaves_little_to_gain(record):
    trace = record("compute_bound", options=("-fno-unroll-loops",))  # clang would make one step of eight
    run, padded = tracekit.replay(trace, ["pad@done"], machines=["zen3"], check=False)
    assert 4e6 < run.time_ns < 5e6
    assert padded.speedup < 1.3
    # A multiplication and an addition each time, and at most a move, two counts, a comparison and a jump.
    assert 2 <= rows(trace)["work"].sum() / (2 * 10000 * 400) <= 7.1


@pytest.mark.slow
def test_a_pointer_chase_misses_one_line_after_another(record):
    assert baseline(record("pointer_chase", marked=True)).time_ns == pytest.approx(200_000 * 151, rel=0.05)


@pytest.mark.slow
def test_traces_cut_at_one_cap_do_not_pass_for_a_gain(record, cli):
    lean, fat = (record("capped_diff", extra, max_events=10000) for extra in ("0", "40"))
    assert cli("diff", lean, fat, "--fail-over", "5").status != 0


def test_sharing_that_depends_on_the_stack_has_one_answer_and_says_so(record, monkeypatch):
    runs = [baseline(record("stack_luck"))]
    monkeypatch.setenv("MOVES_THE_STACK", "x" * 16)
    runs += [baseline(record("stack_luck")), baseline(record("stack_luck", seed=2))]
    assert spread([run.time_ns for run in runs[:2]]) < 1.01 < 5 < spread([run.time_ns for run in runs[1:]])
    for run in runs:
        (note,) = [each for each in run.caveats if "where the stack falls" in each]
        assert "tally.in and tally.out" in note and "2 of 4 runs" in note
        assert ("do not" in note) == (run.counters["false_sharing_hits"] < 10)


def test_a_shard_for_each_cpu_is_shared_by_no_two_threads(record):
    run = baseline(record("per_cpu_shards", "cpu"))
    assert run.counters["true_sharing_hits"] < 7  # a thread that has ended leaves its shard to the next
    assert run.time_ns == pytest.approx(4000 * 2.91, rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(("options", "round_ns"), [((), 2.71), (("-DMFENCE",), 20.6)])
def test_a_fence_is_the_instruction_that_the_compiler_emits(record, options, round_ns):
    assert baseline(record("seq_cst_fence", options=options)).time_ns == pytest.approx(20000 * round_ns, rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("update", ["nand", "or", "loop"])
def test_an_update_that_x86_lacks_is_a_cas_loop(record, update):
    assert baseline(record("hidden_cas", update)).counters["cas_attempts"] >= 4 * 4000


@pytest.mark.slow
def test_three_ways_of_spinning_differ(record):
    traces = [record("spinlock_test_before_exchange", options=(f"-DMODE={mode}",)) for mode in range(3)]
    ways = [set(rows(trace).filter(data="busy", op="atomic")["spin"]) for trace in traces]
    assert ways == [{Spin.UPDATE}, {Spin.PAUSE}, {Spin.BACK_OFF}]
    times = [baseline(trace).time_ns for trace in traces]
    assert times[2] == min(times)
    assert all(spread(pair) > 1.05 for pair in combinations(times, 2))


ADDRESSES = r"""
struct node { struct node *next; long key; } nodes[2] = {{&nodes[1], 1}, {&nodes[0], 0}};
long keys[100], table[4], direct[100];
struct node *head = nodes;
_Alignas(4096) volatile char fresh[3][4096];
__attribute__((noinline)) long key_of(struct node *node) { return node->key; }
int main(int count, char **arguments) {
    long sum = 0;
    struct node *at = head;
    for (int n = 0; n < 99 + count; n++) {
        sum += ((volatile long *)table)[((volatile long *)keys)[n] & 3];
        sum += ((volatile long *)direct)[n];
        sum += key_of(at = at->next);
    }
    for (int n = 0; n < 6; n++) fresh[n / 2][n] = 1;
    return sum < 0;
}
"""


@pytest.mark.parametrize("level", ["-O2", pytest.param("-O0", marks=pytest.mark.slow)])
def test_each_access_names_the_load_that_gave_its_address(compiler, tmp_path, level):
    with using(compiler):
        table = rows(tracekit.record([build_text(ADDRESSES, tmp_path, level)], tmp_path / "trace").trace)
    loads = table.filter(op="load").with_row_index()
    source = pl.when(pl.col("depends") > 0).then(pl.col("data").gather((pl.col("index") - pl.col("depends")).cast(int)))
    found = counts(loads.with_columns(source=source), "data", "source")
    assert {pair for pair, times in found.items() if times >= 99} == {
        ("keys[]", None),
        ("table[]", "keys[]"),
        ("direct[]", None),
        ("nodes[].next", "nodes[].next"),
        ("nodes[].key", "nodes[].next"),
    }
    faults = table.filter(pl.col("data").str.starts_with("fresh"))["flags"]
    assert [bool(flags & Flag.FAULTS) for flags in faults] == [True, False] * 3


SEARCH = r"""
#include <stdatomic.h>
atomic_long levels[8];
int main(int count, char **arguments) {
    long level = 8 - count;
    levels[0] = 1;
    while (!atomic_load(&levels[level])) level--;
    return level;
}
"""


def test_a_search_that_acquires_is_no_wait(compiler, tmp_path):
    with using(compiler):
        program = build_text(SEARCH, tmp_path)
    loads = rows(tracekit.record([program], tmp_path / "trace").trace).filter(data="levels[]", op="load")
    assert loads["form"].to_list() == [Form.NATIVE] * 8


TURNS = r"""
#include <pthread.h>
volatile long turn;
static void *play(void *me) {
    for (int n = 0; n < 100; n++) {
        while (turn != (long)me) continue;
        turn = !me;
    }
    return 0;
}
int main(void) {
    pthread_t other;
    pthread_create(&other, 0, play, (void *)1);
    play(0);
    pthread_join(other, 0);
}
"""


def test_a_spin_that_is_not_folded_soon_gives_way(compiler, tmp_path):
    with using(compiler):
        trace = tracekit.record([build_text(TURNS, tmp_path)], tmp_path / "trace").trace
    made = counts(rows(trace).filter(data="turn"), "op")
    assert made["store"] == 200
    assert made.get("load", 0) < 200 * 1000


VECTORS = r"""
_Alignas(64) float gains[1024], levels[1024], sparse[2048];
_Alignas(64) struct { int first[1023], last; } counts;
__attribute__((noinline)) void fill(int *to, int count) { for (int n = 0; n < count; n++) to[n] = n; }
int main(int count, char **arguments) {
    for (int n = 0; n < 1024; n++) levels[n] += 2 * gains[n];
    for (int n = 0; n < 1024; n++) ((volatile float *)sparse)[2 * n] = n;
    fill(counts.first, 1022 + count);
    __asm__ volatile("" :: "r"(gains), "r"(levels) : "memory");
}
"""


@pytest.mark.parametrize(
    ("options", "size"), [(("-O3",), 16), (("-O3", "-fno-tree-vectorize", "-fno-tree-slp-vectorize"), 4)]
)
def test_a_vectorised_loop_has_the_accesses_of_the_ordinary_build(compiler, tmp_path, options, size):
    with using(compiler):
        table = rows(tracekit.record([build_text(VECTORS, tmp_path, *options)], tmp_path / "trace").trace)
    assert counts(table.filter(data="levels[]"), "op", "size") == {
        ("load", size): 4096 // size,
        ("store", size): 4096 // size,
    }
    assert counts(table.filter(data="sparse[]"), "size") == {4: 1024}
    assert table.filter(pl.col("data").str.starts_with("counts"))["size"].sum() == 4 * 1023
    # An addition or two, a count, a comparison and a jump for each vector, and moves of the addresses.
    assert table.filter(pl.col("data").is_in(["gains[]", "levels[]"]))["work"].sum() < 10 * 4096 // size


CHAINS = r"""
volatile long rounds = 1000, steps, result;
int main(int count, char **arguments) {
    long value = count, total = 0, inner = steps = STEPS;
    for (long round = rounds; round; round--) {
        if (AFRESH) value = round;
        for (long step = inner; step; step--) value = value * value * value;
        total += value;
    }
    result = total;
}
"""


@pytest.mark.slow
@pytest.mark.parametrize(("afresh", "steps", "least", "most"), [(0, 4, 0.9, 1.2), (1, 4, 0, 0.5), (1, 400, 0.9, 1.2)])
def test_short_chains_that_start_afresh_overlap(compiler, tmp_path, afresh, steps, least, most):
    """Two multiplications of three cycles each. A core holds several rounds of 4 steps, and not one of 400."""
    with using(compiler):
        program = build_text(CHAINS, tmp_path, f"-DAFRESH={afresh}", f"-DSTEPS={steps}", "-fno-unroll-loops")
    cycles = rows(tracekit.record([program], tmp_path / "trace").trace)["cycles"].sum()
    assert least < cycles / (1000 * steps * 6) < most


FIRST_AT_THE_LOCK = r"""
#include <pthread.h>
pthread_mutex_t lock;
pthread_barrier_t start;
int late;
static void *run(void *is_second) {
    pthread_barrier_wait(&start);
    pthread_mutex_lock(&lock);
    if (!is_second) late = 1;
    pthread_mutex_unlock(&lock);
    if (is_second) late = 2;
    return 0;
}
int main(void) {
    pthread_t other;
    pthread_barrier_init(&start, 0, 2);
    pthread_create(&other, 0, run, &other);
    run(0);
    return pthread_join(other, 0);
}
"""


@pytest.mark.slow
def test_seeds_change_who_is_first_after_a_barrier(compiler, tmp_path):
    """It races if the second thread is first at the lock. Nothing rules that out, so the other order is not safe."""
    with using(compiler):
        program = build_text(FIRST_AT_THE_LOCK, tmp_path)
    traces = [tracekit.record([program], tmp_path / f"trace{seed}", seed=seed).trace for seed in range(1, 11)]
    assert {tracekit.check(trace).runs[0].verdict for trace in traces} == {"unproven", "race"}


REGIONS = r"""
double cells[64];
int main(void) {
    for (int step = 0; step < 100; step++)
#pragma omp parallel for num_threads(2)
        for (int n = 0; n < 64; n++) cells[n] += n;
}
"""


def test_a_parallel_region_wakes_no_sleeping_thread(compiler, tmp_path):
    """By default both runtimes spin between regions, so each costs a few transfers and not a waking of 17 us."""
    if compiler == "clang" and not find_library("omp"):
        pytest.skip("needs LLVM's OpenMP runtime")
    with using(compiler):
        program = build_text(REGIONS, tmp_path, "-fopenmp")
    assert baseline(tracekit.record([program], tmp_path / "trace").trace).time_ns < 100 * 1000


TASKS = r"""
int done[200];
int main(void) {
#pragma omp parallel num_threads(3)
#pragma omp single
    for (int n = 0; n < 200; n++)
#pragma omp task
        for (int step = 0; step < n % 7; step++) ((volatile int *)done)[n]++;
}
"""


@pytest.mark.slow
def test_a_task_costs_its_making_and_takes_one_time(compiler, tmp_path):
    if compiler == "clang" and not find_library("omp"):
        pytest.skip("needs LLVM's OpenMP runtime")
    with using(compiler):
        program = build_text(TASKS, tmp_path, "-fopenmp")
    times = [baseline(tracekit.record([program], tmp_path / f"trace{each}").trace).time_ns for each in range(5)]
    assert min(times) > 200 * 600 * 0.11
    assert min(map(spread, combinations(times, 3))) < 1.1  # a busy machine may hold a thread up
