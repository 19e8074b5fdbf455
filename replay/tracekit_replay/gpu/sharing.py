"""Who queued behind whom on a line, in a table of bounded size."""

from typing import Any

from tracekit_replay.gpu.hashing import scrambled
from tracekit_replay.jit import step
from tracekit_schemas.events import Array

DETAILED_ROWS = 1 << 14
PAIR_ROWS = 1 << 14
NO_LINE = -1


@step
def note_sharing(
    pools: Any, rows: Array, index: Array, line: Any, request: Any, other: Any, place: Any, hits: Any
) -> None:
    """`place` packs the sufferer's offset, the other's offset and whether it is false sharing, a byte each."""
    while True:
        pair = request << 32 | other
        slot = scrambled((line * 31 + pair) * 1000003 + place) & len(index) - 1
        while index[slot]:
            row = rows[index[slot] - 1]
            if row.line == line and row.pair == pair and row.place == place:
                row.hits += hits
                return
            slot = slot + 1 & len(index) - 1
        if line != NO_LINE and pools.sharing_rows >= DETAILED_ROWS:
            line, place = NO_LINE, place & 1
        elif other != request and pools.sharing_rows >= DETAILED_ROWS + PAIR_ROWS:
            other = request
        else:
            row = rows[pools.sharing_rows]
            row.line, row.pair, row.place, row.hits = line, pair, place, hits
            pools.sharing_rows += 1
            index[slot] = pools.sharing_rows
            return
