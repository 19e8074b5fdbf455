"""The policies worth trying, from a run's findings."""

from collections.abc import Iterator, Sequence

import polars as pl

from tracekit.analysis.findings.finding import Finding, at
from tracekit.store import AnyPath
from tracekit.store.reader import read_table
from tracekit_replay.machine import Machine
from tracekit_schemas.vocabulary import Op, Scope

_SMALLEST_SHARE = 0.02
_FIRST_SUGGESTIONS = 4
_ORDERING = ("fence", "cache_flush")


def candidates(trace: AnyPath, findings: Sequence[Finding], machine: Machine) -> list[str]:
    """The most promising first: the largest findings' own suggestions, and then the alternatives.

    A cost that is spread over many sites is small at each, so its policies are also tried everywhere at once.
    """
    requests, sites = read_table(trace, "requests"), read_table(trace, "sites")
    requests = requests.with_columns(site=sites["name"].gather(requests["site"]))
    # Time spent waiting is other threads' costs over again, so shares are taken of the rest.
    smallest = _SMALLEST_SHARE * (1 - sum(finding.share or 0 for finding in findings if finding.kind == "wait"))

    def at_site(finding: Finding) -> Iterator[str]:
        for policy in _policies_for(finding.kind, requests.filter(site=finding.site), machine):
            # Layout belongs to data and not to a site. Of several policies, the last is the one for the site.
            yield policy if finding.kind == "false_sharing" else at(policy, finding.site)

    broad: list[str] = []
    for kind in dict.fromkeys(finding.kind for finding in findings):
        alike = [finding for finding in findings if finding.kind == kind]
        if sum(finding.share or 0 for finding in alike) >= smallest:
            broad += (
                at_site(alike[0]) if len(alike) == 1 and kind != "traffic" else _policies_for(kind, requests, machine)
            )
    large = [finding for finding in findings if (finding.share or 0) >= smallest]
    own = [finding.try_policy for finding in large if finding.try_policy]
    narrow = [policy for finding in large for policy in at_site(finding)]
    return list(dict.fromkeys([*own[:_FIRST_SUGGESTIONS], *broad, *own, *narrow]))


def _policies_for(kind: str, requests: pl.DataFrame, machine: Machine) -> Iterator[str]:
    ops, on_gpu = set(requests["op"]), machine.kind == "gpu"
    if kind == "false_sharing":
        yield from ("pad", "split-fields")
    if kind in ("cas_retries", "atomic") and (Op.CAS in ops or (requests["form"] | requests["dtype"]).max()):
        yield "native-atomics"
    if kind in _ORDERING:
        if any((requests[column] != requests[f"asked_{column}"]).any() for column in ("order", "scope")):
            yield "as-requested"
        yield from (
            f"scope={scope.label}" for scope in reversed(Scope) if on_gpu and scope < max(requests["scope"], default=0)
        )
        if Op.FENCE in ops:
            yield "drop-fences"
            yield from ("cheap-fence", "bypass-stores+bypass-loads+cheap-fence") if on_gpu else ()
        yield "order=relaxed" if on_gpu else "order=acq_rel"
    if kind == "traffic":
        yield from ("nt-stores",) if Op.STORE in ops else ()
        yield from ("nt-loads",) if Op.LOAD in ops and on_gpu else ()
        yield from ("cached",) if requests["hints"].max() else ()
        yield from ("no-prefetch",) if Op.PREFETCH in ops else ()
