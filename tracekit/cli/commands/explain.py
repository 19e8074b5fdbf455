from itertools import groupby
from typing import TYPE_CHECKING, Annotated

import typer

import tracekit
from tracekit.cli import options
from tracekit.cli.app import app
from tracekit.cli.terminal import print_json, say
from tracekit.store import DEFAULT_TRACE
from tracekit_replay.progress import stage
from tracekit_schemas.words import printable

if TYPE_CHECKING:
    from tracekit.analysis.explain import Explanation, Instruction

_FORMS = {"loop": "written as a CAS loop", "reloading_loop": "written as a CAS loop that reloads"}


@app.command()
def explain(
    site: Annotated[
        str, typer.Option("--site", "-s", metavar="SITE", help="A site such as ring.cu:88, or any WHERE of a policy.")
    ],
    trace: options.TraceArgument = DEFAULT_TRACE,
    machine: options.Machines = None,
    as_json: options.AsJson = False,
) -> None:
    """Show the instructions that a site becomes, and what each does."""
    with stage("explaining"):
        explanations = tracekit.explain(trace, site, machine or ())
    if as_json:
        print_json({"explanations": explanations})
        return
    for number, (heading, group) in enumerate(groupby(explanations, _heading)):
        say(("\n" if number else "") + printable(heading[0]), hang=2, bold=True)
        for line in heading[1:]:
            say(line, 2)
        for explanation in group:
            say(f"\nOn {explanation.machine}:", 2)
            _print_instructions(explanation.instructions)
            if explanation.as_requested is not None:
                texts = "; ".join(instruction.text for instruction in explanation.as_requested)
                say(f"As requested, it would be: {texts or 'no instruction'}", 4, hang=2)
    for caveat in dict.fromkeys(caveat for explanation in explanations for caveat in explanation.caveats):
        say(f"\nNote: {caveat}", hang=2)


def _heading(of: "Explanation") -> list[str]:
    operation = " ".join(word for word in (of.dtype, of.rmw) if word not in (None, "other", "unknown"))
    what = " ".join(filter(None, [f"{of.size}-byte" if of.size else "", of.op.replace("_", " "), operation]))
    details = [
        f"on {', '.join(of.symbols)}" if of.symbols else "",
        f"in {of.space} memory" if of.space != "global" else f"in {of.memory} memory" if of.memory != "cached" else "",
    ]
    lines = [" ".join(filter(None, [f"{of.site}: {what}", *details]))]
    asked, taken = (
        order and order + (f" at {scope} scope" if scope else "")
        for order, scope in ((of.asked_order, of.asked_scope), (of.order, of.scope))
    )
    if asked:
        hints = f"with the hint {'+'.join(of.hints)}" if of.hints else ""
        lines.append(f"Asked for: {', '.join(filter(None, [asked, hints, _FORMS.get(of.form or '')]))}")
        lines.append(f"Took effect: {taken if taken != asked else 'the same'}")
    return lines


def _print_instructions(instructions: list["Instruction"]) -> None:
    for instruction in instructions:
        say(f"{'* ' if instruction.repeats else ''}{instruction.text}", 4)
        say(instruction.does, 8)
    if not instructions:
        say("No instruction: the machine needs none for this.", 4)
    if any(instruction.repeats for instruction in instructions):
        say("* is issued again on every attempt.", 4)
