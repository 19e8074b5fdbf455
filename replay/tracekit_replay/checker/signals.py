"""What passes from thread to thread through flags: releases and acquires (R3 to R6), and the machine's clocks.

A flag keeps what was released through it for each scope that the program uses. Short of the widest scope that is a
map with a clock for each block or device, since a narrow release reaches only its own.
"""

from typing import Any

from tracekit_replay.checker.caches import vouched
from tracekit_replay.checker.clocks import join, known, learn, replace_leaf
from tracekit_replay.checker.layout import nearness, scope_for
from tracekit_replay.checker.meanings import FLUSHED, ISSUED
from tracekit_replay.checker.state import (
    COLUMNS,
    FENCED,
    FENCED_AT,
    FLAGS,
    KNOWN,
    PENDING,
    RELEASED,
    RELEASED_BY_READERS,
    WRITE,
    WRITER,
    State,
    drop_entry,
    drop_sheets,
    log,
    new_entry,
    new_sheets,
)
from tracekit_replay.checker.table import find, wide
from tracekit_replay.jit import inlined, step
from tracekit_schemas.vocabulary import Op, Scope

_WAIT, _BLOCK = int(Op.WAIT), int(Scope.BLOCK)


@inlined
def fence(state: State, meaning: Any, sheet: int) -> None:
    sheets = state.sheets
    for scope in range((meaning.scope + 1) * meaning.acquires):
        sheets[sheet, KNOWN] = join(state.clocks, sheets[sheet, KNOWN], sheets[sheet, PENDING + scope])
        sheets[sheet, PENDING + scope] = 0
    for scope in range((meaning.scope + 1) * meaning.releases):
        sheets[sheet, FENCED + scope], sheets[sheet, FENCED_AT + scope] = sheets[sheet, KNOWN], state.control[0].time


@step
def use_flag(state: State, meaning: Any, space: int, cell: int, start: int, ordinal: int) -> None:
    """The access in hand reads a flag, writes it, or both. A wait names the write that it reads by `ordinal`."""
    control, names = state.control[0], state.names
    awaited = find(names, space, control.addr) if control.has_waits and meaning.strong else 0
    if meaning.op == _WAIT:
        mark = names.slots[find(names, -awaited, ordinal)]
        _read(state, meaning, wide(mark.item))
        mark.count -= 1
        if mark.count == 0 and mark.item:
            drop_sheets(control, state.sheets, wide(mark.item), 1)
            mark.item = 0
    else:
        flag = _flag_at(state, cell, start)
        if meaning.observes:
            _read(state, meaning, flag)
        if meaning.signals:
            flag = _write(state, meaning, flag, cell, start)
        ordinal = _count_write(state, awaited, flag) if awaited and meaning.signals else 0
    if meaning.strong:
        log(state, 1 << control.lane, ordinal)


@step
def end_flags(state: State, cell: int, touched: int) -> None:
    """Bytes are overwritten by something that is no flag, or begin a new life."""
    before, index = 0, wide(state.heads[cell, FLAGS])
    while index:
        entry = state.entries[index]
        following = wide(entry.next)
        if entry.bytes & touched:
            drop_sheets(state.control[0], state.sheets, wide(entry.time), 1)
            drop_entry(state, cell, FLAGS, before, index)
        else:
            before = index
        index = following


@inlined
def _flag_at(state: State, cell: int, start: int) -> int:
    index = state.heads[cell, FLAGS]
    while index and state.entries[index].start != start:
        index = state.entries[index].next
    return wide(state.entries[index].time) if index else 0


@inlined
def _matches(state: State, meaning: Any, flag: int) -> bool:
    write = state.meanings[state.sheets[flag, WRITE]]
    needed = scope_for(nearness(state.layout.ranges, state.control[0].block, wide(state.sheets[flag, WRITER])))
    return bool(
        write.strong and meaning.strong and write.size == meaning.size and needed <= min(write.scope, meaning.scope)
    )


@inlined
def _domain(state: State, scope: int) -> int:
    """The key of the access in hand in a flag's map for a scope."""
    control = state.control[0]
    return wide(state.layout.ranges[control.block, 0 if scope == _BLOCK else 2, 0])


@step
def _read(state: State, meaning: Any, flag: int) -> None:
    control, sheets, clocks = state.control[0], state.sheets, state.clocks
    if flag == 0:
        return
    for stage in range(ISSUED, (FLUSHED + 1) * control.machine):
        if sheets[flag, stage]:
            sheets[control.unit, stage] = join(clocks, sheets[control.unit, stage], sheets[flag, stage])
    for scope in range((meaning.scope + 1) * _matches(state, meaning, flag)):
        column = KNOWN if meaning.acquires else PENDING + scope
        # Readers may hold a lock together, so one that happens to follow another is not ordered after it.
        for source in range(1 if meaning.as_reader else 2):
            released = wide(sheets[flag, (RELEASED_BY_READERS if source else RELEASED) + scope])
            if scope < state.layout.widest:
                released = known(clocks, released, _domain(state, scope))
            sheets[control.sheet, column] = join(clocks, sheets[control.sheet, column], released)


@inlined
def _write(state: State, meaning: Any, flag: int, cell: int, start: int) -> int:
    """The flag's sheet afterwards, or 0 if it has nothing to pass on."""
    control, sheets, clocks = state.control[0], state.sheets, state.clocks
    publishes = meaning.strong and (meaning.releases or sheets[control.sheet, FENCED_AT] != 0)
    touched = ((1 << min(meaning.size, 16)) - 1) << start
    if not meaning.reads or flag == 0:
        end_flags(state, cell, touched)
        if not control.follows_flags or not (publishes or control.machine):
            return 0
        flag = _new_flag(state, cell, start, touched)
    elif not _matches(state, meaning, flag):
        for column in range(RELEASED, WRITER):
            sheets[flag, column] = 0
    sheets[flag, WRITER], sheets[flag, WRITE] = control.first, control.request
    for stage in range(ISSUED, (FLUSHED + 1) * control.machine):
        sheets[flag, stage] = join(clocks, sheets[flag, stage], vouched(state, control.unit, control.lane, stage))
    for scope in range((meaning.scope + 1) * publishes):
        if control.scopes >> scope & 1:
            _release(state, flag, scope, meaning)
    return flag


@inlined
def _release(state: State, flag: int, scope: int, meaning: Any) -> None:
    control, sheets, clocks = state.control[0], state.sheets, state.clocks
    itself, column = meaning.releases, (RELEASED_BY_READERS if meaning.as_reader else RELEASED) + scope
    clock = sheets[control.sheet, KNOWN if itself else FENCED + scope]
    time = control.time if itself else wide(sheets[control.sheet, FENCED_AT + scope])
    released = earlier = wide(sheets[flag, column])
    if scope < state.layout.widest:
        earlier = known(clocks, released, _domain(state, scope))
    clock = learn(clocks, join(clocks, earlier, clock), control.first + control.lane, time)
    if scope < state.layout.widest:
        clock = replace_leaf(clocks, released, _domain(state, scope), clock) if clock != earlier else released
    sheets[flag, column] = clock


@inlined
def _new_flag(state: State, cell: int, start: int, touched: int) -> int:
    index, flag = new_entry(state), new_sheets(state.control[0], state.sheets, 1)
    if index:
        entry = state.entries[index]
        entry.start, entry.bytes, entry.time, entry.next = start, touched, flag, state.heads[cell, FLAGS]
        state.heads[cell, FLAGS] = index
    return flag


@inlined
def _count_write(state: State, awaited: int, flag: int) -> int:
    """If some wait names this write, keep the flag as it is now until the last of them has read it."""
    names = state.names
    names.slots[awaited].count += 1
    ordinal = wide(names.slots[awaited].count)
    mark = names.slots[find(names, -awaited, ordinal)]
    if flag and mark.count > 0:
        mark.item = new_sheets(state.control[0], state.sheets, 1)
        for column in range(COLUMNS):
            state.sheets[mark.item, column] = state.sheets[flag, column]
    return ordinal
