"""A CAS loop is unfolded into rounds. A lane wins if no other has changed its word since it last read it.

So lanes that go round together win one a round, and a warp that is slow to come back misses several wins at once. A
minimum or a maximum that leaves its word as it is makes no other lane fail. Rounds that go as a batch have as many wins
on each word as they would have had one at a time.
"""

import math

from tracekit_replay.compiled.decorators import inlined, internal
from tracekit_replay.compiled.hashing import evenly
from tracekit_replay.compiled.integers import signed, unsigned
from tracekit_replay.compiled.records import Records
from tracekit_replay.machines.lowering.steps import Access
from tracekit_replay.schedule.packing import Row
from tracekit_replay.schedule.state import Cursor
from tracekit_replay.timing.gpu.atomics import count_recorded, group_lanes
from tracekit_replay.timing.gpu.state import CasLoop, CasWord, Gpu, LaneGroup
from tracekit_replay.timing.gpu.transaction import count
from tracekit_schemas.limits import MAX_LANES
from tracekit_schemas.vocabulary import Counter, Space

LAST_ATTEMPT = 1024  # the histogram counts later wins here
WIN_COLUMNS = LAST_ATTEMPT + 2
_BATCHES = _JAMMED_BATCH = 16
_EULER = 0.5772


@internal
def begin_loop(gpu: Gpu, rows: Records[Row], cursor: Cursor) -> int:
    """Returns the loop's number, or 0 if all are in use."""
    pools, number = gpu.pools, gpu.pools.free_loop
    if number:
        pools.free_loop = gpu.loops[number].next_free
    elif pools.loops + 1 < len(gpu.loops):
        pools.loops = number = pools.loops + 1
    else:
        return 0
    group_lanes(gpu, rows, cursor, number)
    loop = gpu.loops[number]
    loop.round = loop.repeat = 1
    for index in range(number * MAX_LANES, number * MAX_LANES + loop.groups):
        group = gpu.groups[index]
        lanes, request = signed(group.lanes), gpu.requests[group.request]
        group.passing, group.changes = 0, False
        if request.space == Space.GLOBAL:
            word = _word_of(gpu, group)
            if word.addr != group.addr:
                word.addr, word.updates = group.addr, 0
            changing = _records(word.updates + lanes) - _records(word.updates) if request.selects else lanes
            word.updates += lanes
            group.lanes, group.passing = max(changing, 1), lanes - max(changing, 1)
            group.changes, group.seen = changing > 0, word.changes
        if not request.access & Access.RELOADS:
            count(gpu, signed(group.request), Counter.CAS_LOADS, lanes)
    count_recorded(gpu, rows, cursor)
    return number


@internal
def read_again(gpu: Gpu, number: int) -> None:
    for index in range(number * MAX_LANES, number * MAX_LANES + gpu.loops[number].groups):
        gpu.groups[index].seen = _word_of(gpu, gpu.groups[index]).changes


@internal
def settle_round(gpu: Gpu, number: int) -> int:
    """Decide who wins, and count it. Returns the rounds that go as one, which end with the last lane's win."""
    loop, needed = gpu.loops[number], 0
    for index in range(number * MAX_LANES, number * MAX_LANES + loop.groups):
        group = gpu.groups[index]
        word, lanes, group.winning = _word_of(gpu, group), signed(group.lanes), 0
        if lanes:
            is_tracked = word.addr == group.addr and gpu.requests[group.request].space == Space.GLOBAL
            missed = min(word.changes - group.seen, loop.repeat) if is_tracked else 0
            group.winning = min(lanes, loop.repeat - missed)
            word.changes += group.winning * (is_tracked and group.changes)
            group.seen, needed = word.changes, max(needed, min(missed + lanes, loop.repeat))
            _count_round(gpu, loop, group, missed)
    loop.repeat = needed
    count(gpu, signed(gpu.groups[number * MAX_LANES].request), Counter.CAS_INSTRUCTIONS, needed)
    return needed


@internal
def end_round(gpu: Gpu, number: int, jammed: bool) -> bool:
    """Whether any lane goes round again.

    Past a warp's width, rounds go in growing batches, or the work would be quadratic. So they do when `jammed` behind
    other warps' cache operations, where the time is that queue's in whatever order it is served.
    """
    loop, left = gpu.loops[number], 0
    for index in range(number * MAX_LANES, number * MAX_LANES + loop.groups):
        gpu.groups[index].lanes -= gpu.groups[index].winning
        left += gpu.groups[index].lanes
    if not left:
        loop.next_free, gpu.pools.free_loop = gpu.pools.free_loop, number
        return False
    loop.round += loop.repeat
    loop.repeat = max(loop.round // _BATCHES if loop.round > MAX_LANES else 1, _JAMMED_BATCH if jammed else 1)
    return True


@inlined
def _count_round(gpu: Gpu, loop: CasLoop, group: LaneGroup, missed: int) -> None:
    """The group's lanes fail `missed` times, and then win one after another."""
    who, winning, request = signed(group.request), signed(group.winning), gpu.requests[group.request]
    attempts = winning * missed + winning * (winning + 1) // 2 + (group.lanes - winning) * loop.repeat
    attempts += group.passing * min(missed + 1, loop.repeat)
    passed = signed(group.passing) if winning else 0
    group.passing -= passed
    count(gpu, who, Counter.CAS_ATTEMPTS, attempts)
    count(gpu, who, Counter.CAS_RETRIES, attempts - winning - passed)
    if request.access & Access.RELOADS:
        count(gpu, who, Counter.CAS_LOADS, attempts)
    if winning:
        wins, first = request.loop * WIN_COLUMNS, loop.round + missed
        gpu.wins[wins + min(first, LAST_ATTEMPT)] += 1 + passed
        gpu.wins[wins + min(first, LAST_ATTEMPT) + 1] -= passed
        gpu.wins[wins + min(first + winning, LAST_ATTEMPT)] -= 1
        gpu.wins[wins + LAST_ATTEMPT] += min(max(first + winning - LAST_ATTEMPT, 0), winning)


@inlined
def _records(values: int) -> int:
    """How many of so many values, in random order, beat all before them: the harmonic number, rounded down."""
    return int(math.log(values + 0.55) + _EULER) if values else 0


@inlined
def _word_of(gpu: Gpu, group: LaneGroup) -> CasWord:
    return gpu.cas_words[evenly(signed(group.addr >> unsigned(2)), len(gpu.cas_words))]
