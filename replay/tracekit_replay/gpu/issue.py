"""What a warp does between two memory instructions: wait for loads, and run its other instructions."""

from typing import Any

import numpy as np

from tracekit_replay.gpu.codes import CAUSES, ISSUE
from tracekit_replay.gpu.ledger import charge
from tracekit_replay.gpu.state import Ledger
from tracekit_replay.jit import inlined, step
from tracekit_schemas.vocabulary import Flag

_AWAITS_LOADS = int(Flag.AWAITS_LOADS)


@step
def lead_up(spec: Any, ledger: Ledger, warp: Any, row: Any, request: Any, scattered: bool, clock: float) -> Any:
    """When the instruction can issue.

    Coming back to a site means a loop. Where the trace is blind to them, a loop is taken to need the last round's
    loads, and to cost a few instructions of counting and addressing; so does working out scattered addresses.
    """
    loops = warp.sites & request.site != 0
    warp.sites = request.site if loops else warp.sites | request.site
    uses_loads = row.flags & _AWAITS_LOADS != 0 or (loops and not spec.has_dependencies)
    if uses_loads or request.awaits or warp.load_bytes >= spec.lane_load_bytes:
        clock = await_loads(ledger, warp, clock)
    warp.work = row.work
    if not (spec.counts_work or row.work):
        warp.work = loops * spec.loop_instructions + scattered * spec.scatter_instructions
    working = warp.work * spec.instruction_ns
    charge(ledger, warp, np.int64(row.request) * CAUSES + ISSUE, working)
    return clock + working


@inlined
def await_loads(ledger: Ledger, warp: Any, clock: float) -> Any:
    charge(ledger, warp, np.int64(warp.loads_slot), warp.loads_done - clock)
    warp.load_bytes = 0
    return max(clock, warp.loads_done)
