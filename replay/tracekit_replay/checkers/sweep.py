"""The second pass: its starting state, and the Python around its compiled loop."""

from collections.abc import Callable
from copy import copy
from typing import NamedTuple

import numpy as np
import polars as pl

from tracekit_replay.checkers import state as records
from tracekit_replay.checkers.clocks import Node, collect, new_clocks
from tracekit_replay.checkers.contested import Page, Survey
from tracekit_replay.checkers.explain.rows import Explainer
from tracekit_replay.checkers.layout import MATRIX_CHANNEL, STANDS_FOR, Layout, predecessors
from tracekit_replay.checkers.limits import shows_handovers
from tracekit_replay.checkers.loop import advance
from tracekit_replay.checkers.meanings import Hardware, Meaning
from tracekit_replay.checkers.pools import Pool, Room, add, grown, lengthened, new_pool, taken, trimmed
from tracekit_replay.checkers.reordering.records import Access, Atom
from tracekit_replay.checkers.reordering.search import Search
from tracekit_replay.checkers.state import CELLS, LOG_ENTRIES, Settings, State
from tracekit_replay.compiled.decorators import compiled
from tracekit_replay.compiled.integers import signed
from tracekit_replay.compiled.records import Records, plain
from tracekit_replay.schedule.phases import ADDRESS_BITS, OF_THE_CLUSTER
from tracekit_replay.schedule.run import run_to_end, with_schedule
from tracekit_replay.schedule.state import Capacity, Schedule
from tracekit_schemas.events import Array
from tracekit_schemas.limits import MAX_LANES
from tracekit_schemas.program import Program
from tracekit_schemas.vocabulary import RANK_SHIFT, Op

WORK_PER_CALL = LOG_ENTRIES // 4  # lane accesses
MAX_FINDINGS = 1 << 16
FEWEST_NODES_COLLECTED = 1 << 20
# Visits to clock nodes: a few seconds' worth, and some tens of microseconds for each access. The machine's clocks get
# a fifth of that, since every relaxed atomic tangles them and the model's verdict can do without.
FREE_EFFORT, EFFORT_PER_ACCESS, MACHINE_SHARE = 100_000_000, 1000, 0.2
_PAGE_BYTES = Page.layout.itemsize + CELLS * records.Cell.layout.itemsize


class Plan(NamedTuple):
    program: Program
    layout: Layout
    meanings: Records[Meaning]
    atoms: Records[Atom]
    hardware: Hardware
    survey: Survey
    room: Room  # as the survey left it
    new_search: Callable[[], Search] | None  # for reorderings, if there could be any


class Outcome(NamedTuple):
    tables: dict[str, pl.DataFrame]
    model_finished: bool
    machine_finished: bool
    doubted: bool  # this and the next are as in `Now`
    relied_on_l2: bool
    search: Search | None


class _StoppedError(Exception):
    pass


def sweep(plan: Plan) -> Outcome:
    return with_schedule(plan.program, "recorded", Capacity(), lambda schedule: _attempts(plan, schedule))[0]


def _attempts(plan: Plan, schedule: Schedule) -> Outcome:
    """The machine's clocks cost more than the model's, and few programs need them: it starts again when one does."""
    # `rows` is only a window on the spool, which a restored cursor fills again.
    start = {name: array.copy() for name, array in schedule._asdict().items() if name not in ("rows", "row_words")}

    def attempt(*, machine: bool, may_restart: bool) -> Outcome | None:
        for name, array in start.items():
            getattr(schedule, name)[:] = array
        return _Run(plan, schedule, _settings(plan, machine, may_restart)).finish()

    if outcome := attempt(machine=False, may_restart=True):
        return outcome
    both = attempt(machine=True, may_restart=False)
    assert both is not None
    model = None if both.model_finished else attempt(machine=False, may_restart=False)
    return model._replace(tables=both.tables | model.tables) if model else both


class _Run:
    def __init__(self, plan: Plan, schedule: Schedule, settings: Settings) -> None:
        self._schedule, self._state = schedule, _new_state(plan, schedule, settings)
        self._explainer = Explainer(plan.program, plan.layout, plan.meanings, plan.hardware)
        self._collect_at, self._most_nodes, self._explained_at = FEWEST_NODES_COLLECTED, 0, 0
        self._search = plan.new_search and plan.new_search()

    def finish(self) -> Outcome | None:
        """None if it must run again with the machine's clocks."""
        now, settings, finished = self._state.now, self._state.settings, True
        try:
            run_to_end(self._schedule, "checking", self._advance)
        except _StoppedError:
            if now.needs_machine:
                return None
            finished = False
        self._explain()
        tables, machine_judged = self._explainer.tables(self._state), settings.machine or settings.may_restart
        doubted, relied_on_l2 = bool(now.doubted), bool(now.relied_on_l2)
        return Outcome(tables, finished, finished and machine_judged, doubted, relied_on_l2, self._search)

    def _advance(self) -> bool:
        busy = advance(self._schedule, self._state, WORK_PER_CALL)
        state, nodes = grown(self._state), self._state.clocks.nodes.usage
        self._state = state = state._replace(cells=lengthened(state.cells, len(state.pages.items) * CELLS))
        if state.room.lost or state.now.needs_machine:
            raise _StoppedError
        if self._search:
            self._search.take(state.watched[: state.now.watched], state.clocks, state.now.serial)
            state.now.watched = 0
        if state.now.logged >= self._explained_at + WORK_PER_CALL:
            self._explain()
        holders = [taken(pool) for pool in (state.lanes, state.barriers, state.entries, state.flags)]
        holders += [state.phases, state.blocks]
        spent = sum(plain(items).nbytes for items in (*holders, state.awaited_flags.items, state.awaited_writes.items))
        room = (state.room.budget - spent - state.pages.usage.end * _PAGE_BYTES) // Node.layout.itemsize
        self._most_nodes = max(self._most_nodes, nodes.end)
        if busy and nodes.end > min(self._collect_at, room * 0.9):
            collect(state.clocks, [*holders, state.launches, *(self._search.holders if self._search else ())])
            self._collect_at = max(FEWEST_NODES_COLLECTED, 2 * nodes.end, state.entries.usage.end)
        share = MACHINE_SHARE if state.settings.machine else 1
        allowed = share * (FREE_EFFORT + EFFORT_PER_ACCESS * state.now.serial)
        if busy and (nodes.end > room * 0.75 or self._most_nodes > room * 1.2 or state.clocks.walks.effort > allowed):
            raise _StoppedError
        return busy

    def _explain(self) -> None:
        """Before the log forgets their hand-overs."""
        self._explainer.explain(self._state)
        self._explained_at = self._state.now.logged


def _settings(plan: Plan, machine: bool, may_restart: bool) -> Settings:
    levels = np.unique(plan.meanings["level"][plan.meanings["strong"]]).tolist() or [0]
    return Settings(
        # A barrier is of a whole warp, so a lane needs clocks only if it has rows.
        width=min(int(np.bitwise_or.reduce(plan.survey.tallies["lanes"])).bit_length(), plan.layout.span),
        levels=sum(1 << level for level in levels),
        narrowest=levels[0],
        follows_flags=shows_handovers(plan.program),
        has_waits=len(taken(plan.survey.awaited_flags)) > 0,
        has_proxies=bool((plan.meanings["is_copy"] & (plan.meanings["plane"] > 0)).any()),
        has_visits=bool(plan.meanings["remote"].any()),
        has_joins=Op.JOIN in plan.meanings["op"],
        machine=machine,
        may_restart=may_restart,
        watches=plan.new_search is not None,
        all_started=bool(plan.survey.overall.all_started),
    )


def _new_state(plan: Plan, schedule: Schedule, settings: Settings) -> State:
    program, streams, found, room = plan.program, plan.layout.streams, plan.survey, copy(plan.room)
    kept = found.pages.items
    pages = new_pool(Page, room, most=1 + room.budget // _PAGE_BYTES, keys=len(found.pages.buckets), extra=len(kept))
    _copy_pages(kept, pages)
    lanes = new_pool(records.Lane, room, run=settings.width, extra=len(program.launches))
    lanes.usage.end += len(program.launches)
    warps, channels = streams[: len(program.streams)], len(plan.layout.channels)
    live = warps[schedule.cursors["left"] > 0]
    waits_from, waits_for = predecessors(program, np.bincount(live["launch"], minlength=len(program.launches)) > 0)
    regions = program.regions.filter(pl.col("size") > 0).sort("base")
    last_bytes = regions["base"] + (regions["size"] - 1)
    live_warps = np.bincount(live["home"], minlength=len(found.irregular))
    ranks = np.zeros(len(live_warps), np.int32)
    ranks[streams["block"]] = streams["offset"] >> RANK_SHIFT
    overlaps = schedule.launches["overlaps"]
    stands_for = program.launches.get_column(STANDS_FOR, default=1)
    doubtful = found.hands_over[warps["phase"]] & (not settings.follows_flags)
    return State(
        settings=settings,
        hardware=plan.hardware,
        layout=plan.layout,
        meanings=plan.meanings,
        atoms=plan.atoms,
        regions=records.Region.array(len(regions), base=regions["base"], last=last_bytes, device=regions["device"]),
        waits_from=waits_from,
        waits_for=waits_for,
        now=records.Now.one(),
        room=room,
        clocks=new_clocks(len(streams) * plan.layout.span, room, planes=settings.has_proxies),
        warps=records.Warp.array(len(warps), doubtful=doubtful),
        blocks=records.Block.array(len(live_warps), rank=ranks, live=live_warps, irregular=found.irregular),
        launches=records.Launch.array(len(overlaps), overlaps=overlaps, early_after=overlaps, stands_for=stands_for),
        channels=records.Channel.array(channels, fellows=_fellows(program, plan.layout)),
        channel_at=np.argsort(streams["first"] if channels else ()) - len(warps),
        groups=new_pool(records.Group, room, most=0 if channels else 1),
        phases=_new_phases(schedule),
        lanes=lanes,
        barriers=new_pool(records.Barrier, room, keys=len(streams)),
        pages=pages,
        cells=records.Cell.array(len(pages.items) * CELLS),
        entries=new_pool(records.Entry, room),
        flags=new_pool(records.Flag, room),
        awaited_flags=trimmed(found.awaited_flags),
        awaited_writes=trimmed(found.awaited_writes),
        log=records.Logged.array(LOG_ENTRIES),
        watched=Access.array((WORK_PER_CALL + 2 * MAX_LANES) * settings.watches),
        findings=new_pool(records.Finding, room, most=MAX_FINDINGS, keys=MAX_FINDINGS),
    )


def _fellows(program: Program, layout: Layout) -> Array:
    """By channel, for those of matrix operations."""
    places = layout.streams[len(program.streams) :]
    matrix = np.flatnonzero(layout.channels & ADDRESS_BITS == OF_THE_CLUSTER + MATRIX_CHANNEL)
    warpgroup, member = np.divmod(program.streams["warp"].to_numpy()[places["issuer"][matrix]], records.WARPGROUP)
    _, group = np.unique(places["block"][matrix].astype(np.int64) << 32 | warpgroup, return_inverse=True)
    firsts, fellows = np.full((2, len(places), records.WARPGROUP), -1)
    firsts[group, member] = places["first"][matrix]
    fellows[matrix] = firsts[group]
    return np.asarray(fellows)


def _new_phases(schedule: Schedule) -> Records[records.Phase]:
    following = schedule.phases["following"]
    phases = records.Phase.array(len(following), earlier=-1, following=following, waits=schedule.phases["waits"])
    phases["earlier"][following[following >= 0]] = np.flatnonzero(following >= 0)
    return phases


@compiled
def _copy_pages(found: Records[Page], pages: Pool[Page]) -> None:
    for index in range(len(found)):
        page = pages.items[add(pages, signed(found[index].space), found[index].key)]
        page.contested, page.signalled, page.linked = (
            found[index].contested,
            found[index].signalled,
            found[index].linked,
        )
