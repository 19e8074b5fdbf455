"""What instructions ask of the pipelines that are slower than issue."""

import re
from collections.abc import Iterable
from functools import cache

_TILE_BITS = 16 * 8 * 256
_DOUBLES = 4  # they are multiplied at a quarter of the rate that their width alone would give
_OF_A_WARP = re.compile(r"([HIQD])MMA\.(?:SP\.)?(16|8)x?(8)x?(\d+)")
_OF_FOUR_WARPS = re.compile(r"[HIQB]GMMA\.(?:SP\.)?64x(\d+)x")
# Each pipeline's instructions, and the time of one beside a special function's. These are Hopper's, as measured.
_PIPELINES = {
    "MUFU I2F F2I F2F FRND POPC FLO BREV": 1.0,
    "MATCH": 4.0,
    "SHFL": 0.5,
    "DADD DMUL DFMA DSETP": 0.25,
    "IADD3 LOP3 SHF LEA ISETP SEL IMNMX VIMNMX IABS PRMT FMNMX FSETP FSEL": 0.25,
}
_PIPELINE_OF = {name: pipeline for pipeline in _PIPELINES for name in pipeline.split()}
_BITS = {"H": 16, "I": 8, "Q": 8, "D": 64}


def tiles_of(rows: int, columns: int, depth: int, bits: int) -> int:
    """For a product of matrices whose elements have so many bits."""
    return max(rows * columns * depth * bits * (_DOUBLES if bits == 64 else 1) // _TILE_BITS, 1)


def slow_work_of(opcodes: Iterable[str]) -> tuple[float, int]:
    """Of one warp's instructions: the work of the busiest other pipeline, in special functions, and the tiles."""
    loads, tiles = dict.fromkeys(_PIPELINES, 0.0), 0
    for opcode in opcodes:
        tiles += _tiles_in(opcode)
        if pipeline := _PIPELINE_OF.get(opcode.partition(".")[0]):
            loads[pipeline] += _PIPELINES[pipeline]
    return max(loads.values()), tiles


@cache
def _tiles_in(opcode: str) -> int:
    if found := _OF_FOUR_WARPS.match(opcode):
        return int(found[1]) // 8
    if found := _OF_A_WARP.match(opcode):
        bits = 32 if "TF32" in opcode else _BITS[found[1]]
        return tiles_of(int(found[2]), int(found[3]), int(found[4]) // (1 + (".SP." in opcode)), bits)
    return 0
