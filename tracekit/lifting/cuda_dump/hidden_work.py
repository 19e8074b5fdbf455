"""Loops with no access raise no callback. Their work is what a measured launch ran beyond all that the trace has."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tracekit.lifting.sass.lifter import Lifter
from tracekit.lifting.sass.opcodes import Opcode
from tracekit.lifting.sass.pipelines import slow_work_of
from tracekit.store.writer import TraceWriter
from tracekit_schemas.events import Events
from tracekit_schemas.vocabulary import MOST_SLOW_WORK, TILE_SHIFT, Blind, Flag, Op, Rmw
from tracekit_schemas.words import listing

_MOST_WORK = np.iinfo(np.uint32).max


class HiddenLoop(NamedTuple):
    site: str  # that follows it
    opcodes: Sequence[str]


def settle_hidden_work(
    lifter: Lifter, writer: TraceWriter, after_loops: Mapping[int, HiddenLoop], instructions: Mapping[int, int]
) -> None:
    """`after_loops` is by static instruction, and `instructions` has the measured counts by launch.

    The rows that follow such a loop get equal shares, with as much for the slower pipelines as the loop's code has.
    A launch that polls cannot be settled, since its count has those.
    """
    tables = writer.side_tables()
    launch_of, launches = tables["streams"]["launch"].to_numpy(), len(tables["launches"])
    follows = np.isin(np.arange(len(lifter.code)), list(after_loops))
    polls = np.array([_polls(one.opcode) for one in lifter.code])
    counted, shares, polled = np.zeros((3, launches))
    for events in lifter.batches():
        launch, is_head = launch_of[events.stream], events.flags & Flag.CONTINUES.value == 0
        counted += np.bincount(launch, events.work.astype(np.int64) + is_head * (events.request != 0), launches)
        shares += np.bincount(launch, is_head & follows[events.request], launches)
        polled += np.bincount(launch, polls[events.request], launches)
    measured = np.array([instructions.get(launch, -1) for launch in range(launches)])
    is_known = (measured >= 0) & (polled == 0)
    each = is_known * np.maximum(measured - counted, 0) // np.maximum(shares, 1)

    mixes = np.zeros((len(lifter.code), 2))
    for number, loop in after_loops.items():
        mixes[number] = np.divide(slow_work_of(loop.opcodes), len(loop.opcodes))

    def with_work(events: Events) -> Events:
        gets = (events.flags & Flag.CONTINUES.value == 0) & follows[events.request]
        added = gets * each[launch_of[events.stream]]
        slow = added * mixes[events.request].T + [events.cycles & MOST_SLOW_WORK, events.cycles >> TILE_SHIFT]
        specials, tiles = np.minimum(slow.round(), MOST_SLOW_WORK).astype(np.uint32)
        return events.having(work=np.minimum(events.work + added, _MOST_WORK), cycles=specials | tiles << TILE_SHIFT)

    if each.any():
        lifter.amend = with_work
    if (~is_known & (shares > 0)).any():
        sites = listing(sorted({loop.site for loop in after_loops.values()}))
        remedy = "" if instructions else " `record --cuda --measure` counts its instructions."
        sentence = f"A loop with no access comes ahead of {sites}, and the trace lacks how often it went round."
        writer.cannot_see(Blind.TRIP_COUNTS, sentence + remedy)


def _polls(opcode: Opcode) -> bool:
    is_update = opcode.op == Op.CAS and opcode.computes.rmw != Rmw.UNKNOWN
    return (opcode.spins and not is_update) or opcode.op == Op.PHASE_WAIT
