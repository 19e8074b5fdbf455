"""Does prefetching saturate memory in QUDA's stencil, and did its new data order slow AMD GPUs?"""

from tracekit.reporting.studies.lab import Lab, Variant
from tracekit.reporting.studies.phrases import change, ratio
from tracekit.reporting.studies.results import Conclusion, Reported, StudyRun
from tracekit_schemas.words import byte_size, percent

TABLES = 5
QUESTION = (
    "QUDA's stencil is bound by memory bandwidth. Does prefetching gauge links into L2 bring it to saturation on "
    "Blackwell, at what distance and by which mechanism? And did the new default data order slow a user's AMD runs?"
)
DOUBLE, BLACKWELL = "double store", "Blackwell default"
# The vendors' figures, for one die of an MI250X. A machine file holds what can be sustained, which is less.
PEAK_BYTES_PER_NS = {"b200": 8000, "mi250x": 1600}
DIFFERENCES = [
    "The reported share covers a whole pull request, with cheaper index arithmetic, and comes without figures for "
    "each change. The model has no arithmetic.",
    "The model's share is DRAM bytes over the vendor's peak (8 and 1.6 TB/s) and the kernel's time without its "
    "launch. Its caches start empty, and output that is still in L2 at the end is not counted.",
    "A warp here waits for one hop's loads before it issues the next. A compiler may overlap more, and gain less from "
    "prefetch. Upstream also tunes the block size.",
    "A prefetch is one more request to an L2 slice, and the B200's L2 rates are assumed from the H100's. The mi250x "
    "prefetch rows suppose that it has an L2 prefetch instruction.",
    "The AMD user changed ROCm and QUDA together, and timed whole trajectories on several nodes. No cause was "
    "established, and this one kernel cannot establish one.",
]


def investigate(lab: Lab) -> Conclusion:
    def figures(run: StudyRun, _first: StudyRun) -> dict[str, str]:
        total = "(dram_read_bytes + dram_write_bytes)"
        peak = f"({PEAK_BYTES_PER_NS[run.machine]} * (time_ns - {lab.charged(run, 'launch')}))"
        return {"l1_load_lines": "l1_load_lines", "dram_bytes": total, "peak_share": f"{total} / {peak}"}

    def ahead(how: str, *distances: int) -> dict[str, Variant]:
        return {f"{how}, {distance} ahead": {"prefetch": how, "distance": distance} for distance in distances}

    def share(run: StudyRun) -> str:
        return percent(run.figures["peak_share"])

    def moved(run: StudyRun) -> str:
        return byte_size(run.figures["dram_bytes"])

    orders: dict[str, Variant] = {"v128": {}, "legacy": {"order": "legacy"}, f"v128, {DOUBLE}": {"double_store": True}}
    wide: dict[str, Variant] = {"v256": {"order": "v256"}, f"v256, {DOUBLE}": {"order": "v256", "double_store": True}}
    prefetches = {"none": {}, **ahead("thread", 2), **ahead("bulk", 1, 2, 4), **ahead("tensor", 2)}
    upstream = {"v128": {}, BLACKWELL: {"order": "v256", "double_store": True, "prefetch": "bulk"}}
    layouts = lab.compare("Data order", "b200", orders | wide, figures)
    fetched = lab.compare(
        f"Prefetch with v256 and {DOUBLE}", "b200", prefetches, figures, order="v256", double_store=True
    )
    large = lab.compare("Upstream's 24x24x24x24", "b200", upstream, figures, lattice="24x24x24x24")
    amd = lab.compare("Data order and prefetch", "mi250x", orders | ahead("thread", 1, 2, 4), figures, warp=64)
    halves = {label: orders[label] for label in ("v128", "legacy")}
    half = lab.compare("Half precision", "mi250x", halves, figures, warp=64, precision="half")

    best = min((run for label, run in fetched.items() if label != "none"), key=lambda run: run.time_ns)
    double = layouts[f"v128, {DOUBLE}"]
    hungriest = max(amd.values(), key=lambda run: run.figures["dram_bytes"])
    answer = [
        f"On b200 the stencil reaches {share(fetched['none'])} of peak bandwidth without prefetch, and {share(best)} "
        f"with the best one ({best.variant}), which {change(best)}. At upstream's larger size it reaches "
        f"{share(large['v128'])} with the older defaults and {share(large[BLACKWELL])} with Blackwell's. On mi250x, "
        f"going back to the legacy order {change(amd['legacy'])}.",
        "A share of peak leaves out the launch and a gain includes it, so on this small lattice the share moves more.",
        f"On b200, DRAM carries {moved(fetched['none'])} without prefetch and {moved(best)} with it. The bottleneck is "
        f"{fetched['none'].bottleneck} before, and {best.bottleneck} after.",
        f"The Blackwell default is v256, {DOUBLE} and bulk prefetch 2 ahead. At upstream's size it "
        f"{change(large[BLACKWELL])}, and the bottleneck is {large[BLACKWELL].bottleneck}.",
        f"Beside v128 on b200, the legacy order {change(layouts['legacy'])} and v256 {change(layouts['v256'])}. Double "
        f"store takes the lines that loads touch from {layouts['v128'].counters['l1_load_lines']:,} to "
        f"{double.counters['l1_load_lines']:,}, and {change(double)}.",
        f"On mi250x, whose L2 is far smaller, DRAM carries {moved(amd['v128'])} without prefetch and at most "
        f"{moved(hungriest)} ({hungriest.variant}). In half precision the legacy order {change(half['legacy'])}.",
    ]
    reported = [
        Reported("share of peak, Blackwell default", share(large[BLACKWELL]), "over 90%"),
        Reported("best prefetch", best.variant, "bulk, 2 ahead is the default"),
        Reported("AMD: new order's time over legacy's", ratio(amd["legacy"].speedup), "over 2x, with a new ROCm"),
        Reported("the same in half precision", ratio(half["legacy"].speedup), "legacy helps a little"),
    ]
    return Conclusion(answer, reported, "lattice/quda pull request 1604", DIFFERENCES, [layouts["v128"]])
