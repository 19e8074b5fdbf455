"""Warp instructions a second for `ingest --no-analyze` of Accel-Sim text, as a whole command and beside mawk.

python benchmarks/accelsim.py [BLOCKS]
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.ingest import ingest
from benchmarks.inputs import tool
from benchmarks.measuring import measure

WARPS, ITERATIONS = 8, 10
HEADER = """-kernel name = _Z6gatherPKfPKiPf
-grid dim = ({blocks},1,1)
-block dim = (256,1,1)
-binary version = 90
-accelsim tracer version = 5
-enable lineinfo = 0

"""


def iteration(element: int) -> str:
    """Twenty instructions. Of the three that access memory, one is a gather."""
    steps = " ".join(str((element + lane * lane * 7919) % 4096 * 4 - 8192) for lane in range(31))
    rows = [
        f"1 R2 LDG.E 1 R8 4 1 {0x7F0000000000 + 4 * element:#x} 4",
        *["1 R6 IMAD.WIDE 3 R2 R3 R4 0"] * 8,
        f"1 R5 LDG.E 1 R6 4 2 {0x7F1000000000 + 4 * element:#x} {steps}",
        *["1 R5 FFMA 3 R5 R9 R10 0"] * 8,
        f"0 STG.E 2 R12 R5 4 1 {0x7F2000000000 + 4 * element:#x} 4",
        "0 BRA 0 0",
    ]
    return "".join(f"{16 * number:04x} ffffffff {row} 0 \n" for number, row in enumerate(rows))


def write_trace(path: Path, blocks: int) -> int:
    with path.open("w") as file:
        file.write(HEADER.format(blocks=blocks))
        for block in range(blocks):
            file.write(f"#BEGIN_TB\nthread block = {block},0,0\n")
            for warp in range(WARPS):
                first = (block * WARPS + warp) * ITERATIONS
                file.write(f"warp = {warp}\ninsts = {20 * ITERATIONS + 1}\n")
                file.writelines(iteration(32 * (first + n)) for n in range(ITERATIONS))
                file.write("0140 ffffffff 0 EXIT 0 0 0 \n")
            file.write("#END_TB\n")
    return blocks * WARPS * (20 * ITERATIONS + 1)


def main(blocks: int = 12_000) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        text, trace = Path(scratch, "kernel-1.traceg"), Path(scratch, "trace")
        write_trace(text, 1)
        ingest(text, trace)  # compiles
        instructions = write_trace(text, blocks)
        _, seconds, memory = ingest(text, trace)
        mawk = measure(tool("mawk"), "{n+=NF}", text).cpu
        print(f"Accel-Sim, {text.stat().st_size / 1e9:.2f} GB, {instructions / 1e6:.1f} M warp instructions")
        print(f"  ingest: {seconds:.1f} CPU-s and {memory:.0f} MiB, {instructions / seconds / 1e6:.1f} M a second")
        print(f"  mawk '{{n+=NF}}': {mawk:.1f} CPU-s; ratio {seconds / mawk:.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
