"""`workload.py FOLDER` compiles all of tracekit's compiled code for any CPU of this architecture, into FOLDER.

Numba compiles a function when it is first called, for the types that it is called with. So this does a little of
everything. A test in the slow tier fails if a function is left out.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import tracekit

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"


def on_a_cpu(folder: Path) -> None:
    for number, name in enumerate(("lackey/sort.log.xz", "lackey/counters-sched.log.xz", "drmemtrace/counters")):
        tracekit.replay(tracekit.ingest(FIXTURES / name, folder / f"cpu{number}"), ["pad"], jobs=1)
    locks = tracekit.emulate("lock-stripes", folder / "locks", settings={"iterations": 64})
    tracekit.replay(locks, ["pad", "split-fields"], jobs=1)
    accesses = ("0,store,0x100", "0,load,0x200", "1,store,0x200", "1,load,0x100")
    (folder / "swap.csv").write_text("thread,op,addr,order\n" + "".join(f"{row},seq_cst\n" for row in accesses))
    tracekit.replay(tracekit.ingest(folder / "swap.csv", folder / "swap"), ["order=relaxed"], jobs=1)
    in_rare_cases(folder)
    in_the_recorder()


def in_the_recorder() -> None:
    """A real recording would need a C compiler and x86-64, so its loops get one row, of the converter's types."""
    import numpy as np

    from tracekit.recorders.cpu import branches, dependences, needs, work
    from tracekit.recorders.cpu.capture import EVENT, POINT

    events, points, none = np.zeros(1, EVENT), np.zeros(1, POINT), np.zeros(1, bool)
    thread, addr, size = (np.array(column) for column in (events["thread"], events["addr"], points["size"]))
    numbers = np.zeros(1, np.int64)
    work.Work().before(events, none, none, none)
    needs.needed_writes(needs.Uses(np.zeros(1, np.uint8), thread, addr, size, numbers, numbers), numbers, numbers)
    branches.Branches().missed(thread, numbers, numbers)
    sources = np.zeros((1, 1), np.int32)
    dependences._find(thread, numbers, none, sources, sources, numbers, dependences._Latest.array(1), size)


def in_rare_cases(folder: Path) -> None:
    """Only a long check collects its clocks, and only a trace that dropped events has a wait that never ends."""
    from tracekit.store.writer import new_trace
    from tracekit_replay.checkers import clocks, pools, state
    from tracekit_schemas.events import make_events
    from tracekit_schemas.vocabulary import Blind, Op

    clocks.collect(clocks.new_clocks(1, pools.Room.one(budget=1 << 20, fraction=1)), [state.Entry.array(2)])
    with new_trace(folder / "dropped", "workload") as writer:
        writer.cannot_see(Blind.DROPPED, "The write that ends these waits was dropped.")
        writer.write(make_events([writer.thread(1), writer.thread(2)], writer.request(Op.WAIT), value=1))
    tracekit.replay(folder / "dropped", jobs=1)


def on_a_gpu(folder: Path) -> None:
    inputs = (
        "cuda/handover",
        "cuda/order/block_lock",
        "cuda/hopper/bulk_load",
        "accelsim/handover",
        "nvbit-mem-trace/scale.txt",
        "table/copy.parquet",
    )
    for number, name in enumerate(inputs):
        tracekit.replay(tracekit.ingest(FIXTURES / name, folder / f"gpu{number}"), jobs=1)
    tracekit.replay(tracekit.emulate("warp-put", folder / "put", settings={"groups": 2}), jobs=1)
    in_the_interpreter(folder)
    with_repeated_launches(folder)


def with_repeated_launches(folder: Path) -> None:
    from tracekit.store.writer import new_trace
    from tracekit_replay.passes.repeats.cycles import FEWEST_ROWS_SAVED
    from tracekit_schemas.events import make_events
    from tracekit_schemas.vocabulary import Op

    with new_trace(folder / "repeated", "workload") as writer:
        writer.kind = "gpu"
        for _ in range(3):
            warp = writer.warps(writer.launch("look", 1, 1), 0, 0)
            writer.write(make_events(warp.repeat(FEWEST_ROWS_SAVED), writer.request(Op.WAIT)))
    tracekit.replay(folder / "repeated", jobs=1)


def in_the_interpreter(folder: Path) -> None:
    from tracekit.interpreter.platform import Launch
    from tracekit.interpreter.ptx.decode import decode_ptx
    from tracekit.interpreter.tracing import Tracing
    from tracekit.recorders.emulated.devices import Devices
    from tracekit.store.writer import new_trace

    module = decode_ptx(".global .u32 flag;\n.entry look() { .reg .u32 seen; ld.relaxed.gpu.u32 seen, [flag]; }")
    with new_trace(folder / "interpreted", "workload") as writer:
        gpu = Devices("sm_90").platform(tracing := Tracing(writer), 0, print)
        gpu.wait(gpu.submit(0, Launch(gpu.load([module]), "look", (1, 1, 1), (1, 1, 1))))
        tracing.finish()


def main(output: Path, *parts: Callable[[Path], None]) -> None:
    from tracekit_replay.compiled.cache import PORTABLE_CPU

    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(
            NUMBA_CPU_NAME=PORTABLE_CPU,
            NUMBA_CPU_FEATURES="",
            NUMBA_BOUNDSCHECK="0",
            XDG_CACHE_HOME=folder,
            XDG_CONFIG_HOME=folder,
        )
        with ProcessPoolExecutor(len(parts), get_context("spawn")) as pool:
            for done in [pool.submit(part, Path(folder)) for part in parts]:
                done.result()
        shutil.copytree(Path(folder, "tracekit", "compiled"), output)


if __name__ == "__main__":
    main(Path(sys.argv[1]), on_a_cpu, on_a_gpu)
