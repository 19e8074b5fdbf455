"""Two ways to spread numbers over a range."""

from typing import Any

import numpy as np

from tracekit_replay.jit import inlined

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ODD = np.uint64(0xD6E8FEB86659FD93)
_HALF = np.uint64(32)


@inlined
def evenly(number: Any, among: Any) -> Any:
    """Any run of numbers gets nearly equal shares, as from a hardware address hash."""
    return np.int64((np.uint64(number) * _GOLDEN >> _HALF) * np.uint64(among) >> _HALF)


@inlined
def scrambled(number: Any) -> Any:
    """32 bits that look random."""
    product = np.uint64(number) * _GOLDEN
    return np.int64((product ^ product >> _HALF) * _ODD >> _HALF)
