"""What would this cache, fence, atomic or layout change gain, and is it still correct?

The public API is the names in `__all__`. They load on first use, so that commands start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tracekit_schemas.errors import TracekitError

if TYPE_CHECKING:
    from tracekit.advice.advise import Advice as Advice
    from tracekit.advice.advise import advise as advise
    from tracekit.analysis.analyze import Analysis as Analysis
    from tracekit.analysis.analyze import analyze as analyze
    from tracekit.analysis.check import Check as Check
    from tracekit.analysis.check import check as check
    from tracekit.analysis.diff import Comparison as Comparison
    from tracekit.analysis.diff import diff as diff
    from tracekit.analysis.explain import Explanation as Explanation
    from tracekit.analysis.explain import explain as explain
    from tracekit.analysis.findings.finding import Finding as Finding
    from tracekit.analysis.info import Info as Info
    from tracekit.analysis.info import info as info
    from tracekit.analysis.sql import sql as sql
    from tracekit.analysis.sweep import SweepRun as SweepRun
    from tracekit.analysis.sweep import sweep as sweep
    from tracekit.calibration.host import Calibration as Calibration
    from tracekit.calibration.host import calibrate as calibrate
    from tracekit.emulator.run import emulate as emulate
    from tracekit.importers.ingestion import ingest as ingest
    from tracekit.recorders.record import Recording as Recording
    from tracekit.recorders.record import record as record
    from tracekit.reporting.report import Report as Report
    from tracekit.reporting.report import report as report
    from tracekit.runs.replay import replay as replay
    from tracekit.runs.run import Run as Run
    from tracekit.store.trace import Trace as Trace
    from tracekit.studies.results import Study as Study
    from tracekit.studies.results import StudyRun as StudyRun
    from tracekit.studies.study import study as study

_HOMES = {
    "Calibration": "tracekit.calibration.host",
    "calibrate": "tracekit.calibration.host",
    "SweepRun": "tracekit.analysis.sweep",
    "sweep": "tracekit.analysis.sweep",
    "Comparison": "tracekit.analysis.diff",
    "diff": "tracekit.analysis.diff",
    "Report": "tracekit.reporting.report",
    "report": "tracekit.reporting.report",
    "Finding": "tracekit.analysis.findings.finding",
    "Analysis": "tracekit.analysis.analyze",
    "analyze": "tracekit.analysis.analyze",
    "Check": "tracekit.analysis.check",
    "check": "tracekit.analysis.check",
    "Advice": "tracekit.advice.advise",
    "advise": "tracekit.advice.advise",
    "Explanation": "tracekit.analysis.explain",
    "explain": "tracekit.analysis.explain",
    "Info": "tracekit.analysis.info",
    "info": "tracekit.analysis.info",
    "sql": "tracekit.analysis.sql",
    "Run": "tracekit.runs.run",
    "replay": "tracekit.runs.replay",
    "emulate": "tracekit.emulator.run",
    "ingest": "tracekit.importers.ingestion",
    "Recording": "tracekit.recorders.record",
    "record": "tracekit.recorders.record",
    "Trace": "tracekit.store.trace",
    "Study": "tracekit.studies.results",
    "StudyRun": "tracekit.studies.results",
    "study": "tracekit.studies.study",
}

__all__ = ["TracekitError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tracekit' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)
