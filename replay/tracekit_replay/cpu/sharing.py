"""False against true sharing. A miss on a lost line is false if it touches no byte that others have written since.

Each contested line has a list of its writes, latest first, from which those that were overwritten are dropped.
"""

from typing import Any

from tracekit_replay.cpu.state import signed
from tracekit_replay.cpu.tally import count_hit
from tracekit_replay.jit import step
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Cause, Counter


@step
def note_write(
    control: Any, writes: Array, contest: Any, core: int, request: int, offset: int, end: int, overwrites_others: bool
) -> None:
    control.stamp += 1
    start, latest = offset, writes[contest.writes]
    # A loop that fills the line makes one entry, unless some core lost the line half-way through.
    if (
        contest.writes
        and contest.unbroken
        and latest.core == core
        and latest.request == request
        and latest.end == offset
    ):
        start = latest.start
    contest.unbroken = 1
    previous, index = 0, signed(contest.writes)
    while index:
        write = writes[index]
        following = signed(write.next)
        if start <= write.start and write.end <= end and (overwrites_others or write.core == core):
            if previous:
                writes[previous].next = following
            else:
                contest.writes = following
            write.next, control.free_write = control.free_write, index
        else:
            previous = index
        index = following
    index = control.free_write
    if index:
        control.free_write = writes[index].next
    else:
        control.writes += 1
        index = control.writes
    write = writes[index]
    write.stamp, write.core, write.request, write.next = control.stamp, core, request, contest.writes
    write.start, write.end, write.offset = start, end, offset
    contest.writes = index


@step
def blame(
    control: Any, writes: Array, tallies: Array, contest: Any, copy: Any, plan: Any, line: int, offset: int, end: int
) -> None:
    """Count a miss on a lost line against the latest write to its bytes, or else the latest to any."""
    culprit, is_false, index = 0, 1, signed(contest.writes)
    while index and is_false and writes[index].stamp >= copy.lost:
        write = writes[index]
        if write.core != copy.core:
            is_false = 0 if write.start < end and offset < write.end else 1
            if culprit == 0 or not is_false:
                culprit = index
        index = write.next
    write = writes[culprit]
    other_offset = write.offset if is_false or offset >= write.offset else max(write.start, offset)
    count_hit(control, tallies, line, plan.request << 32 | write.request, offset << 16 | other_offset, is_false)
    plan.counts[Counter.FALSE_SHARING_HITS.value if is_false else Counter.TRUE_SHARING_HITS.value] += 1
    contest.cause = Cause.FALSE_SHARING.value if is_false else Cause.TRUE_SHARING.value
