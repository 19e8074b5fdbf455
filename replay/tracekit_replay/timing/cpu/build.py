"""The engine's starting state, for one program on one machine, and room for its tables to grow."""

import numpy as np
import polars as pl

from tracekit_replay.compiled.records import One, Records
from tracekit_replay.machines.lowering.lower import fence_steps, lower
from tracekit_replay.machines.lowering.steps import Access, Step
from tracekit_replay.machines.machine import Machine
from tracekit_replay.machines.values import MAX_MISS_SLOTS, MAX_WRITE_BUFFERS
from tracekit_replay.schedule.state import Schedule
from tracekit_replay.schedule.survey import actions_of
from tracekit_replay.timing.cpu import state
from tracekit_replay.timing.cpu.atomics import move_successes
from tracekit_replay.timing.cpu.directory import forget_uncached, move_lines
from tracekit_replay.timing.cpu.fences import FENCING_STEPS
from tracekit_replay.timing.cpu.orders import ONE_WAY
from tracekit_replay.timing.cpu.state import NEVER, QUEUES, Core, Cpu, CpuRequest, CpuSpec
from tracekit_replay.timing.requests import ACCESS, AFTER, BEFORE, first_of, has_access, request_records
from tracekit_replay.timing.tallies import Timeline, new_sharing_table
from tracekit_schemas.events import Array
from tracekit_schemas.meanings import READS, TAKES_LOCK, TRIES_TO_WRITE, UPDATES, WRITES, is_op
from tracekit_schemas.program import Program
from tracekit_schemas.vocabulary import Blind, Form, Op, Order, Role, Scope, Spin

_DETAILED_SHARING_ROWS = 200_000
_MAX_CACHE_LINES, _MAX_TAGS = 1 << 26, 1 << 29
_FIRST_CAPACITY, _MAX_CAPACITY = 1 << 10, 1 << 17


def threads_of(program: Program) -> Array:
    """For each stream, numbered from 0 as they appear. A thread's tasks have streams of their own."""
    if len(program.streams) <= 1:
        return np.zeros(1, np.int64)
    first = program.streams.select(pl.col("stream").min().over("process", "thread").rank("dense") - 1)
    return first.to_series().to_numpy().astype(np.int64)


def new_cpu(program: Program, machine: Machine, *, by_clock: bool) -> Cpu:
    """Thread n is on core n mod `cores` until `share_duties`. Only the cores that are used get a number."""
    spec, thread = machine.record(CpuSpec), threads_of(program)
    threads = int(thread.max()) + 1
    requests, used = _requests(program, machine, by_clock), np.arange(min(threads, spec.cores))
    spec.line_shift, spec.used_cores, spec.by_clock = int(spec.line).bit_length() - 1, len(used), by_clock
    spec.tracked = len(used) > 1 or (requests["kind"] == state.FLUSH).any()
    spec.chained = Blind.DEPENDENCIES not in program.blind
    spec.sleeps = by_clock and (requests["takes_lock"] & (requests["spin"] == Spin.SLEEP)).any()
    spec.stores_in_order = not fence_steps(machine, Order.RELEASE, Scope.SYSTEM)
    for name in ("l2", "l3", "core_read", "core_writeback", "core_streaming", "l3_dram", "dram"):
        setattr(spec, f"{name}_line_ns", spec.line / machine.number(f"{name}_bandwidth"))
    l3s = -(-spec.cores // spec.cores_per_l3)
    group = used // spec.cores_per_l3 if machine.text("placement") == "compact" else used % l3s
    cores = Core.array(len(used), number=used, group=group, loads_due=NEVER, stores_due=NEVER, runner=state.NOBODY)
    return Cpu(
        spec=spec,
        progress=state.Progress.one(weight=1, paused=state.NOBODY, next_capacity=_FIRST_CAPACITY),
        requests=requests,
        threads=state.CpuThread.array(
            len(thread), core=thread % spec.cores, host=np.unique(thread, return_index=True)[1][thread]
        ),
        cores=cores,
        tags=_lay_out_caches(machine, cores),
        queues=state.MissQueue.array(len(cores) * QUEUES),
        misses=state.Miss.array(len(cores) * QUEUES * MAX_MISS_SLOTS),
        buffers=state.WriteBuffer.array(len(cores) * MAX_WRITE_BUFFERS),
        l3_free=np.zeros(group.max() + 1),
        words=state.UpdatedWord.array(state.WORD_SLOTS),
        timeline=Timeline.one(width=1),
        sharing=new_sharing_table(_DETAILED_SHARING_ROWS if len(cores) > 1 else 0, len(requests)),
        lines=state.DirectoryEntry.array(1),
        successes=state.CasSuccesses.array(1),
        contended=state.ContendedLine.array(1),
        copies=state.Copy.array(1),
        writes=state.LineWrite.array(1),
    )


def share_duties(cpu: Cpu, scheduler: Schedule) -> None:
    """The engine finds a core for each thread that another starts, and makes the attempts at its locks."""
    threads, takes = cpu.threads, cpu.requests["takes_lock"]
    threads["core"][scheduler.cursors["unborn"] & cpu.spec.by_clock] = state.NOBODY
    seated = (threads["host"] == np.arange(len(threads))) & (threads["core"] >= 0) & ~scheduler.cursors["ended"]
    cpu.cores["residents"] = np.bincount(threads["core"][seated], minlength=len(cpu.cores))
    scheduler.actions["may_wait"][takes] = False
    scheduler.actions["spins"] = takes & (cpu.requests["spin"] != Spin.SLEEP)


def with_capacity(cpu: Cpu) -> Cpu:
    """Compiled code cannot allocate. A unit of capacity pays for one line of one access, and a row of each table."""
    progress = cpu.progress
    if progress.capacity > 0:
        return cpu
    progress.capacity, progress.next_capacity = progress.next_capacity, min(2 * progress.next_capacity, _MAX_CAPACITY)
    room, lines, successes = progress.capacity + cpu.spec.used_cores + 4, cpu.lines, cpu.successes
    if 2 * (progress.successes + room) > len(successes) and (cpu.requests["is_cas"] | cpu.requests["loops"]).any():
        successes = _hash_table(state.CasSuccesses, progress.successes + room)
        if progress.successes:
            move_successes(cpu.successes, successes)
    if not cpu.spec.tracked:
        return cpu._replace(successes=successes)
    if not progress.lines:
        lines = _hash_table(state.DirectoryEntry, room)
    elif 4 * (progress.lines + room) > 3 * len(lines):
        forget_uncached(cpu)
        lines = _hash_table(state.DirectoryEntry, progress.lines + room)
        move_lines(cpu.lines, lines)
    return cpu._replace(
        lines=lines,
        successes=successes,
        contended=_with_room(state.ContendedLine, cpu.contended, progress.contended, room),
        copies=_with_room(state.Copy, cpu.copies, progress.copies, room),
        writes=_with_room(state.LineWrite, cpu.writes, progress.writes, room),
    )


def _hash_table(record: type[One], entries: int) -> Records[One]:
    return record.array(1 << int(2 * entries).bit_length())


def _with_room(record: type[One], table: Records[One], last: int, room: int) -> Records[One]:
    if len(table) >= last + room:
        return table
    longer = record.array(2 * (last + room))
    longer[: last + 1] = table[: last + 1]
    return longer


def _lay_out_caches(machine: Machine, cores: Records[Core]) -> Array:
    """Give each core's caches their place in the array of tags, which is returned."""
    line, first = machine.integer("line"), 0
    for level, owner in (("l1", cores["number"]), ("l2", cores["number"]), ("l3", cores["group"])):
        size, ways, caches = machine.integer(f"{level}_size"), machine.integer(f"{level}_ways"), cores[level]
        sets, rest = divmod(size, ways * line)
        machine.require(size <= _MAX_CACHE_LINES * line, f"{level}_size is at most {_MAX_CACHE_LINES:,} lines")
        machine.require(
            rest == 0,
            f"{level}_size is {size:,} bytes, which is not a whole number of sets of {ways} ways of {line} bytes: "
            f"change {level}_size or {level}_ways",
        )
        caches["first"], caches["sets"], caches["ways"] = first + owner * sets * ways, sets, ways
        caches["set_mask"] = -1 if sets & (sets - 1) else sets - 1
        first += (int(owner.max()) + 1) * sets * ways
    machine.require(first <= _MAX_TAGS, f"its caches hold {first:,} lines, and the limit is {_MAX_TAGS:,}")
    # Sets start on the host's own cache lines.
    tags = np.zeros(first + 8, np.int64)
    return tags[-tags.ctypes.data // 8 % 8 :][:first]


def _requests(program: Program, machine: Machine, by_clock: bool) -> Records[CpuRequest]:
    locked, synchronises = has_access(Access.LOCKED), pl.lit(pl.Series(actions_of(program.requests) != 0))
    is_assumed = pl.col("form") == int(Form.ASSUMED)
    kinds = {
        state.NO_ACCESS: is_assumed,
        state.UPDATE: UPDATES | locked,
        state.STREAMING_STORE: TRIES_TO_WRITE & has_access(Access.STREAMING),
        state.STORE: TRIES_TO_WRITE,
        state.SPIN: is_op(Op.WAIT),
        state.LOAD: READS,
        state.PREFETCH: is_op(Op.PREFETCH),
        state.FLUSH: is_op(Op.FLUSH),
    }
    kind, size = first_of(kinds), pl.when(is_assumed).then(0).otherwise("size").cast(pl.Int64)
    # An update cannot wait in the store buffer, so the core waits for what the update is ordered after.
    drains = locked | (UPDATES & has_access(Access.RELEASE)) | is_op(Op.BARRIER, Op.SPAWN, Op.JOIN, Op.DRAIN)
    before, after = (BEFORE & FENCING_STEPS) | pl.when(drains).then(int(Step.DRAIN)).otherwise(0), AFTER & FENCING_STEPS
    orders = ACCESS & ONE_WAY
    is_plain = kind.is_in([state.LOAD, state.STORE]) & ((before | after | orders) == 0) & ~synchronises
    return request_records(
        CpuRequest,
        program,
        lower(program, machine),
        fast_size=pl.when(is_plain).then(size).otherwise(NEVER),
        issue_ns=pl.when(size > 0).then(machine.number("access_ns")).otherwise(0.0),
        writes=TRIES_TO_WRITE,
        reads=READS,
        spin=pl.col("spin"),
        takes_lock=TAKES_LOCK & (kind == state.UPDATE) & (pl.col("spin") != int(Spin.UNKNOWN)) & by_clock,
        frees_lock=WRITES & pl.col("role").is_in([int(Role.UNLOCK), int(Role.UNLOCK_SHARED)]),
        spawns=is_op(Op.SPAWN),
        fails=is_op(Op.CAS) & ~WRITES,
        is_cas=is_op(Op.CAS),
        loops=has_access(Access.LOOP),
        reloads=has_access(Access.RELOADS),
        locked=locked,
        synchronises=synchronises,
        contends=is_op(Op.WAIT) | TAKES_LOCK,
        number=pl.int_range(pl.len()),
        statement=pl.lit(_statements(program) if len(program.streams) > 1 else 0),
        kind=kind,
        size=size,
        before=before,
        after=after,
        orders=orders,
    )


def _statements(program: Program) -> pl.Series:
    """Each is numbered by its first request. A request with no line or no variable is one by itself."""
    lines = program.sites.select("site", "file", "line")
    placed = program.requests.join(lines, on="site", how="left", maintain_order="left").with_row_index()
    is_known = pl.col("line").is_not_null() & pl.col("symbol").is_not_null()
    first = pl.col("index").min().over("file", "line", "symbol")
    return placed.select(pl.when(is_known).then(first).otherwise("index")).to_series()
