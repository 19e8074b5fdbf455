import tracekit
from tracekit.cli import options
from tracekit.cli.app import app
from tracekit.cli.runs import print_runs
from tracekit.cli.terminal import print_json
from tracekit.store import DEFAULT_TRACE
from tracekit_replay.progress import stage


@app.command()
def replay(
    trace: options.TraceArgument = DEFAULT_TRACE,
    policy: options.Policies = None,
    machine: options.Machines = None,
    accept: options.Accept = None,
    no_check: options.NoCheck = False,
    schedule: options.Schedule = "clock",
    no_reuse: options.NoReuse = False,
    jobs: options.Jobs = None,
    cluster: options.Cluster = None,
    as_json: options.AsJson = False,
) -> None:
    """Compare each policy with the baseline."""
    with stage("working out the runs"):
        runs = tracekit.replay(
            trace,
            policy or (),
            machine or (),
            accept=accept or (),
            check=not no_check,
            schedule=schedule,
            reuse=not no_reuse,
            jobs=jobs,
            cluster=cluster,
        )
    if as_json:
        print_json({"runs": runs})
    else:
        print_runs(runs)
