"""Replaying a program on a GPU, and reading the effects from the engine's final state."""

from dataclasses import replace
from functools import partial

import numpy as np

from tracekit_replay.compiled.records import plain
from tracekit_replay.machines.machine import Machine
from tracekit_replay.passes.processes import with_processes_apart
from tracekit_replay.passes.repeats import CannotReuseError
from tracekit_replay.passes.repeats.likeness import MOST_WARPS_AT_ONCE, likeness_of
from tracekit_replay.passes.transfers import transfers_of
from tracekit_replay.timing.effects import cost_table, effect_tables, launch_table, sharing_table, timeline_table
from tracekit_replay.timing.gpu.cas_loops import LAST_ATTEMPT, WIN_COLUMNS
from tracekit_replay.timing.gpu.reuse import replay_with_reuse, worth_reusing
from tracekit_replay.timing.gpu.session import Session
from tracekit_replay.timing.gpu.state import CAS, Gpu
from tracekit_replay.timing.gpu.totals import Totals
from tracekit_schemas.events import Array
from tracekit_schemas.program import Program
from tracekit_schemas.results import Effects
from tracekit_schemas.vocabulary import Counter

_NEAR_ITS_LIMIT = 0.6


@with_processes_apart
def simulate_gpu(program: Program, machine: Machine, schedule: str = "clock", *, reuse: bool = True) -> Effects:
    """With `reuse`, launches that repeat are replayed only until their effects have settled."""
    session = _replayed(program, machine, schedule, reuse, None)
    if machine.text("start") == "warm":
        session = _replayed(program, machine, schedule, reuse, session.gpu)
    effects, caveats = _effects(session.gpu, session.totals), tuple(session.caveats)
    native = machine.integer("warp_size")
    for width in sorted(set(program.launches["warp_size"].filter(~transfers_of(program))) - {native}):
        caveats += (
            f"The trace has warps of {width} lanes and {machine.name} has {native}. They are replayed as recorded.",
        )
    kernels = np.flatnonzero(~transfers_of(program))
    if len(kernels) and kernels[-1] - kernels[0] >= len(kernels):
        caveats += ("The host's copies and memsets between kernels move their data in no time here, past the caches.",)
    if reused := np.count_nonzero(session.totals.reused[kernels]):
        caveats += (
            f"{reused:,} of the {len(kernels):,} launches reuse the settled effects of equal ones before them. "
            "`replay --no-reuse` replays them all.",
        )
    return replace(effects, caveats=caveats)


def _replayed(program: Program, machine: Machine, schedule: str, reuse: bool, warmed: Gpu | None) -> Session:
    new_session = partial(Session, program, machine, schedule, warmed)
    session = new_session()
    likeness = likeness_of(program) if reuse else None
    stretches = worth_reusing(likeness, schedule) if likeness else []
    if likeness and (stretches or len(program.streams) > MOST_WARPS_AT_ONCE):
        try:
            replay_with_reuse(program, likeness, stretches, session)
        except CannotReuseError:
            session = new_session()
        else:
            return session
    session.replay(program)
    return session


def _effects(gpu: Gpu, totals: Totals) -> Effects:
    totals.close(gpu)
    time_ns, sums = totals.time_ns, totals.sums
    launch_ns = float(sums["launch_ns"])
    tables = effect_tables(
        sums["counts"],
        costs=cost_table(sums["shares"], sums["delays"], launch_ns),
        launches=launch_table(totals.spans[:, 0], totals.spans[:, 1], totals.by_launch),
        locks=totals.locks,
        cas_histogram=_cas_histogram(gpu, sums["wins"], sums["counts"]),
        sharing=sharing_table(gpu.sharing, gpu.spec.line_shift),
        timeline=timeline_table(totals.timeline, totals.timeline.width, time_ns),
    )
    return Effects(time_ns, _bottleneck(gpu, time_ns - launch_ns, launch_ns), tables)


def _cas_histogram(gpu: Gpu, wins: Array, counts: Array) -> dict[str, Array]:
    wins = wins.reshape(-1, WIN_COLUMNS)[1:, : LAST_ATTEMPT + 1].cumsum(axis=1)
    loop, attempt = np.nonzero(wins)
    won = counts[:, Counter.CAS_ATTEMPTS] - counts[:, Counter.CAS_RETRIES]
    single = np.flatnonzero((gpu.requests["kind"] == CAS) & (won > 0))
    return {
        "request": np.append(np.flatnonzero(gpu.requests["loop"])[loop], single),
        "attempt": np.append(attempt, np.ones_like(single)),
        "successes": np.append(wins[loop, attempt], won[single]),
    }


def _bottleneck(gpu: Gpu, running_ns: float, launch_ns: float) -> str:
    if launch_ns >= running_ns:
        return "launch"
    queues = {
        # First, to win a tie with the slice that does them.
        "atomic": [one["queue"][one["atomic_busy"] * 2 > one["queue"]["busy"]] for one in (gpu.slices, gpu.channels)],
        "issue": [gpu.units["issue"], gpu.units["specials"], gpu.units["tiles"], gpu.units["barriers"]],
        "l1": [gpu.units["l1"]],
        "l2": [gpu.slices["queue"], gpu.units["port_in"], gpu.units["port_out"]],
        "l3": [gpu.channels["queue"]],
        "dram": [gpu.buses["queue"]],
        "link": [plain(gpu.links)],
        "flush": [gpu.l2s["flushes"]],
        "fence": [gpu.devices["device_fences"], gpu.devices["system_fences"]],
        "launch": [gpu.devices["dispatch"]],
    }
    queues["l3" if gpu.spec.mall_size else "dram"].append(gpu.l2s["fabric"])
    loads = {name: max(part["busy"].max(initial=0) for part in parts) for name, parts in queues.items()}
    busiest = max(loads, key=loads.__getitem__)
    return busiest if loads[busiest] >= _NEAR_ITS_LIMIT * running_ns else "latency"
