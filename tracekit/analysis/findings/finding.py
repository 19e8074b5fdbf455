"""A finding, and what each kind of finding is made from."""

import glob
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import polars as pl

from tracekit.queries import run_rows
from tracekit.runs.run import Run
from tracekit.store.database import Database
from tracekit_replay.builder import UNKNOWN
from tracekit_replay.machine import Machine

MOST_OF_A_KIND = 12
HAZARDS = ("race", "stale_read")


@dataclass(frozen=True, kw_only=True)
class Finding:
    kind: str  # such as false_sharing, cas_retries, fence or race
    title: str  # where, and which data
    why: str
    advice: str
    site: str
    symbol: str | None = None
    other_site: str | None = None
    other_symbol: str | None = None
    time_ns: float | None = None  # this and `share` are of the run's time; a race has neither
    share: float | None = None
    try_policy: str | None = None
    sql: str  # the rows behind it
    policy: str | None = None  # this and `machine` name the run; samples have none
    machine: str | None = None


@dataclass(frozen=True)
class Evidence:
    """One run's views."""

    database: Database
    run: Run
    machine: Machine
    requests: pl.DataFrame  # the `_requests` view

    @property
    def on_gpu(self) -> bool:
        return self.machine.kind == "gpu"

    def view(self, name: str, **equal: str | int | None) -> str:
        return run_rows(name, self.run, **equal)

    def rows(self, query: str) -> list[dict[str, Any]]:
        return self.database.rows(query)

    def asked_at(self, site: str, *ops: str) -> pl.DataFrame:
        return self.requests.filter(pl.col("site") == site, pl.col("op").is_in(ops))

    def finding(self, time_ns: float | None, **fields: Any) -> Finding:
        share = None if time_ns is None else time_ns / (self.run.time_ns or 1)
        return Finding(time_ns=time_ns, share=share, policy=self.run.policy, machine=self.run.machine, **fields)


def at(policy: str, where: str | None) -> str:
    """The policy narrowed to a site, symbol or region, if that has a name."""
    if where in (None, UNKNOWN):
        return policy
    return f"{policy}@{glob.escape(where) if set(where) & set('*?') else where}"


def place(site: str) -> str:
    return "an unknown site" if site == UNKNOWN else site


def listing(names: Iterable[str | None], most: int = 3) -> str:
    known = list(dict.fromkeys(name for name in names if name))
    if len(known) > most:
        known = [*known[: most - 1], f"{len(known) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(known[:-1]), *known[-1:]]))


def of_data(preposition: str, symbols: Iterable[str | None]) -> str:
    names = listing(symbols)
    return f" {preposition} {names}" if names else ""
