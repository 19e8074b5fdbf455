"""What passes through a phase of an mbarrier or of a cluster's barrier (A3 and A5 in docs/asynchronous.md).

The scheduler holds a wait until all the arrivals of its phase, and of the earlier ones, have been made.
"""

from tracekit_replay.checkers.barriers import pool_lanes
from tracekit_replay.checkers.clocks import join, learn, learn_lanes
from tracekit_replay.checkers.copies import see_complete
from tracekit_replay.checkers.layout import CLUSTER_LEVEL, COPY_CHANNEL, channel_of
from tracekit_replay.checkers.meanings import FLUSHED, Meaning
from tracekit_replay.checkers.pools import give_back, take
from tracekit_replay.checkers.state import Phase, State, log
from tracekit_replay.compiled.bits import lowest_bit
from tracekit_replay.compiled.decorators import inlined, internal
from tracekit_replay.compiled.integers import signed, unsigned
from tracekit_replay.passes.lanes import lane_address
from tracekit_replay.schedule.packing import Row
from tracekit_replay.schedule.phases import OF_THE_CLUSTER, naming_lanes, phase_of
from tracekit_replay.schedule.state import Schedule
from tracekit_schemas.vocabulary import RANK_SHIFT, Op


@internal
def use_phases(schedule: Schedule, state: State, meaning: Meaning, row: Row) -> None:
    """After the row's own accesses."""
    now, naming = state.now, naming_lanes(schedule, row)
    place, together = state.layout.streams[now.stream], naming != row.mask
    while naming:
        lane, phase = lowest_bit(naming), state.phases[phase_of(schedule, schedule.cursors[now.stream], row, naming)]
        lanes, naming = signed(row.mask) if together else 1 << lane, naming & (naming - unsigned(1))
        if meaning.is_copy:
            phase.copies = learn_lanes(state.clocks, phase.copies, now.maker, lanes, now.made_at)
            continue
        addr = signed(lane_address(row.addr, row.stride, row.mask, lane)) + (0 if meaning.remote else place.offset)
        now.addr = addr if meaning.accesses else OF_THE_CLUSTER
        is_own = now.addr >> RANK_SHIFT == place.offset >> RANK_SHIFT
        log(state, lanes, signed(row.value))
        if meaning.op == Op.ASYNC_ARRIVE:
            stream = channel_of(state.layout, now.stream, OF_THE_CLUSTER + COPY_CHANNEL)
            if stream >= 0:
                first = signed(state.layout.streams[stream].first)
                phase.copies = learn_lanes(state.clocks, phase.copies, first, lanes, now.time)
        elif meaning.awaits_phase:
            _wait(state, meaning, phase, lanes, is_own)
        else:
            _arrive(state, meaning, phase, lanes, is_own)


@inlined
def _arrive(state: State, meaning: Meaning, phase: Phase, lanes: int, is_own: bool) -> None:
    scratch = take(state.barriers)
    pooled = state.barriers.items[scratch].known
    pool_lanes(state, state.now.stream, lanes, pooled, False)
    for stage in range(FLUSHED + 1):
        phase.reached[stage] = join(state.clocks, phase.reached[stage], pooled.reached[stage])
    if is_own:
        released = pooled.ordered if meaning.releases else _fenced(state, lanes, 0)
        phase.within_block = join(state.clocks, phase.within_block, released)
    if meaning.spans_cluster:
        released = pooled.ordered if meaning.releases else _fenced(state, lanes, _cluster_level(state))
        phase.within_cluster = join(state.clocks, phase.within_cluster, released)
    give_back(state.barriers, scratch)


@internal
def _fenced(state: State, lanes: int, level: int) -> int:
    """What the last release fences of these lanes put ahead of a relaxed arrival."""
    clock, warp = 0, state.warps[state.now.stream]
    for lane in range(state.settings.width):
        if (lanes >> lane) & 1:
            own = state.lanes.items[warp.lanes + lane]
            clock = join(state.clocks, clock, own.fenced[level])
            clock = learn(state.clocks, clock, state.now.first + lane, own.fenced_at[level])
    return clock


@inlined
def _wait(state: State, meaning: Meaning, phase: Phase, lanes: int, is_own: bool) -> None:
    clocks, warp, earlier = state.clocks, state.warps[state.now.stream], phase
    while not earlier.is_whole and earlier.earlier >= 0:
        earlier = state.phases[earlier.earlier]
        _add(state, phase, earlier)
    phase.is_whole = True
    warp.met_cluster |= not meaning.accesses
    near = join(clocks, phase.within_block, phase.copies) if is_own else 0
    far, level = signed(phase.within_cluster) if meaning.spans_cluster else 0, _cluster_level(state)
    for lane in range(state.settings.width):
        if (lanes >> lane) & 1:
            own = state.lanes.items[warp.lanes + lane]
            if meaning.acquires:
                own.known.ordered = join(clocks, own.known.ordered, join(clocks, near, far))
            else:
                own.pending[0] = join(clocks, own.pending[0], near)
                own.pending[level] = join(clocks, own.pending[level], far)
            unit = state.lanes.items[warp.lanes] if state.hardware.lockstep else own
            see_complete(state, unit, signed(phase.copies))
            for stage in range(FLUSHED + 1):
                unit.known.reached[stage] = join(clocks, unit.known.reached[stage], phase.reached[stage])
    phase.waits -= 1
    if phase.waits == 0:
        # Its clocks move on to the next phase, so that a long pipeline keeps only those of its latest few.
        if phase.following >= 0 and not state.phases[phase.following].is_whole:
            _add(state, state.phases[phase.following], phase)
        phase.within_block = phase.within_cluster = phase.copies = 0
        for stage in range(FLUSHED + 1):
            phase.reached[stage] = 0


@internal
def _add(state: State, phase: Phase, earlier: Phase) -> None:
    phase.within_block = join(state.clocks, phase.within_block, earlier.within_block)
    phase.within_cluster = join(state.clocks, phase.within_cluster, earlier.within_cluster)
    phase.copies = join(state.clocks, phase.copies, earlier.copies)
    for stage in range(FLUSHED + 1):
        phase.reached[stage] = join(state.clocks, phase.reached[stage], earlier.reached[stage])


@inlined
def _cluster_level(state: State) -> int:
    return min(CLUSTER_LEVEL, state.layout.widest)
