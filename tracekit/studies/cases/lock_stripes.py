"""Do rocjitsu's striped locks share cache lines?"""

import polars as pl

from tracekit.studies.lab import Lab, Runs, Variant
from tracekit.studies.phrases import change, listing, ratio
from tracekit.studies.results import Conclusion, Reported, StudyRun
from tracekit.wording import byte_size, percent

QUESTION = (
    "rocjitsu simulates AMD GPUs on many host threads, and threads that took different locks still slowed each other. "
    "Do the locks share 64 B cache lines, how much coherence traffic does that cause, and does aligning them help a "
    "real program?"
)
MACHINE, ITERATIONS = "zen3", 2048
PROBE: dict[str, Variant] = {
    "packed": {},
    "pad": {"policy": "pad"},
    "spaced": {"gap": 8},
    "spaced, aligned": {"gap": 8, "layout": "aligned"},
}
DIFFERENCES = [
    "The report is from a Threadripper PRO 9995WX (Zen 5), and the model is a Zen 3.",
    "The upstream probes and gather were not published, so all three workloads are the model's own.",
    "The model's threads do nothing but lock, look up and unlock. The hardware's counters include set-up, and its "
    "gather also simulates the GPU's instructions, so the model's gains are upper bounds.",
    "The gather has 131,072 floats here and 4,194,304 there. As it is another program, close figures are chance.",
    "Coherence requests are the model's sharing hits, and the hardware's L2 store and state-change requests.",
]


def investigate(lab: Lab) -> Conclusion:
    mutexes, stripes = (
        lab.compare(title, MACHINE, PROBE, _sharing, workload=workload, iterations=ITERATIONS)
        for title, workload in (
            ("Probe of the set mutexes", "l2-probe"),
            ("Probe of the page stripes", "sparse-probe"),
        )
    )
    padding: dict[str, Variant] = {"packed": {}, "pad": {"policy": "pad@set_locks+pad@stripes"}}
    gather = lab.compare("The gather", MACHINE, padding, _sharing, workload="gather")

    def false(runs: Runs, label: str) -> str:
        return f"{runs[label].counters['false_sharing_hits']:,}"

    uses = lab.effects(stripes["packed"], "line_uses")
    written = uses.filter(pl.col("writes") > 0)["symbol"].unique().to_list()
    met = lab.effects(stripes["packed"], "sharing").filter("is_false")
    victims = met.filter(~pl.col("symbol").is_in(written))
    apart, left = [_between_locks(lab, run) for run in gather.values()], gather["pad"].counters
    answer = [
        f"Adjacent locks suffer {false(mutexes, 'packed')} false-sharing hits among the set mutexes and "
        f"{false(stripes, 'packed')} among the page stripes. Padding leaves {false(mutexes, 'pad')} and "
        f"{false(stripes, 'pad')}: the first probe then {change(mutexes['pad'])}, the second {change(stripes['pad'])}, "
        f"and the gather {change(gather['pad'])}.",
        f"Among the stripes, {percent(int(victims['hits'].sum()) / max(1, int(met['hits'].sum())))} of the hits are on "
        f"fields that nobody writes ({listing(victims['symbol'].unique().sort())}). A neighbour's atomics on "
        f"{listing(victims['other_symbol'].unique().sort())} take the line from their reader, so a detector that needs "
        "two writers in a line would miss them.",
        f"The spaced controls have {false(mutexes, 'spaced')} and {false(stripes, 'spaced')} false-sharing hits.",
        f"Padding adds {byte_size(mutexes['pad'].bytes_added)} to the mutexes and "
        f"{byte_size(stripes['pad'].bytes_added)} to the stripes.",
        f"In the gather, padding takes the false-sharing hits between different locks from {apart[0]:,} to "
        f"{apart[1]:,}. Workers that use the same lock still suffer {left['true_sharing_hits']:,} true-sharing hits, "
        f"and {left['false_sharing_hits'] - apart[1]:,} that count as false because a section's first load is of a "
        "field that the last holder did not write.",
    ]
    reported = []
    for name, runs, cycles, requests in (("mutexes", mutexes, 72.5, 83.7), ("stripes", stripes, 53.6, 53.1)):
        before, after = (_coherence(runs[label]) for label in ("packed", "pad"))
        control = runs["spaced"].time_ns / runs["spaced, aligned"].time_ns
        reported += [
            Reported(
                f"{name}: cycles saved",
                f"{1 - _thread_time(lab, runs['pad']) / _thread_time(lab, runs['packed']):.1%}",
                f"{cycles}%",
            ),
            Reported(f"{name}: coherence requests saved", f"{1 - after / max(1, before):.1%}", f"{requests}%"),
            Reported(f"{name}: aligning the spaced control", ratio(control), "no gain"),
        ]
    reported += [
        Reported("gather", ratio(gather["pad"].speedup), "1.09x warm (1.04 to 1.15)"),
        Reported(
            "bytes added", f"{mutexes['pad'].bytes_added:,} and {stripes['pad'].bytes_added:,}", "49,152 and 16,408"
        ),
    ]
    source = "ROCm/rocm-systems pull request 13109"
    return Conclusion(answer, reported, source, DIFFERENCES, [stripes["packed"], stripes["pad"]])


def _sharing(run: StudyRun) -> dict[str, float]:
    return {name: run.counters[name] for name in ("false_sharing_hits", "true_sharing_hits")} | {
        "bytes_added": run.bytes_added
    }


def _between_locks(lab: Lab, run: StudyRun) -> int:
    one, other = (pl.col(f"{side}element").str.split("].").list.first() for side in ("", "other_"))
    return int(lab.effects(run, "sharing").filter("is_false", one != other)["hits"].sum())


def _coherence(run: StudyRun) -> int:
    return run.counters["false_sharing_hits"] + run.counters["true_sharing_hits"]


def _thread_time(lab: Lab, run: StudyRun) -> float:
    """Summed over the threads, as a profiler sums cycles."""
    return float(lab.effects(run, "costs")["thread_ns"].sum())
