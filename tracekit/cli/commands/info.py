import tracekit
from tracekit.cli import options
from tracekit.cli.app import app
from tracekit.cli.contents import print_contents, print_details
from tracekit.cli.terminal import print_json
from tracekit.store import DEFAULT_TRACE
from tracekit_replay.progress import stage


@app.command()
def info(trace: options.TraceArgument = DEFAULT_TRACE, as_json: options.AsJson = False) -> None:
    """Show what is in a trace, and what it could not see."""
    with stage("summarising"):
        contents = tracekit.info(trace)
    if as_json:
        print_json(contents)
    else:
        print_contents(trace, contents)
        print_details(contents)
