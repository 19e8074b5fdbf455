"""The compiled loop: each row in source order, a lane at a time."""

from tracekit_replay.checkers.barriers import ALL_LANES, arrive, end_stream, pass_on, prepare, wait_for_launch
from tracekit_replay.checkers.caches import invalidate, settle
from tracekit_replay.checkers.clocks import FOREVER, copy_plane
from tracekit_replay.checkers.contested import (
    LINE,
    LINE_BITS,
    LINES,
    PAGE,
    extent_of,
    interval_of,
    offset_of,
    page_of,
    space_of,
    write_named,
)
from tracekit_replay.checkers.copies import begin_copy, end_channels, proxy_fence, use_groups
from tracekit_replay.checkers.flags import end_flags, fence, use_flag
from tracekit_replay.checkers.history import forget_accesses, touch
from tracekit_replay.checkers.meanings import DRAINED, ISSUED, Meaning
from tracekit_replay.checkers.phases import use_phases
from tracekit_replay.checkers.pools import add, find, give_back, unfile
from tracekit_replay.checkers.reordering.watch import is_watched, pass_fences, watch
from tracekit_replay.checkers.state import CELL, CELL_BITS, CELLS, State, log, own_lane
from tracekit_replay.checkers.visits import check_visits, note_end, visit
from tracekit_replay.compiled.bits import lowest_bit
from tracekit_replay.compiled.decorators import compiled, inlined, internal
from tracekit_replay.compiled.integers import signed, unsigned
from tracekit_replay.compiled.pointers import by_reference
from tracekit_replay.passes.lanes import lane_address
from tracekit_replay.schedule.loop import pick, retire
from tracekit_replay.schedule.packing import Row
from tracekit_replay.schedule.state import Schedule
from tracekit_schemas.vocabulary import Op

_ALL_LINES = (1 << LINES) - 1


@compiled
def advance(schedule: Schedule, state: State, work: int) -> bool:
    """False once no stream can run."""
    return _advance(by_reference(schedule), by_reference(state), work)


@internal
def _advance(schedule: Schedule, state: State, work: int) -> bool:
    now, walks = state.now, state.clocks.walks
    until = now.serial + walks.effort // 8 + work
    while now.serial + walks.effort // 8 < until and not (state.room.low or now.needs_machine):
        stream = pick(schedule)
        if stream < 0:
            return False
        cursor = schedule.cursors[stream]
        for index in range(cursor.at, cursor.at + cursor.span):
            _run(schedule, state, stream, schedule.rows[index])
        if cursor.span == cursor.left:
            launch = schedule.launches[cursor.launch]
            _end(state, stream, launch.first_successor < launch.end_successor)
        retire(schedule, stream, 0.0, 0.0)
    return True


@inlined
def _run(schedule: Schedule, state: State, stream: int, row: Row) -> None:
    now, meaning, warp = state.now, state.meanings[row.request], state.warps[stream]
    place, lockstep = state.layout.streams[stream], state.hardware.lockstep
    own_lanes = meaning.synchronises or meaning.observes
    if warp.lanes == 0 or warp.barrier or (own_lanes and not warp.own_lanes):
        prepare(state, stream, own_lanes)
    now.stream, now.request, now.block, now.first = stream, row.request, place.block, place.first
    now.time, now.serial, now.phase = warp.time + 1, now.serial + 1, place.phase
    lanes = signed(row.mask) if state.layout.span > 1 else 1
    watches = state.settings.watches and meaning.synchronises
    if watches:
        pass_fences(state, lanes, state.atoms[row.request].before)
    if meaning.synchronises:
        _synchronise(state, meaning, row, lanes)
    now.maker, now.made_at = now.first, now.time
    if meaning.is_copy:
        begin_copy(state, meaning, signed(row.value))
    if meaning.accesses:
        _access(state, meaning, row, lanes, space_of(place, meaning))
    elif meaning.op == Op.ALLOCATE:
        _forget(state, space_of(place, meaning), signed(row.addr), signed(min(row.value, unsigned(1 << 62))))
    if meaning.has_phase:
        use_phases(schedule, state, meaning, row)
    if watches:
        pass_fences(state, lanes, state.atoms[row.request].after)
    if state.settings.machine and warp.own_lanes and (meaning.drains_after or meaning.invalidates_l1):
        for lane in range(1 if lockstep else state.settings.width):
            if lockstep or (lanes >> lane) & 1:
                if meaning.drains_after:
                    settle(state, state.lanes.items[warp.lanes + lane], DRAINED, now.time, False)
                invalidate(state.lanes.items[warp.lanes + lane], meaning)


@internal
def _synchronise(state: State, meaning: Meaning, row: Row, lanes: int) -> None:
    """All that a row does ahead of any access of its own."""
    now, warp, lockstep = state.now, state.warps[state.now.stream], state.hardware.lockstep
    if warp.time >= FOREVER - 8:
        state.room.lost = state.room.low = True
        return
    warp.time = now.time = warp.time + 2
    if state.settings.machine and meaning.settles > ISSUED:
        for lane in range(1 if lockstep else state.settings.width):
            if lockstep or meaning.op == Op.DRAIN or (lanes >> lane) & 1:
                own = state.lanes.items[warp.lanes + lane]
                settle(state, own, signed(meaning.settles), now.time - 1, meaning.cumulative)
    if meaning.accesses or meaning.has_phase:
        return
    log(state, ALL_LANES if meaning.op == Op.BARRIER else lanes, 0)
    if meaning.op == Op.FENCE:
        for lane in range(state.settings.width):
            if (lanes >> lane) & 1:
                fence(state, meaning, state.lanes.items[warp.lanes + lane])
    elif meaning.op == Op.BARRIER or meaning.op == Op.BARRIER_ARRIVE:
        arrive(state, signed(row.addr), signed(row.value), meaning.op == Op.BARRIER)
    elif meaning.op == Op.ASYNC_COMMIT or meaning.op == Op.ASYNC_WAIT or meaning.op == Op.ASYNC_WAIT_READ:
        use_groups(
            state, meaning, lanes, -1 if meaning.op == Op.ASYNC_COMMIT else signed(min(row.value, unsigned(FOREVER)))
        )
    elif meaning.op == Op.PROXY_FENCE:
        proxy_fence(state, meaning, lanes)
    elif meaning.op == Op.LAUNCH_WAIT:
        wait_for_launch(state, lanes)
    elif meaning.op == Op.WARP_BARRIER:
        pass_on(state, now.stream, now.stream, lanes)
    elif meaning.op == Op.SPAWN:
        now.others += 1
        pass_on(state, now.stream, signed(row.value), ALL_LANES)
    elif meaning.op == Op.JOIN:
        now.others -= 1
        pass_on(state, signed(row.value), now.stream, ALL_LANES)


@inlined
def _access(state: State, meaning: Meaning, row: Row, lanes: int, space: int) -> None:
    now, warp = state.now, state.warps[state.now.stream]
    page, page_key, contested, signalled, linked = 0, -1, 0, 0, 0
    watched, base = is_watched(state), offset_of(state.layout.streams[now.stream], meaning)
    while lanes:
        now.lane, now.serial, lanes = lowest_bit(unsigned(lanes)), now.serial + 1, lanes & (lanes - 1)
        now.addr = signed(lane_address(row.addr, row.stride, row.mask, now.lane)) + base
        now.own = warp.lanes + now.lane if warp.own_lanes else warp.lanes
        now.unit = warp.lanes if state.hardware.lockstep else now.own
        if meaning.plane:
            now.fenced = copy_plane(state.clocks, signed(own_lane(state).known.ordered), signed(meaning.plane), 0)
        if meaning.remote and (meaning.is_copy or not meaning.has_phase):
            visit(state)
        at, rest = now.addr, extent_of(meaning, row.value)
        while rest:
            if page_of(at) != page_key:
                page_key = page_of(at)
                page, contested, signalled, linked = (
                    _shared_page(state, space, page_key) if meaning.shared else _page(state, space, page_key)
                )
            line = 1 << ((at >> LINE_BITS) & (LINES - 1))
            grain = CELL if (contested | signalled | (linked if watched else 0)) & line else LINE if page else PAGE
            offset = at & (grain - 1)
            length = min(rest, grain - offset)
            if grain == CELL:
                cell = state.cells[page * CELLS + ((at >> CELL_BITS) & (CELLS - 1))]
                touched = ((1 << length) - 1) << offset
                if watched and linked & line and at == now.addr:
                    watch(state, space, cell)
                if signalled & line and at == now.addr and (meaning.signals or meaning.observes):
                    use_flag(state, meaning, space, cell, offset, write_named(meaning, row.value, row.saw))
                elif signalled & line and meaning.writes and cell.flags:
                    end_flags(state, cell, touched)
                if contested & line:
                    touch(state, meaning, cell, now.addr - (at - offset), touched)
            at, rest = at + length, rest - length


@inlined
def _page(state: State, space: int, key: int) -> tuple[int, int, int, int]:
    """A page, and which of its lines the first pass found contested, signalled and linked."""
    index = find(state.pages, space, key)
    page = state.pages.items[index]
    return index, signed(page.contested), signed(page.signalled), signed(page.linked)


@internal
def _shared_page(state: State, space: int, key: int) -> tuple[int, int, int, int]:
    """The same for shared memory, whose pages last only as long as their cluster."""
    block, stream = state.blocks[state.layout.streams[state.now.stream].home], state.now.stream
    interval = interval_of(state.layout.streams[stream], state.warps[stream].barriers)
    _, contested, signalled, linked = _page(state, interval, key)
    if block.irregular:
        contested = signalled = linked = _ALL_LINES
    page = find(state.pages, space, key)
    if (contested or signalled or linked) and page == 0:
        page = add(state.pages, space, key)
        state.pages.items[page].next_of_block, block.pages = block.pages, page
    return page, contested, signalled, linked


@internal
def _end(state: State, stream: int, awaited: bool) -> None:
    if state.settings.has_visits:
        note_end(state, stream)
    end_stream(state, stream, awaited)
    end_channels(state, stream)
    home = signed(state.layout.streams[stream].home)
    block = state.blocks[home]
    block.live -= 1
    if block.live == 0 and state.settings.has_visits:
        check_visits(state, home)
    while block.live == 0 and block.pages:
        page, block.pages = signed(block.pages), state.pages.items[block.pages].next_of_block
        _clear(state, page, 0, PAGE)
        unfile(state.pages, page)
        give_back(state.pages, page)


@internal
def _forget(state: State, space: int, addr: int, size: int) -> None:
    """Bytes begin a new life. It visits their pages, or all pages if those are fewer."""
    first, count, kept = page_of(addr), page_of((addr & (PAGE - 1)) + size + PAGE - 1), state.pages.usage.end - 1
    for number in range(min(count, kept)):
        index = find(state.pages, space, first + number) if count <= kept else number + 1
        page = state.pages.items[index]
        if index and page.space == space and 0 <= page.key - first < count:
            start = addr - page.key * PAGE
            _clear(state, index, max(start, 0), min(start + size, PAGE))


@internal
def _clear(state: State, page: int, low: int, high: int) -> None:
    """Drop the history and the flags of a page's bytes from `low` up to `high`."""
    while low < high:
        offset = low & (CELL - 1)
        length = min(high - low, CELL - offset)
        cell, touched = state.cells[page * CELLS + (low >> CELL_BITS)], ((1 << length) - 1) << offset
        if cell.flags:
            end_flags(state, cell, touched)
        forget_accesses(state, cell, touched)
        if state.settings.watches and state.pages.items[page].linked:
            cell.lives += 1
        low += length
