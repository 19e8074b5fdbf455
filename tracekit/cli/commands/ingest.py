from pathlib import Path
from typing import Annotated

import typer

from tracekit.cli.app import app
from tracekit.cli.options import AsJson, Force, Machines, NoAnalyze, Output
from tracekit.store import DEFAULT_TRACE


@app.command()
def ingest(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="A profiler's files or folder, or a kept recording.")
    ],
    output: Output = DEFAULT_TRACE,
    format: Annotated[
        str | None, typer.Option("--format", metavar="FORMAT", help="One of `tracekit formats`. [default: recognised]")
    ] = None,
    binary: Annotated[
        Path | None, typer.Option("--binary", metavar="PROGRAM", help="The traced program, to name sites and symbols.")
    ] = None,
    base: Annotated[
        int | None, typer.Option("--base", metavar="10|16", help="Of the addresses in a list. [default: recognised]")
    ] = None,
    machines: Machines = None,
    no_analyze: NoAnalyze = False,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Import a profiler's output as a trace, and analyse it."""
    from tracekit.cli.captured import finish_capture
    from tracekit.importers import ingestion
    from tracekit.recorders.record import finish_recording
    from tracekit.store.recordings import mark_finished
    from tracekit_replay.progress import stage

    with stage("importing"):
        if not finish_recording(paths, output, force=force):
            ingestion.ingest(paths, output, format=format, binary=binary, base=base, force=force)
    mark_finished(paths[0])
    finish_capture(output, analyze=not no_analyze, machines=machines or (), as_json=as_json)
