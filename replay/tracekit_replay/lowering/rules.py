"""The lowering tables in targets/, and what they make of one request.

A table lists pieces under six headings. Every matching `before` and `after` is issued; under the other headings the
first match wins, and a table's own pieces come ahead of those that it includes. `when` is a list of facts that must
all hold, where `a|b` is either and `!a` is the opposite. `Operation.facts` has the facts.
"""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tracekit_replay.lowering.steps import Access, Step
from tracekit_replay.machine import Machine
from tracekit_schemas.errors import TracekitError, unknown_name
from tracekit_schemas.vocabulary import DataType, Form, Hint, Memory, Op, Order, Rmw, Scope, Space

TARGETS = Path(__file__).parent / "targets"
ACQUIRING = (Order.ACQUIRE, Order.ACQ_REL, Order.SEQ_CST)
RELEASING = (Order.RELEASE, Order.ACQ_REL, Order.SEQ_CST)
_ACCESS_HEADINGS = ("instruction", "modifier", "hint", "memory")
_HEADINGS = ("before", *_ACCESS_HEADINGS, "after")


class Operation(NamedTuple):
    """All that lowering depends on: columns of a request, and its symbol's memory type."""

    op: int
    space: int
    order: int
    scope: int
    hints: int
    rmw: int
    dtype: int
    form: int
    returns: bool
    memory: int

    def facts(self) -> set[str]:
        op = Op.LOAD if self.op == Op.WAIT else Op(self.op)
        facts = {op.label, Space(self.space).label, Memory(self.memory).label}
        if op in (Op.LOAD, Op.STORE):
            facts |= {hint.label for hint in Hint if self.hints & hint}
        if op is Op.ATOMIC:
            facts |= {Rmw(self.rmw).label, DataType(self.dtype).label, Form(self.form).label}
        if op in (Op.ATOMIC, Op.CAS) and self.returns:
            facts.add("returns")
        if op in (Op.LOAD, Op.STORE, Op.ATOMIC, Op.CAS, Op.FENCE):
            facts.add(Order(self.order).label)
            if self.order != Order.PLAIN:
                facts.add(Scope(self.scope).label)
            if self.order in ACQUIRING and op is not Op.STORE:
                facts.add("acquires")
            if self.order in RELEASING and op is not Op.LOAD:
                facts.add("releases")
        return facts


@dataclass(frozen=True)
class Piece:
    """An instruction, a modifier of one, or what a memory type does to one."""

    text: str
    does: str
    bits: int  # of Step under `before` and `after`, and otherwise of Access


class Issued(NamedTuple):
    before: list[Piece]
    access: list[Piece]  # the instruction, if there is one, then its modifiers
    after: list[Piece]


@dataclass(frozen=True)
class Target:
    name: str
    several_l2: bool

    def issue(self, operation: Operation, size: int = 4) -> Issued:
        facts, names = operation.facts(), _read(self.name)["names"]
        spelling = {
            "size": names["size"].get(str(size), names["size"]["other"]),
            "rmw": names["rmw"].get(Rmw(operation.rmw).label, Rmw(operation.rmw).label),
        }
        access: list[Piece] = []
        for heading in _ACCESS_HEADINGS:
            access += [self._piece(rule, Access, spelling) for rule in self._matching(heading, facts)[:1]]
            if any(piece.bits & Access.LOOP for piece in access):
                facts |= {"loop", "returns"}
        before, after = (
            [self._piece(rule, Step, spelling) for rule in sorted(self._matching(heading, facts), key=_issue_order)]
            for heading in ("before", "after")
        )
        return Issued(before, access, after)

    def _matching(self, heading: str, facts: set[str]) -> list[dict[str, Any]]:
        return [rule for rule in _read(self.name)[heading] if all(_holds(term, facts) for term in rule["when"].split())]

    def _piece(self, rule: dict[str, Any], kind: type[Step | Access], spelling: dict[str, str]) -> Piece:
        if "one_l2" in rule and not self.several_l2:
            rule = rule | rule["one_l2"]
        bits = sum(kind[name.upper()] for name in rule.get("effects", ()))
        return Piece(rule.get("text", "").format(**spelling), rule["does"], bits)


def target_of(machine: Machine) -> Target:
    name, known = machine.text("lowering"), target_names()
    if name not in known:
        raise TracekitError(f"machine {machine.name}: {unknown_name('lowering', name, known)}")
    if _read(name)["kind"] != machine.kind:
        raise TracekitError(f"machine {machine.name} is a {machine.kind.upper()}, and lowering '{name}' is not for one")
    several_l2 = machine.kind == "gpu" and machine.integer("l2_count") > 1
    return Target(name, several_l2)


def target_names() -> list[str]:
    return sorted(path.stem for path in TARGETS.glob("[!_]*.toml"))


@cache
def _read(name: str) -> dict[str, Any]:
    table = tomllib.loads((TARGETS / f"{name}.toml").read_text(encoding="utf-8"))
    included = _read(table["include"]) if "include" in table else {}
    return included | table | {heading: table.get(heading, []) + included.get(heading, []) for heading in _HEADINGS}


def _holds(term: str, facts: set[str]) -> bool:
    return facts.isdisjoint(term.removeprefix("!").split("|")) == term.startswith("!")


def _issue_order(rule: dict[str, Any]) -> int:
    return min(Step[name.upper()] for name in rule["effects"])
