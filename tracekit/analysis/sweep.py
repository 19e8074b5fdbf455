"""One kernel or program over lists of parameter values, policies and machines."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from tracekit.emulator.definition import Kernel
from tracekit.emulator.run import check_settings, emulate
from tracekit.recorders.record import record
from tracekit.runs.job import Job
from tracekit.runs.replay import listed, machines_for, plan_jobs, policy_labels, run_jobs
from tracekit.store import AnyPath
from tracekit.store.atomic import temporary_folder
from tracekit.store.run import Run
from tracekit.store.trace import Trace
from tracekit_replay.machines.machine import load_machine
from tracekit_replay.progress import each
from tracekit_schemas.errors import TracekitError

MAX_POINTS = 10_000
TRACES_AT_ONCE = 32
_FIELD = re.compile(r"\{([\w-]+)\}")


@dataclass(frozen=True, kw_only=True)
class SweepRun(Run):
    """Its speed-up is against the baseline with the same settings."""

    settings: dict[str, Any]


def sweep(
    kernel: Kernel | AnyPath | list[str],
    settings: Mapping[str, Sequence[object]],
    policies: Sequence[str] = (),
    machines: Sequence[str] = (),
    *,
    check: bool = True,
    schedule: str = "clock",
    jobs: int | None = None,
    cluster: str | None = None,
) -> list[SweepRun]:
    """Every combination, with the last parameter varying fastest. The traces are not kept.

    A list is a command that `record` can trace, with `{name}` in its words for each setting.
    """
    points = _points(kernel, settings)
    # A mistyped name should not wait for the first emulation.
    policy_labels(policies)
    for spec in listed(machines):
        load_machine(spec)
    results = []
    # Lines of progress would mix with what a program prints.
    steps = each if not isinstance(kernel, list) else lambda _description, items: items
    starts = range(0, len(points), TRACES_AT_ONCE)
    for first in steps("sweeping", starts) if len(starts) > 1 else starts:
        # A cluster's workers share the working folder, and not the temporary one.
        with temporary_folder(Path.cwd() if cluster else None) as folder:
            wanted: list[tuple[Job, dict[str, Any]]] = []
            for number, point in enumerate(steps("tracing each point", points[first : first + TRACES_AT_ONCE])):
                trace = _traced(kernel, point, folder / str(number))
                chosen = machines_for(trace, machines)
                wanted += [(job, point) for job in plan_jobs(trace, policies, chosen, check=check, schedule=schedule)]
            runs = run_jobs([job for job, _ in wanted], jobs=jobs, cluster=cluster)
        results += [SweepRun(**vars(run), settings=point) for run, (_, point) in zip(runs, wanted, strict=True)]
    return results


def _traced(kernel: Kernel | AnyPath | list[str], point: dict[str, Any], output: Path) -> Trace:
    if not isinstance(kernel, list):
        return emulate(kernel, output, settings=point)
    command = [_FIELD.sub(lambda field: str(point.get(_spelled(field[1]), field[0])), word) for word in kernel]
    recording = record(command, output)
    if recording.exit_status:
        raise TracekitError(f"`{shlex.join(command)}` ended with status {recording.exit_status}")
    return recording.trace


def _spelled(name: str) -> str:
    return name.replace("-", "_")


def _points(kernel: Kernel | AnyPath | list[str], settings: Mapping[str, Sequence[object]]) -> list[dict[str, Any]]:
    lists = {_spelled(name): listed(values) for name, values in settings.items()}
    if not 0 < (count := math.prod(map(len, lists.values()))) <= MAX_POINTS:
        raise TracekitError(f"these settings make {count:,} combinations, and a sweep takes 1 to {MAX_POINTS:,}")
    points = [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]
    if not isinstance(kernel, list):
        typed = (check_settings(kernel, point) for point in points)
        return [{name: values[name] for name in lists} for values in typed]
    if unused := sorted(set(lists) - {_spelled(name) for word in kernel for name in _FIELD.findall(word)}):
        raise TracekitError(f"the command has no {{{unused[0]}}}: write that where its value goes")
    return points
