"""Folds polls and failed attempts where the source recorded the order of strong accesses, and their outcomes.

How often a warp polled or retried is the recorder's doing, so no trace of it stays. What stays is the last attempt, as
a wait, a lock or an update, at the place where it happened.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from tracekit.lifting.sass.handovers import loads_that_waited, name_handovers
from tracekit.lifting.sass.opcodes import Opcode, StaticInstruction
from tracekit.lifting.sass.repeats import Conduct, Marks, find_repeats
from tracekit.lifting.sass.requests import Variant, varied
from tracekit.lifting.sass.rewriting import heads_of, remaining, with_variants
from tracekit.lifting.sass.rounds import rows_of_idle_rounds
from tracekit_replay.compiled.records import Records
from tracekit_replay.passes.lanes import spell_lanes
from tracekit_replay.passes.survey import folded
from tracekit_schemas.builder import ProgramBuilder
from tracekit_schemas.events import Array, Events
from tracekit_schemas.vocabulary import (
    ACQUIRING,
    RANK_SHIFT,
    RELEASING,
    Blind,
    Flag,
    Op,
    Order,
    Rmw,
    Severity,
    Space,
    Trait,
)

_TRAITS = ("attempts", "swaps", "spins", "writes", "shared", "unmarked", "reloads")
_UNORDERED = (Order.RELAXED, Order.VOLATILE)
_WIDEST_UPDATE = 8  # bytes
_FEW_REPEATS = 4
_ROUNDS_AS_THEY_FELL = (
    "A loop of exchanges goes round as often as warps collide in it. The trace keeps its rounds as they fell, "
    "and a run at full speed may take several times more or less."
)
_OFFSET = np.uint64((1 << RANK_SHIFT) - 1)


class RecordedLoops:
    def __init__(
        self,
        batches: Callable[[], Iterator[Events]],
        code: Sequence[StaticInstruction],
        opcodes: Mapping[int, Opcode],
        stream_rows: Array,
        writer: ProgramBuilder,
    ) -> None:
        """`opcodes` lacks the instructions that have become part of others."""
        self._batches, self._writer = batches, writer
        self._opcodes = [opcodes.get(number, Opcode()) for number in range(len(code))]
        self._conduct = conduct = _conduct_of(code, self._opcodes)
        self._has_rows = self._those(lambda one: one.op is not None)
        self._strong = self._those(lambda one: one.is_strong)
        orders = [one.op == Op.FENCE or (one.is_strong and one.order not in _UNORDERED) for one in self._opcodes]
        ordering = {one.kernel for one, has_order in zip(code, orders, strict=True) if has_order}
        self._orders_nothing = np.array([one.kernel not in ordering for one in code])
        tables = writer.side_tables()
        self._width = int(tables["launches"]["warp_size"].to_numpy().max())
        streams = tables["streams"].with_columns(tables["launches"]["cluster_blocks"][tables["streams"]["launch"]])
        # By stream: a number for its block, which runs on through a cluster; that block's rank; and its process.
        places = streams.select(
            home=pl.struct("launch", "block").rle_id(),
            rank=pl.col("block") % pl.col("cluster_blocks"),
            process="process",
        )
        self._homes, self._ranks, self._processes = (column.to_numpy().astype(np.int64) for column in places)
        self._launches = streams["launch"].to_numpy()
        self._spaces = np.array([one.space or Space.GLOBAL for one in self._opcodes])
        self._carried = np.zeros((3, len(stream_rows)), np.int64)
        lanes = self._survey(stream_rows)
        repeated = self._repeated & ~conduct["spins"] & ~conduct["writes"]
        if repeated.any() and (loops := np.setdiff1d(np.flatnonzero(repeated), loads_that_waited(lanes))).size:
            conduct["folds"][loops] = False
            lanes = self._survey(stream_rows)
        self._named = name_handovers(lanes.filter(~pl.col("superseded"))).sort("row") if len(lanes) else None

    def _those(self, test: Callable[[Opcode], bool]) -> Array:
        return np.array([test(one) for one in self._opcodes], bool)

    def _survey(self, stream_rows: Array) -> pl.DataFrame:
        """Sorts the instructions, and gives the table that `handovers` takes."""
        conduct, count = self._conduct, len(self._conduct)
        self._repeated, self._updates = np.zeros((2, count), bool)
        any_attempt = conduct["attempts"].any()
        self._marks, rounds = find_repeats(self._batches() if any_attempt else (), conduct, stream_rows, self._width)
        self._idle_rows = rows_of_idle_rounds(self._batches, rounds, conduct, self._marks, self._homes)
        for events, marks, _ in self._marked() if any_attempt else ():
            again = (marks.superseded | marks.repeating | marks.in_idle_round) != 0
            self._repeated[events.request[again & conduct["attempts"][events.request]]] = True
        self._updates[conduct["opened"]] = True
        self._updates &= conduct["swaps"] & (conduct["spins"] | self._repeated)
        for _ in np.flatnonzero(conduct["follows"]):
            self._updates |= conduct["swaps"] & self._updates[conduct["follows"]]
        # With no order to pass on, an update can stand where its first attempt did, with all its lanes together.
        # So can one that passes it on only within its warp.
        self._gathered = self._updates & (self._orders_nothing | ~self._meet_other_warps())
        acquires = self._those(lambda one: one.order in ACQUIRING)
        self._opens_update = self._updates[conduct["opened"]] & ~conduct["spins"] & ~acquires
        return self._strong_lanes(self._locations()) if any_attempt else pl.DataFrame()

    def _meet_other_warps(self) -> Array:
        """The instructions that use a word which several warps of a launch access strongly."""
        meet = np.zeros(len(self._conduct), bool)
        if not (self._updates & ~self._orders_nothing).any():
            return meet

        def uses() -> Iterator[pl.DataFrame]:
            for events, marks, _ in self._marked():
                some = events.take(self._strong[events.request] & (marks.repeating != events.mask))
                row, _, addr = spell_lanes(some)
                lanes = some.take(row)
                owner, addr = self.locate(lanes, addr)
                columns = {"launch": self._launches[lanes.stream], "owner": owner, "word": addr // _WIDEST_UPDATE}
                yield pl.DataFrame(columns | {"stream": lanes.stream, "code": lanes.request})

        several = pl.col("stream").n_unique().over("launch", "owner", "word") > 1
        meet[folded(uses(), pl.DataFrame.unique).filter(several)["code"].to_numpy()] = True
        return meet

    def _marked(self) -> Iterator[tuple[Events, Marks, int]]:
        """Each batch, with its marks and the number of its first row."""
        done = 0
        for events in self._batches():
            yield events, Marks._make(column[done : done + events.rows] for column in self._marks), done
            done += events.rows

    def _locations(self) -> Array:
        """The addresses, less any rank in a cluster, at which the order of accesses decides what they stand for."""
        found = np.empty(0, np.uint64)
        always = (self._conduct["spins"] | self._conduct["swaps"]) & ~self._gathered
        for events, marks, _ in self._marked():
            wanted = (always[events.request] | (marks.repeating != 0)) & ~self._gathered[events.request]
            some = events.take(wanted & ((marks.superseded & marks.repeating) != events.mask))
            row, _, addr = spell_lanes(some)
            found = np.union1d(found, self.locate(some.take(row), addr)[1])
        return found

    def locate(self, lanes: Events, addr: Array) -> tuple[Array, Array]:
        """The owner of each lane's location, and its address there."""
        spaces, home = self._spaces[lanes.request], self._homes[lanes.stream]
        other = home - self._ranks[lanes.stream] + (addr >> np.uint64(RANK_SHIFT)).astype(np.int64)
        whole = -1 - self._processes[lanes.stream]
        owner = np.select([spaces == Space.GLOBAL, spaces == Space.CLUSTER], [whole, other], home)
        return owner, np.where(spaces == Space.CLUSTER, addr & _OFFSET, addr)

    def _strong_lanes(self, locations: Array) -> pl.DataFrame:
        conduct, parts = self._conduct, []
        wanted = self._strong | (conduct["shared"] & conduct["unmarked"].any())
        by_code = {name: conduct[name] for name in _TRAITS} | {
            "retries": conduct["spins"] | self._repeated,
            "updates": self._updates,
            "releases": self._those(lambda one: one.order in RELEASING),
        }
        for events, marks, done in self._marked():
            # Only the first and the last of a lane's attempts say anything.
            gathered = self._gathered[events.request]
            mask = events.mask & ~(marks.repeating & np.where(gathered, marks.repeating, marks.superseded))
            mask &= ~self._opening(events, marks)
            rows = np.flatnonzero(wanted[events.request] & (mask != 0) & (len(locations) > 0))
            row, lane, addr = spell_lanes(events.take(rows))
            row, bit = rows[row], np.uint64(1) << lane
            owner, addr = self.locate(events.take(row), addr)
            kept = np.isin(addr, locations) & (mask[row] & bit != 0)
            row, lane, bit, owner, addr = row[kept], lane[kept], bit[kept], owner[kept], addr[kept]
            code, heads = events.request[row], heads_of(events)[row]
            columns = {"row": row + done, "lane": lane, "stream": events.stream[row], "code": code, "owner": owner}
            columns |= {"addr": addr, "until": np.maximum(marks.until[heads], heads + done)}
            columns |= {"changed": events.value[row] != 0, "repeating": marks.repeating[row] & bit != 0}
            columns |= {"superseded": (marks.superseded[row] & bit != 0) & ~gathered[row]}
            columns |= {"succeeded": (marks.succeeded[row] & bit != 0) | gathered[row]}
            parts.append(pl.DataFrame(columns | {name: column[code] for name, column in by_code.items()}))
        return pl.concat(parts)

    def _opening(self, events: Events, marks: Marks) -> Array:
        """The lanes of loads that open an update, which the replay makes again."""
        return np.asarray(marks.opening * self._opens_update[events.request], np.uint64)

    def folded(self) -> Iterator[Events]:
        """A batch for each of the source's, whose requests are `varied`."""
        conduct = self._conduct
        update = np.where(conduct["reloads"], Variant.RELOADING_UPDATE, Variant.UPDATE)
        usual, is_reload = np.where(self._gathered, update, Variant.SAME), conduct["reloads"][conduct["opened"]]
        exchanges = self._those(lambda one: (one.op, one.rmw, one.returns) == (Op.ATOMIC, Rmw.EXCHANGE, True))
        attempts, exchanges = 0, varied(np.flatnonzero(exchanges), Variant.SAME)
        for events, marks, done in self._marked():
            gathered, idle = self._gathered[events.request], np.zeros(events.rows, bool)
            idle[self._idle_rows[slice(*np.searchsorted(self._idle_rows, [done, done + events.rows]))] - done] = True
            gone = np.where(gathered, marks.repeating, marks.superseded) | self._opening(events, marks)
            mask = (events.mask & ~gone) * (~idle & self._has_rows[events.request])
            attempts += int(np.bitwise_count(events.mask & ~mask)[self._strong[events.request]].sum())
            # What the warp did on the way into a loop is kept, and what it did in the loop's later rounds is not.
            in_loop = (marks.repeating != 0) | ((marks.superseded != 0) & ~conduct["attempts"][events.request])
            in_loop |= idle | (marks.opening != 0) & is_reload[events.request]
            rows, addr, work, cycles, flags = remaining(events, mask, ~in_loop, self._carried)
            kept = events.take(rows).having(addr=addr, mask=mask[rows], work=work, cycles=cycles, flags=flags)
            kept = kept.having(value=kept.value * ~self._strong[kept.request])
            yield (kept := with_variants(kept, rows + done, usual, self._named))
            if _repeats_itself(kept, exchanges):
                self._writer.cannot_see(Blind.TRIP_COUNTS, _ROUNDS_AS_THEY_FELL)
        self._writer.skip("polls and failed attempts, folded into waits, locks and updates", attempts, Severity.NOTICE)


def _repeats_itself(events: Events, requests: Array) -> bool:
    """Whether a warp runs those on one address, with nothing else between, as only a loop that retries does."""
    if not (chosen := np.isin(events.request, requests)).any():
        return False
    heads = np.flatnonzero(events.flags & Flag.CONTINUES.value == 0)
    heads = heads[np.argsort(events.stream[heads], kind="stable")]
    steps = pl.DataFrame({"chosen": chosen[heads], "stream": events.stream[heads], "addr": events.addr[heads]})
    runs = steps.select(pl.struct(pl.all()).rle().alias("run")).unnest("run").unnest("value")
    return not runs.filter("chosen", pl.col("len") > _FEW_REPEATS).is_empty()


def _conduct_of(code: Sequence[StaticInstruction], opcodes: Sequence[Opcode]) -> Records[Conduct]:
    swapping = {(one.function, opcode.size) for one, opcode in zip(code, opcodes, strict=True) if opcode.op == Op.CAS}
    families: dict[tuple[str, Opcode], int] = {}
    conduct = Conduct.array(len(code))
    for number, (one, opcode) in enumerate(zip(code, opcodes, strict=True)):
        is_local = opcode.space == Space.LOCAL
        conduct[number] = Conduct.one(
            family=families.setdefault((one.function, replace(opcode, spins=False)), len(families)),
            attempts=opcode.is_strong and (opcode.op in (Op.LOAD, Op.CAS) or opcode.spins),
            swaps=opcode.op == Op.CAS,
            spins=opcode.spins,
            folds=True,
            opens=opcode.op == Op.LOAD and not is_local and (one.function, opcode.size) in swapping,
            writes=opcode.has(Trait.WRITES),
            aside=opcode.op in (None, Op.FENCE, Op.WARP_BARRIER) or is_local,
            barrier=opcode.op == Op.BARRIER,
            shared=opcode.has(Trait.ACCESS) and opcode.space == Space.SHARED and not opcode.is_strong,
            unmarked=opcode.unmarked,
        )
    return conduct
