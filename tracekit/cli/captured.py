"""How `ingest`, `emulate` and `record` end."""

from collections.abc import Sequence
from pathlib import Path

import tracekit
from tracekit.cli.contents import print_contents
from tracekit.cli.findings import print_analysis
from tracekit.cli.terminal import print_json, say
from tracekit.store import AnyPath
from tracekit.store.failures import Advice
from tracekit_replay.progress import stage


def finish_capture(trace: AnyPath, *, analyze: bool, machines: Sequence[str], as_json: bool) -> None:
    with stage("summarising"):
        info = tracekit.info(trace)
    if not as_json:
        print_contents(Path(trace), info)
    try:
        with stage("analysing"):
            analysis = tracekit.analyze(trace, machines=machines) if analyze else None
    except Exception as error:
        error.add_note(Advice(f"The trace is stored in {Path(trace)}, but its analysis failed."))
        raise
    if as_json:
        print_json({"trace": str(Path(trace)), "info": info, **(vars(analysis) if analysis else {})})
    elif analysis:
        say()
        print_analysis(analysis)
