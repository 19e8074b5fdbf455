"""The compiled loop: one turn of the earliest warp at a time."""

from tracekit_replay.compiled.decorators import compiled, inlined, internal
from tracekit_replay.compiled.integers import signed
from tracekit_replay.compiled.pointers import by_reference, unwrapped
from tracekit_replay.schedule.cursor import fetch
from tracekit_replay.schedule.loop import pick, postpone, retire
from tracekit_replay.schedule.state import Cursor, Schedule
from tracekit_replay.timing.gpu.fences import begin_launch
from tracekit_replay.timing.gpu.ledger import note_barrier, settle_until, turn_to
from tracekit_replay.timing.gpu.lookahead import look_ahead
from tracekit_replay.timing.gpu.memory_side import place_of
from tracekit_replay.timing.gpu.state import DONE, ISSUE, LEAD_UP, UNBORN, BlockAccount, Gpu, Ledger
from tracekit_replay.timing.gpu.transaction import occupy
from tracekit_replay.timing.gpu.warp import begin_warp, end_warp, execute, lead_up


@compiled
def advance(schedule: Schedule, gpu: Gpu, budget: int) -> bool:
    """Run about `budget` turns and lines. False once no warp can run."""
    return _run(unwrapped(by_reference(schedule)), unwrapped(by_reference(gpu)), budget)


@compiled
def close_books(ledger: Ledger, time_ns: float) -> None:
    settle_until(ledger, time_ns)
    ledger.books.launch_ns += time_ns - ledger.books.settled


@internal
def _run(schedule: Schedule, gpu: Gpu, budget: int) -> bool:
    ledger, control, rows = gpu.ledger, schedule.control[0], schedule.rows
    while budget > 0:
        stream = pick(schedule)
        if stream < 0:
            return False
        cursor, warp = schedule.cursors[stream], gpu.warps[stream]
        account, block = gpu.blocks[cursor.block], schedule.blocks[cursor.block]
        look_ahead(schedule, gpu)
        _begin_turn(gpu, cursor, stream)
        turn_to(ledger, warp, account, cursor.clock, control.ready + 1, not control.recorded)
        note_barrier(ledger, account, block.arrived, block.live)
        clock = visible = cursor.clock
        if warp.phase == UNBORN:
            begin_warp(gpu, warp)
            launched, warps = schedule.launches[cursor.launch].start, block.end_member - block.first_member
            clock, warp.phase = _start_block(gpu, account, launched, warps), LEAD_UP
        elif warp.phase != LEAD_UP:
            clock, visible = execute(gpu, warp, rows, cursor)
        budget -= 1 + gpu.pools.keys
        if warp.phase == DONE:
            warp.phase = LEAD_UP
            ends, at_barrier = cursor.span == cursor.left, gpu.requests[rows[cursor.at].request].is_barrier
            if ends:
                clock = end_warp(gpu, warp, clock)
                if gpu.spec.ends_after_stores:
                    clock = max(clock, warp.stores_done)
            ledger.books.horizon = max(ledger.books.horizon, clock, visible)
            retire(schedule, stream, clock, visible)
            note_barrier(ledger, account, block.arrived, block.live)
            if ends or at_barrier:
                continue
            fetch(schedule, stream)
        # The lead-up touches no cache or queue, so it needs no turn of its own.
        if warp.phase == LEAD_UP:
            clock, warp.phase = lead_up(gpu, warp, rows[cursor.at], cursor.span, clock), ISSUE
        postpone(schedule, stream, clock)
    return True


@inlined
def _begin_turn(gpu: Gpu, cursor: Cursor, stream: int) -> None:
    txn = gpu.txn
    txn.now, txn.stream, txn.device, txn.repeat, gpu.pools.keys = cursor.clock, stream, cursor.device, 1, 0
    txn.launch_row = len(gpu.requests) + cursor.launch
    txn.unit, txn.l2, txn.side = place_of(gpu.spec, signed(cursor.device), signed(cursor.unit))


@internal
def _start_block(gpu: Gpu, account: BlockAccount, launched: float, warps: int) -> float:
    """A device starts one block at a time, and sets them up side by side. Returns when this one's warps can go."""
    spec, txn = gpu.spec, gpu.txn
    if account.start == 0:
        if launched > gpu.ledger.books.settled:
            settle_until(gpu.ledger, launched)
        begin_launch(gpu, launched)
        turn = occupy(txn, gpu.devices[txn.device].dispatch, max(spec.block_ns, warps * spec.warp_ns))
        account.start = txn.now + turn + spec.block_setup_ns
    return max(txn.now, account.start)
