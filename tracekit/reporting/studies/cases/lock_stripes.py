"""Do rocjitsu's striped locks share cache lines?"""

from tracekit.reporting.studies.lab import Lab, Runs, Variant, columns
from tracekit.reporting.studies.phrases import all_of, change, ratio
from tracekit.reporting.studies.results import Conclusion, Reported, StudyRun
from tracekit_schemas.words import byte_size, percent

TABLES = 3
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
SHARING = columns("false_sharing_hits", "true_sharing_hits", "bytes_added")
DIFFERENCES = [
    "The report is from a Threadripper PRO 9995WX (Zen 5), and the model is a Zen 3.",
    "The upstream probes and gather were not published, so all three workloads are the model's own.",
    "The model's threads do nothing but lock, look up and unlock. The hardware's counters include set-up, and its "
    "gather also simulates the GPU's instructions, so the model leaves out work that dilutes the gains.",
    "The gather has 131,072 floats here and 4,194,304 there. As it is another program, close figures are chance.",
    "Cycles are summed over all threads, while a gain in the tables is of the time until the last one ends.",
    "Coherence requests are the model's sharing hits, and the hardware's L2 store and state-change requests.",
]


def investigate(lab: Lab) -> Conclusion:
    mutexes, stripes = (
        lab.compare(title, MACHINE, PROBE, SHARING, workload=workload, iterations=ITERATIONS)
        for title, workload in (
            ("Probe of the set mutexes", "l2-probe"),
            ("Probe of the page stripes", "sparse-probe"),
        )
    )
    padding: dict[str, Variant] = {"packed": {}, "pad": {"policy": "pad@set_locks+pad@stripes"}}
    gather = lab.compare("The gather", MACHINE, padding, SHARING, workload="gather")

    def false(runs: Runs, label: str) -> str:
        return f"{runs[label].counters['false_sharing_hits']:,}"

    met = lab.view(stripes["packed"], "false_sharing")
    written = f"SELECT symbol {lab.view(stripes['packed'], 'line_uses')} AND writes > 0"
    read = f"{met} AND symbol NOT IN ({written})"
    victims = lab.ask(
        share=f"coalesce((SELECT sum(hits) {read}) / (SELECT sum(hits) {met}), 0)",
        fields=f"(SELECT list(DISTINCT symbol ORDER BY symbol) {read})",
        writers=f"(SELECT list(DISTINCT other_symbol ORDER BY other_symbol) {read})",
    )
    hits = lab.ask(
        apart_before=_false_hits(lab, gather["packed"], same_lock=False),
        apart_after=_false_hits(lab, gather["pad"], same_lock=False),
        within_after=_false_hits(lab, gather["pad"], same_lock=True),
    )
    answer = [
        f"A probe of the set mutexes suffers {false(mutexes, 'packed')} false-sharing hits, and one of the page "
        f"stripes {false(stripes, 'packed')}. Padding leaves {false(mutexes, 'pad')} and {false(stripes, 'pad')}: the "
        f"first probe then {change(mutexes['pad'])}, and the second {change(stripes['pad'])}. In a gather, where "
        f"workers also meet on the same lock, padding leaves {false(gather, 'pad')} of {false(gather, 'packed')} and "
        f"{change(gather['pad'])}.",
        f"Among the stripes, {percent(victims['share'])} of the hits are on fields that nobody writes "
        f"({all_of(victims['fields'] or ())}). A neighbour's atomics on {all_of(victims['writers'] or ())} take the "
        "line from their reader, so a detector that needs two writers in a line would miss them.",
        f"The spaced controls, whose workers use locks that lie far apart, have {false(mutexes, 'spaced')} and "
        f"{false(stripes, 'spaced')} false-sharing hits.",
        f"Padding adds {byte_size(mutexes['pad'].bytes_added)} to the mutexes and "
        f"{byte_size(stripes['pad'].bytes_added)} to the stripes.",
        f"In the gather, padding takes the false-sharing hits between different locks from {hits['apart_before']:,} to "
        f"{hits['apart_after']:,}. It cannot part workers that use the same lock. They still suffer "
        f"{gather['pad'].counters['true_sharing_hits']:,} true-sharing hits, and {hits['within_after']:,} that count "
        "as false because a section's first load is of a field that the last holder did not write.",
    ]
    reported = []
    for name, runs, cycles, requests in (("mutexes", mutexes, 72.5, 83.7), ("stripes", stripes, 53.6, 53.1)):
        saved = lab.ask(
            cycles_saved=f"1 - {_thread_time(lab, runs['pad'])} / {_thread_time(lab, runs['packed'])}",
            requests_saved=f"1 - {_coherence(lab, runs['pad'])} / greatest(1, {_coherence(lab, runs['packed'])})",
            control_gain=f"{lab.time(runs['spaced'])} / {lab.time(runs['spaced, aligned'])}",
        )
        reported += [
            Reported(f"{name}: cycles saved", f"{saved['cycles_saved']:.1%}", f"{cycles}%"),
            Reported(f"{name}: coherence requests saved", f"{saved['requests_saved']:.1%}", f"{requests}%"),
            Reported(f"{name}: aligning the spaced control", ratio(saved["control_gain"]), "no gain"),
        ]
    reported += [
        Reported("gather", ratio(gather["pad"].speedup), "1.09x warm (1.04 to 1.15)"),
        Reported(
            "bytes added", f"{mutexes['pad'].bytes_added:,} and {stripes['pad'].bytes_added:,}", "49,152 and 16,408"
        ),
    ]
    source = "ROCm/rocm-systems pull request 13109"
    return Conclusion(answer, reported, source, DIFFERENCES, [stripes["packed"], stripes["pad"]])


def _false_hits(lab: Lab, run: StudyRun, *, same_lock: bool) -> str:
    locks = f"split_part(element, '].', 1) {'=' if same_lock else '!='} split_part(other_element, '].', 1)"
    return f"(SELECT coalesce(sum(hits), 0) {lab.view(run, 'false_sharing')} AND {locks})"


def _coherence(lab: Lab, run: StudyRun) -> str:
    return f"(SELECT false_sharing_hits + true_sharing_hits {lab.view(run, 'runs')})"


def _thread_time(lab: Lab, run: StudyRun) -> str:
    """Summed over the threads, as a profiler sums cycles."""
    return f"(SELECT sum(thread_ns) {lab.view(run, 'site_costs')})"
