"""Can the receiver of a UCX put see the signal before the data?"""

from tracekit.kernels import describe_kernel
from tracekit.studies.lab import Lab
from tracekit.studies.phrases import change, listing, ratio
from tracekit.studies.results import Conclusion, Reported, StudyRun
from tracekit.wording import byte_size, duration

QUESTION = (
    "In UCX's device put, GPU threads copy a message into a peer GPU's memory, then bump a counter that the peer "
    "polls. A change unrolls the warp-level copy, and its reviewer noticed that the release fence comes after the "
    "counter update. Can the receiver see the counter before the data, and which placement of fence and barrier rules "
    "that out?"
)
FOUND, REVIEWERS = "as-found", "release-atomic"
MESSAGES = 8  # the kernel's default
DIFFERENCES = [
    "The pull request gives no figure, hardware or benchmark, and no failure was observed.",
    "The receiver, the message size and the count of groups are the model's own. It reads each message with the "
    "sender's loop, so unrolling speeds up both sides.",
    "The h100 model is measured on one GPU. Its link to a peer has published and assumed values.",
    "A race is the memory model's verdict: a given GPU may never show the stale read.",
]


def investigate(lab: Lab) -> Conclusion:
    def traffic(run: StudyRun) -> dict[str, float]:
        return {"link_bytes": run.counters["link_bytes"]}

    def unordered(run: StudyRun) -> dict[str, float]:
        return {"unordered_stores": int(lab.effects(run, "races").filter(symbol="dst")["accesses"].sum())}

    depths = {"not unrolled": {"unroll": 0}, "unroll=2": {"unroll": 2}, "unroll=4": {"unroll": 4}, "unroll=8": {}}
    names = next(one.choices for one in describe_kernel("warp-put").parameters if one.name == "signal")
    signals = {str(name): {} if name == FOUND else {"signal": name} for name in names}
    unrolled = lab.compare("Unrolling the copy", "h100", depths, traffic)
    warp = lab.compare("Ways to signal, by a warp", "h100", signals, unordered)
    few = {name: signals[name] for name in (FOUND, REVIEWERS)}
    thread = lab.compare(
        "The same by one thread, with 256 B messages", "h100", few, unordered, level="thread", bytes=256
    )

    for table in (warp, thread):
        for run in table.values():
            run.figures["extra_ns"] = (run.time_ns - table[FOUND].time_ns) / MESSAGES

    def left(run: StudyRun) -> str:
        return f"{run.figures['unordered_stores']:,.0f}"

    found, safe = warp[FOUND], [run for run in warp.values() if run.verdict == "safe"]
    repair, costs = "No way to signal is safe.", "there is none"
    if best := min(safe, key=lambda run: run.time_ns, default=None):
        repair = f"The cheapest safe way is signal={best.variant}, which {change(best)}."
        costs = listing(f"signal={run.variant} adds {duration(run.figures['extra_ns'])} a put" for run in safe)
    moved = listing(dict.fromkeys(byte_size(run.counters["link_bytes"]) for run in unrolled.values()))
    answer = [
        f"As found, the verdict is '{found.verdict}': {left(found)} data stores are not ordered before the "
        f"receiver's loads. The reviewer's release add leaves {left(warp[REVIEWERS])}. {repair}",
        f"Of the safe ways, {costs}. A barrier must put the other lanes' stores before "
        "lane 0's release, the release must come before the add or be part of it, and it must have system scope.",
        f"Where one thread makes the whole put, the reviewer's fix leaves {left(thread[REVIEWERS])} stores unordered: "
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
