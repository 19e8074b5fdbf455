"""A report as plain data. Every string is text: the renderers escape it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Text:
    text: str
    quiet: bool = False


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Bullets:
    lines: Sequence[str]


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    right: Collection[str] = ()  # the columns that hold figures


@dataclass(frozen=True)
class Chart:
    spec: dict[str, Any]  # from `charts.chart`
    description: str  # for readers who cannot see it


@dataclass(frozen=True)
class Card:
    title: str
    lines: Sequence[str]
    command: str | None = None
    sql: str | None = None
    alarming: bool = False


@dataclass(frozen=True)
class SourceLine:
    number: int
    text: str
    share: float = 0.0
    note: str = ""


@dataclass(frozen=True)
class Source:
    lines: Sequence[SourceLine]


@dataclass(frozen=True)
class Sql:
    query: str


Block = Text | Heading | Bullets | Table | Chart | Card | Source | Sql


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    in_summary: bool = False  # also goes in the Markdown summary


@dataclass(frozen=True)
class Page:
    title: str
    answer: str
    sections: Sequence[Section] = field(default_factory=list)
