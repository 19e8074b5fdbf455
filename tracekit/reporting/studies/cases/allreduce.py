"""Could RCCL's sender do without its fence?"""

from tracekit.analysis.sql import sql
from tracekit.reporting.studies.lab import Lab, Runs, columns
from tracekit.reporting.studies.phrases import by_machine, change, ratio
from tracekit.reporting.studies.results import Conclusion, Reported
from tracekit.reporting.verdicts import verdict_of
from tracekit_schemas.words import percent

TABLES = 5
QUESTION = (
    "In RCCL's ring allreduce a sender writes a slice into its neighbour's buffer, fences, then bumps a flag. On "
    "gfx942 that fence writes back and invalidates L2. If the data stores bypassed the caches, could the fence go, "
    "what would that save, and would the hand-off stay correct when the buffer is ordinary cached memory?"
)
MACHINES = ("mi300x", "mi300x-cpx")
BYPASS, BYPASS_NT, BYPASS_ALL, CHEAP = (
    "bypass-stores",
    "bypass-stores+nt-stores",
    "bypass-stores+bypass-loads",
    "cheap-fence",
)
NO_FENCE, GOAL = "bypass, no fence", "bypass both, cheap-fence"
FLUSHES = columns("l2_writebacks", "l2_invalidates")
DIFFERENCES = [
    "The reported gain is a mean over message sizes, on GPUs that are not named, and no raw data was posted.",
    "The model runs 1 MiB a rank on 2 channels with a 64 KiB FIFO. RCCL's FIFO is 4 MiB, so it fences 64 times less "
    "often, and it runs up to 128 channels.",
    "Both machines have published and assumed values. A flush's cost comes from one ping-pong.",
    "The model polls before every slice, and one wave's fence overlaps with those polls where a drain by every wave "
    "does not. RCCL skips a poll when its last reading suffices.",
    "The reduction's arithmetic, LDS traffic and set-up are left out.",
    "No cause was posted for the CPX failures, and nothing here establishes one.",
]


def investigate(lab: Lab) -> Conclusion:
    fence = sql(lab.trace({}), "SELECT DISTINCT site FROM events WHERE op = 'fence'").item()
    system = f"order=release@{fence}+scope=system@{fence}"
    policies = {policy: policy for policy in ("baseline", BYPASS, BYPASS_NT, CHEAP)}
    policies |= {"bypass both": BYPASS_ALL, NO_FENCE: f"{BYPASS}+drop-fences", "system release": system}
    on_uncached = {label: {"policy": policy} for label, policy in policies.items()}
    on_cached = {"device fence": "", "system release": f"+{system}", CHEAP: f"+{CHEAP}", GOAL: f"+{BYPASS_ALL}+{CHEAP}"}
    cached_variants = {label: {"policy": f"memory=cached@fifo{rest}"} for label, rest in on_cached.items()}
    uncached = [lab.compare("Uncached FIFO", machine, on_uncached, FLUSHES) for machine in MACHINES]
    cached = [lab.compare("Cached FIFO", machine, cached_variants, FLUSHES) for machine in MACHINES]
    main = {label: on_uncached[label] for label in ("baseline", BYPASS, BYPASS_NT, CHEAP)}
    large = lab.compare(
        "Two ranks with RCCL's 4 MiB FIFO",
        MACHINES[0],
        main,
        FLUSHES,
        ranks=2,
        channels=1,
        bytes="4MiB",
        fifo_bytes="4MiB",
    )

    def seen(tables: list[Runs], label: str) -> str:
        return by_machine(table[label] for table in tables)

    spx, cpx = uncached
    baseline = spx["baseline"]
    flushes = f"SELECT sum(operations) {lab.view(baseline, 'cache_flushes', site=fence, level='l2')} AND kind ="
    at_fence = lab.ask(
        writebacks=f"({flushes} 'writeback')",
        invalidates=f"({flushes} 'invalidate')",
        # The causes that the fence's finding counts, further down the page.
        share=f"{lab.charged(baseline, 'fence', 'writeback', 'invalidate', site=fence)} / {lab.time(baseline)}",
        drain_share=f"{lab.charged(spx[CHEAP], 'fence')} / {lab.time(spx[CHEAP])}",
    )
    answer = [
        f"Having each wave drain its stores in place of the fence {change(spx[CHEAP])} on mi300x, and the "
        f"uncached FIFO is {seen(uncached, CHEAP)}. Bypassing stores alone {change(spx[BYPASS])}. A cached FIFO is "
        f"{seen(cached, CHEAP)} without the fence, and {seen(cached, GOAL)} once stores and loads both bypass. RCCL's "
        f"own code has the verdict {baseline.verdict}: no acquire follows the receiver's wait, so it relies on its "
        "hardware.",
        f"On mi300x the sender's fence at {fence} issues {at_fence['writebacks']:,} L2 write-backs and "
        f"{at_fence['invalidates']:,} L2 invalidates. With its wait and the misses that it causes, it takes "
        f"{percent(at_fence['share'])} of the time. The drains that replace it must still wait for the stores, and "
        f"take {percent(at_fence['drain_share'])} of their run.",
        "On mi300x-cpx, where a device has one L2, the same fence issues "
        f"{cpx['baseline'].counters['l2_writebacks']:,} write-backs, and cheap-fence {change(cpx[CHEAP])}. With RCCL's "
        f"FIFO on mi300x it {change(large[CHEAP])}.",
        f"With bypassing stores and no wait at all, the data is {seen(uncached, NO_FENCE)}.",
        f"With the device fence, a cached FIFO is {seen(cached, 'device fence')}. Nothing promises that a device fence "
        "reaches a peer: where it does, the write-back that a device with several L2s needs happens to flush the data.",
    ]
    nt = lab.ask(
        small=f"{lab.time(spx[BYPASS])} / {lab.time(spx[BYPASS_NT])}",
        large=f"{lab.time(large[BYPASS])} / {lab.time(large[BYPASS_NT])}",
    )

    def both(small: float, full: float) -> str:
        return f"{ratio(small)}; {ratio(full)} at 4 MiB"

    reported = [
        Reported("bypassing stores", both(spx[BYPASS].speedup, large[BYPASS].speedup), "about 1.04x; later, no change"),
        Reported("adding nt to them", both(*nt.values()), "about 0.99x"),
        Reported("bypassing in CPX mode", verdict_of(cpx[BYPASS]).words, "many tests failed"),
    ]
    source = "ROCm/rccl pull request 1860, and ROCm/rocm-systems pull request 3812"
    return Conclusion(answer, reported, source, DIFFERENCES, [table[label] for table in uncached for label in main])
