"""What the engines and the checker return."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import polars as pl

from tracekit_schemas.vocabulary import Counter

Verdict = Literal["safe", "race", "unproven", "unknown"]
Visibility = Literal["fresh", "stale", "unknown"]


@dataclass(frozen=True)
class Effects:
    time_ns: float  # with launch overhead
    bottleneck: str  # the busiest resource, such as `dram`, or `latency` where none is near its limit
    tables: Mapping[str, pl.DataFrame]  # by the names in EFFECTS; one that is left out is empty
    caveats: tuple[str, ...] = ()

    @property
    def counters(self) -> dict[str, int]:
        return {counter.label: int(self.tables["traffic"][counter.label].sum()) for counter in Counter}


@dataclass(frozen=True)
class Safety:
    verdict: Verdict  # the checker never says `unproven`: that comes from the policy
    visibility: Visibility
    tables: Mapping[str, pl.DataFrame]  # by the names in SAFETY; one that is left out is empty
    caveats: tuple[str, ...] = ()  # has the reason for each `unknown`
