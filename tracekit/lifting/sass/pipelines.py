"""What an instruction asks of the pipelines that are slower than issue: special functions, and tensor cores."""

import re
from functools import cache

_TILE_BITS = 16 * 8 * 256
_DOUBLES = 4  # they are multiplied at a quarter of the rate that their width alone would give
_OF_A_WARP = re.compile(r"([HIQD])MMA\.(?:SP\.)?(16|8)x?(8)x?(\d+)")
_OF_FOUR_WARPS = re.compile(r"[HIQB]GMMA\.(?:SP\.)?64x(\d+)x")
_SPECIALS = ("MUFU", "I2F", "F2I", "F2F", "FRND", "POPC", "FLO", "BREV")  # conversions and counts of bits go there too
_BITS = {"H": 16, "I": 8, "Q": 8, "D": 64}


def tiles_of(rows: int, columns: int, depth: int, bits: int) -> int:
    """For a product of matrices whose elements have so many bits."""
    return max(rows * columns * depth * bits * (_DOUBLES if bits == 64 else 1) // _TILE_BITS, 1)


@cache
def slow_work_of(opcode: str) -> tuple[int, int]:
    """The special functions and the tiles of one warp's instruction."""
    if found := _OF_FOUR_WARPS.match(opcode):
        return 0, int(found[1]) // 8
    if found := _OF_A_WARP.match(opcode):
        bits = 32 if "TF32" in opcode else _BITS[found[1]]
        return 0, tiles_of(int(found[2]), int(found[3]), int(found[4]) // (1 + (".SP." in opcode)), bits)
    return int(opcode.partition(".")[0] in _SPECIALS), 0
