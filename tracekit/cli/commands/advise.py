import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

import tracekit
from tracekit.cli import options
from tracekit.cli.app import app
from tracekit.cli.runs import print_caveats
from tracekit.cli.terminal import note, print_json, say
from tracekit.reporting.wording import run_summary, verdict_words, visibility_words
from tracekit.store import DEFAULT_TRACE
from tracekit.store.run import gain, speedup_words
from tracekit_replay.progress import stage
from tracekit_schemas.words import duration

if TYPE_CHECKING:
    from tracekit.analysis.advice.advise import Advice, Proposal


@app.command()
def advise(
    trace: options.TraceArgument = DEFAULT_TRACE,
    machine: options.Machines = None,
    accept: options.Accept = None,
    passes: Annotated[
        int | None,
        typer.Option("--passes", min=0, metavar="N", help="Timings and checks to spend. [default: 8 to 80, by size]"),
    ] = None,
    jobs: options.Jobs = None,
    cluster: options.Cluster = None,
    as_json: options.AsJson = False,
) -> None:
    """Search for the fastest safe policy, and for a repair if one is needed."""
    latest: dict[str, Advice] = {}

    def so_far(advice: "Advice") -> None:
        latest[advice.machine] = advice
        if best := advice.fastest or advice.repair:
            note(f"So far on {advice.machine}: {best.run.policy} ({gain(best.run)}), verdict {verdict_words(best.run)}")

    try:
        with stage("advising"):
            found = tracekit.advise(
                trace, machine or (), accept=accept or (), jobs=jobs, cluster=cluster, passes=passes, so_far=so_far
            )
    except KeyboardInterrupt:
        if latest:
            note("Stopped early: this is the best so far.")
            _print_all(list(latest.values()), as_json=as_json)
        raise
    _print_all(found, as_json=as_json)


def _print_all(advice: Sequence["Advice"], *, as_json: bool) -> None:
    if as_json:
        print_json({"advice": advice})
        return
    for number, one in enumerate(advice):
        if number:
            say()
        _print_advice(one)
    proposals = [proposal for one in advice for proposal in (one.repair, one.fastest) if proposal]
    print_caveats([*(one.baseline for one in advice), *(proposal.run for proposal in proposals)])


def _print_advice(advice: "Advice") -> None:
    say(run_summary(advice.baseline), bold=True)
    say(f"\n{advice.summary}")
    for title, proposal in (("Repair", advice.repair), ("Fastest", advice.fastest)):
        if proposal:
            _print_proposal(title, proposal)
    if advice.refused:
        say("\nFaster, but not advised", bold=True)
    for refusal in advice.refused:
        say(f"{refusal.run.policy} ({gain(refusal.run)}): {refusal.reason}.", 2, hang=2)
        _print_edits(refusal.edits)


def _print_edits(edits: dict[str, str]) -> None:
    for language, edit in edits.items():
        say(f"{language}: {edit}", 5, hang=2)


def _print_proposal(title: str, proposal: "Proposal") -> None:
    run = proposal.run
    safety = f"verdict {verdict_words(run)}, visibility {visibility_words(run)}"
    say(f"\n{title}: {duration(run.time_ns)} ({gain(run)}), {safety}", bold=True)
    for number, step in enumerate(proposal.steps, 1):
        say(f"{number}. {step.policy}: {speedup_words(step.speedup, step.clear_change, run.work_known)}", 2, hang=3)
        _print_edits(step.edits)
    say(f"Replay it with: --policy {shlex.quote(run.policy)}", 2, wrap=False)
