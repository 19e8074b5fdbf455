"""The ranked costs."""

import shlex
from collections.abc import Iterator

from tracekit.analysis.findings.finding import HAZARDS
from tracekit.reporting.page import Card, Section
from tracekit.reporting.subject import Subject
from tracekit.wording import how_much

SHOWN = 6


def findings(subject: Subject) -> Iterator[Section]:
    costs = [finding for finding in subject.findings if finding.kind not in HAZARDS][:SHOWN]
    cards = [
        Card(
            f"{number}. {finding.title}",
            [f"{finding.why} {how_much(finding.time_ns, finding.share)}", finding.advice],
            command=finding.try_policy and f"tracekit replay --policy {shlex.quote(finding.try_policy)}",
            sql=finding.sql,
        )
        for number, finding in enumerate(costs, 1)
    ]
    if cards:
        yield Section("What costs most" + (f" on {subject.baseline.machine}" if subject.runs else ""), cards, True)
