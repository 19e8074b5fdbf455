"""The first pass, in any order: which lines could hold a race, which hold flags, and which writes are waited for.

It may keep a line that turns out harmless, and never drops one that is not.
"""

from typing import Any, NamedTuple

import numpy as np

from tracekit_replay.bits import count_bits, lowest_bit
from tracekit_replay.checker.layout import Layout, nearness, scope_for
from tracekit_replay.checker.table import SLOT, Table, add, new_table, wide
from tracekit_replay.jit import compiled, inlined
from tracekit_replay.lanes import lane_address
from tracekit_replay.program import Program
from tracekit_replay.progress import stage
from tracekit_schemas.events import Array, Events
from tracekit_schemas.vocabulary import Op

LINE_BITS, PAGE_BITS = 6, 10
LINE, LINES = 1 << LINE_BITS, 1 << (PAGE_BITS - LINE_BITS)

# A page's `count` has a bit for each line that is contested, and above those one for each that holds a flag.
CONTESTED, SIGNALLED = 1, 1 << LINES
# What a line has seen in the current phase.
_OVERLAP, _THREADS, _MAPPINGS, _UNMATCHED, _SIGNAL, _OBSERVER = (1 << bit for bit in range(6))
_CONFLICT, _HANDOVER = _OVERLAP | _THREADS | _MAPPINGS, _THREADS | _MAPPINGS | _SIGNAL | _OBSERVER
_WAIT = int(Op.WAIT)
_NO_ORIGIN = 1 << 14

_USE = np.dtype(
    [
        ("touched", "i8"),  # this and `written` have a bit for each byte
        ("written", "i8"),
        ("phase", "i4"),
        ("thread", "i4"),  # this and the next two are of the first access
        ("origin", "i2"),  # where its lane 0 would be: one warp, size and origin give each byte to one lane
        ("size", "i2"),
        ("seen", "u1"),
        ("scope", "i1"),  # the narrowest asked for
        ("needed", "i1"),  # the narrowest that holds all its threads
    ],
    align=True,
)


class Survey(NamedTuple):
    pages: Table
    names: Table  # each address that is waited on, and under its negated slot each write that is, with its waiters
    handovers: Array  # by phase: the bits of _SIGNAL and _OBSERVER that passed between threads
    lanes: Array  # by stream: every lane that it uses

    @property
    def hands_over(self) -> Array:
        return np.asarray(self.handovers == _SIGNAL | _OBSERVER)


def survey(program: Program, layout: Layout, meanings: Array, budget: int) -> Survey:
    """Its `pages` are those with a contested line or a flag. Past the budget it raises MemoryError."""
    capacity = budget // (LINES * _USE.itemsize + SLOT.itemsize)
    found = Survey(
        new_table(capacity, program.rows),
        new_table(budget // SLOT.itemsize, program.rows),
        np.zeros(len(program.launches), np.uint8),
        np.zeros(len(layout.streams), np.uint64),
    )
    uses = np.zeros((capacity + 1) * LINES, _USE)
    with stage("looking for shared data", program.rows) as advance:
        for events in program.batches():
            _note_rows(found, uses, layout, meanings, events)
            if found.pages.pool["full"] or found.names.pool["full"]:
                raise MemoryError
            advance(events.rows)
    slots = found.pages.slots[: found.pages.used]
    return found._replace(pages=found.pages._replace(slots=slots[slots["count"] != 0]))


@inlined
def space_of(stream: Any, meaning: Any) -> int:
    """Addresses mean something only within a process, or in shared memory a block."""
    return wide(2 * stream.block + 1 if meaning.shared else 2 * stream.process)


@inlined
def address_of(addr: Any, stride: int, mask: Any, lane: int) -> int:
    """Signed, like every address in the checker."""
    return wide(lane_address(addr, stride, mask, lane))


@inlined
def page_of(addr: int) -> int:
    return wide(np.uint64(addr) >> np.uint64(PAGE_BITS))


@compiled
def _note_rows(found: Survey, uses: Array, layout: Layout, meanings: Array, events: Events) -> None:
    page, page_key, page_space = 0, 0, -1
    for row in range(len(events.stream)):
        meaning, stream, mask = meanings[events.request[row]], layout.streams[events.stream[row]], events.mask[row]
        found.lanes[events.stream[row]] |= mask
        if not meaning.accesses:
            continue
        space, stride = space_of(stream, meaning), events.stride[row]
        if meaning.shared:
            found.handovers[stream.phase] |= _SIGNAL * meaning.signals | _OBSERVER * meaning.observes
            if meaning.op != _WAIT:
                continue
        # Neighbouring lanes that cover neighbouring bytes go as one.
        run, count = mask >> np.uint64(lowest_bit(mask)), 1
        if stride == meaning.size and not run & (run + np.uint64(1)) and meaning.op != _WAIT:
            count = count_bits(mask)
        left = wide(mask)
        while left:
            lane = lowest_bit(np.uint64(left))
            left = left & (left - 1) if count == 1 else 0
            addr = address_of(events.addr[row], stride, mask, lane)
            if meaning.op == _WAIT:
                awaited = add(found.names, -add(found.names, space, addr), wide(events.value[row]))
                found.names.slots[awaited].count += 1
            at, rest = addr, 0 if meaning.shared else count * meaning.size
            while rest:
                if page_of(at) != page_key or space != page_space:
                    page, page_key, page_space = add(found.pages, space, page_of(at)), page_of(at), space
                offset, line = at & (LINE - 1), (at >> LINE_BITS) & (LINES - 1)
                length = min(rest, LINE - offset)
                use, touched = uses[page * LINES + line], ((2 << (length - 1)) - 1) << offset
                origin = addr - lane * meaning.size - (at - offset) if meaning.size <= LINE else _NO_ORIGIN
                kept = _note(use, layout, meaning, stream, lane, count, addr, origin, touched)
                found.pages.slots[page].count |= kept << line
                if kept & SIGNALLED:
                    found.handovers[stream.phase] = _SIGNAL | _OBSERVER
                at, rest = at + length, rest - length


@inlined
def _note(
    use: Any, layout: Layout, meaning: Any, stream: Any, lane: int, count: int, addr: int, origin: int, touched: int
) -> int:
    size = min(meaning.size, LINE + 1)
    if stream.phase < use.phase:
        return CONTESTED | SIGNALLED  # the rows go back to an earlier launch, whose uses are forgotten
    if stream.phase > use.phase or use.touched == 0:
        use.touched = use.written = use.seen = use.needed = 0
        use.phase, use.thread, use.origin, use.size = stream.phase, stream.first + lane, origin, size
        use.scope = meaning.scope
    seen = use.seen | _SIGNAL * meaning.signals | _OBSERVER * meaning.observes
    if use.thread != stream.first + lane or count > 1:
        seen |= _THREADS
    if use.thread & -layout.span != stream.first:
        seen |= _MAPPINGS
        use.needed = max(use.needed, scope_for(nearness(layout.ranges, stream.block, use.thread)))
    if use.origin != origin or use.size != size or size > LINE:
        seen |= _MAPPINGS
    use.scope = min(use.scope, meaning.scope)
    if not meaning.strong or use.size != size or (addr | size) & (size - 1) or use.scope < use.needed:
        seen |= _UNMATCHED
    if touched & (use.touched if meaning.writes else use.written):
        seen |= _OVERLAP
    use.touched |= touched
    use.written |= touched * meaning.writes
    use.seen = seen
    contested = seen & _CONFLICT == _CONFLICT and seen & _UNMATCHED != 0
    return wide(CONTESTED * contested | SIGNALLED * (seen & _HANDOVER == _HANDOVER))
