"""The accesses to each 16-byte cell that a later one could still conflict with. The checkers see each such pair.

An entry goes once a later access stands in for it: one that comes after it and conflicts with all that it does.
Many entries of one request are merged into one, so a million readers cost each newcomer no more than a few do.
"""

from tracekit_replay.checkers import races, visibility
from tracekit_replay.checkers.clocks import join, learn_lanes
from tracekit_replay.checkers.layout import APART, LEVEL_AT, nearness
from tracekit_replay.checkers.meanings import Meaning
from tracekit_replay.checkers.pools import give_back, take
from tracekit_replay.checkers.state import Cell, Entry, State
from tracekit_replay.compiled.decorators import inlined, internal
from tracekit_replay.compiled.integers import signed

MOST_ALIKE = 6  # entries of a cell, before they are merged


@inlined
def touch(state: State, meaning: Meaning, cell: Cell, start: int, touched: int) -> None:
    """Check the access in hand against a cell, and enter it there. `touched` has a bit for each of its bytes."""
    now, entries = state.now, state.entries.items
    if cell.phase != now.phase:
        # All that earlier phases of launches did is ordered and flushed, so each is judged as if it were alone.
        forget_accesses(state, cell, -1)
        cell.phase = now.phase
    before, index, alike, entered = 0, signed(cell.history), 0, False
    while index:
        entry = entries[index]
        following = signed(entry.next)
        if entry.bytes & touched and entry.lanes:
            _compare_lanes(state, meaning, entry, start, touched)
        elif entry.bytes & touched:
            _compare_merged(state, meaning, entry, start, touched)
        if entry.bytes == 0:
            _drop(state, cell, before, index)
        else:
            before = index
            if entry.request == now.request and entry.lanes and (entry.start == start or not meaning.strong):
                alike += entry.bytes == touched
                if entry.first == now.maker and entry.times == now.made_at:
                    if entry.bytes == touched:
                        entry.lanes, entered = entry.lanes | (1 << now.lane), True
                    elif state.layout.span == 1:
                        entry.bytes, entered = entry.bytes | touched, True
        index = following
    if entered:
        return
    if alike >= MOST_ALIKE:
        _merge(state, meaning, cell, start, touched)
    index = take(state.entries)
    if index:
        entry = entries[index]
        entry.lanes, entry.request, entry.first, entry.times = 1 << now.lane, now.request, now.maker, now.made_at
        entry.start, entry.bytes, entry.next, cell.history = start, touched, cell.history, index


@inlined
def forget_accesses(state: State, cell: Cell, touched: int) -> None:
    before, index = 0, signed(cell.history)
    while index:
        entry = state.entries.items[index]
        entry.bytes, following = entry.bytes & ~touched, signed(entry.next)
        if entry.bytes:
            before = index
        else:
            _drop(state, cell, before, index)
        index = following


@inlined
def _compare_lanes(state: State, meaning: Meaning, entry: Entry, start: int, touched: int) -> None:
    now, other = state.now, state.meanings[entry.request]
    if meaning.is_copy and not (meaning.writes or other.writes):
        return
    others = entry.lanes & ~(1 << now.lane) if entry.first == now.first else entry.lanes
    near, matching = (
        nearness(state.layout, now.block, entry.first),
        races.matching_level(meaning, other, entry.start == start),
    )
    conflict = (meaning.writes or other.writes) and LEVEL_AT[near] > matching
    kept = races.check_lanes(state, entry, others, conflict)
    if conflict and not visibility.order_suffices(state, other, near):
        kept = others
    if conflict and kept:
        visibility.check_lanes(state, meaning, entry, kept, near)
    if meaning.is_copy:
        if conflict and meaning.plane and not other.is_copy:
            kept |= races.check_proxy(state, entry, kept)
        if not _replaces(meaning):
            return
    if (other.writes and not meaning.writes) or (meaning.accepted and not other.accepted):
        return
    # A strong access stands in only if whatever matches it would also match the entry.
    if meaning.strong and not (matching >= meaning.level and LEVEL_AT[near] <= state.settings.narrowest):
        return
    if kept == 0:
        entry.bytes &= ~touched
    elif (entry.bytes & ~touched) == 0:
        entry.lanes = kept


@internal
def _compare_merged(state: State, meaning: Meaning, entry: Entry, start: int, touched: int) -> None:
    other = state.meanings[entry.request]
    if not (meaning.writes or other.writes):
        return
    matching, stands_in = (
        races.matching_level(meaning, other, entry.start == start),
        meaning.writes and not meaning.strong and (other.accepted or not meaning.accepted),
    )
    is_ordered = True
    for near in range(APART + 1):
        conflict = LEVEL_AT[near] > matching
        if conflict and (races.check_merged(state, entry, near) or not visibility.order_suffices(state, other, near)):
            is_ordered = False
            visibility.check_merged(state, meaning, entry, near)
    if is_ordered and meaning.plane and not other.is_copy:
        is_ordered = races.check_proxy(state, entry, 0) == 0
    if stands_in and is_ordered and (_replaces(meaning) or not meaning.is_copy):
        entry.bytes &= ~touched


@inlined
def _replaces(copy: Meaning) -> bool:
    """A wait for a copy orders nothing that came before the copy, but for the accesses to what it overwrote."""
    return copy.writes and not copy.accumulates


@internal
def _merge(state: State, meaning: Meaning, cell: Cell, start: int, touched: int) -> None:
    """The entries that are like the access in hand become one, in the place of the first."""
    entries, request = state.entries.items, state.now.request
    before, index, merged, times = 0, signed(cell.history), 0, 0
    while index:
        entry = entries[index]
        following = signed(entry.next)
        alike = entry.request == request and entry.bytes == touched and (entry.start == start or not meaning.strong)
        if alike and entry.lanes:
            times = learn_lanes(state.clocks, times, entry.first, entry.lanes, entry.times)
        elif alike:
            times = join(state.clocks, times, entry.times)
        if alike and merged:
            _drop(state, cell, before, index)
        else:
            before, merged = index, index if alike else merged
        index = following
    entries[merged].lanes, entries[merged].times = 0, times


@inlined
def _drop(state: State, cell: Cell, before: int, index: int) -> None:
    if before:
        state.entries.items[before].next = state.entries.items[index].next
    else:
        cell.history = state.entries.items[index].next
    give_back(state.entries, index)
