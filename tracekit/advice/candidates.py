"""The policies worth trying, from a run's findings."""

from collections.abc import Iterator, Sequence

import polars as pl

from tracekit.analysis.findings.finding import Finding, at
from tracekit.store import AnyPath
from tracekit.store.reader import read_table
from tracekit_replay.machine import Machine
from tracekit_schemas.vocabulary import Op

_SMALLEST_SHARE = 0.02
_ORDERING = ("fence", "cache_flush")


def candidates(trace: AnyPath, findings: Sequence[Finding], machine: Machine) -> list[str]:
    """The most promising first: each finding's own suggestion, and then the alternatives.

    A cost that is spread over many sites is small at each, so every policy is also tried everywhere at once.
    """
    requests, sites = read_table(trace, "requests"), read_table(trace, "sites")
    requests = requests.with_columns(site=sites["name"].gather(requests["site"]))
    kinds = dict.fromkeys(finding.kind for finding in findings if finding.share)
    # Time spent waiting is other threads' costs over again, so shares are taken of the rest.
    busy = 1 - sum(finding.share or 0 for finding in findings if finding.kind == "wait")
    large = [finding for finding in findings if (finding.share or 0) >= _SMALLEST_SHARE * busy]
    own = [finding.try_policy for finding in large if finding.try_policy]
    everywhere = [
        policy
        for kind in kinds
        if sum(finding.share or 0 for finding in findings if finding.kind == kind) >= _SMALLEST_SHARE * busy
        for policy in _policies_for(kind, requests, machine)
    ]
    narrowed = [
        at(policy, finding.site)
        for finding in large
        for policy in _policies_for(finding.kind, requests.filter(site=finding.site), machine)
        if "+" not in policy and "sharing" not in finding.kind
    ]
    return list(dict.fromkeys([*own[:4], *everywhere, *own, *narrowed]))


def _policies_for(kind: str, requests: pl.DataFrame, machine: Machine) -> Iterator[str]:
    ops, on_gpu = set(requests["op"]), machine.kind == "gpu"
    if kind == "false_sharing":
        yield from ("pad", "split-fields")
    if kind in ("cas_retries", "atomic") and (Op.CAS in ops or (requests["form"] | requests["dtype"]).max()):
        yield "native-atomics"
    if kind in _ORDERING:
        if any((requests[column] != requests[f"asked_{column}"]).any() for column in ("order", "scope")):
            yield "as-requested"
        yield from ("scope=device", "scope=block") if on_gpu else ()
        if Op.FENCE in ops:
            yield "drop-fences"
            yield from ("cheap-fence", "bypass-stores+bypass-loads+cheap-fence") if on_gpu else ()
        yield "order=relaxed" if on_gpu else "order=acq_rel"
    if kind == "traffic":
        yield from ("nt-stores",) if Op.STORE in ops else ()
        yield from ("nt-loads",) if Op.LOAD in ops and on_gpu else ()
        yield from ("cached",) if requests["hints"].max() else ()
        yield from ("no-prefetch",) if Op.PREFETCH in ops else ()
