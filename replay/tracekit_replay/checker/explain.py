"""Each finding as a row of its table."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from tracekit_replay.checker.faults import Fault, Faults
from tracekit_replay.checker.handover import Access, Handover, Log
from tracekit_replay.checker.layout import SAME_BLOCK, Layout
from tracekit_replay.checker.meanings import ISSUED, Hardware
from tracekit_replay.checker.state import RACES
from tracekit_replay.frames import frame
from tracekit_replay.program import Program
from tracekit_schemas.effects import SAFETY
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Scope

MOST_TRACED = 2000  # past this many routes, no more hand-overs are looked for
MOST_RELAYS = 4

Route = tuple[Handover, ...]


class Explainer:
    def __init__(self, program: Program, layout: Layout, meanings: Array, hardware: Hardware) -> None:
        self._layout, self._meanings, self._kind = layout, meanings, program.kind
        self._faults = Faults(program, meanings, hardware)
        self._rows: list[dict[str, Any]] = []
        self._routes: dict[tuple[int, ...], list[Route]] = {}

    def explain(self, findings: Array, ring: Array, logged: int) -> None:
        """Those that are new since the last call."""
        if len(findings) > len(self._rows):
            log = Log(ring, logged, self._layout, self._meanings)
            self._rows += [self._row(finding, log) for finding in findings[len(self._rows) :]]

    def tables(self, findings: Array) -> dict[str, pl.DataFrame]:
        """Those that have rows."""
        named: dict[str, list[dict[str, Any]]] = {}
        for row, finding in zip(self._rows, findings, strict=True):
            name = "races" if finding["table"] == RACES else "stale_reads"
            named.setdefault(name, []).append(row | {"accesses": finding["accesses"]})
        return {
            name: frame(SAFETY[name], {column: [row[column] for row in rows] for column in rows[0]})
            for name, rows in named.items()
        }

    def _row(self, finding: Any, log: Log) -> dict[str, Any]:
        earlier = Access(*finding[["request", "thread", "time"]].item())
        later = Access(*finding[["other_request", "other_thread", "other_time"]].item())
        scope = self._scope(earlier, later)
        handover, faults = self._nearest_miss(earlier, later, int(finding["logged"]), log)
        if finding["table"] != RACES:
            in_order = self._meanings["writes"][earlier.request] and self._meanings["reads"][later.request]
            if finding["stage"] == ISSUED and not in_order:
                earlier, later, handover = later, earlier, None
            faults = [self._faults.of_stale_read(int(finding["stage"]), earlier, later, handover)]
        elif self._meanings["strong"][[earlier.request, later.request]].all():
            handover, faults = None, [self._faults.of_atomics(earlier, later, scope)]
        elif not faults:
            handover, faults = None, [self._unlinked(earlier, later, scope, log)]
        return {
            "request": earlier.request,
            "other_request": later.request,
            "addr": int(finding["addr"]) % (1 << 64),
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

        def hops(start: Access, end: Access, until: int) -> list[Handover]:
            return list(log.handovers(start, end, until, *self._parties(start, end)))

        def relays() -> Iterator[Route]:
            for relayed, then in islice(log.sources(self._parties(earlier, later)[1], logged), MOST_RELAYS):
                for first in hops(earlier, relayed, then)[:1]:
                    yield from ((first, second) for second in hops(first.receiver.flag, later, logged)[:1])

        direct: list[Route] = [(hop,) for hop in hops(earlier, later, logged)]
        return direct or list(relays()) or [(hop,) for hop in hops(later, earlier, log.length_at(earlier))]

    def _unlinked(self, earlier: Access, later: Access, scope: Scope, log: Log) -> Fault:
        if len(self._rows) < MOST_TRACED and (self._kind == "cpu" or scope > Scope.BLOCK):
            for sender, receiver in ((earlier, later), (later, earlier)):
                if (flag := log.early_flag(sender, self._parties(sender, receiver)[1])) is not None:
                    return self._faults.of_early_flag(sender, flag)
        return self._faults.of_strangers(earlier, later, scope, self._stream(earlier) == self._stream(later))

    def _parties(self, earlier: Access, later: Access) -> tuple[range, range]:
        """Who may signal and wait for each: its block, or itself alone where a barrier would have done."""
        if self._scope(earlier, later) == Scope.BLOCK:
            return range(earlier.thread, earlier.thread + 1), range(later.thread, later.thread + 1)
        return range(*self._ranges(earlier)[SAME_BLOCK]), range(*self._ranges(later)[SAME_BLOCK])

    def _scope(self, earlier: Access, later: Access) -> Scope:
        near = next(near for near, (low, high) in enumerate(self._ranges(earlier)) if low <= later.thread < high)
        return Scope((near + 1) // 2)

    def _ranges(self, access: Access) -> Array:
        return np.asarray(self._layout.ranges[self._layout.streams["block"][self._stream(access)]])

    def _stream(self, access: Access) -> int:
        return int(self._streams_in_order[access.thread // self._layout.span])

    @cached_property
    def _streams_in_order(self) -> Array:
        return np.argsort(self._layout.streams["first"])
