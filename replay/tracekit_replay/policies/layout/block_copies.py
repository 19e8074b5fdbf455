"""`privatize=block`: a block updates a copy in its shared memory, cleared at its start and added in at its end."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from tracekit_replay.passes.lanes import pack_lanes, with_distinct_lanes
from tracekit_replay.passes.row_edits import instructions, repeated, spliced
from tracekit_replay.passes.survey import among, blocks_of, folded, marked, rows_of, spelled
from tracekit_replay.passes.tables import extended, matching, overridden
from tracekit_replay.policies.combining import NOTHING_COMBINES, combinable, may_signal, readers_of
from tracekit_replay.policies.fences import companions
from tracekit_replay.policies.layout.shared_space import with_more_shared
from tracekit_replay.policies.layout.space import round_up
from tracekit_replay.policies.layout.strides import strides
from tracekit_replay.policies.plan import Plan, PolicyContext
from tracekit_schemas.events import Array, Events, concat_events, make_events
from tracekit_schemas.meanings import IS_GLOBAL, IS_SHARED, TOUCHES_DATA
from tracekit_schemas.program import Program
from tracekit_schemas.vocabulary import Form, Op, Order, Scope, Space

_LARGEST_COPY = 48 << 10  # what a kernel can declare without opting in to more
_MOST_WORDS = 1 << 22
_ALIGNMENT = 128
_WORK = 4  # for each round of the loops that clear the copy and add it in
_USES_RESULT = "the result of an update is used, and would be only the block's own running total"
_MAY_SIGNAL = "something may be handed over by an update, or after it, and updates now wait for the block's end"
_OTHER_USE = "its launch also uses the data in another way, which would not see the updates until the block ends"


def block_copies(context: PolicyContext) -> Plan:
    program, plan = context.program, Plan()
    if program.kind == "cpu":
        return Plan(caveats=(f"it means nothing on {context.machine.name}, as a CPU has no blocks",))
    atomics = combinable(context)
    for symbol in program.requests["symbol"].filter(atomics).unique().sort():
        current = plan.applied_to(program)
        own = np.flatnonzero(atomics & matching(program, pl.col("symbol") == symbol))
        plan = plan.then(_copied(context, current, marked(current, own)))
    return plan if plan.edits or plan.caveats else Plan(caveats=(NOTHING_COMBINES,))


def _copied(context: PolicyContext, program: Program, atomics: Array) -> Plan:
    """The atomics are those of one symbol."""
    asked, blocks = program.requests.filter(atomics), blocks_of(program)
    name = program.symbols["name"][asked["symbol"][0]] if asked["symbol"][0] else "the data"
    if asked.select("size", "rmw", "dtype").n_unique() > 1:
        return Plan(caveats=(f"{name} stays as it is, since its updates are of different kinds",))
    in_shared = matching(program, IS_SHARED & (pl.col("size") > 0))
    nearby = readers_of(program, atomics) & matching(program, TOUCHES_DATA & IS_GLOBAL)
    found = strides(program, in_shared | nearby, blocks)
    spans = found.filter(among("request", atomics)).group_by(block="group").agg(pl.min("first"), pl.max("last"))
    if spans.is_empty():
        return Plan()
    length = int((spans["last"] - spans["first"]).to_numpy().max()) + 1
    launch_of = np.zeros(blocks.max() + 1, np.int64)
    launch_of[blocks] = program.streams["launch"].to_numpy()
    launches = np.isin(np.arange(program.launches.height), launch_of[spans["block"]])
    grown = with_more_shared(program, context.machine, launches * length) if length <= _LARGEST_COPY else None
    if grown is None:
        return Plan(caveats=(f"a block's copy of {name} would take {length:,} bytes, which is too much shared memory",))
    if (words := len(spans) * length // asked["size"][0]) > _MOST_WORDS:
        return Plan(caveats=(f"the blocks' copies of {name} have {words:,} words, which are too many to replay",))

    free = round_up(int(found.filter(among("request", in_shared))["last"].to_numpy().max(initial=0)) + 1, _ALIGNMENT)
    shifts = np.zeros(len(launch_of), np.uint64)
    shifts[spans["block"]] = np.uint64(free) - spans["first"].to_numpy()
    requests, twins, steps = _new_requests(program, atomics)
    opening, closing = _Loops(program, atomics, blocks, spans["block"].to_numpy(), shifts).around(steps, free, length)
    edit = BlockCopies(twins, readers_of(program, atomics), shifts[blocks], *_placed(program, blocks, opening, closing))
    others = found.filter(among("request", nearby & ~atomics), pl.Series(launches[launch_of[found["group"]]]))
    meets = others.filter(pl.col("first") <= spans["last"].max(), pl.col("last") >= spans["first"].min())
    doubts = {_USES_RESULT: asked["returns"].any(), _OTHER_USE: len(meets), _MAY_SIGNAL: may_signal(program, atomics)}
    doubt = next((words for words, holds in doubts.items() if holds), None)
    return Plan(requests, launches=grown, edits=(edit,), unproven=doubt, bytes_added=length)


def _new_requests(program: Program, atomics: Array) -> tuple[pl.DataFrame, Array, dict[str, int]]:
    """Also each atomic's twin in shared memory, or -1; and the requests of the loops around them, by name."""
    count, one = program.requests.height, int(np.argmax(atomics))
    shared: dict[str, int] = {"space": Space.SHARED, "scope": Scope.BLOCK, "asked_scope": Scope.BLOCK}
    plain = shared | {"order": Order.PLAIN, "asked_order": Order.PLAIN, "form": Form.NATIVE, "returns": True}
    steps: dict[str, dict[str, int]] = {
        "clear": plain | {"op": Op.STORE},
        "read": plain | {"op": Op.LOAD},
        "add": {"returns": False},
    }
    twins = overridden(program.requests, atomics, **shared).filter(atomics)
    loops = [overridden(program.requests[one], np.ones(1, bool), **columns) for columns in steps.values()]
    requests = extended(program.requests, pl.concat([twins, *loops]))
    ids = {name: count + len(twins) + at for at, name in enumerate(steps)}
    requests, barriers = companions(requests, np.arange(len(requests)) == one, Op.BARRIER, Order.ACQ_REL, Scope.BLOCK)
    return requests, np.where(atomics, count + np.cumsum(atomics) - 1, -1), ids | {"barrier": int(barriers[one])}


class _Loops:
    """The rows that blocks run around their own. Thread t takes word t of the copy, and then every block's width on."""

    def __init__(self, program: Program, atomics: Array, blocks: Array, updating: Array, shifts: Array) -> None:
        streams = program.streams.with_columns(block=blocks).filter(np.isin(blocks, updating))
        self._streams = streams.sort("block", "warp")["stream"].to_numpy()
        launches = program.launches[program.streams["launch"].gather(self._streams)]
        first = program.streams["warp"].gather(self._streams) * launches["warp_size"]
        lanes = (launches["block_threads"].cast(pl.Int64) - first).clip(1, launches["warp_size"]).to_numpy()
        self._masks = ~np.uint64(0) >> (64 - lanes).astype(np.uint64)
        warps = pl.DataFrame({"stream": self._streams, "block": blocks[self._streams], "lanes": lanes})
        thread, width = pl.col("lanes").cum_sum().over("block") - pl.col("lanes"), pl.sum("lanes").over("block")
        self._warps, self._shifts = warps.with_columns(thread=thread, width=width), shifts
        self._size = int(program.requests["size"][int(np.argmax(atomics))])
        parts = (part for events in rows_of(program, atomics) for part in spelled(with_distinct_lanes(events)))
        touched = (part.select("addr", block=blocks[part["stream"]]) for part in parts)
        self._touched = folded(touched, pl.DataFrame.unique)

    def around(self, steps: dict[str, int], free: int, length: int) -> tuple[Events, Events]:
        """A word that the block has not touched is still clear, and is not added in."""
        with_a_word = np.clip(
            length // self._size - self._warps["thread"].to_numpy(), 0, self._warps["lanes"].to_numpy()
        )
        which, lane = repeated(with_a_word)
        threads = self._warps[which].with_columns(lane=lane, thread=pl.col("thread") + lane)
        rounds = (length // self._size - pl.col("thread") + pl.col("width") - 1) // pl.col("width")
        words = threads.with_columns(round=pl.int_ranges(0, rounds)).explode("round")
        words = words.drop_nulls().sort("stream", "round", "lane")
        place = free + self._size * (pl.col("round") * pl.col("width") + pl.col("thread"))
        words = words.with_columns(place=place.cast(pl.UInt64))
        words = words.with_columns(addr=words["place"].to_numpy() - self._shifts[words["block"]])
        used = words.join(self._touched, on=("block", "addr"), how="semi", maintain_order="left")
        barriers = make_events(self._streams, steps["barrier"], mask=self._masks)
        closing = [barriers, _rows(words, steps["read"], "place"), _rows(used, steps["add"], "addr")]
        return concat_events([_rows(words, steps["clear"], "place"), barriers]), concat_events(closing)


def _rows(words: pl.DataFrame, request: int, column: str) -> Events:
    starts = words.select(pl.struct("stream", "round").is_first_distinct()).to_series().to_numpy()
    stream, addr, lane = (words[name].to_numpy() for name in ("stream", column, "lane"))
    return pack_lanes(stream, request, addr, lane, starts, work=_WORK)


def _placed(program: Program, blocks: Array, opening: Events, closing: Events) -> tuple[Events, Array, Array]:
    """The new rows in order, each with the number of the old row that it goes beside, and whether it goes after."""
    first, last, seen = np.full(blocks.max() + 1, np.iinfo(np.int64).max), np.zeros(blocks.max() + 1, np.int64), 0
    for events in rows_of(program, np.ones(program.requests.height, bool)):
        _, starts, ends = instructions(events)
        if events.rows:
            np.minimum.at(first, blocks[events.stream[starts]], seen + starts)
            np.maximum.at(last, blocks[events.stream[starts]], seen + ends - 1)
        seen += events.rows
    beside = np.concatenate([first[blocks[opening.stream]], last[blocks[closing.stream]]])
    order = np.argsort(beside, kind="stable")
    return concat_events([opening, closing]).take(order), beside[order], order >= opening.rows


@dataclass(frozen=True, eq=False)
class BlockCopies:
    twins: Array  # by request: its stand-in, or -1
    readers: Array  # by request
    shifts: Array  # by stream: what takes an address into its block's copy, modulo 2**64
    added: Events  # this and the next two are as `_placed` gives them
    beside: Array
    after: Array

    def rewrite(self, batches: Iterator[Events]) -> Iterator[Events]:
        seen = 0
        for events in batches:
            twin, new = self.twins[events.request], slice(*np.searchsorted(self.beside, [seen, seen + events.rows]))
            moved = events.having(
                request=np.where(twin >= 0, twin, events.request),
                addr=events.addr + self.shifts[events.stream] * (twin >= 0),
                saw=events.saw * ~self.readers[events.request],
            )
            yield spliced(moved, self.beside[new] - seen + self.after[new], self.added.take(new))
            seen += events.rows
