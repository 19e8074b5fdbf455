"""Can the receiver of a UCX put see the signal before the data?"""

from tracekit.emulator.kernels import describe_kernel
from tracekit.reporting.studies.lab import Lab, columns
from tracekit.reporting.studies.phrases import all_of, change, ratio
from tracekit.reporting.studies.results import Conclusion, Reported, StudyRun
from tracekit_schemas.words import byte_size, duration

TABLES = 3
QUESTION = (
    "In UCX's device put, GPU threads copy a message into a peer GPU's memory, then bump a counter that the peer "
    "polls. A change unrolls the warp-level copy, and its reviewer noticed that the release fence comes after the "
    "counter update. Can the receiver see the counter before the data, and which placement of fence and barrier rules "
    "that out?"
)
FOUND, REVIEWERS = "as-found", "release-atomic"
WAYS = {"correct": ": a barrier, and then an add that is a release at system scope"}
MESSAGES = 8  # the kernel's default
DIFFERENCES = [
    "The pull request gives no figure, hardware or benchmark, and no failure was observed.",
    "The receiver, the message size and the count of groups are the model's own. It reads each message with the "
    "sender's loop, so unrolling speeds up both sides.",
    "The h100 model is measured on one GPU. Its link to a peer has published and assumed values.",
    "A race is the memory model's verdict: a given GPU may never show the stale read.",
]


def investigate(lab: Lab) -> Conclusion:
    def unordered(run: StudyRun, found: StudyRun) -> dict[str, str]:
        racing = f"(SELECT coalesce(sum(accesses), 0) {lab.view(run, 'races', symbol='dst')})"
        return {"unordered_stores": racing, "extra_ns": f"(time_ns - {lab.time(found)}) / {MESSAGES}"}

    depths = {"not unrolled": {"unroll": 0}, "unroll=2": {"unroll": 2}, "unroll=4": {"unroll": 4}, "unroll=8": {}}
    names = next(one.choices for one in describe_kernel("warp-put").parameters if one.name == "signal")
    signals = {str(name): {} if name == FOUND else {"signal": name} for name in names}
    unrolled = lab.compare("Unrolling the copy", "h100", depths, columns("link_bytes"))
    warp = lab.compare("Ways to signal, by a warp", "h100", signals, unordered)
    few = {name: signals[name] for name in (FOUND, REVIEWERS)}
    thread = lab.compare(
        "The same by one thread, with 256 B messages", "h100", few, unordered, level="thread", bytes=256
    )

    def left(run: StudyRun) -> str:
        return f"{run.figures['unordered_stores']:,.0f}"

    found, safe = warp[FOUND], [run for run in warp.values() if run.verdict == "safe"]
    repair, costs = "No way to signal is safe.", "there is none"
    if best := min(safe, key=lambda run: run.time_ns, default=None):
        repair = f"The cheapest safe way is signal={best.variant}{WAYS.get(best.variant, '')}. It {change(best)}."
        costs = all_of(f"signal={run.variant} adds {duration(run.figures['extra_ns'])} to a put" for run in safe)
    moved = all_of(dict.fromkeys(byte_size(run.counters["link_bytes"]) for run in unrolled.values()))
    answer = [
        f"As found, the verdict is {found.verdict}: {left(found)} accesses to the messages are not ordered with the "
        f"other side's. The reviewer's fix, a release on the add, leaves {left(warp[REVIEWERS])}. {repair}",
        f"Of the safe ways, {costs}. A barrier must put the other lanes' stores before "
        "lane 0's release, the release must come before the add or be part of it, and it must have system scope.",
        f"Where one thread makes the whole put, the release add leaves {left(thread[REVIEWERS])} accesses unordered: "
        f"its verdict is {thread[REVIEWERS].verdict}.",
        f"Unrolled by 8, the put {change(unrolled['unroll=8'])}. At every depth the link carries {moved}: unrolling "
        "only keeps more loads in flight.",
    ]
    reported = [
        Reported("unrolling by 8", ratio(unrolled["unroll=8"].speedup), "faster; no figure"),
        Reported("the signal as found", found.verdict, "the reviewer suspected a race"),
        Reported("fencing first", warp["fence-first"].verdict, "the author held it not enough"),
    ]
    return Conclusion(answer, reported, "openucx/ucx pull request 10977", DIFFERENCES, [found])
