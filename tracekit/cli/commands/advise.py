import shlex
from typing import TYPE_CHECKING

import tracekit
from tracekit.cli import options
from tracekit.cli.app import app
from tracekit.cli.runs import print_caveats
from tracekit.cli.terminal import print_json, say
from tracekit.store import DEFAULT_TRACE
from tracekit.wording import duration, gain, run_summary, speedup_words, verdict_words, visibility_words

if TYPE_CHECKING:
    from tracekit.advice.advise import Advice, Proposal


@app.command()
def advise(
    trace: options.TraceArgument = DEFAULT_TRACE,
    machine: options.Machines = None,
    jobs: options.Jobs = None,
    cluster: options.Cluster = None,
    as_json: options.AsJson = False,
) -> None:
    """Search for the fastest safe policy, and for a repair if one is needed."""
    advice = tracekit.advise(trace, machine or (), jobs=jobs, cluster=cluster)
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


def _print_proposal(title: str, proposal: "Proposal") -> None:
    run = proposal.run
    safety = f"verdict {verdict_words(run)}, visibility {visibility_words(run)}"
    say(f"\n{title}: {duration(run.time_ns)} ({gain(run)}), {safety}", bold=True)
    for number, step in enumerate(proposal.steps, 1):
        say(f"{number}. {step.policy}: {speedup_words(step.speedup, step.clear_change)}", 2, hang=3)
        for language, edit in step.edits.items():
            say(f"{language}: {edit}", 5, hang=2)
    say(f"Replay it with: --policy {shlex.quote(run.policy)}", 2, wrap=False)
