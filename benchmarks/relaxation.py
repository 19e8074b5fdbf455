"""The kernel of `repeats.py`: a five-point stencil that is launched again and again."""

from tracekit.emulator import kernel


@kernel(machine="h100")
def relaxation(emu, side=512, launches=400):
    old, new = (emu.buffer(name, (side + 2, side + 2)) for name in ("old", "new"))
    for _ in range(launches):
        t = emu.launch(side, side, name="relax")
        row, column = t.block + 1, t.thread + 1
        for down, right in ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)):
            t.load(old[row + down, column + right])
        t.store(new[row, column])
