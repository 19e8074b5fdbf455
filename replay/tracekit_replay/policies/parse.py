"""`NAME[=VALUE][@WHERE]`, joined with `+`."""

import re
from dataclasses import dataclass
from difflib import get_close_matches

from tracekit_replay.policies.registry import POLICIES
from tracekit_schemas.errors import TracekitError, unknown_name

BASELINE = "baseline"


@dataclass(frozen=True)
class Term:
    name: str
    value: str | None = None
    where: str | None = None

    def __str__(self) -> str:
        return self.name + (f"={self.value}" if self.value else "") + (f"@{self.where}" if self.where else "")


@dataclass(frozen=True)
class Policy:
    terms: tuple[Term, ...]  # applied left to right; the baseline has none

    def __str__(self) -> str:
        return "+".join(map(str, self.terms)) or BASELINE


def parse_policy(text: str) -> Policy:
    pieces: list[str] = []
    for piece in text.split("+"):
        # Within a WHERE, a plus belongs to the name, as in `kernel+0x190`, unless a policy follows it.
        if pieces and "@" in pieces[-1] and not get_close_matches(_name(piece), POLICIES, cutoff=0.85):
            pieces[-1] += f"+{piece}"
        else:
            pieces.append(piece)
    if not all(map(_name, pieces)):
        raise TracekitError(f"policy '{text}' lacks a name: it is NAME[=VALUE][@WHERE], joined with +")
    return Policy(tuple(_term(piece) for piece in pieces if piece.strip().lower() != BASELINE))


def _name(piece: str) -> str:
    return re.sub(r"[\s_]+", "-", re.split("[=@]", piece)[0].strip().lower())


def _term(piece: str) -> Term:
    head, at, where = piece.partition("@")
    name, value = _name(head), head.partition("=")[2].strip()
    if name not in POLICIES:
        if "," in name:
            raise TracekitError(f"unknown policy '{name}'. Join policies with +, or give --policy once for each run")
        raise unknown_name("policy", name, POLICIES)
    if at and not where.strip():
        raise TracekitError(f"policy '{piece.strip()}' has nothing after its @: name a site or a symbol")
    entry = POLICIES[name]
    if value and entry.read_value is None:
        raise TracekitError(f"policy '{name}' takes no value. To apply it in one place, write {name}@{value}")
    if not value and entry.needs_value:
        raise TracekitError(f"policy '{name}' needs a value, as in {entry.usage}: {entry.description}")
    try:
        spelled = entry.read_value(value) if value and entry.read_value else None
    except ValueError as error:
        raise TracekitError(f"'{value}' is no value for {entry.usage}. {error}") from error
    return Term(name, spelled, where.strip() or None)
