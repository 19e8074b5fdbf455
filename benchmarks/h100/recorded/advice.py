"""`python -m benchmarks.h100.recorded.advice` prints what `advise` makes of slow programs, beside their real fixes."""

import math
import re
import tempfile
from pathlib import Path

import tracekit
from benchmarks.h100.accuracy import table
from benchmarks.h100.recorded.accuracy import has_nvcc, interpreted
from benchmarks.h100.recorded.cases import group_of, measured

# By slow case: its fixed variant, and a pattern for the steps of `advise` that stand for that edit.
FIXES = {
    "transpose.tiled": ("padded", "pad-rows"),
    "particles.aos": ("soa", "soa"),
    "append.per_thread": ("aggregated", "warp-aggregate"),
    "hist.global": ("shared", "privatize"),
    "stencil.none": ("prefetch4", "prefetch"),
    "stream_big.default": ("both", "nt-loads|nt-stores"),
    "chain.default": ("ldcs", "nt-loads"),
    "poll.system": ("post_block", "scope=device|caller:post"),
    **{
        f"{group}.system": ("device", "scope")
        for group in ("lastblock", "lastblock_all", "lock", "lock_classic", "handover")
    },
    **{
        f"{group}.cas": ("native", "native-atomics")
        for group in ("scatter_f32", "scatter_f64", "scatter_max", "whist_f32", "whist_f64", "one_counter")
    },
}


def row_of(trace: Path) -> list[str]:
    (variant, edit), times = FIXES[trace.name], measured("seen")
    before, after = (float(times[case]["measured_us"]) for case in (trace.name, f"{group_of(trace.name)}.{variant}"))
    [advice] = tracekit.advise(trace, ["h100"])
    proposed = advice.fastest.steps if advice.fastest else []
    steps = [step for step in proposed if re.search(edit, step.policy)]
    gain = f"{math.prod(step.speedup for step in steps):.2f}x" if steps else "not proposed"
    return [f"`{trace.name}`", f"{before / after:.2f}x", gain, ", ".join(f"`{step.policy}`" for step in proposed)]


def main() -> None:
    if not has_nvcc():
        print("The advice is left out: it needs nvcc.")
        return
    with tempfile.TemporaryDirectory() as folder:
        rows = [row_of(trace) for trace in interpreted("seen", "|".join(map(re.escape, FIXES)), Path(folder))]
    print(table(("case", "measured gain", "`advise`, for that edit", "all of its steps"), rows), end="")


if __name__ == "__main__":
    main()
