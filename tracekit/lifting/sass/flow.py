"""What a lane ran between two of its recorded instructions. Fences raise no callback, so they are found here."""

import re
from collections import deque
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from tracekit.lifting.sass.listing import Listing
from tracekit.lifting.sass.opcodes import decode
from tracekit_schemas.vocabulary import ACCESSES, Op

_TARGET = re.compile(r"`\(([^)]+)\)|(\.L_x_\d+)")
_PREDICATE = re.compile(r"\bU?P[0-7R]\b")
_ONLY_A_TARGET = re.compile(r"`\([^)]+\)")
_MAY_GO_UNRECORDED = ("LDSM", "STSM", "LDGSTS", "SYNCS.PHASECHK")
_MOST_STATES = 50_000
_DEEPEST_CALL = 8


@dataclass(frozen=True)
class Route:
    lines: tuple[int, ...]  # of the routes with the fewest fences, the shortest
    certain: bool  # every route has the same fences
    doubted: frozenset[int] = frozenset()  # those that only some have; empty if they are not known
    looped: tuple[int, ...] = ()  # lines of loops with no record on some route, which may go round any number of times


class _Position(NamedTuple):
    line: int  # about to run
    fences: tuple[int, ...]
    known: frozenset[str]  # guards that hold, such as `!P0`
    returns: tuple[int, ...]


class Flow:
    def __init__(self, listing: Listing, seen: Container[int], silent: Container[int]) -> None:
        """`seen` are lines that have a record somewhere. Fences, and all that counts as one here, are `silent`."""
        lines = self._lines = listing.lines
        self._labels = listing.labels
        self._is_fence = [number in silent for number in range(len(lines))]
        self._is_recorded = [
            (
                number in seen
                or line.name == "EXIT"
                or line.marks_fence
                or decode(line.opcode).op in (*ACCESSES, Op.BARRIER)
            )
            and not line.opcode.startswith(_MAY_GO_UNRECORDED)
            for number, line in enumerate(lines)
        ]
        fences = [line for number, line in enumerate(lines) if number in silent]
        self._watched = {(line.function, line.guard.lstrip("!")) for line in fences}
        self._targets, self.route = cache(self._find_targets), cache(self._find_route)
        self._reach, self._loops = cache(self._find_reach), self._silent_loops()
        calls = {(line.function, lines[to].function) for n, line in enumerate(lines) for to in self._callees(n)}
        fenced, callers = {line.function for line in fences}, {caller for caller, callee in calls if caller != callee}
        linked = callers | {callee for _, callee in calls}
        self._may_fence = fenced | linked if callers and fenced & linked else fenced

    def _find_route(self, start: int, end: int, *, from_entry: bool = False) -> Route:
        """The lines run after `start`, or from it if it is the kernel's entry, and before `end`."""
        may_fence = self._lines[end].function in self._may_fence
        origin = _Position(start, (), self._assume(frozenset(), start, holds=True) or frozenset(), ())
        firsts = [_Position(start, (), frozenset(), ())] if from_entry else list(self._run(origin))
        parents: dict[_Position, _Position | None] = dict.fromkeys(firsts)
        queue, arrivals = deque(firsts), dict[tuple[int, ...], _Position]()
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
        ran = min(arrivals, key=len)
        lines, before = [], parents[arrivals[ran]]
        while before is not None:
            if not self._is_fence[before.line] or before.line in ran:
                lines.append(before.line)
            before = parents[before]
        doubted = frozenset(() if queue else (fence for fences in arrivals for fence in fences if fence not in ran))
        looped = tuple(
            line
            for body in self._loops
            if body[-1] in self._reach(start, runs_first=not from_entry)
            and end in self._reach(body[-1], runs_first=False)
            for line in body
        )
        return Route(tuple(reversed(lines)), not may_fence or (len(arrivals) == 1 and not queue), doubted, looped)

    def _silent_loops(self) -> list[range]:
        """The lines of each loop in which nothing is recorded, up to its branch back."""
        return [
            range(head, number + 1)
            for number, line in enumerate(self._lines)
            if line.name == "BRA"
            for head in self._targets(number)
            if head < number and not any(self._is_recorded[head:number])
        ]

    def _find_reach(self, start: int, *, runs_first: bool) -> frozenset[int]:
        """The lines that a lane can come to from there, with no record on the way."""
        origin = _Position(start, (), frozenset(), ())
        pending, seen = list(self._run(origin)) if runs_first else [origin], set[tuple[int, tuple[int, ...]]]()
        while pending and len(seen) < _MOST_STATES:
            if ((state := pending.pop()).line, state.returns) not in seen:
                seen.add((state.line, state.returns))
                pending += self._successors(state._replace(fences=(), known=frozenset()))
        return frozenset(line for line, _ in seen)

    def _successors(self, state: _Position) -> Iterator[_Position]:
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

    def _run(self, state: _Position) -> Iterator[_Position]:
        number, fences, known, returns = state
        line, after = self._lines[number], [number + 1]
        if self._is_fence[number] and number not in fences:
            fences += (number,)
        if known and (named := set(_PREDICATE.findall(line.operands))):
            known = frozenset(fact for fact in known if fact.lstrip("!") not in named and "PR" not in named)
        if line.name in ("BRA", "BRX", "BRXU", "JMP"):
            always = line.name.startswith("BRX") or _ONLY_A_TARGET.fullmatch(line.operands)
            after = [*self._targets(number), *([] if always else after)]
        elif (callees := self._callees(number)) and len(returns) < _DEEPEST_CALL:
            # A call to a plain label is a long jump.
            after, returns = callees, returns if ".L_x_" in line.operands else (*returns, number + 1)
        elif line.name == "RET":
            after, returns = [returns[-1]] if returns else self._return_sites(number), returns[:-1]
        elif line.name == "EXIT" or line.opcode == "BPT.TRAP":
            after = []
        return (_Position(following, fences, known, returns) for following in after if following < len(self._lines))

    def _find_targets(self, number: int) -> list[int]:
        names = (quoted or bare for quoted, bare in _TARGET.findall(self._lines[number].operands))
        return [self._labels[name] for name in names if self._labels.get(name, len(self._lines)) < len(self._lines)]

    def _callees(self, number: int) -> list[int]:
        return self._targets(number) if self._lines[number].name == "CALL" else []

    def _return_sites(self, number: int) -> list[int]:
        entry = max((at for name, at in self._labels.items() if at <= number and not name.startswith(".")), default=0)
        return [n + 1 for n in range(len(self._lines)) if entry in self._callees(n)]
