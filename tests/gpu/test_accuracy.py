"""A quick guard on the figures of `make accuracy`. Expected values are the H100's."""

import dataclasses
from functools import cache, partial

import numpy as np
import polars as pl
import pytest

import tracekit
from benchmarks.h100.compare import cases_of, measured, modelled
from benchmarks.h100.programs import executions, program_of, returns
from tracekit_replay.gpu.engine import simulate_gpu
from tracekit_replay.machine import load_machine
from tracekit_replay.policies.apply import apply_policy

CASES, H100 = cases_of("reference"), measured("reference")
QUICK = [
    *("copy.16B", "read-stride.4B", "write-stride.32B", "gather.32KiB", "l2-pollution.default"),
    *("warp-put.unroll1", "warp-put.unroll8", "prefetch.none", "prefetch.distance4", "histogram.256bins"),
    *("team-atomics.native", "team-atomics.native-seq_cst-system"),
    *("fence-latency.none", "fence-latency.block", "fence-latency.device", "fence-latency.system"),
]


@cache
def model(name, policy=None):
    program, machine = program_of(CASES[name]), load_machine("h100")
    baseline = partial(simulate_gpu, program, machine)
    return modelled(
        simulate_gpu(apply_policy(policy, program, machine, baseline).program, machine) if policy else baseline()
    )


def test_the_quick_cases_meet_the_targets():
    errors = {name: abs(model(name).time_us / H100[name].time_us - 1) for name in QUICK}
    assert max(errors.values()) <= 0.35, errors
    assert np.mean(list(errors.values())) <= 0.10, errors
    for name in ("copy.16B", "read-stride.4B", "write-stride.32B", "gather.32KiB"):
        assert model(name).l1_sectors == H100[name].l1_sectors
        assert model(name).l1_hit_rate == pytest.approx(H100[name].l1_hit_rate, abs=0.01)
        assert model(name).dram_read_bytes == pytest.approx(H100[name].dram_read_bytes, rel=0.1)
    # One test, so that parallel workers do not each replay the baselines.
    assert model("l2-pollution.default").time_us / model("l2-pollution.default", "nt-stores").time_us == pytest.approx(
        H100["l2-pollution.default"].time_us / H100["l2-pollution.streaming"].time_us, abs=0.08
    )
    assert model("copy.16B", "nt-stores").time_us == pytest.approx(model("copy.16B").time_us, rel=0.03)


def generic_table(case):
    parts = []
    for turn, (number, threads, addresses) in enumerate(executions(case)):
        step, warp = case.steps[number], threads // 32
        lanes = {"block": threads // case.grid[1], "warp": threads % case.grid[1] // 32, "lane": threads % 32}
        constants = {"op": step.op.replace("casloop", "atomic"), "size": step.size or 4, "order": step.order}
        constants |= {
            "scope": step.scope,
            "hint": step.hint,
            "returns": returns(step),
            "site": f"{case.group}:{number}",
        }
        parts.append(pl.DataFrame({"instr": (turn << 20) + warp, "addr": addresses, **lanes, **constants}))
    return pl.concat(parts)


@pytest.mark.parametrize(
    ("name", "policy"),
    [
        ("acquire-drops-l1.acquire-device", ()),
        ("store-fence.seq_cst-system", ()),
        ("team-atomics.cas", ("cas-atomics",)),
    ],
)
def test_a_generic_table_gives_what_the_benchmarks_own_trace_does(name, policy, tmp_path):
    case = dataclasses.replace(CASES[name], grid=(6, 64), iterations=5)
    generic_table(case).write_parquet(tmp_path / "table.parquet")
    tracekit.ingest(tmp_path / "table.parquet", tmp_path / "trace")
    run = tracekit.replay(tmp_path / "trace", policy, ["h100"], check=False, jobs=1)[-1]
    direct = simulate_gpu(program_of(case), load_machine("h100"))
    assert (run.time_ns, run.counters) == (direct.time_ns, direct.counters)
