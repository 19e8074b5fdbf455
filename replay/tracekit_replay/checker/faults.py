"""The missing piece, in words."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from tracekit_replay.checker.handover import Access, Handover, Side
from tracekit_replay.checker.meanings import DRAINED, FLUSHED, IN_BLOCK, ISSUED, Hardware
from tracekit_replay.checker.missing import Missing
from tracekit_replay.checker.state import PAST_L1
from tracekit_replay.program import Program
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Op, Scope

_NOUNS = {Op.CAS: "CAS", Op.ATOMIC: "atomic update"}
_WHERE = {Scope.DEVICE: "in another block", Scope.SYSTEM: "on another device"}


class Fault(NamedTuple):
    missing: Missing
    words: str
    fence: int | None = None


class _End(NamedTuple):
    """What one end of a hand-over can lack, and the words for it."""

    order: Missing
    barrier: Missing
    scope: Missing
    done: str
    where: str
    when: str


_SENDER = _End(Missing.RELEASE, Missing.BARRIER_BEFORE_RELEASE, Missing.RELEASE_SCOPE, "written", "before", "early")
_RECEIVER = _End(Missing.ACQUIRE, Missing.BARRIER_AFTER_ACQUIRE, Missing.ACQUIRE_SCOPE, "read", "after", "late")


class Faults:
    """`scope` is always the narrowest that holds both threads."""

    def __init__(self, program: Program, meanings: Array, hardware: Hardware) -> None:
        self._program, self._meanings, self._hardware = program, meanings, hardware

    def of_handover(self, handover: Handover, scope: Scope) -> list[Fault]:
        faults = [*self._of_side(handover.sender, _SENDER, scope), *self._of_side(handover.receiver, _RECEIVER, scope)]
        if self._meanings["as_reader"][[handover.sender.flag.request, handover.receiver.flag.request]].all():
            words = f"the lock at {self._sites[handover.receiver.flag.request]} is only for reading"
            faults.append(Fault(Missing.SYNCHRONISATION, f"{words}, and readers do not keep each other out"))
        if handover.overwrite is not None:
            words = f"{self._name(handover.overwrite)} overwrites the flag, which ends its release sequence"
            faults.append(Fault(Missing.RELEASE_SEQUENCE, words))
        return faults

    def of_atomics(self, earlier: Access, later: Access, scope: Scope) -> Fault:
        narrow = min(earlier.request, later.request, key=lambda request: self._meanings["scope"][request])
        if self._meanings["scope"][narrow] < scope:
            return Fault(Missing.ATOMIC_SCOPE, self._falls_short([narrow], scope))
        return Fault(Missing.ATOMICITY, "both are atomic, but they do not cover the same bytes")

    def of_early_flag(self, access: Access, flag: int) -> Fault:
        words = f"{self._name(access.request)} comes after the signal or unlock at {self._sites[flag]}"
        return Fault(Missing.SYNCHRONISATION, f"{words}, and nothing later orders it with the other thread")

    def of_strangers(self, earlier: Access, later: Access, scope: Scope, same_warp: bool) -> Fault:
        """Of two accesses with no flag between them."""
        first, second = self._name(earlier.request), self._name(later.request)
        if self._meanings["strong"][earlier.request] or self._meanings["strong"][later.request]:
            plain, atomic = (second, first) if self._meanings["strong"][earlier.request] else (first, second)
            return Fault(Missing.ATOMICITY, f"{plain} is not atomic, and nothing orders it with {atomic}")
        between = f"the threads that make {first}" if first == second else f"{first} and {second}"
        if self._program.kind == "gpu" and scope == Scope.BLOCK:
            return Fault(Missing.BARRIER, f"no {'warp barrier' if same_warp else 'barrier'} comes between {between}")
        return Fault(Missing.SYNCHRONISATION, f"no lock, and no release and acquire, comes between {between}")

    def of_stale_read(self, column: int, write: Access, read: Access, handover: Handover | None) -> Fault:
        """`column` is the first of the reader's clocks that lacks the write."""
        data, reader = self._name(write.request), self._name(read.request)
        signal = handover.sender.flag.request if handover else write.request
        flag = "the signal" if signal == write.request else f"the flag at {self._sites[signal]}"
        if self._hardware.coherent:
            missing, words = Missing.STORE_FENCE, f"{data} is a streaming one, and no store fence comes before {flag}"
        elif column == ISSUED:
            missing, words = Missing.WAIT, f"nothing holds {reader} back until {data} is issued"
        elif column in (IN_BLOCK, DRAINED):
            missing, words = Missing.DRAIN, f"nothing waits for {data} to complete before {flag}"
        elif column == FLUSHED and self._hardware.private_l2:
            missing, words = Missing.WRITEBACK, f"{data} can stay dirty in its L2, as no write-back comes before {flag}"
        elif column == FLUSHED:
            missing, words = Missing.WRITEBACK, f"no system-scope fence takes {data} to the other device before {flag}"
        else:
            missing = Missing.INVALIDATE_L1 if column <= FLUSHED + PAST_L1 else Missing.INVALIDATE_L2
            words = f"{reader} can hit an old copy in its {missing[-2:].upper()}: nothing invalidates it after the wait"
        if not self._meanings["reads"][read.request]:
            words += f", so it can land after {reader} and bring back the old value"
        return Fault(missing, words)

    def _of_side(self, side: Side, end: _End, scope: Scope) -> Iterator[Fault]:
        scopes, flag, site = self._meanings["scope"], side.flag.request, self._sites[side.flag.request]
        by_itself = self._meanings[f"{end.order}s"][flag]
        if not side.fences and not by_itself:
            if side.past_flag is not None and end is _SENDER:
                words = f"{self._name(side.past_flag)} comes after the flag is written at {site}"
                yield Fault(Missing.FENCE_AFTER_SIGNAL, words, side.past_flag)
            elif side.past_access is not None and not side.alone:
                words = f"{self._name(side.past_access)} comes too {end.when} to {end.order} the data"
                yield Fault(end.order, f"{words} through the flag at {site}", side.past_access)
            else:
                words = f"the flag is {end.done} at {site} with no {end.order}, and no fence {end.where} it"
                yield Fault(end.order, words)
        if side.alone:
            words = f"the flag is {end.done} at {site} by one thread, and no barrier puts the others {end.where} it"
            yield Fault(end.barrier, words)
        fence = None if by_itself else max(side.fences, key=lambda one: scopes[one], default=None)
        if narrow := [request for request in (fence, flag) if request is not None and scopes[request] < scope]:
            yield Fault(end.scope, self._falls_short(narrow, scope), fence if fence in narrow else None)

    def _falls_short(self, requests: list[int], scope: Scope) -> str:
        asked = [
            f"{self._name(request)} has {Scope(self._meanings['scope'][request]).label} scope" for request in requests
        ]
        return f"{', '.join(asked)}, and the other thread is {_WHERE[scope]}"

    @cached_property
    def _sites(self) -> list[str]:
        return self._program.sites["name"].gather(self._program.requests["site"]).to_list()

    def _name(self, request: int) -> str:
        op = Op(self._meanings["op"][request])
        return f"the {_NOUNS.get(op, op.label)} at {self._sites[request]}"
