"""Why were SYCL's float atomics so much slower on the newer GPU?"""

from tracekit.studies.lab import Lab, Variant
from tracekit.studies.phrases import change, listing, ratio
from tracekit.studies.results import Conclusion, Reported, StudyRun
from tracekit.wording import duration
from tracekit_schemas.vocabulary import Cause

QUESTION = (
    "One small SYCL kernel ran 136 times faster on MI100 (gfx908) than on the newer MI250 (gfx90a), while HIP versions "
    "did not slow down. How much is due to CAS retries, how much to cache maintenance around each CAS, and why is "
    "there any maintenance when the source asks for a relaxed, work-group atomic?"
)
ASKED, NATIVE, BOTH = "as-requested", "native-atomics", "as-requested+native-atomics"
VARIANTS: dict[str, Variant] = {
    "baseline": {},
    "no reload": {"reload": False},
    **{policy: {"policy": policy} for policy in ("scope=device", ASKED, NATIVE, BOTH)},
}
# The kernel's small default leaves most compute units idle, so its times would not scale to upstream's size.
THREADS, UPSTREAM_THREADS = 40_960, 2_621_440
DIFFERENCES = [
    f"The model runs {THREADS:,} threads, and the report {UPSTREAM_THREADS:,}. Every count is linear in them.",
    "What a write-back or an invalidate costs on gfx90a is assumed, from a study of a later GPU. The size of the gap "
    "rests on that assumption, and the counts do not.",
    "The 136x came without absolute times, from a work-group size tuned for MI250. It was no controlled experiment.",
    "The 14.5x is from a later compiler, which probably passed order and scope through already.",
]


def investigate(lab: Lab) -> Conclusion:
    def figures(run: StudyRun) -> dict[str, float]:
        flushing = lab.charged(run, Cause.WRITEBACK, Cause.INVALIDATE)
        return {"cas_retries": run.counters["cas_retries"], "flush_ns": flushing}

    old, new = (
        lab.compare(f"{THREADS:,} threads", machine, VARIANTS, figures, threads=THREADS)
        for machine in ("mi100", "mi250x")
    )
    slow, fast = new["baseline"], old["baseline"]
    upkeep = [run.figures["flush_ns"] for run in (slow, fast)]

    def left(run: StudyRun) -> str:
        return "{cas_retries:,} retries and {l2_writebacks:,} write-backs".format(**run.counters)

    def flushes(run: StudyRun) -> str:
        return "{l2_writebacks:,} L2 write-backs, {l2_invalidates:,} L2 invalidates".format(**run.counters)

    retries = [f"{run.counters['cas_retries']:,}" for run in (slow, fast)]
    compared = f"both retry {retries[0]} times" if retries[0] == retries[1] else f"they retry {listing(retries)} times"
    answer = [
        f"mi250x takes {ratio(slow.time_ns / fast.time_ns)} as long as mi100, and {compared}. Write-backs and "
        f"invalidates take {duration(upkeep[0])} of its {duration(slow.time_ns)}, and {duration(upkeep[1])} of mi100's "
        f"{duration(fast.time_ns)}. With the order and scope that the source asked for, mi250x {change(new[ASKED])}.",
        "The compiler built the add from a CAS loop, and its library made every CAS seq_cst at system scope. On mi250x "
        f"that becomes {flushes(slow)}; on mi100, {flushes(fast)}.",
        f"as-requested leaves {left(new[ASKED])} on mi250x. On mi100 it {change(old[ASKED])}.",
        f"native-atomics alone leaves {left(new[NATIVE])} on mi250x, and {change(new[NATIVE])}. On mi100 it "
        f"{change(old[NATIVE])}. With both policies, mi250x {change(new[BOTH])}.",
    ]
    scale = UPSTREAM_THREADS / THREADS
    reported = [
        Reported("MI250's time over MI100's", ratio(slow.time_ns / fast.time_ns), "136x"),
        Reported("native add against a relaxed CAS loop", ratio(new[ASKED].time_ns / new[BOTH].time_ns), "14.5x"),
        Reported("that loop, scaled to upstream's size", duration(_scaled(lab, new[ASKED], scale)), "48.8 ms"),
        Reported("the native add, likewise", duration(_scaled(lab, new[BOTH], scale)), "3.36 ms"),
    ]
    detailed = [table[label] for table in (new, old) for label in ("baseline", ASKED, NATIVE, BOTH)]
    return Conclusion(answer, reported, "intel/llvm issue 7179 and pull request 8170", DIFFERENCES, detailed)


def _scaled(lab: Lab, run: StudyRun, scale: float) -> float:
    launch = lab.charged(run, Cause.LAUNCH)
    return launch + (run.time_ns - launch) * scale
