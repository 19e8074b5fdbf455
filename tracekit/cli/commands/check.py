import typer

import tracekit
from tracekit.cli import options
from tracekit.cli.app import app
from tracekit.cli.safety import print_check
from tracekit.cli.terminal import print_json
from tracekit.store import DEFAULT_TRACE
from tracekit_replay.progress import stage

_STATUS = {True: 0, False: 1, None: 3}


@app.command()
def check(
    trace: options.TraceArgument = DEFAULT_TRACE,
    policy: options.Policies = None,
    machine: options.Machines = None,
    accept: options.Accept = None,
    jobs: options.Jobs = None,
    cluster: options.Cluster = None,
    as_json: options.AsJson = False,
) -> None:
    """Find races, stale reads and reorderings among atomics.

    The exit status is 1 for a race or a stale read, and 3 for a reordering or if tracekit cannot vouch for the trace.
    With policies it is theirs, and not the baseline's.
    """
    with stage("working out the runs"):
        result = tracekit.check(trace, policy or (), machine or (), accept=accept or (), jobs=jobs, cluster=cluster)
    if as_json:
        print_json(result)
    else:
        print_check(result)
    raise typer.Exit(_STATUS[result.passed])
