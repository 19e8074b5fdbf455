"""What a lane ran between two of its recorded instructions. Fences raise no callback, so they are found here."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from tracekit.sass.listing import Listing
from tracekit.sass.opcodes import decode
from tracekit_schemas.vocabulary import ACCESSES, Op

_TARGET = re.compile(r"`\(([^)]+)\)|(\.L_x_\d+)")
_PREDICATE = re.compile(r"\bU?P[0-7R]\b")
_ONLY_A_TARGET = re.compile(r"`\([^)]+\)")
_MAY_GO_UNRECORDED = ("LDSM", "STSM", "LDGSTS")
_MOST_STATES = 50_000
_DEEPEST_CALL = 8


@dataclass(frozen=True)
class Route:
    lines: tuple[int, ...]  # of the routes with the fewest fences, the shortest
    certain: bool  # every route has the same fences


class _State(NamedTuple):
    line: int  # about to run
    fences: tuple[int, ...]
    known: frozenset[str]  # guards that hold, such as `!P0`
    returns: tuple[int, ...]


class Flow:
    def __init__(self, listing: Listing) -> None:
        self._lines, self._labels = listing.lines, listing.labels
        ops = [decode(line.opcode).op for line in self._lines]
        self._is_fence = [op == Op.FENCE for op in ops]
        self._is_recorded = [
            line.name == "EXIT" or (op in (*ACCESSES, Op.BARRIER) and line.name not in _MAY_GO_UNRECORDED)
            for line, op in zip(self._lines, ops, strict=True)
        ]
        fences = [line for line, op in zip(self._lines, ops, strict=True) if op == Op.FENCE]
        self._watched = {(line.function, line.guard.lstrip("!")) for line in fences}
        self._targets = cache(self._find_targets)
        called = {self._lines[to].function for n, line in enumerate(self._lines) for to in self._callees(n, line.name)}
        fenced = {line.function for line in fences}
        callers = {line.function for n, line in enumerate(self._lines) if self._leaves_function(n)}
        self._may_fence = fenced | (called | callers if fenced & (called | callers) and callers else set())

    def route(self, start: int, end: int, *, from_entry: bool = False) -> Route:
        """The lines run after `start`, or from it if it is the kernel's entry, and before `end`."""
        may_fence = self._lines[end].function in self._may_fence
        origin = _State(start, (), self._assume(frozenset(), start, holds=True) or frozenset(), ())
        firsts = [_State(start, (), frozenset(), ())] if from_entry else list(self._run(origin))
        parents: dict[_State, _State | None] = dict.fromkeys(firsts)
        queue, arrivals = deque(firsts), dict[tuple[int, ...], _State]()
        while queue and len(parents) < _MOST_STATES and (may_fence or not arrivals):
            state = queue.popleft()
            if state.line == end and self._assume(state.known, end, holds=True) is not None:
                arrivals.setdefault(state.fences, state)
            for following in self._successors(state):
                if following not in parents:
                    parents[following] = state
                    queue.append(following)
        if not arrivals:
            return Route((), not may_fence)
        lines, before = [], parents[arrivals[min(arrivals, key=len)]]
        ran = min(arrivals, key=len)
        while before is not None:
            if not self._is_fence[before.line] or before.line in ran:
                lines.append(before.line)
            before = parents[before]
        return Route(tuple(reversed(lines)), not may_fence or (len(arrivals) == 1 and not queue))

    def _successors(self, state: _State) -> Iterator[_State]:
        skipped = self._assume(state.known, state.line, holds=False)
        if skipped is not None and state.line + 1 < len(self._lines):
            yield state._replace(line=state.line + 1, known=skipped)
        # Had the lane run a recorded instruction, that would be the end of this route.
        taken = self._assume(state.known, state.line, holds=True)
        if taken is not None and not self._is_recorded[state.line]:
            yield from self._run(state._replace(known=taken))

    def _assume(self, known: frozenset[str], number: int, *, holds: bool) -> frozenset[str] | None:
        """What is known once the line's guard is taken to hold or not; None if that cannot be."""
        line = self._lines[number]
        predicate, true = line.guard.lstrip("!"), holds != line.guard.startswith("!")
        if predicate in ("", "PT", "UPT"):
            return known if true else None
        if (line.function, predicate) not in self._watched:
            return known
        fact, opposite = (predicate, f"!{predicate}") if true else (f"!{predicate}", predicate)
        return None if opposite in known else known | {fact}

    def _run(self, state: _State) -> Iterator[_State]:
        number, fences, known, returns = state
        line, after = self._lines[number], [number + 1]
        if self._is_fence[number] and number not in fences:
            fences += (number,)
        if known and (named := set(_PREDICATE.findall(line.operands))):
            known = frozenset(fact for fact in known if fact.lstrip("!") not in named and "PR" not in named)
        if line.name in ("BRA", "BRX", "BRXU", "JMP"):
            always = line.name.startswith("BRX") or _ONLY_A_TARGET.fullmatch(line.operands)
            after = [*self._targets(number), *([] if always else after)]
        elif (callees := self._callees(number, line.name)) and len(returns) < _DEEPEST_CALL:
            # A call to a plain label is a long jump.
            after, returns = callees, returns if ".L_x_" in line.operands else (*returns, number + 1)
        elif line.name == "RET":
            after, returns = [returns[-1]] if returns else self._return_sites(number), returns[:-1]
        elif line.name == "EXIT" or line.opcode == "BPT.TRAP":
            after = []
        return (_State(following, fences, known, returns) for following in after if following < len(self._lines))

    def _find_targets(self, number: int) -> list[int]:
        names = (quoted or bare for quoted, bare in _TARGET.findall(self._lines[number].operands))
        return [self._labels[name] for name in names if self._labels.get(name, len(self._lines)) < len(self._lines)]

    def _callees(self, number: int, name: str) -> list[int]:
        return self._targets(number) if name == "CALL" else []

    def _leaves_function(self, number: int) -> bool:
        line = self._lines[number]
        return any(self._lines[callee].function != line.function for callee in self._callees(number, line.name))

    def _return_sites(self, number: int) -> list[int]:
        entry = max((at for name, at in self._labels.items() if at <= number and not name.startswith(".")), default=0)
        return [n + 1 for n, line in enumerate(self._lines) if entry in self._callees(n, line.name)]
