"""Each finding as a row of its table, with the missing piece in words."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tracekit_replay.checker.handover import Access, Handover, Log, Side
from tracekit_replay.checker.layout import APART, SAME_BLOCK, Layout
from tracekit_replay.checker.meanings import DRAINED, FLUSHED, IN_BLOCK, ISSUED, Hardware
from tracekit_replay.checker.missing import Missing
from tracekit_replay.checker.state import PAST_L1, RACES
from tracekit_replay.frames import frame
from tracekit_replay.program import Program
from tracekit_schemas.effects import SAFETY
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Op, Scope

MOST_TRACED = 2000  # findings whose hand-over is looked for
_NOUNS = {Op.CAS: "CAS", Op.ATOMIC: "atomic update"}
_WHERE = ("in the same block", "in another block", "on another device")


class Fault(NamedTuple):
    missing: Missing
    words: str
    fence: int | None = None


class Explainer:
    def __init__(self, program: Program, layout: Layout, meanings: Array, hardware: Hardware) -> None:
        self._program, self._layout, self._meanings, self._hardware = program, layout, meanings, hardware
        self._rows: list[dict[str, Any]] = []

    def explain(self, findings: Array, ring: Array, logged: int) -> None:
        """Those that are new since the last call."""
        if len(findings) > len(self._rows):
            log = Log(ring, logged, self._layout, self._meanings)
            traced: dict[tuple[int, ...], list[Handover]] = {}
            self._rows += [self._row(finding, log, traced) for finding in findings[len(self._rows) :]]

    def tables(self, findings: Array) -> dict[str, pl.DataFrame]:
        counted = [row | {"accesses": count} for row, count in zip(self._rows, findings["accesses"], strict=True)]
        return {
            name: frame(
                schema, {column: [row[column] for row in counted if row["table"] == name] for column in schema.names}
            )
            for name, schema in SAFETY.items()
        }

    def _row(self, finding: Any, log: Log, traced: dict[tuple[int, ...], list[Handover]]) -> dict[str, Any]:
        earlier = Access(*finding[["request", "thread", "time"]].item())
        later = Access(*finding[["other_request", "other_thread", "other_time"]].item())
        key = (*earlier[1:], *later[1:])
        if key not in traced and len(self._rows) + len(traced) < MOST_TRACED:
            traced[key] = list(log.handovers(earlier, later, finding["logged"], *self._parties(earlier, later)))
        scope = self._scope(earlier, later)
        handover = min(
            traced.get(key, ()), key=lambda one: len(self._faults(one, earlier, later, scope)) or 9, default=None
        )
        if finding["table"] != RACES:
            if not self._meanings["writes"][earlier.request] or not self._meanings["reads"][later.request]:
                earlier, later, handover = later, earlier, None
            faults = [self._staleness(int(finding["stage"]), earlier, later, handover)]
        elif self._meanings["strong"][[earlier.request, later.request]].all():
            faults, handover = [self._mismatch(earlier, later, scope)], None
        elif not (faults := self._faults(handover, earlier, later, scope) if handover else []):
            faults, handover = [self._unlinked(earlier, later, scope, key in traced and not log.forgotten)], None
        return {
            "table": "races" if finding["table"] == RACES else "stale_reads",
            "request": earlier.request,
            "other_request": later.request,
            "addr": int(finding["addr"]) % (1 << 64),
            "stream": self._stream(earlier),
            "lane": earlier.thread % self._layout.span,
            "other_stream": self._stream(later),
            "other_lane": later.thread % self._layout.span,
            "missing": "+".join(dict.fromkeys(fault.missing for fault in faults)),
            "reason": "; ".join(fault.words for fault in faults),
            "scope": scope if self._program.kind == "gpu" else Scope.SYSTEM,
            "signal_request": handover.sender.flag if handover else None,
            "wait_request": handover.receiver.flag if handover else None,
            "fence_request": next((int(fault.fence) for fault in faults if fault.fence is not None), None),
        }

    def _parties(self, earlier: Access, later: Access) -> tuple[range, range]:
        """Who may signal and wait for each: its block, or itself alone where a barrier would have done."""
        if self._scope(earlier, later) == Scope.BLOCK:
            return range(earlier.thread, earlier.thread + 1), range(later.thread, later.thread + 1)
        return range(*self._ranges(earlier)[SAME_BLOCK]), range(*self._ranges(later)[SAME_BLOCK])

    def _faults(self, handover: Handover, earlier: Access, later: Access, scope: Scope) -> list[Fault]:
        faults = [*self._sending(handover.sender, earlier, scope), *self._receiving(handover.receiver, later, scope)]
        if handover.overwrite is not None:
            words = f"{self._name(handover.overwrite)} overwrites the flag, which ends its release sequence"
            faults.append(Fault(Missing.RELEASE_SEQUENCE, words))
        return faults

    def _sending(self, side: Side, access: Access, scope: Scope) -> Iterator[Fault]:
        data, flag = self._name(access.request), self._site(side.flag)
        if not side.fences and not self._meanings["releases"][side.flag]:
            if side.past_flag is not None:
                words = f"{self._name(side.past_flag)} comes after the flag is written at {flag}"
                yield Fault(Missing.FENCE_AFTER_SIGNAL, words, side.past_flag)
            elif side.past_access is not None and not side.alone:
                words = f"{self._name(side.past_access)} comes too early to release {data} through the flag at {flag}"
                yield Fault(Missing.RELEASE, words, side.past_access)
            else:
                yield Fault(Missing.RELEASE, f"the flag is written at {flag} with no release, and no fence before it")
        if side.alone:
            words = f"another thread writes the flag at {flag}, and no barrier puts {data} ahead of it"
            yield Fault(Missing.BARRIER_BEFORE_RELEASE, words)
        yield from self._too_narrow(side, "releases", scope, Missing.RELEASE_SCOPE)

    def _receiving(self, side: Side, access: Access, scope: Scope) -> Iterator[Fault]:
        data, flag = self._name(access.request), self._site(side.flag)
        if not side.fences and not self._meanings["acquires"][side.flag]:
            if side.past_flag is not None:
                words = f"{self._name(side.past_flag)} comes before the flag is read at {flag}, so it acquires nothing"
                yield Fault(Missing.ACQUIRE, words, side.past_flag)
            else:
                yield Fault(Missing.ACQUIRE, f"the flag is read at {flag} with no acquire, and no fence after it")
        if side.alone:
            words = f"another thread reads the flag at {flag}, and no barrier puts {data} behind it"
            yield Fault(Missing.BARRIER_AFTER_ACQUIRE, words)
        yield from self._too_narrow(side, "acquires", scope, Missing.ACQUIRE_SCOPE)

    def _too_narrow(self, side: Side, role: str, scope: Scope, missing: Missing) -> Iterator[Fault]:
        scopes = self._meanings["scope"]
        fence = None if self._meanings[role][side.flag] else max(side.fences, key=lambda one: scopes[one], default=None)
        for request in (fence, side.flag):
            if request is not None and scopes[request] < scope:
                words = f"{self._name(request)} has {Scope(scopes[request]).label} scope, and the other thread is {_WHERE[scope]}"
                yield Fault(missing, words, fence if request == fence else None)

    def _mismatch(self, earlier: Access, later: Access, scope: Scope) -> Fault:
        narrow = min(earlier.request, later.request, key=lambda request: self._meanings["scope"][request])
        if (asked := Scope(self._meanings["scope"][narrow])) < scope:
            words = f"{self._name(narrow)} has {asked.label} scope, and the other thread is {_WHERE[scope]}"
            return Fault(Missing.ATOMIC_SCOPE, words)
        return Fault(Missing.ATOMICITY, "both are atomic, but they do not cover the same bytes")

    def _unlinked(self, earlier: Access, later: Access, scope: Scope, searched: bool) -> Fault:
        first, second = self._name(earlier.request), self._name(later.request)
        if self._meanings["strong"][earlier.request] or self._meanings["strong"][later.request]:
            plain, atomic = (second, first) if self._meanings["strong"][earlier.request] else (first, second)
            return Fault(Missing.ATOMICITY, f"{plain} is not atomic, and nothing orders it with {atomic}")
        if self._program.kind == "gpu" and scope == Scope.BLOCK:
            barrier = "warp barrier" if self._stream(earlier) == self._stream(later) else "barrier"
            if earlier.request == later.request:
                return Fault(Missing.BARRIER, f"two threads of a block make {first} with no {barrier} between them")
            return Fault(Missing.BARRIER, f"no {barrier} comes between {first} and {second}")
        means = "no lock or chain of releases and acquires" if searched else "nothing"
        pair = f"two threads that make {first}" if earlier.request == later.request else f"{first} before {second}"
        return Fault(Missing.SYNCHRONISATION, f"{means} orders {pair}")

    def _staleness(self, column: int, write: Access, read: Access, handover: Handover | None) -> Fault:
        data, reader = self._name(write.request), self._name(read.request)
        flag = f"the flag at {self._site(handover.sender.flag)}" if handover else "its flag"
        if self._hardware.coherent:
            return Fault(Missing.STORE_FENCE, f"{data} is a streaming one, and no store fence keeps it ahead of {flag}")
        if column == ISSUED:
            return Fault(Missing.WAIT, f"nothing holds {reader} back until {data} is issued")
        if column in (IN_BLOCK, DRAINED):
            return Fault(Missing.DRAIN, f"nothing waits for {data} to complete, so {flag} can overtake it")
        if column == FLUSHED and self._hardware.private_l2:
            return Fault(Missing.WRITEBACK, f"{data} can stay dirty in its L2, as no write-back comes before {flag}")
        if column == FLUSHED:
            return Fault(Missing.WRITEBACK, f"no system-scope fence takes {data} to the other device before {flag}")
        cache, missing = ("L1", Missing.INVALIDATE_L1) if column <= FLUSHED + PAST_L1 else ("L2", Missing.INVALIDATE_L2)
        return Fault(missing, f"{reader} can hit an old copy in its {cache}, which nothing invalidates after the wait")

    def _scope(self, earlier: Access, later: Access) -> Scope:
        ranges = self._ranges(earlier)
        near = next(near for near in range(APART + 1) if ranges[near, 0] <= later.thread < ranges[near, 1])
        return Scope((near + 1) // 2)

    def _ranges(self, access: Access) -> Array:
        return np.asarray(self._layout.ranges[self._layout.streams["block"][self._stream(access)]])

    def _stream(self, access: Access) -> int:
        return int(self._streams_in_order[access.thread // self._layout.span])

    @cached_property
    def _streams_in_order(self) -> Array:
        return np.argsort(self._layout.streams["first"])

    @cached_property
    def _sites(self) -> list[str]:
        return self._program.sites["name"].gather(self._program.requests["site"]).to_list()

    def _site(self, request: int) -> str:
        return self._sites[request]

    def _name(self, request: int) -> str:
        op = Op(self._meanings["op"][request])
        return f"the {_NOUNS.get(op, op.label)} at {self._site(request)}"
