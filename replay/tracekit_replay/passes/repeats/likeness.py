"""Which phases are the same: in their launches, in the order among those, in their warps and in every row.

Rows and warps are compared by sums of 128-bit hashes. All else is compared as it is.
"""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from tracekit_replay.compiled.decorators import compiled, inlined
from tracekit_replay.compiled.hashing import GOLDEN, STIR
from tracekit_replay.compiled.integers import unsigned
from tracekit_replay.compiled.records import I32, I64, U32, U64, Bool, Record, Records
from tracekit_replay.passes.launch_order import phases_of
from tracekit_replay.passes.repeats import CannotReuseError, cycles
from tracekit_replay.passes.repeats.ordinals import Ordinals
from tracekit_replay.passes.tables import matching
from tracekit_replay.passes.transfers import transfers_of
from tracekit_replay.progress import stage
from tracekit_schemas.events import Array, Events
from tracekit_schemas.meanings import IS_LOCK, IS_STRONG, has_order, is_op
from tracekit_schemas.program import Program
from tracekit_schemas.vocabulary import Op, Order

MOST_WARPS_AT_ONCE = 1 << 19  # the engine keeps some hundreds of bytes for each, so it takes more in parts
_FEWEST_CYCLES = 3
_HALF, _HALF_AGAIN, _ONE = unsigned(32), unsigned(29), unsigned(1)
# Nothing passes from one warp to another through these, so it does not matter how the source interleaved them. A
# barrier that counts its arrivals is told apart by its row.
_HANDS_NOTHING_OVER = (
    (is_op(Op.LOAD, Op.STORE) & ~IS_STRONG & ~IS_LOCK)
    | (is_op(Op.ATOMIC) & has_order(Order.RELAXED) & ~pl.col("returns") & ~IS_LOCK)
    | is_op(Op.PREFETCH, Op.WORK, Op.PROGRESS, Op.FENCE, Op.DRAIN, Op.BARRIER, Op.WARP_BARRIER)
)


class _Stream(Record):
    launch: I32  # a row of `launches`
    phase: I32  # of that launch
    place: U32  # among the streams of that phase
    rows: U32  # so far


class _Digest(Record):
    low: U64  # half of the sum of its items' hashes
    high: U64  # the other half
    items: I64  # how many


class _Request(Record):
    hands_over: Bool  # it is not one of _HANDS_NOTHING_OVER
    is_barrier: Bool  # so it does if it has a value


@dataclass(frozen=True)
class Likeness:
    """The last five are by phase. In each of the last three, phases that are the same have one number."""

    phase_of_launch: Array
    phase_of_stream: Array
    rows: Array
    hands_over: Array  # warps can order each other in a way that depends on their interleaving
    kernels: Array  # each warp of each kernel has the same rows; the host's copies may differ
    by_warp: Array  # and so has each of those copies that runs beside something
    interleaved: Array  # and the source has them all in the same order


@dataclass
class _Known:
    """Of the programs that have one source of rows."""

    original: Program | None = None  # whose rows these are an edit of
    tables: Sequence[pl.DataFrame] = ()  # of the latest that was asked about
    likeness: Likeness | None = None  # of that one
    lock: threading.Lock = field(default_factory=threading.Lock)


_KNOWN: WeakKeyDictionary[Callable[[], Iterator[Events]], _Known] = WeakKeyDictionary()


def note_edit(original: Program, edited: Program) -> None:
    """Editing rows costs far more than reading them, so the edited ones are compared only if the original's repeat."""
    if edited.batches is not original.batches:
        _KNOWN[edited.batches] = _Known(original)


def likeness_of(program: Program) -> Likeness | None:
    """None if nothing is gained by parting the program. The engine and the checker of one program share the pass."""
    if program.kind != "gpu" or len(program.launches) < _FEWEST_CYCLES or program.rows < cycles.FEWEST_ROWS_SAVED:
        return None
    known, tables = _KNOWN.setdefault(program.batches, _Known()), (program.requests, program.streams, program.launches)
    with known.lock:
        if list(map(id, known.tables)) != list(map(id, tables)):
            try:
                is_hopeless = known.original is not None and likeness_of(known.original) is None
                likeness = None if is_hopeless else _compared(program)
            except CannotReuseError:
                likeness = None
            known.tables, known.likeness = tables, likeness
        return known.likeness


def _may_gain(program: Program, numbers: Array) -> bool:
    has_many_warps = len(program.streams) > MOST_WARPS_AT_ONCE and len(numbers) > 1
    return has_many_warps or bool(np.bincount(numbers).max() >= _FEWEST_CYCLES)


def _compared(program: Program) -> Likeness | None:
    phases = phases_of(program)
    shapes = _numbered(_by_phase(phases, _shapes(program, phases)))
    # Rows that start or join a stream name it by its number in the whole program.
    if not _may_gain(program, shapes) or matching(program, is_op(Op.SPAWN, Op.JOIN)).any():
        return None
    launch, count = program.streams["launch"].to_numpy(), len(shapes)
    streams, phase_of_stream = _Stream.array(len(launch)), phases[launch].astype(np.int32)
    warps, rows, order = _Digest.array(count), _Digest.array(len(phases)), _Digest.array(count)
    columns = (program.streams[name].to_numpy().astype(np.uint64) for name in ("block", "warp", "process"))
    _digest_warps(streams, warps, launch.astype(np.int64), phases, np.searchsorted(phases, phases), *columns)
    hands_over, is_barrier = np.zeros(count, bool), matching(program, is_op(Op.BARRIER))
    kinds = _Request.array(len(is_barrier), hands_over=~matching(program, _HANDS_NOTHING_OVER), is_barrier=is_barrier)
    with stage("looking for repeated launches", program.rows) as advance:
        for events in Ordinals(program, phase_of_stream).within_phases(program.batches()):
            _digest_rows(events, streams, kinds, rows, order, hands_over)
            advance(events.rows)
    transfers, is_alone = transfers_of(program), np.bincount(phases) == 1
    is_lone_transfer = is_alone & (np.bincount(phases, transfers) > 0)
    of_kernels = _by_phase(phases, _values(rows, ~transfers))
    kernels = _numbered(zip(shapes.tolist(), _values(warps), of_kernels, strict=True))
    if not _may_gain(program, kernels):
        return None
    of_all = _by_phase(phases, _values(rows, ~is_lone_transfer[phases]))
    by_warp = _numbered(zip(kernels.tolist(), of_all, strict=True))
    interleaved = _numbered(zip(by_warp.tolist(), _values(order, ~is_lone_transfer), strict=True))
    return Likeness(phases, phase_of_stream, order["items"], hands_over, kernels, by_warp, interleaved)


def _shapes(program: Program, phases: Array) -> Iterator[Hashable]:
    """For each launch, all that the tables say of it, with other launches counted from the first of its phase.

    A queue matters only through the order that it gives.
    """
    launches, firsts = program.launches, np.searchsorted(phases, phases).tolist()
    details = launches.drop("launch", "queue", "after", "overlaps").iter_rows()
    for first, own, (after, overlaps) in zip(firsts, details, launches["after", "overlaps"].iter_rows(), strict=True):
        within = frozenset(other - first for other in after if other >= first)
        yield own, within, None if overlaps is None else overlaps - first


def _values(digests: Records[_Digest], counts: Array | bool = True) -> Iterator[Hashable]:
    return zip(*((digests[name] * counts).tolist() for name in ("low", "high", "items")), strict=True)


def _by_phase(phases: Array, of_launches: Iterable[Hashable]) -> Iterator[Hashable]:
    listed, ends = tuple(of_launches), np.cumsum(np.bincount(phases)).tolist()
    return (listed[start:end] for start, end in zip([0, *ends], ends, strict=False))


def _numbered(keys: Iterable[Hashable]) -> Array:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


@compiled
def _digest_warps(
    streams: Records[_Stream],
    digests: Records[_Digest],
    launches: Array,
    phases: Array,
    firsts: Array,
    blocks: Array,
    warps: Array,
    processes: Array,
) -> None:
    """It also fills `streams`. `phases` and their `firsts` are by launch."""
    for index in range(len(streams)):
        stream, launch = streams[index], launches[index]
        digest = digests[phases[launch]]
        stream.launch, stream.phase, stream.place = launch, phases[launch], digest.items
        hashes = _stirred((GOLDEN, STIR), _joined(stream.place, launch - firsts[launch]))
        _add(digest, _stirred(_stirred(hashes, blocks[index]), _joined(warps[index], processes[index])))


@compiled
def _digest_rows(
    events: Events,
    streams: Records[_Stream],
    requests: Records[_Request],
    rows: Records[_Digest],
    order: Records[_Digest],
    hands_over: Array,
) -> None:
    """`rows` is by launch, and knows only each row's place in its stream. `order` says whose row each of a phase is."""
    for row in range(len(events.stream)):
        stream, request = streams[events.stream[row]], requests[events.request[row]]
        hashes = _stirred((GOLDEN, STIR), _joined(stream.place, stream.rows))
        hashes = _stirred(hashes, _joined(events.request[row], events.depends[row] << 8 | events.flags[row]))
        hashes = _stirred(hashes, _joined(events.work[row], events.cycles[row]))
        hashes = _stirred(_stirred(hashes, events.addr[row]), unsigned(events.stride[row]))
        hashes = _stirred(_stirred(_stirred(hashes, events.mask[row]), events.value[row]), events.saw[row])
        _add(rows[stream.launch], hashes)
        turns = order[stream.phase]
        _add(turns, _stirred(_stirred((GOLDEN, STIR), unsigned(stream.place)), unsigned(turns.items)))
        stream.rows += 1
        if request.hands_over or (request.is_barrier and events.value[row] != 0):
            hands_over[stream.phase] = True


@inlined
def _joined(low: int, high: int) -> int:
    return unsigned(low) | (unsigned(high) << _HALF)


@inlined
def _stirred(hashes: tuple[int, int], word: int) -> tuple[int, int]:
    """Each half is one to one in the word, and in itself."""
    low, high = (hashes[0] ^ word) * GOLDEN, (hashes[1] + word) * STIR
    return low ^ (low >> _HALF), high ^ (high >> _HALF_AGAIN)


@inlined
def _add(digest: _Digest, hashes: tuple[int, int]) -> None:
    """Two more rounds spread the last word over all bits, so that the changes to two items do not cancel in the sum."""
    low, high = _stirred(_stirred(hashes, _ONE), _ONE)
    digest.low, digest.high, digest.items = digest.low + low, digest.high + high, digest.items + 1
