"""One replay, as users see it."""

from dataclasses import dataclass

BASELINE = "baseline"


@dataclass(frozen=True, kw_only=True)
class Run:
    """A trace under one policy on one machine. The fields are those of `replay --json` and of the `runs` view."""

    policy: str
    machine: str
    time_ns: float
    speedup: float  # the baseline's time on the same machine, over this run's
    clear_change: bool  # the speed-up differs from 1 by more than the model's error on this machine
    bottleneck: str
    verdict: str  # safe, race, unproven or unknown
    visibility: str  # fresh, stale or unknown
    calibration: str  # measured or published
    schedule: str
    bytes_added: int
    added_races: int  # this and the next count pairs of sites that are worse than in the baseline
    added_stale_reads: int
    caveats: list[str]
    counters: dict[str, int]
