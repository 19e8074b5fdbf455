"""Kernels of one large launch each, for `gpu_replay.py`. They use only what the first release's emulator has too."""

from tracekit.emulator import kernel

BLOCKS, THREADS = 1056, 256  # that fill an H100


@kernel(machine="h100")
def copy(emu, rounds: int = 256):
    source, target = (emu.buffer(name, (rounds, BLOCKS * THREADS)) for name in ("source", "target"))
    t = emu.launch(BLOCKS, THREADS)
    for i in t.loop(rounds):
        t.load(source[i, t.index])
        t.store(target[i, t.index])


@kernel(machine="h100")
def gather(emu, rounds: int = 32, entries: int = 1 << 22):
    table, sums = emu.buffer("table", entries), emu.buffer("sums", BLOCKS * THREADS)
    t = emu.launch(BLOCKS, THREADS)
    for i in t.loop(rounds):
        mixed = (i * BLOCKS * THREADS + t.index) * 2654435761 % (1 << 31)
        t.load(table[(mixed * mixed >> 20) % entries])
    t.store(sums[t.index])


@kernel(machine="h100")
def transpose(emu, side: int = 4096):
    """Many short blocks, with shared memory and a barrier."""
    source, target = (emu.buffer(name, (side, side)) for name in ("source", "target"))
    tile, tiles = emu.buffer("tile", (32, 33), space="shared"), side // 32
    t = emu.launch(tiles * tiles, THREADS)
    top, left = t.block // tiles * 32, t.block % tiles * 32
    for row in t.unroll(range(0, 32, 8)):
        t.load(source[top + row + t.warp, left + t.lane])
        t.store(tile[row + t.warp, t.lane])
    t.barrier()
    for row in t.unroll(range(0, 32, 8)):
        t.load(tile[t.lane, row + t.warp])
        t.store(target[left + row + t.warp, top + t.lane])
