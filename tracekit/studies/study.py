"""One documented case, from question to report."""

import tempfile
from importlib import import_module
from pathlib import Path

from tracekit.kernels import kernel_files
from tracekit.reporting import DEFAULT_PAGE
from tracekit.reporting.html import check_page_output, write_page
from tracekit.store import AnyPath
from tracekit.studies.lab import Lab
from tracekit.studies.page import study_page
from tracekit.studies.results import Conclusion, Study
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
    case = import_module(f"tracekit.studies.cases.{name.replace('-', '_')}")
    with tempfile.TemporaryDirectory(prefix="tracekit-study-") as folder:
        lab = Lab(name, Path(folder), jobs)
        found: Conclusion = case.investigate(lab)
        result = Study(
            name, case.QUESTION, found.answer, lab.runs, found.reported, found.source, found.differences, path
        )
        if path:
            write_page(study_page(result, found.detailed, lab.trace(found.detailed[0].settings), jobs), path)
    return result
