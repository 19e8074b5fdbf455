"""The compiled pass from one file's entries to rows. Atomics and their retries are found by editing the last rows."""

from typing import Any

import numpy as np

from tracekit.importers.drmemtrace import entries as entry
from tracekit.importers.drmemtrace.instructions import Kind
from tracekit_replay.jit import compiled, inlined, step
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Form, Op

OPEN_ROWS = 4  # a load, a failed CAS, another load and another CAS can still become one row
_LOOP_SLOTS = 61

# The last six fields are all that a request depends on besides the pc, and are read as one word.
ROW = np.dtype(
    [
        *((name, np.uint64) for name in ("time", "thread", "process", "pc", "addr")),
        *((name, np.uint32) for name in ("work", "attempts")),
        ("op", np.uint8),
        ("failed", np.uint8),
        ("form", np.uint8),
        ("meaning", np.uint8),
        ("load_meaning", np.uint16),  # of the first half of an exclusive pair
        ("size", np.uint16),
    ]
)
STATE = np.dtype(
    [
        *((name, np.uint64) for name in ("time", "thread", "process", "pc", "next_pc")),
        ("loops", np.uint64, _LOOP_SLOTS),  # a small cache of the CAS instructions that have been seen to retry
        ("loop_forms", np.int64, _LOOP_SLOTS),
        *((name, np.int64) for name in ("rows", "work", "meaning", "phase", "in_atomic", "cas_sets_flags")),
        *((name, np.int64) for name in ("folded", "unknown_outcomes", "ignored")),
    ]
)

_SETTLED, _AFTER_ATTEMPT, _AFTER_BRANCH = range(3)
_LOAD, _STORE, _ATOMIC, _CAS = int(Op.LOAD), int(Op.STORE), int(Op.ATOMIC), int(Op.CAS)
_PREFETCH, _FLUSH, _FENCE, _STORE_FENCE = int(Op.PREFETCH), int(Op.FLUSH), int(Op.FENCE), int(Op.STORE_FENCE)
_LOOP, _RELOADING_LOOP = int(Form.LOOP), int(Form.RELOADING_LOOP)
_MOST_WORK = (1 << 32) - 1


@compiled
def decode(entries: Array, meanings: Array, kinds: Array, states: Array, rows: Array) -> None:
    """Append to `rows`. An instruction entry's meaning is in `meanings`, and the Kind of that in `kinds`."""
    state = states[0]
    for index in range(len(entries)):
        what, size, value = entries[index].type, entries[index].size, entries[index].value
        if entry.IS_INSTRUCTION[what]:
            if state.phase != _SETTLED:
                _follow_outcome(state, rows, kinds[state.meaning], kinds[meanings[index]], value)
            state.pc, state.next_pc, state.meaning = value, value + np.uint64(size), meanings[index]
            state.work += 1
            state.in_atomic = False
            if kinds[state.meaning] == Kind.FENCE or kinds[state.meaning] == Kind.STORE_FENCE:
                _append(state, rows, _FENCE if kinds[state.meaning] == Kind.FENCE else _STORE_FENCE, np.uint64(0), 0)
        elif what <= entry.WRITE and size:
            _access(state, rows, kinds, _LOAD if what == entry.READ else _STORE, value, size)
        elif entry.IS_DATA_PREFETCH[what] or what == entry.FLUSH:
            _append(state, rows, _FLUSH if what == entry.FLUSH else _PREFETCH, value, 1)
        elif what == entry.MARKER and size == entry.TIME_MARKER:
            state.time = max(state.time, value)
        elif what == entry.THREAD:
            if value != state.thread:
                state.thread, state.phase = value, _SETTLED
        elif what == entry.PROCESS:
            state.process = value & np.uint64(0xFFFFFFFF)
        elif what == entry.BUNDLE:
            state.work += size
        elif not entry.IS_BOOKKEEPING[what]:
            state.ignored += 1


@inlined
def _append(state: Any, rows: Array, op: int, addr: Any, size: int) -> None:
    row = rows[state.rows]
    row.time, row.thread, row.process, row.pc, row.addr = state.time, state.thread, state.process, state.pc, addr
    row.work, row.attempts = min(max(state.work - 1, 0), _MOST_WORK), 0
    row.op, row.failed, row.form, row.meaning, row.load_meaning, row.size = op, 0, 0, state.meaning, 0, size
    state.rows += 1
    state.work, state.phase = 0, _SETTLED


@inlined
def _access(state: Any, rows: Array, kinds: Array, op: int, addr: Any, size: int) -> None:
    kind = kinds[state.meaning]
    if kind == Kind.ATOMIC or kind == Kind.CAS:
        # Its read and its write are one row.
        if not state.in_atomic:
            _append(state, rows, _CAS if kind == Kind.CAS else _ATOMIC, addr, size)
            state.in_atomic = True
            if kind == Kind.CAS:
                state.unknown_outcomes += 1
                state.phase = _AFTER_ATTEMPT if state.cas_sets_flags else _SETTLED
    elif (
        kind == Kind.STORE_EXCLUSIVE
        and _is_load(state, rows, state.rows - 1, addr)
        and kinds[rows[state.rows - 1].meaning] == Kind.LOAD_EXCLUSIVE
    ):
        pair = rows[state.rows - 1]
        pair.op, pair.load_meaning, pair.meaning = _ATOMIC, pair.meaning, state.meaning
        state.work, state.phase = state.work - 1, _AFTER_ATTEMPT
    else:
        _append(state, rows, op, addr, size)


@step
def _follow_outcome(state: Any, rows: Array, previous: int, kind: int, pc: Any) -> None:
    """The instruction after an attempt may branch on its outcome, and the one after that shows which way."""
    if state.phase == _AFTER_ATTEMPT:
        branches = kind == Kind.BRANCH_IF_FAILED or kind == Kind.BRANCH_IF_SUCCEEDED
        state.phase = _AFTER_BRANCH if branches else _SETTLED
        return
    state.phase = _SETTLED
    failed = (pc != state.next_pc) == (previous == Kind.BRANCH_IF_FAILED)
    if rows[state.rows - 1].op == _CAS:
        state.unknown_outcomes -= 1
        rows[state.rows - 1].failed = failed
        _fold(state, rows)
    elif failed:
        rows[state.rows - 1].op, rows[state.rows - 1].failed = _CAS, True  # an exclusive pair that lost its line


@step
def _fold(state: Any, rows: Array) -> None:
    """A load, then attempts at its address until one succeeds, is one update. A lock's CAS has no such load."""
    last = state.rows - 1
    pc, addr = rows[last].pc, rows[last].addr
    slot = pc % np.uint64(_LOOP_SLOTS)
    reloaded = _is_load(state, rows, last - 1, addr)
    before = last - 2 if reloaded else last - 1
    if _is_load(state, rows, before - 1, addr) and rows[before].failed and rows[before].pc == pc:
        if rows[before].addr != addr:
            return
        rows[before].failed = rows[last].failed
        rows[before].attempts += 1
        state.folded += last - before
        state.loops[slot], state.loop_forms[slot] = pc, _RELOADING_LOOP if reloaded else _LOOP
        last = before
    if not rows[last].failed and state.loops[slot] == pc and _is_load(state, rows, last - 1, addr):
        work = min(np.int64(rows[last - 1].work) + rows[last].work, _MOST_WORK)
        rows[last - 1] = rows[last]
        last -= 1
        update = rows[last]
        update.op, update.form, update.work = _ATOMIC, state.loop_forms[slot], work
        update.attempts += 1
        state.folded += 1
    state.rows = last + 1


@inlined
def _is_load(state: Any, rows: Array, row: int, addr: Any) -> Any:
    return row >= 0 and rows[row].op == _LOAD and rows[row].addr == addr and rows[row].thread == state.thread
