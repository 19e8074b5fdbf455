from typing import Annotated

import typer

import tracekit
from tracekit.cli import options
from tracekit.cli.app import app
from tracekit.cli.findings import SHOWN_COSTS, print_analysis
from tracekit.cli.terminal import print_json
from tracekit.store import DEFAULT_TRACE
from tracekit_replay.progress import stage
from tracekit_schemas.errors import TracekitError


@app.command()
def analyze(
    trace: options.TraceArgument = DEFAULT_TRACE,
    policy: Annotated[
        list[str] | None, typer.Option("--policy", "-p", metavar="POLICY", help="Show what is left under it.")
    ] = None,
    machine: options.Machines = None,
    top: Annotated[int, typer.Option("--top", min=1, metavar="N", help="How many costs to print.")] = SHOWN_COSTS,
    no_check: options.NoCheck = False,
    schedule: options.Schedule = "clock",
    jobs: options.Jobs = None,
    as_json: options.AsJson = False,
) -> None:
    """Rank what costs most, and say why and what to try."""
    if policy and len(policy) > 1:
        raise TracekitError("analyze takes one --policy: join them with +, or compare them with `tracekit replay`")
    with stage("analysing"):
        analysis = tracekit.analyze(
            trace, policy[0] if policy else None, machine or (), check=not no_check, schedule=schedule, jobs=jobs
        )
    if as_json:
        print_json(analysis)
    else:
        print_analysis(analysis, top)
