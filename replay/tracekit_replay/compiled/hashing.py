"""Ways to spread numbers over a range. Some decide where modelled data goes, so changing one changes results."""

from tracekit_replay.compiled.decorators import inlined
from tracekit_replay.compiled.integers import signed, unsigned

GOLDEN = unsigned(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, whose multiples spread evenly
STIR = unsigned(0xD6E8FEB86659FD93)
_SCATTER = 0x2545F4914F6CDD1D
_HALF = unsigned(32)


@inlined
def evenly(number: int, among: int) -> int:
    """Any run of numbers gets nearly equal shares, as from a hardware address hash."""
    return signed((((unsigned(number) * GOLDEN) >> _HALF) * unsigned(among)) >> _HALF)


@inlined
def wrapped(number: int, among: int) -> int:
    """`number % among`, with no division and no branch to mispredict if it is under twice that."""
    number -= among * signed(number >= among)
    return number if number < among else number % among


@inlined
def scrambled(number: int) -> int:
    """32 bits that look random."""
    product = unsigned(number) * GOLDEN
    return signed(((product ^ (product >> _HALF)) * STIR) >> _HALF)


@inlined
def scattered(number: int) -> int:
    """One multiplication, for a hot table. Only the upper bits are good, so shift it right before masking it."""
    return signed(number) * _SCATTER
