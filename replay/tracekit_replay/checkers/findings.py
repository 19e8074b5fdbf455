"""What the checkers find: one record for each checker and pair of requests in each launch."""

from tracekit_replay.checkers.clocks import known
from tracekit_replay.checkers.meanings import ISSUED, STAGES
from tracekit_replay.checkers.pools import add, find
from tracekit_replay.checkers.state import Entry, Finding, State, own_lane
from tracekit_replay.compiled.decorators import inlined, internal
from tracekit_replay.compiled.integers import signed
from tracekit_replay.schedule.phases import ADDRESS_BITS, OF_THE_CLUSTER
from tracekit_schemas.effects import CHECKERS

_CHECKERS = len(CHECKERS)
RACES, STALE_READS = range(_CHECKERS)
# These stand in for a finding's stage. A copy in a group is not waited for by its thread, or no barrier follows that
# wait; one on an mbarrier is not waited for; no proxy fence comes before a copy; a visit is too early, or too late.
NOT_AWAITED, NO_BARRIER, PHASE_NOT_AWAITED, UNFENCED, BEFORE_START, AFTER_END = range(STAGES, STAGES + 6)
KEPT_BY_LAUNCH = 2048  # findings; later launches then share theirs


@inlined
def report(state: State, checker: int, entry: Entry, thread: int, stage: int) -> None:
    """A checker objects to the access in hand, as it is not behind `thread`'s in `entry`."""
    now, one, other = state.now, state.meanings[entry.request], state.meanings[state.now.request]
    if one.accepted or other.accepted:
        return
    perhaps_atomic = one.perhaps_strong and other.perhaps_strong and not (one.strong and other.strong)
    if state.warps[now.stream].doubtful or perhaps_atomic:
        now.doubted = True
        return
    key, space = (signed(entry.request) << 32) | now.request, checker
    if state.findings.usage.end <= KEPT_BY_LAUNCH:
        space += _CHECKERS * (1 + state.layout.streams[now.stream].launch)
    finding = state.findings.items[find(state.findings, space, key)]
    if finding.accesses < state.settings.width:
        _describe(state, checker, space, key, entry, thread, stage)
    else:
        _count(state, finding)


@internal
def _describe(state: State, checker: int, space: int, key: int, entry: Entry, thread: int, stage: int) -> None:
    # Once knowledge has been lost, this may be no fault at all.
    index = 0 if state.room.lost else add(state.findings, space, key)
    if index == 0:
        return
    now, finding = state.now, state.findings.items[index]
    earlier, later = finding.earlier, finding.later
    # Lane 0 is often the one that signals, so the last lane of the instruction shows more of what is missing.
    if finding.accesses == 0 or ((later.thread & -state.layout.span) == now.first and later.time == now.time):
        if state.meanings[entry.request].is_copy and stage <= ISSUED:
            stage = _why_incomplete(state, entry, thread)
        finding.checker, finding.stage, finding.addr, finding.logged = checker, stage, now.addr, now.logged
        earlier.request, earlier.thread, earlier.time = entry.request, thread, known(state.clocks, entry.times, thread)
        later.request, later.thread, later.time = now.request, now.first + now.lane, now.time
    _count(state, finding)


@inlined
def _count(state: State, finding: Finding) -> None:
    now = state.now
    if finding.serial != now.serial:
        finding.accesses, finding.serial = finding.accesses + 1, now.serial
        finding.in_all += state.launches[state.layout.streams[now.stream].launch].stands_for


@inlined
def _why_incomplete(state: State, entry: Entry, thread: int) -> int:
    """Of a copy that the access in hand is not behind. `thread` is in its channel."""
    layout, now, time = state.layout, state.now, known(state.clocks, entry.times, thread)
    number = state.channel_at[thread // layout.span]
    if signed(layout.channels[number]) & ADDRESS_BITS < OF_THE_CLUSTER:
        return PHASE_NOT_AWAITED
    issuer = layout.streams[layout.streams[len(state.warps) + number].issuer].first + thread % layout.span
    is_behind = known(state.clocks, own_lane(state).known.ordered, issuer) >= time
    unawaited = issuer == now.first + now.lane or (is_behind and state.channels[number].awaited < time)
    return NOT_AWAITED if unawaited else NO_BARRIER
