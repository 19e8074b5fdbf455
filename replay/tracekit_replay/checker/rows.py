"""The compiled loop: each row in source order, a lane at a time."""

from typing import Any

import numpy as np

from tracekit_replay.bits import lowest_bit
from tracekit_replay.checker.caches import invalidate, settle
from tracekit_replay.checker.clocks import FOREVER
from tracekit_replay.checker.contested import (
    CONTESTED,
    LINE_BITS,
    LINES,
    PAGE_BITS,
    SIGNALLED,
    address_of,
    interval_of,
    page_of,
    space_of,
)
from tracekit_replay.checker.history import touch
from tracekit_replay.checker.meanings import DRAINED
from tracekit_replay.checker.meetings import ALL_LANES, arrive, end_stream, meet, prepare
from tracekit_replay.checker.signals import end_flags, fence, use_flag
from tracekit_replay.checker.state import (
    CELL,
    CELL_BITS,
    CELLS,
    FLAGS,
    HISTORY,
    OUT_OF_ROOM,
    State,
    drop_entry,
    log,
)
from tracekit_replay.checker.table import add, find, remove, wide
from tracekit_replay.jit import compiled, inlined, step
from tracekit_replay.reference import by_reference
from tracekit_replay.schedule.loop import pick, retire
from tracekit_replay.schedule.state import Schedule
from tracekit_schemas.vocabulary import Op

_FENCE, _BARRIER, _WARP_BARRIER, _DRAIN = int(Op.FENCE), int(Op.BARRIER), int(Op.WARP_BARRIER), int(Op.DRAIN)
_SPAWN, _JOIN, _ALLOCATE = int(Op.SPAWN), int(Op.JOIN), int(Op.ALLOCATE)


@compiled
def advance(schedule: Schedule, state: State, work: int) -> bool:
    """False once no stream can run."""
    return _advance(by_reference(schedule), by_reference(state), work)


@step
def _advance(schedule: Schedule, state: State, work: int) -> bool:
    control, forest = state.control[0], state.clocks.forest[0]
    until = control.serial + forest.effort // 8 + work
    while control.serial + forest.effort // 8 < until and not control.stop:
        stream = pick(schedule)
        if stream < 0:
            return False
        cursor = schedule.cursors[stream]
        for index in range(cursor.at, cursor.at + cursor.span):
            _run(state, stream, schedule.rows[index])
        if cursor.span == cursor.left:
            launch = schedule.launches[cursor.launch]
            _end(state, stream, launch.first_successor < launch.end_successor)
        retire(schedule, stream, 0.0, 0.0)
    return True


@inlined
def _run(state: State, stream: int, row: Any) -> None:
    control, meaning, warp = state.control[0], state.meanings[row.request], state.warps[stream]
    place = state.layout.streams[stream]
    own_sheets = meaning.synchronises or meaning.observes
    if warp.sheet == 0 or warp.meeting or (own_sheets and warp.stride == 0):
        prepare(state, stream, own_sheets)
    control.stream, control.request, control.block, control.first = stream, row.request, place.block, place.first
    control.time, control.serial = warp.time + 1, control.serial + 1
    lanes = wide(row.mask) if state.layout.span > 1 else 1
    if meaning.synchronises:
        _synchronise(state, meaning, row, lanes)
    if meaning.accesses:
        _access(state, meaning, row, lanes, space_of(place, meaning))
    elif meaning.op == _ALLOCATE:
        _forget(state, space_of(place, meaning), wide(row.addr), wide(min(row.value, np.uint64(1 << 62))))
    if control.machine and (meaning.drains_after or meaning.invalidates_l1):
        for lane in range(1 if control.lockstep else control.width):
            if control.lockstep or lanes >> lane & 1:
                if meaning.drains_after:
                    settle(state, warp.sheet + lane, DRAINED, control.time, False)
                invalidate(state.sheets, warp.sheet + lane, meaning)


@step
def _synchronise(state: State, meaning: Any, row: Any, lanes: int) -> None:
    """All that a row does ahead of any access of its own."""
    control = state.control[0]
    stream, warp = control.stream, state.warps[control.stream]
    if warp.time >= FOREVER - 8:
        control.stop = OUT_OF_ROOM
        return
    warp.time += 2
    control.time = warp.time
    if control.machine and meaning.settles:
        for lane in range(1 if control.lockstep else control.width):
            if control.lockstep or meaning.op == _DRAIN or lanes >> lane & 1:
                settle(state, warp.sheet + lane, wide(meaning.settles), control.time - 1, meaning.cumulative)
    if meaning.accesses:
        return
    log(state, ALL_LANES if meaning.op == _BARRIER else lanes, 0)
    if meaning.op == _FENCE:
        for lane in range(control.width):
            if lanes >> lane & 1:
                fence(state, meaning, warp.sheet + lane)
    elif meaning.op == _BARRIER:
        arrive(state, wide(row.addr), wide(row.value))
    elif meaning.op == _WARP_BARRIER:
        meet(state, stream, stream, lanes)
    elif meaning.op == _SPAWN:
        meet(state, stream, wide(row.value), ALL_LANES)
    elif meaning.op == _JOIN:
        meet(state, wide(row.value), stream, ALL_LANES)


@inlined
def _access(state: State, meaning: Any, row: Any, lanes: int, space: int) -> None:
    control, warp = state.control[0], state.warps[state.control[0].stream]
    page, page_key, lines = 0, -1, 0
    while lanes:
        lane = lowest_bit(np.uint64(lanes))
        lanes &= lanes - 1
        control.lane, control.serial = lane, control.serial + 1
        control.addr = at = address_of(row.addr, row.stride, row.mask, lane)
        control.sheet = warp.sheet + lane * warp.stride
        control.unit = warp.sheet if control.lockstep else control.sheet
        rest = meaning.size
        while rest:
            if page_of(at) != page_key:
                page_key = page_of(at)
                page, lines = _shared_page(state, space, page_key) if meaning.shared else _page(state, space, page_key)
            kept = lines >> ((at >> LINE_BITS) & (LINES - 1)) & (CONTESTED | SIGNALLED)
            grain = CELL if kept else 1 << LINE_BITS
            offset = at & (grain - 1)
            length = min(rest, grain - offset)
            if kept:
                cell, touched = page * CELLS + ((at >> CELL_BITS) & (CELLS - 1)), ((1 << length) - 1) << offset
                if kept & SIGNALLED and at == control.addr and (meaning.signals or meaning.observes):
                    use_flag(state, meaning, space, cell, offset, wide(row.value))
                elif kept & SIGNALLED and meaning.writes and state.heads[cell, FLAGS]:
                    end_flags(state, cell, touched)
                if kept & CONTESTED:
                    touch(state, meaning, cell, control.addr - (at - offset), touched)
            at, rest = at + length, rest - length


@inlined
def _page(state: State, space: int, key: int) -> tuple[int, int]:
    """A page, and which of its lines the first pass kept."""
    page = find(state.pages, space, key)
    return page, state.pages.slots[page].count


@step
def _shared_page(state: State, space: int, key: int) -> tuple[int, int]:
    """The same for shared memory, whose pages last only as long as their block."""
    control = state.control[0]
    block, interval = state.blocks[control.block], state.warps[control.stream].barriers
    lines = _page(state, interval_of(state.layout.streams[control.stream], wide(interval)), key)[1]
    lines = SIGNALLED * SIGNALLED - 1 if block.irregular else lines
    page = find(state.pages, space, key)
    if lines and page == 0:
        page = add(state.pages, space, key)
        state.pages.slots[page].item, block.pages = block.pages, page
    return page, lines


@step
def _end(state: State, stream: int, awaited: bool) -> None:
    end_stream(state, stream, awaited)
    block = state.blocks[state.layout.streams[stream].block]
    block.live -= 1
    while block.live == 0 and block.pages:
        page = wide(block.pages)
        block.pages = state.pages.slots[page].item
        _clear(state, page, 0, 1 << PAGE_BITS)
        remove(state.pages, page)


@step
def _forget(state: State, space: int, addr: int, size: int) -> None:
    """Bytes begin a new life. It visits their pages, or all pages if those are fewer."""
    pages, first = state.pages, page_of(addr)
    count = ((addr & ((1 << PAGE_BITS) - 1)) + size + (1 << PAGE_BITS) - 1) >> PAGE_BITS
    for number in range(min(count, pages.pool[0].used)):
        page = find(pages, space, first + number) if count <= pages.pool[0].used else number + 1
        slot = pages.slots[page]
        if page and slot.space == space and 0 <= slot.key - first < count:
            start = addr - (slot.key << PAGE_BITS)
            _clear(state, page, max(start, 0), min(start + size, 1 << PAGE_BITS))


@step
def _clear(state: State, page: int, low: int, high: int) -> None:
    """Drop the history and the flags of a page's bytes from `low` up to `high`."""
    while low < high:
        offset = low & (CELL - 1)
        length = min(high - low, CELL - offset)
        cell, touched = page * CELLS + (low >> CELL_BITS), ((1 << length) - 1) << offset
        if state.heads[cell, FLAGS]:
            end_flags(state, cell, touched)
        before, index = 0, wide(state.heads[cell, HISTORY])
        while index:
            entry = state.entries[index]
            following = wide(entry.next)
            entry.bytes &= ~touched
            if entry.bytes:
                before = index
            else:
                drop_entry(state, cell, HISTORY, before, index)
            index = following
        low += length
