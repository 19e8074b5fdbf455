"""`python -m benchmarks.h100.recorded.accuracy` prints the model beside whole programs' measured times, as Markdown.

The programs are traced by the interpreter, which needs nvcc and no GPU, or else come from the dumps of `measure`.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

import tracekit
from benchmarks.h100.accuracy import table
from benchmarks.h100.recorded.cases import (
    HERE,
    POLICIES,
    PROGRAMS,
    SETS,
    built,
    group_of,
    is_broken,
    is_traced,
    listed,
    measured,
    sources,
)
from tracekit.store.reader import read_program
from tracekit_replay.machines.machine import load_machine
from tracekit_replay.policies.apply import apply_policy
from tracekit_replay.timing.gpu.engine import simulate_gpu

CLOSE_GAIN, FAR_OFF = 1.25, 0.25
TRACEKIT = (sys.executable, "-m", "tracekit")


class Figure(NamedTuple):
    """A time in microseconds, or a gain."""

    case: str
    real: float | None
    model: float

    @property
    def ratio(self) -> float:
        assert self.real
        return self.model / self.real


class Figures(NamedTuple):
    cold: list[Figure]
    warm: list[Figure]
    gains: list[Figure]


def has_nvcc() -> bool:
    return bool(shutil.which("nvcc")) or "CUDA_HOME" in os.environ


def interpreted(name: str, only: str, folder: Path) -> Iterator[Path]:
    """Each case's trace, which has its name. One that is in the folder already is used again."""
    for source in sources(name):
        program = [str(folder / source.stem)]
        if not Path(program[0]).exists():
            built(source, folder, [*TRACEKIT, "nvcc"])
        for case in (case for case in listed(program) if re.search(only, case) and is_traced(case)):
            if not (folder / case).exists():
                command = [*TRACEKIT, "record", "--no-analyze", "-o", folder / case, "--", *program, "once", case]
                if (ran := subprocess.run(command, capture_output=True, text=True)).returncode:
                    shutil.rmtree(folder / case, ignore_errors=True)
                    sys.exit(f"{case} failed:\n{ran.stdout}{ran.stderr}")
            yield folder / case


def ingested(cases: Sequence[str], dumps: Path, folder: Path) -> Iterator[Path]:
    for case in (case for case in cases if is_traced(case)):
        if not (dumps / case).is_dir():
            print(f"warning: {dumps} has no dump of {case}", file=sys.stderr)
            continue
        if not (trace := folder / "dumps" / case).exists():
            trace.parent.mkdir(exist_ok=True)
            tracekit.ingest(dumps / case, trace)
        yield trace


def figures_of(traces: Iterator[Path], real: Mapping[str, Mapping[str, str]], machine_name: str) -> Figures:
    machine, figures = load_machine(machine_name), Figures([], [], [])
    warm, firsts = load_machine(f"{machine_name},start=warm"), {group_of(case): case for case in reversed(real)}

    def time_of(case: str, column: str = "measured_us") -> float | None:
        return float(real[case][column]) if case in real else None

    for trace in traces:
        case, program = trace.name, read_program(trace)
        effects = simulate_gpu(program, machine)
        figures.cold.append(Figure(case, time_of(case), effects.time_ns / 1000))
        figures.warm.append(Figure(case, time_of(case, "warm_us"), simulate_gpu(program, warm).time_ns / 1000))
        if firsts.setdefault(group_of(case), case) != case:
            continue
        for variant in (variant for variant in POLICIES if group_of(variant) == group_of(case)):
            changed = apply_policy(POLICIES[variant], program, machine, partial(simulate_gpu, program, machine))
            before, after = time_of(case), time_of(variant)
            gain = effects.time_ns / simulate_gpu(changed.program, machine).time_ns
            figures.gains.append(Figure(variant, before / after if before and after else None, gain))
    return figures


def summary(figures: Figures) -> dict[str, str]:
    cold, warm, gains = ([one for one in some if one.real] for some in figures)
    if not cold:
        return {"correct cases": f"{len(figures.cold)}, not measured"}
    errors, worst = [abs(one.ratio - 1) for one in cold], sorted(cold, key=lambda one: -abs(one.ratio - 1))[:2]
    found = {
        "correct cases": str(len(cold)),
        "time, mean absolute error": f"{mean(errors):.1%}",
        "time, median": f"{median(errors):.1%}",
        "time, worst cases": ", ".join(f"{one.ratio - 1:+.0%} (`{one.case}`)" for one in worst),
        f"off by over {FAR_OFF:.0%}": str(sum(error > FAR_OFF for error in errors)),
        "time with `start=warm`, mean absolute error": f"{mean(abs(one.ratio - 1) for one in warm):.1%}",
    }
    for label, broken in (("correct", False), ("broken", True)):
        factors = {one.case: max(one.ratio, 1 / one.ratio) for one in gains if is_broken(one.case) == broken}
        if factors:
            close, furthest = sum(factor <= CLOSE_GAIN for factor in factors.values()), max(factors, key=factors.get)
            words = f"{close} of {len(factors)}; at worst {factors[furthest]:.2f} (`{furthest}`)"
            found[f"what-ifs that give a {label} program: gain within {CLOSE_GAIN} times"] = words
    return found


def _cells(one: Figure, digits: int) -> list[str]:
    real, ratio = (f"{one.real:.{digits}f}", f"{one.ratio:.2f}") if one.real else ("", "")
    return [real, f"{one.model:.{digits}f}", ratio]


def case_tables(name: str, figures: Figures) -> str:
    columns = ("measured µs", "model µs", "ratio", "warm: measured", "model", "ratio")
    pairs = zip(figures.cold, figures.warm, strict=True)
    times = [[f"`{cold.case}`", *_cells(cold, 1), *_cells(warm, 1)] for cold, warm in pairs]
    gains = [[f"`{one.case}`", f"`{POLICIES[one.case]}`", *_cells(one, 2)] for one in figures.gains]
    head = (f"{name}, what-if", "policy", "measured gain", "model", "ratio")
    return f"{table((name, *columns), times)}\n{table(head, gains)}"


def summary_table(results: Mapping[str, Figures]) -> str:
    summaries = [summary(figures) for figures in results.values()]
    labels = dict.fromkeys(label for one in summaries for label in one)
    return table(("figure", *results), [(label, *(one.get(label, "") for one in summaries)) for label in labels])


def results_of(given: Namespace, folder: Path) -> dict[str, Figures]:
    results = {}
    for name in given.set:
        real = measured(name, given.measured)
        chosen = [case for case in real if re.search(given.only, case)]
        traces = ingested(chosen, given.dumps, folder) if given.dumps else interpreted(name, given.only, folder)
        results[name] = figures_of(traces, real, given.machine)
    return results


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--set", nargs="+", choices=SETS, default=PROGRAMS)
    add("--only", default="", metavar="REGEX", help="of cases")
    add("--dumps", type=Path, metavar="FOLDER", help="a dump for each case, in place of the interpreter")
    add("--measured", type=Path, default=HERE, metavar="FOLDER", help="with SET.csv; by default the H100's")
    add("--machine", default="h100")
    add("--traces", type=Path, metavar="FOLDER", help="keep the programs and traces here, and use them again")
    given = parser.parse_args()
    if not given.dumps and not has_nvcc():
        print("The recorded programs are left out: they need nvcc, or --dumps.")
        return
    with tempfile.TemporaryDirectory() as scratch:
        (folder := (given.traces or Path(scratch)).resolve()).mkdir(parents=True, exist_ok=True)
        results = results_of(given, folder)
    print(*(case_tables(*pair) for pair in results.items()), summary_table(results), sep="\n", end="")


if __name__ == "__main__":
    main()
