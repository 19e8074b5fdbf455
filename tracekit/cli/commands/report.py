from pathlib import Path
from typing import Annotated

import typer

import tracekit
from tracekit.cli import options
from tracekit.cli.app import app
from tracekit.cli.terminal import note, print_json, say
from tracekit.reporting import DEFAULT_PAGE
from tracekit.store import DEFAULT_TRACE
from tracekit_replay.progress import stage


@app.command()
def report(
    trace: options.TraceArgument = DEFAULT_TRACE,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE.html", help=f"[default: {DEFAULT_PAGE}]")
    ] = None,
    policy: options.Policies = None,
    machine: options.Machines = None,
    accept: options.Accept = None,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print a summary for a pull request; write a page only with -o.")
    ] = False,
    source: Annotated[
        Path | None, typer.Option("--source", metavar="DIR", help="Quote from this folder, for an imported trace.")
    ] = None,
    force: options.Force = False,
    jobs: options.Jobs = None,
    as_json: options.AsJson = False,
) -> None:
    """Write the findings and the what-ifs as one HTML page."""
    page = output or (None if markdown else DEFAULT_PAGE)
    with stage("reporting"):
        result = tracekit.report(
            trace, page, policy or (), machine or (), accept=accept or (), source=source, force=force, jobs=jobs
        )
    if as_json:
        print_json(result)
    elif markdown:
        print(result.markdown, end="")
        if page:
            note(f"The report is in {page}")
    else:
        for line in result.answer.split("\n"):
            say(line, hang=2)
        say(f"\nThe report is in {page}", wrap=False)
