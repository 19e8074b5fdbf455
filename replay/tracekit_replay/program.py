"""What the engine reads: a trace's side tables, and its rows in batches. A policy turns one Program into another."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import polars as pl

from tracekit_schemas.events import Events
from tracekit_schemas.vocabulary import Blind

Kind = Literal["cpu", "gpu"]


@dataclass(frozen=True)
class Program:
    kind: Kind
    requests: pl.DataFrame
    sites: pl.DataFrame
    symbols: pl.DataFrame
    regions: pl.DataFrame
    streams: pl.DataFrame
    launches: pl.DataFrame
    blind: Mapping[Blind, str]  # each with a sentence for the user
    rows: int  # for progress only: after a policy it is an estimate
    batches: Callable[[], Iterator[Events]]  # each call starts again from the first row
