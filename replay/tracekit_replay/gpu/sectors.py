"""A line is up to four sectors of eight 4-byte words. Both are kept as bit sets."""

from typing import Any

import numpy as np

from tracekit_replay.bits import count_bits
from tracekit_replay.jit import inlined


@inlined
def touched_sectors(words: Any) -> Any:
    return np.int64(
        (words & 0xFF != 0) | (words & 0xFF00 != 0) << 1 | (words & 0xFF0000 != 0) << 2 | (words >> 24 != 0) << 3
    )


@inlined
def touched_halves(words: Any) -> Any:
    """How many half sectors."""
    return count_bits(np.uint64((words | words >> 1 | words >> 2 | words >> 3) & 0x11111111))


@inlined
def whole_sectors(words: Any) -> Any:
    return touched_sectors(~words & 0xFFFFFFFF) ^ 15


@inlined
def sector_count(sectors: Any) -> Any:
    return 0x4332322132212110 >> 4 * sectors & 15


@inlined
def widened(sectors: Any, fetch_bytes: Any) -> Any:
    """What a cache fetches for them."""
    if fetch_bytes >= 64:
        sectors |= (sectors & 5) << 1 | (sectors & 10) >> 1
    return 15 if fetch_bytes >= 128 and sectors else sectors
