"""Whole commands beside those of the first release, which is taken from the repository's history."""

import io
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from benchmarks.inputs import FOLDER, tool
from benchmarks.measuring import TRACEKIT, Cost, measure

RELEASE = "576ca5d"
REPEATS = 3
CHECKOUT = Path(__file__).resolve().parent.parent


def released_source() -> Path:
    folder = FOLDER / f"release-{RELEASE}"
    if not folder.exists():
        archive = subprocess.run([tool("git"), "-C", CHECKOUT, "archive", RELEASE], capture_output=True, check=False)
        if archive.returncode:
            sys.exit(f"this benchmark needs commit {RELEASE}: run it in a clone with the whole history")
        FOLDER.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=FOLDER))
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(partial, filter="data")
        partial.rename(folder)
    return folder


def environment_of(source: Path) -> dict[str, str]:
    """Both versions keep their bytecode, as installed ones do."""
    path = ":".join(str(source / part) for part in ("", "replay", "schemas"))
    return {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": ""}


def run_from(source: Path, *arguments: str | Path) -> Cost:
    """`tracekit ARGUMENTS` with that source."""
    return measure(*TRACEKIT, *arguments, folder=source, **environment_of(source))


def replay_afresh(source: Path, trace: Path) -> Cost:
    for record in trace.glob("data-*/runs/*/run.json"):
        shutil.rmtree(record.parent)
    return run_from(source, "replay", trace)


def replay_beside_release(work: str, making: list[str | Path], target: float) -> None:
    """`making` is an `emulate` or `ingest` command, with absolute paths. Each version stores the trace for itself.

    The versions take turns and the best run of each counts, which leaves out the one that compiles.
    """
    with tempfile.TemporaryDirectory() as folder:
        traces = {CHECKOUT: Path(folder, "ours"), released_source(): Path(folder, "released")}
        for source, trace in traces.items():
            run_from(source, *making, "--no-analyze", "--output", trace)
        turns = [[replay_afresh(source, trace) for source, trace in traces.items()] for _ in range(REPEATS)]
    ours, theirs = (Cost(*map(min, zip(*costs, strict=True))) for costs in zip(*turns, strict=True))
    ratio = theirs.elapsed / ours.elapsed
    print(
        f"{work}: {ours.elapsed:.2f} s elapsed; release {RELEASE} {theirs.elapsed:.2f} s: {ratio:.2f}x "
        f"(target {target}x{'' if ratio >= target else ', MISSED'})\n"
        f"{work}: {ours.cpu:.2f} s of CPU, {ours.peak_mib:.0f} MiB; "
        f"the release {theirs.cpu:.2f} s, {theirs.peak_mib:.0f} MiB: {theirs.cpu / ours.cpu:.2f}x",
        flush=True,
    )
