"""One documented case, from question to report."""

from importlib import import_module
from pathlib import Path

from tracekit.emulator.kernels import kernel_files
from tracekit.reporting import DEFAULT_PAGE
from tracekit.reporting.html import check_page_output, write_page
from tracekit.reporting.studies.lab import Lab
from tracekit.reporting.studies.page import study_page
from tracekit.reporting.studies.phrases import verdicts
from tracekit.reporting.studies.results import Conclusion, Study
from tracekit.store import AnyPath
from tracekit.store.atomic import temporary_folder
from tracekit_replay.progress import stage
from tracekit_schemas.errors import unknown_name


def study(name: str, output: AnyPath | None = DEFAULT_PAGE, *, force: bool = False, jobs: int | None = None) -> Study:
    """Runs the variants of a built-in kernel, and writes the page unless `output` is None. The traces are not kept."""
    known = [
        kernel for kernel, file in kernel_files().items() if (Path(__file__).parent / "cases" / file.name).exists()
    ]
    if name not in known:
        raise unknown_name("study", name, known)
    path = None if output is None else Path(output)
    if path:
        check_page_output(path, force=force)
    case = import_module(f"tracekit.reporting.studies.cases.{name.replace('-', '_')}")
    with temporary_folder() as folder, stage(f"studying {name}", case.TABLES + bool(path)) as advance:
        lab = Lab(name, folder, jobs, advance)
        found: Conclusion = case.investigate(lab)
        answer = found.answer, verdicts(lab.runs)
        result = Study(name, case.QUESTION, *answer, lab.runs, found.reported, found.source, found.differences, path)
        if path:
            write_page(study_page(result, found.detailed, lab, jobs), path)
    return result
