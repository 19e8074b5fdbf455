"""The model's large tables do not fit in the host's own caches, so what a later row will need is fetched early."""

from typing import Any

import numpy as np

from tracekit_replay.cpu.cache import set_of
from tracekit_replay.cpu.directory import first_slot
from tracekit_replay.cpu.state import Cpu, Directory, signed
from tracekit_replay.jit import inlined
from tracekit_replay.prefetch import prefetch


@inlined
def look_ahead(cpu: Cpu, directory: Directory, core: Any, addr: Any) -> None:
    control, l3 = cpu.control[0], cpu.caches[3 * core.number + 2]
    line = signed(addr >> np.uint64(control.line_shift))
    first = set_of(l3, line)
    prefetch(cpu.tags, first)
    prefetch(cpu.tags, first + l3.ways - 1)
    if control.tracked:
        prefetch(directory.lines, first_slot(directory.lines, line))
