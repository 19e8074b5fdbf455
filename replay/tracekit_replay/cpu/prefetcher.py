"""The hardware prefetcher. It hides the latency of misses that follow a stride, and never changes what misses."""

from typing import Any

from tracekit_replay.cpu.state import PREFETCH_STREAMS
from tracekit_replay.jit import inlined

_PAGE_SHIFT = 12


@inlined
def was_foreseen(control: Any, core: Any, line: int) -> bool:
    """Note a miss in L2. It was foreseen if it repeats the step between the two before it in its page."""
    slot = _slot(control, line)
    stride = line - core.stream_line[slot]
    foreseen = stride != 0 and stride == core.stream_step[slot]
    core.stream_line[slot], core.stream_step[slot] = line, stride
    if foreseen:
        onward = _slot(control, line + stride)
        core.stream_line[onward], core.stream_step[onward] = line, stride
    return bool(foreseen and control.prefetcher and abs(stride) << control.line_shift <= 1 << _PAGE_SHIFT)


@inlined
def _slot(control: Any, line: int) -> int:
    page = line >> (_PAGE_SHIFT - control.line_shift)
    return int((page * 0x2545F4914F6CDD1D) >> 40 & (PREFETCH_STREAMS - 1))
