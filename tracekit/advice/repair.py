"""The cheapest repair of a baseline that races or reads stale data, from what the checker says is missing."""

from collections.abc import Iterator
from typing import Any

from tracekit.advice.trials import Chain, Trials
from tracekit.analysis.findings.finding import at
from tracekit.runs.run import Run
from tracekit.runs.stored import run_table
from tracekit.store.reader import read_table
from tracekit_replay.checker.missing import Missing
from tracekit_schemas.vocabulary import Scope

_ROUNDS = 3
_MOST_FAULTS = 32
_MOST_PRUNED = 6

# For each fault, its alternative remedies: policies, each at one of the places that the checker names.
_REMEDIES: dict[Missing, list[list[str]]] = {
    Missing.RELEASE: [["order=release@signal"], ["fence-before-signal@signal"]],
    Missing.FENCE_AFTER_SIGNAL: [["fence-before-signal@signal"], ["release-after-barrier@signal"]],
    Missing.BARRIER_BEFORE_RELEASE: [["release-after-barrier@signal"]],
    Missing.RELEASE_SCOPE: [["scope@signal", "scope@fence"]],
    Missing.ACQUIRE: [["order=acquire@wait"], ["acquire-after-wait@wait"]],
    Missing.ACQUIRE_SCOPE: [["scope@wait", "scope@fence"]],
    Missing.ATOMIC_SCOPE: [["scope@earlier", "scope@later"]],
    Missing.DRAIN: [["fence-before-signal@signal"]],
    Missing.WRITEBACK: [["scope@signal", "fence-before-signal@signal"], ["bypass-stores@earlier"]],
    Missing.INVALIDATE_L1: [["acquire-after-wait@wait"], ["bypass-loads@later"]],
    Missing.INVALIDATE_L2: [["acquire-after-wait@wait"], ["bypass-loads@later"]],
    Missing.STORE_FENCE: [["fence-before=store@signal"], ["fence-after=store@earlier"]],
}
_PLACES = {
    "earlier": "request",
    "later": "other_request",
    "signal": "signal_request",
    "wait": "wait_request",
    "fence": "fence_request",
}


def is_faulty(run: Run) -> bool:
    return run.verdict == "race" or run.visibility == "stale"


def cheapest_repair(trials: Trials) -> tuple[Chain, Run] | None:
    """The one that leaves the fewest faults. One repair can uncover the need for the next, so it takes rounds."""
    requests, sites = read_table(trials.trace, "requests"), read_table(trials.trace, "sites")
    site_names = sites["name"].gather(requests["site"]).to_list()

    def rank(found: tuple[Chain, Run]) -> tuple[object, ...]:
        return trials.faults(found[1]), found[1].verdict != "safe", found[1].time_ns, len(found[0])

    chain: Chain = ()
    run = trials.baseline
    for _ in range(_ROUNDS):
        candidates = [(*chain, *more) for more in _candidates(trials, run, site_names, chain)]
        if not (runs := trials.runs(candidates, check=True)):
            break
        chain, run = min(runs.items(), key=rank)
    if trials.faults(run) >= trials.faults(trials.baseline):
        return None
    for policy in chain if 1 < len(chain) <= _MOST_PRUNED else ():
        shorter = trials.runs([tuple(other for other in chain if other != policy)], check=True)
        chain, run = min([*shorter.items(), (chain, run)], key=lambda found: rank(found)[:2])
    return chain, run


def _candidates(trials: Trials, run: Run, site_names: list[str], applied: Chain) -> list[Chain]:
    """Each fault's first remedy together, and then each one's second. Mending the races mostly mends the rest."""
    for table in ("races", "stale_reads"):
        faults = run_table(trials.trace, run, table).sort("accesses", "request", descending=[True, False])
        remedies = [found for row in faults.head(_MOST_FAULTS).to_dicts() for found in _remedies(row, site_names)]
        chains = (
            _tidied([policy for choices in remedies for policy in choices[nth] if policy not in applied])
            for nth in (0, -1)
        )
        if found := list(filter(None, dict.fromkeys(chains))):
            return found
    return []


def _remedies(fault: dict[str, Any], site_names: list[str]) -> Iterator[list[list[str]]]:
    def placed(remedy: str) -> Iterator[str]:
        policy, _, place = remedy.partition("@")
        request = fault[_PLACES[place]]
        # A request past the trace's own was inserted by an earlier round, at a site that has its remedy already.
        if request is not None and request < len(site_names):
            yield at(f"scope={Scope(fault['scope']).label}" if policy == "scope" else policy, site_names[request])

    for missing in map(Missing, fault["missing"].split("+")):
        if missing in _REMEDIES:
            yield [[policy for remedy in choice for policy in placed(remedy)] for choice in _REMEDIES[missing]]


def _tidied(policies: list[str]) -> Chain:
    """Scopes come first, since a new fence takes its flag's. A barrier and a release cover any other release."""
    released = {policy.partition("@")[2] for policy in policies if policy.startswith("release-after-barrier")}
    covered = {at(name, where or None) for name in ("order=release", "fence-before-signal") for where in released}
    kept = [policy for policy in dict.fromkeys(policies) if policy not in covered]
    return tuple(sorted(kept, key=lambda policy: not policy.startswith("scope")))
