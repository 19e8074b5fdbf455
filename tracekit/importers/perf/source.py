"""A sample's `data_src` number, as `linux/perf_event.h` lays it out. The text that perf prints for it varies."""

from typing import NamedTuple

from tracekit_schemas.vocabulary import Op

_LOAD, _STORE = 2, 4
_HIT, _MISS = 2, 4
_SNOOP_UNKNOWN, _SNOOP_HITM, _SNOOP_PEER = 1, 0x10, 2
_LOCK_UNKNOWN, _LOCKED = 1, 2
_NUMBERED_LEVELS = {
    **{number: f"L{number}" for number in range(1, 5)},
    **{8: "uncached", 9: "CXL", 0xA: "I/O", 0xB: "cache", 0xC: "fill buffer", 0xD: "RAM", 0xE: "persistent memory"},
}
_LEVEL_BITS = {
    **{8: "L1", 0x10: "fill buffer", 0x20: "L2", 0x40: "L3", 0x80: "RAM"},
    **{0x300: "remote RAM", 0xC00: "remote cache", 0x1000: "I/O", 0x2000: "uncached"},
}


class Source(NamedTuple):
    """None means that the hardware did not say."""

    op: Op | None
    level: str | None
    hitm: bool | None
    locked: bool | None


def decode_source(number: int) -> Source:
    operation, snoop, lock = number & 0x1F, number >> 19 & 0x1F, number >> 24 & 3
    # Arm has no HITM, and reports a line from another core's cache as `peer`.
    from_other_core = bool(snoop & _SNOOP_HITM or number >> 38 & _SNOOP_PEER)
    return Source(
        op=Op.STORE if operation & _STORE else Op.LOAD if operation & _LOAD else None,
        level=_level(number),
        hitm=from_other_core or (None if snoop in (0, _SNOOP_UNKNOWN) else False),
        locked=bool(lock & _LOCKED) or (None if lock & _LOCK_UNKNOWN else False),
    )


def _level(number: int) -> str | None:
    bits = number >> 5 & 0x3FFF
    level = _NUMBERED_LEVELS.get(number >> 33 & 0xF)
    if level and number >> 37 & 1:
        return f"remote {level}"
    level = level or next((name for bit, name in _LEVEL_BITS.items() if bits & bit), None)
    return f"{level} miss" if level in ("L1", "L2", "L3") and bits & _MISS and not bits & _HIT else level
