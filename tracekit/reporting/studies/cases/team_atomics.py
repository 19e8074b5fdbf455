"""Why were SYCL's float atomics so much slower on the newer GPU?"""

from tracekit.reporting.studies.lab import Lab, Variant
from tracekit.reporting.studies.phrases import all_of, change, ratio
from tracekit.reporting.studies.results import Conclusion, Reported, StudyRun
from tracekit_schemas.words import duration

TABLES = 2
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
    "What a write-back or an invalidate costs on gfx90a is assumed, from a timing of the MI300X. The size of the gap "
    "rests on that assumption, and the counts do not.",
    "The 136x came without absolute times, from a work-group size tuned for MI250. It was no controlled experiment.",
    "The 14.5x is from a later compiler, which probably passed order and scope through already.",
]


def investigate(lab: Lab) -> Conclusion:
    def figures(run: StudyRun, _first: StudyRun) -> dict[str, str]:
        return {"cas_retries": "cas_retries", "flush_ns": lab.charged(run, "writeback", "invalidate")}

    def counted(run: StudyRun, counter: str) -> str:
        return f"(SELECT {counter} {lab.view(run, 'runs')})"

    def scaled(run: StudyRun) -> str:
        launch = lab.charged(run, "launch")
        return f"{launch} + ({lab.time(run)} - {launch}) * {UPSTREAM_THREADS} / {THREADS}"

    old, new = (
        lab.compare(f"{THREADS:,} threads", machine, VARIANTS, figures, threads=THREADS)
        for machine in ("mi100", "mi250x")
    )
    slow, fast = new["baseline"], old["baseline"]
    found = lab.ask(
        gap=f"{lab.time(slow)} / {lab.time(fast)}",
        rest_ns=f"{lab.time(slow)} - {lab.charged(slow, 'writeback', 'invalidate')}",
        l2_writebacks=counted(slow, "l2_writebacks"),
        l2_invalidates=counted(slow, "l2_invalidates"),
        native_l2_writebacks=counted(new[NATIVE], "l2_writebacks"),
        older_l1_invalidates=counted(fast, "l1_invalidates"),
        native_gain=f"{lab.time(new[ASKED])} / {lab.time(new[BOTH])}",
        scaled_loop_ns=scaled(new[ASKED]),
        scaled_native_ns=scaled(new[BOTH]),
    )

    def left(run: StudyRun) -> str:
        return "{cas_retries:,} retries and {l2_writebacks:,} write-backs".format(**run.counters)

    def flushes(run: StudyRun) -> str:
        return "{l2_writebacks:,} L2 write-backs and {l2_invalidates:,} L2 invalidates".format(**run.counters)

    retries = [f"{run.counters['cas_retries']:,}" for run in (slow, fast)]
    compared = f"both retry {retries[0]} times" if retries[0] == retries[1] else f"they retry {all_of(retries)} times"
    answer = [
        f"mi250x takes {ratio(found['gap'])} as long as mi100, and {compared}. Write-backs and invalidates take all "
        f"but {duration(found['rest_ns'])} of its {duration(slow.time_ns)}. On mi100 they take "
        f"{duration(fast.figures['flush_ns'])} of {duration(fast.time_ns)}. With the order and scope that the "
        f"source asked for, mi250x {change(new[ASKED])}. The gap's size rests on an assumed cost of flushing.",
        "The compiler built the add from a CAS loop, and its library made every CAS seq_cst at system scope. On mi250x "
        f"that becomes {flushes(slow)}. On mi100 it becomes {flushes(fast)}, and its flushing is that of "
        f"{found['older_l1_invalidates']:,} L1 invalidates.",
        f"as-requested leaves {left(new[ASKED])} on mi250x. On mi100 it {change(old[ASKED])}.",
        f"native-atomics alone leaves {left(new[NATIVE])} on mi250x, and {change(new[NATIVE])}. On mi100 it "
        f"{change(old[NATIVE])}. With both policies, mi250x {change(new[BOTH])}.",
    ]
    reported = [
        Reported("MI250's time over MI100's", ratio(found["gap"]), "136x"),
        Reported("native add against a relaxed CAS loop", ratio(found["native_gain"]), "14.5x"),
        Reported("that loop, scaled to upstream's size", duration(found["scaled_loop_ns"]), "48.8 ms"),
        Reported("the native add, likewise", duration(found["scaled_native_ns"]), "3.36 ms"),
    ]
    detailed = [table[label] for table in (new, old) for label in ("baseline", ASKED, NATIVE, BOTH)]
    return Conclusion(answer, reported, "intel/llvm issue 7179 and pull request 8170", DIFFERENCES, detailed)
