"""Replaying a program on a CPU, and reading the effects from the engine's final state."""

from dataclasses import replace

import numpy as np

from tracekit_replay.compiled.records import plain
from tracekit_replay.machines.machine import Machine
from tracekit_replay.passes.processes import with_processes_apart
from tracekit_replay.passes.tables import matching
from tracekit_replay.progress import stage
from tracekit_replay.schedule import SCHEDULES
from tracekit_replay.schedule.lock_uses import lock_table
from tracekit_replay.schedule.run import run_to_end, with_schedule
from tracekit_replay.schedule.state import Capacity, Schedule
from tracekit_replay.timing.cpu.build import new_cpu, share_duties, threads_of, with_capacity
from tracekit_replay.timing.cpu.loop import advance, feed
from tracekit_replay.timing.cpu.state import DELAY, NEVER, PREFETCH, SHARE, Cpu
from tracekit_replay.timing.effects import cost_table, effect_tables, launch_table, sharing_table, timeline_table
from tracekit_schemas.errors import unknown_name
from tracekit_schemas.events import Array, make_events
from tracekit_schemas.meanings import IS_LOCK, is_op
from tracekit_schemas.program import Program
from tracekit_schemas.results import Effects
from tracekit_schemas.vocabulary import Cause, Counter, Op

_NO_ROWS = make_events([], [])
_TIMELINE_BITS = 6  # it has at most 64 buckets
_NEAR_ITS_LIMIT = 0.7
_NOTICEABLE = 0.01
_BOTTLENECKS = {
    "issue": [Cause.ISSUE, Cause.BRANCH, Cause.SYSTEM],
    "coherence": [Cause.FALSE_SHARING, Cause.TRUE_SHARING, Cause.LINK],
    "atomic": [Cause.ATOMIC, Cause.CAS_RETRY],
    "fence": [Cause.FENCE, Cause.WRITEBACK, Cause.INVALIDATE],
    "l2": [Cause.L2],
    "latency": [Cause.L1, Cause.L3, Cause.DRAM, Cause.WAIT],
}


@with_processes_apart
def simulate_cpu(program: Program, machine: Machine, schedule: str) -> Effects:
    if schedule not in SCHEDULES:
        raise unknown_name("schedule", schedule, SCHEDULES)
    # Building it first refuses a bad machine before the trace is read.
    unused = [new_cpu(program, machine, by_clock=schedule == "clock")]
    if len(program.streams) <= 1 and not matching(program, is_op(Op.WAIT, Op.BARRIER, Op.JOIN) | IS_LOCK).any():
        return _effects(_run_alone(unused.pop(), program), 0.0)

    def attempt(scheduler: Schedule) -> Effects:
        cpu = unused.pop() if unused else new_cpu(program, machine, by_clock=schedule == "clock")
        share_duties(cpu, scheduler)
        effects = _effects(_run_scheduled(cpu, scheduler), scheduler.waited)
        if cpu.progress.crowded > _NOTICEABLE * effects.time_ns:
            threads, cores = int(threads_of(program).max()) + 1, machine.integer("cores")
            crowded = f"{threads:,} threads share {cores:,} cores, taking turns at no cost. Set `cores` for more."
            effects = replace(effects, caveats=(crowded,))
        return replace(effects, tables={**effects.tables, "locks": lock_table(scheduler)})

    effects, caveats = with_schedule(program, schedule, Capacity(), attempt)
    return replace(effects, caveats=caveats + effects.caveats)


def _run_alone(cpu: Cpu, program: Program) -> Cpu:
    with stage("replaying", program.rows) as report:
        for events in program.batches():
            at = 0
            while at < events.rows:
                cpu = with_capacity(cpu)
                start, at = at, feed(cpu, events, at, NEVER)
                report(at - start)
    feed(cpu, _NO_ROWS, 0, -1)
    return cpu


def _run_scheduled(cpu: Cpu, scheduler: Schedule) -> Cpu:
    def proceed() -> bool:
        nonlocal cpu
        cpu = with_capacity(cpu)
        return advance(scheduler, cpu)

    run_to_end(scheduler, "replaying", proceed)
    return cpu


def _effects(cpu: Cpu, waited: Array | float) -> Effects:
    spec, requests = cpu.spec, cpu.requests
    counts, shares, delays = requests["counts"], requests["spent"][:, :, SHARE].copy(), requests["spent"][:, :, DELAY]
    counts[requests["kind"] == PREFETCH, Counter.L1_MISSES : Counter.L3_MISSES + 1] = 0
    delays[:, Cause.WAIT] += waited
    # Threads that idle at a barrier or a join take no share of the run's time. Those at a lock or a flag do.
    shares[:, Cause.WAIT] += waited * requests["contends"] / len(cpu.threads)
    time_ns = float(cpu.cores["clock"].max())
    shares *= time_ns / (shares.sum() or 1.0)

    dram_lines = (counts[:, Counter.DRAM_READ_BYTES] + counts[:, Counter.DRAM_WRITE_BYTES]) / spec.line
    line_ns = max(spec.dram_line_ns, spec.l3_dram_line_ns / len(cpu.l3_free))
    if not spec.by_clock and (least := dram_lines.sum() * line_ns) > time_ns:
        # In the recorded order nothing queues for memory, so its bandwidth is a floor.
        shares[:, Cause.DRAM] += (least - time_ns) * dram_lines / dram_lines.sum()
        time_ns = float(least)
    line_ns = max(line_ns, min(spec.core_read_line_ns, spec.core_streaming_line_ns) / spec.used_cores)
    saturated = time_ns > 0 and dram_lines.sum() * line_ns >= _NEAR_ITS_LIMIT * time_ns
    by_cause = shares.sum(axis=0)
    busiest = max(_BOTTLENECKS, key=lambda name: by_cause[_BOTTLENECKS[name]].sum())

    successes = np.sort(plain(cpu.successes[cpu.successes["successes"] > 0]), order=["request", "attempt"])
    sharing = sharing_table(cpu.sharing, spec.line_shift)
    tables = effect_tables(
        counts,
        costs=cost_table(shares, delays),
        launches=launch_table(np.zeros(1), np.array([time_ns]), counts.sum(axis=0, keepdims=True)),
        cas_histogram={name: successes[name].copy() for name in ("request", "attempt", "successes")},
        sharing=sharing.sort("line", "request", "other_request", "offset", "other_offset", "is_false"),
        timeline=timeline_table(cpu.timeline, 2.0 ** max(int(time_ns).bit_length() - _TIMELINE_BITS, 0), time_ns),
    )
    return Effects(time_ns, "dram" if saturated else busiest, tables)
