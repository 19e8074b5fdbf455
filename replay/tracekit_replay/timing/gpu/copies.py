"""Asynchronous copies. Their lines take the same ways as those of loads and stores, while the warp goes on.

Groups are counted by warp, as its scoreboard does. A wait at an mbarrier is the scheduler's.
"""

from tracekit_replay.compiled.bits import count_bits
from tracekit_replay.compiled.decorators import inlined, internal
from tracekit_replay.compiled.integers import signed, unsigned
from tracekit_replay.compiled.records import Records
from tracekit_replay.schedule.packing import Row
from tracekit_replay.schedule.state import Cursor
from tracekit_replay.timing.gpu.coalesce import BANKS, coalesce, conflict_cycles
from tracekit_replay.timing.gpu.l1 import send_lines
from tracekit_replay.timing.gpu.ledger import charge, charge_unseen
from tracekit_replay.timing.gpu.state import AGENTS, LOAD, RECENT_GROUPS, Copies, Gpu, Warp
from tracekit_replay.timing.gpu.transaction import slot_of
from tracekit_schemas.vocabulary import Agent, Cause, Op, Space


@internal
def run_for_agent(gpu: Gpu, warp: Warp, rows: Records[Row], cursor: Cursor) -> tuple[float, float]:
    """Half of a copy, a commit or a wait. Returns when the warp goes on, and when others see the result."""
    now, row = gpu.txn.now, rows[cursor.at]
    request = gpu.requests[row.request]
    copies = gpu.copies[gpu.txn.stream * AGENTS + request.agent - 1]
    if request.size:
        return _copy(gpu, warp, copies, rows, cursor)
    if request.op == Op.ASYNC_ARRIVE:
        return now, max(now, copies.done)
    if request.op == Op.ASYNC_COMMIT:
        place = copies.groups % RECENT_GROUPS
        copies.group_done[place], copies.group_read[place], copies.groups = copies.done, copies.read, copies.groups + 1
    elif row.value < unsigned(min(copies.groups, RECENT_GROUPS)):
        place = (copies.groups - 1 - signed(row.value)) % RECENT_GROUPS
        until = copies.group_read[place] if request.op == Op.ASYNC_WAIT_READ else copies.group_done[place]
        charge(gpu.ledger, warp, signed(copies.slot), until - now)
        return max(now, until), max(now, until)
    return now, now


@inlined
def _copy(gpu: Gpu, warp: Warp, copies: Copies, rows: Records[Row], cursor: Cursor) -> tuple[float, float]:
    """The writes are sent at once, and are taken to arrive as long after the reads' end as they take themselves."""
    spec, now, who = gpu.spec, gpu.txn.now, signed(rows[cursor.at].request)
    request, cycles = gpu.requests[who], 0
    coalesce(gpu, rows, cursor)
    if request.space == Space.SHARED and request.agent == Agent.COPY:
        cycles = conflict_cycles(gpu, rows, cursor)[0]
    elif request.space == Space.SHARED:
        for index in range(cursor.at, cursor.at + cursor.span):
            cycles += signed(count_bits(rows[index].mask)) * gpu.requests[rows[index].request].size
        cycles = -(-cycles // (4 * BANKS))
    entry, _, done, slot = send_lines(gpu, request.kind, who, cycles)
    clock = now
    if request.kind == LOAD:
        done += spec.bulk_copy_ns if request.agent == Agent.BULK else 0.0
        if not copies.reading:
            copies.source = 0.0
        copies.source, copies.read = max(copies.source, done), max(copies.read, done)
        if request.agent == Agent.COPY:
            clock += max(spec.access_ns, entry)
            charge(gpu.ledger, warp, slot_of(who, Cause.L1 if entry > spec.access_ns else Cause.ISSUE), clock - now)
    else:
        done = max(done, copies.source + (done - now - entry))
    copies.reading = request.kind == LOAD
    if done > copies.done:
        if rows[cursor.at].value:
            charge_unseen(gpu.ledger, slot, done - max(copies.done, now))
        if request.space != Space.SHARED or copies.done <= now:
            copies.slot = slot
        copies.done = done
    return clock, done
