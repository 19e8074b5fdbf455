"""What goes round the caches: streaming stores, through write-combining buffers, and clflush."""

from typing import Any

import numpy as np

from tracekit_replay.cpu.bandwidth import carry
from tracekit_replay.cpu.cache import DIRTY
from tracekit_replay.cpu.coherence import take_line
from tracekit_replay.cpu.directory import contest_of, home_of
from tracekit_replay.cpu.hierarchy import drop_private, drop_shared
from tracekit_replay.cpu.pipeline import enqueue, spend
from tracekit_replay.cpu.sharing import note_write
from tracekit_replay.cpu.state import STORES, Cpu, Directory
from tracekit_replay.cpu.tally import INVALIDATES, WRITEBACKS, count_moment
from tracekit_replay.jit import inlined, step
from tracekit_schemas.vocabulary import Cause, Counter

_ALL = np.uint64((1 << 64) - 1)


@step
def stream_store(cpu: Cpu, directory: Directory, core: Any, plan: Any, line: int, offset: int, end: int) -> None:
    control = cpu.control[0]
    buffer = _buffer_of(core, line)
    held = _evict_everywhere(cpu, directory, core, plan, line, True) if buffer < 0 or control.tracked else 0
    if control.tracked:
        contest = directory.contests[home_of(control, directory.lines, line).contest]
        if contest.losers:
            note_write(control, directory.writes, contest, core.number, plan.request, offset, end, True)
    if buffer < 0:
        if core.open_buffers == control.write_buffers:
            close_buffer(cpu, core, 0)
        buffer = core.open_buffers
        core.open_buffers += 1
        core.buffer_line[buffer], core.buffer_filled[buffer], core.buffer_was_cached[buffer] = line, 0, held
    core.buffer_filled[buffer] |= _parts(control, offset, end)
    core.buffer_request[buffer] = plan.request
    if core.buffer_filled[buffer] == _ALL:
        close_buffer(cpu, core, buffer)


@step
def flush_line(cpu: Cpu, directory: Directory, core: Any, plan: Any, line: int) -> None:
    control = cpu.control[0]
    close_buffer_of(cpu, core, line)
    held = _evict_everywhere(cpu, directory, core, plan, line, False)
    plan.counts[Counter.L2_INVALIDATES.value] += 1
    count_moment(control, directory.tallies, INVALIDATES, core.clock)
    if held & DIRTY:
        plan.counts[Counter.L2_WRITEBACKS.value] += 1
        count_moment(control, directory.tallies, WRITEBACKS, core.clock)
    if held:
        plan.flushed_lines += 1
        contest_of(control, directory.contests, home_of(control, directory.lines, line)).flusher = plan.request + 1
    spend(control, core, plan, Cause.WRITEBACK.value if held & DIRTY else Cause.INVALIDATE.value, control.flush_ns)


@inlined
def reads_ahead(control: Any, core: Any, line: int, offset: int, end: int) -> bool:
    """A loop that updates in place has loaded the rest of a line by the time that its first store evicts it."""
    buffer = _buffer_of(core, line)
    return bool(
        buffer >= 0 and core.buffer_was_cached[buffer] and not core.buffer_filled[buffer] & _parts(control, offset, end)
    )


@inlined
def close_buffer_of(cpu: Cpu, core: Any, line: int) -> None:
    buffer = _buffer_of(core, line)
    if buffer >= 0:
        close_buffer(cpu, core, buffer)


@step
def close_buffer(cpu: Cpu, core: Any, buffer: int) -> None:
    """Send a buffer to memory. The others stay in order of age."""
    control, line, request = cpu.control[0], core.buffer_line[buffer], core.buffer_request[buffer]
    busy = control.core_streaming_line_ns if core.buffer_filled[buffer] == _ALL else control.partial_write_ns
    core.open_buffers -= 1
    for later in range(buffer, core.open_buffers):
        core.buffer_line[later] = core.buffer_line[later + 1]
        core.buffer_filled[later] = core.buffer_filled[later + 1]
        core.buffer_request[later] = core.buffer_request[later + 1]
        core.buffer_was_cached[later] = core.buffer_was_cached[later + 1]
    cpu.plans[request].counts[Counter.DRAM_WRITE_BYTES.value] += control.line
    owed, core.owed_lines = core.owed_lines, 0
    sent = carry(control, core, cpu.l3_free, busy + owed * control.core_writeback_line_ns, owed + 1)
    core.streamed = sent + control.streaming_drain_ns
    enqueue(cpu, core, STORES, request, Cause.DRAM.value, line, sent)


@step
def _evict_everywhere(cpu: Cpu, directory: Directory, core: Any, plan: Any, line: int, by_write: bool) -> int:
    control = cpu.control[0]
    held = drop_private(cpu.caches, cpu.tags, core.number, line) | drop_shared(cpu.caches, cpu.tags, core.number, line)
    if control.tracked:
        held |= take_line(cpu, directory, core, home_of(control, directory.lines, line), line, by_write)[1]
    if held & DIRTY:
        plan.counts[Counter.DRAM_WRITE_BYTES.value] += control.line
        core.owed_lines += 1
    return held


@inlined
def _parts(control: Any, offset: int, end: int) -> Any:
    """A line is 64 equal parts, with a bit for each."""
    low, high = offset << 6 >> control.line_shift, ((end << 6) - 1) >> control.line_shift
    return _ALL >> np.uint64(63 - high + low) << np.uint64(low)


@inlined
def _buffer_of(core: Any, line: int) -> int:
    for buffer in range(core.open_buffers):
        if core.buffer_line[buffer] == line:
            return buffer
    return -1
