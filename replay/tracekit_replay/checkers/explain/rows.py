"""Each finding as a row of its table."""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from tracekit_replay.checkers.explain.asynchronous import of_launches, of_stage, of_unawaited_copy
from tracekit_replay.checkers.explain.faults import Fault, Faults
from tracekit_replay.checkers.explain.handover import Access, Handover, Log
from tracekit_replay.checkers.findings import STALE_READS, UNFENCED
from tracekit_replay.checkers.layout import LEVEL_AT, LEVELS, SAME_BLOCK, Layout
from tracekit_replay.checkers.meanings import ISSUED, STAGES, Hardware, Meaning
from tracekit_replay.checkers.pools import taken
from tracekit_replay.checkers.state import Finding, State
from tracekit_replay.compiled.records import Records
from tracekit_schemas.effects import CHECKERS
from tracekit_schemas.events import Array
from tracekit_schemas.frames import frame
from tracekit_schemas.program import Program
from tracekit_schemas.vocabulary import Scope

MOST_TRACED = 2000  # past this many routes, no more hand-overs are looked for
MOST_RELAYS = 4

Route = tuple[Handover, ...]


class Explainer:
    def __init__(self, program: Program, layout: Layout, meanings: Records[Meaning], hardware: Hardware) -> None:
        self._program, self._layout, self._meanings, self._kind = program, layout, meanings, program.kind
        self._faults = Faults(program, meanings, hardware)
        self._rows: list[dict[str, Any]] = []
        self._routes: dict[tuple[int, ...], list[Route]] = {}

    def explain(self, state: State) -> None:
        """The findings that are new since the last call."""
        findings = taken(state.findings)
        if new := range(len(self._rows), len(findings)):
            log = Log(state)
            self._rows += [self._row(findings[index], log) for index in new]

    def tables(self, state: State) -> dict[str, pl.DataFrame]:
        """Those that have rows."""
        findings, tables = taken(state.findings), {}
        for number, checker in enumerate(CHECKERS):
            if len(own := np.flatnonzero(findings["checker"] == number)):
                columns = {name: [self._rows[index][name] for index in own] for name in self._rows[own[0]]}
                tables[checker.table] = frame(checker.schema, {**columns, "accesses": findings["in_all"][own]})
        return tables

    def _row(self, finding: Finding, log: Log) -> dict[str, Any]:
        earlier, later = (
            Access(int(at.request), int(at.thread), int(at.time)) for at in (finding.earlier, finding.later)
        )
        scope = self._scope(earlier, later)
        handover, faults = self._nearest_miss(earlier, later, int(finding.logged), log)
        if handover is None and finding.stage < UNFENCED and (fault := self._of_launches(earlier, later)):
            faults = [fault]
        elif finding.stage >= STAGES:
            handover, faults = None, [of_stage(int(finding.stage), earlier, later, self._program, self._faults)]
        elif finding.checker == STALE_READS:
            in_order = self._meanings["writes"][earlier.request] and self._meanings["reads"][later.request]
            if finding.stage == ISSUED and not in_order:
                earlier, later, handover = later, earlier, None
            faults = [self._faults.of_stale_read(finding.stage, earlier, later, handover)]
        elif self._meanings["strong"][[earlier.request, later.request]].all():
            handover, faults = None, [self._faults.of_atomics(earlier, later, scope)]
        elif not faults:
            handover, faults = None, [self._unlinked(earlier, later, scope, log)]
        return {
            "request": earlier.request,
            "other_request": later.request,
            "addr": int(finding.addr) % (1 << 64),
            "stream": self._stream(earlier),
            "lane": earlier.thread % self._layout.span,
            "other_stream": self._stream(later),
            "other_lane": later.thread % self._layout.span,
            "missing": "+".join(dict.fromkeys(fault.missing for fault in faults)),
            "reason": "; ".join(fault.words for fault in faults),
            "scope": scope if self._kind == "gpu" else Scope.SYSTEM,
            "signal_request": handover.sender.flag.request if handover else None,
            "wait_request": handover.receiver.flag.request if handover else None,
            "fence_request": next((int(fault.fence) for fault in faults if fault.fence is not None), None),
        }

    def _nearest_miss(
        self, earlier: Access, later: Access, logged: int, log: Log
    ) -> tuple[Handover | None, list[Fault]]:
        """Of the route with the fewest faults: the first hand-over that has any, and those faults."""
        # Another launch of the same two requests, or an unrolled copy between the same moments, has the same routes.
        pair, moments = (earlier.request, later.request), (earlier.thread, earlier.time, later.thread, later.time)
        routes = self._routes.get(pair, self._routes.get(moments))
        if routes is None and len(self._routes) < MOST_TRACED:
            routes = self._routes[moments] = self._find_routes(earlier, later, logged, log)
        self._routes[pair] = routes = routes or []
        misses: list[tuple[int, Handover | None, list[Fault]]] = []
        for route in routes:
            hops = [(hop, self._faults.of_handover(hop, self._scope(hop.earlier, hop.later))) for hop in route]
            faulty = [(hop, faults) for hop, faults in hops if faults] or hops
            misses.append((sum(len(faults) for _, faults in hops), *faulty[0]))
        return min(misses, key=lambda miss: (miss[0] == 0, miss[0]), default=(0, None, []))[1:]

    def _find_routes(self, earlier: Access, later: Access, logged: int, log: Log) -> list[Route]:
        """Through one flag, or else through two with a third thread between them, or else the other way round."""
        hops = partial(self._hops, log)

        def relays() -> Iterator[Route]:
            for relayed, then in islice(log.sources(self._parties(earlier, later)[1], logged), MOST_RELAYS):
                for first in hops(earlier, relayed, then)[:1]:
                    yield from ((first, second) for second in hops(first.receiver.flag, later, logged)[:1])

        direct: list[Route] = [(hop,) for hop in hops(earlier, later, logged)]
        return direct or list(relays()) or [(hop,) for hop in hops(later, earlier, log.length_at(earlier))]

    def _hops(self, log: Log, start: Access, end: Access, until: int) -> list[Handover]:
        if self._meanings["is_copy"][start.request]:
            return []
        found = list(log.handovers(start, end, until, *self._parties(start, end)))
        if found or self._scope(start, end) != Scope.BLOCK or self._stream(start) == self._stream(end):
            return found
        # Within a block, one lane often signals for its warp, through shared memory.
        by_warp = log.handovers(start, end, until, self._warp(start), self._warp(end))
        return [hop for hop in by_warp if self._meanings["shared"][hop.sender.flag.request]]

    def _of_launches(self, earlier: Access, later: Access) -> Fault | None:
        by_launch = {int(self._layout.streams["launch"][self._stream(one)]): one for one in (earlier, later)}
        return of_launches(by_launch, self._program, self._faults)

    def _unlinked(self, earlier: Access, later: Access, scope: Scope, log: Log) -> Fault:
        if fault := of_unawaited_copy(earlier, later, self._program, self._faults):
            return fault
        if len(self._rows) < MOST_TRACED and (self._kind == "cpu" or scope != Scope.BLOCK):
            for sender, receiver in ((earlier, later), (later, earlier)):
                if (flag := log.early_flag(sender, self._parties(sender, receiver)[1])) is not None:
                    return self._faults.of_early_flag(sender, flag)
        return self._faults.of_unlinked(earlier, later, scope, self._stream(earlier) == self._stream(later))

    def _parties(self, earlier: Access, later: Access) -> tuple[range, range]:
        """Who may signal and wait for each: its block, or itself alone where a barrier would have done."""
        if self._scope(earlier, later) == Scope.BLOCK:
            return range(earlier.thread, earlier.thread + 1), range(later.thread, later.thread + 1)
        return range(*self._ranges(earlier)[SAME_BLOCK]), range(*self._ranges(later)[SAME_BLOCK])

    def _scope(self, earlier: Access, later: Access) -> Scope:
        near = next(near for near, (low, high) in enumerate(self._ranges(earlier)) if low <= later.thread < high)
        return LEVELS[int(LEVEL_AT[near])]

    def _warp(self, access: Access) -> range:
        first = access.thread & -self._layout.span
        return range(first, first + self._layout.span)

    def _ranges(self, access: Access) -> Array:
        return np.asarray(self._layout.ranges[self._layout.streams["block"][self._stream(access)]])

    def _stream(self, access: Access) -> int:
        return int(self._streams_in_order[access.thread // self._layout.span])

    @cached_property
    def _streams_in_order(self) -> Array:
        return self._layout.streams["issuer"][np.argsort(self._layout.streams["first"])]
