"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

TraceArgument = Annotated[Path, typer.Argument(metavar="[TRACE]", help="The trace folder.")]
Output = Annotated[Path, typer.Option("--output", "-o", metavar="TRACE", help="The trace folder to write.")]
Force = Annotated[bool, typer.Option("--force", help="Replace an existing output.")]
NoAnalyze = Annotated[bool, typer.Option("--no-analyze", help="Store the trace without analysing it.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
NoCheck = Annotated[bool, typer.Option("--no-check", help="Skip the safety verdicts.")]
Machines = Annotated[
    list[str] | None,
    typer.Option(
        "--machine",
        "-m",
        metavar="MACHINE",
        help="A name or a TOML file, then any overrides: zen3,line=128. Can be repeated.",
    ),
]
Policies = Annotated[
    list[str] | None,
    typer.Option("--policy", "-p", metavar="POLICY", help="NAME[=VALUE][@WHERE], joined with +. Can be repeated."),
]
Accept = Annotated[
    list[str] | None,
    typer.Option(
        "--accept", metavar="WHERE", help="A fault there is known: list it, and do not count it. Can be repeated."
    ),
]
Schedule = Annotated[
    str,
    typer.Option("--schedule", metavar="clock|recorded", help="Interleave threads by the model, or as the source did."),
]
NoReuse = Annotated[bool, typer.Option("--no-reuse", help="Replay and check every launch, even those that repeat.")]
Jobs = Annotated[
    int | None, typer.Option("--jobs", "-j", min=1, metavar="N", help="Runs at a time. [default: one per core]")
]
Cluster = Annotated[str | None, typer.Option("--cluster", metavar="ADDRESS", help="Run on this Dask scheduler.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A kernel parameter. Can be repeated.")
]
