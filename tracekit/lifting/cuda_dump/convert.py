"""From a dump's records to a trace."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from tracekit.lifting.cuda_dump import follow
from tracekit.lifting.cuda_dump.buffers import Buffers
from tracekit.lifting.cuda_dump.code import DumpCode
from tracekit.lifting.cuda_dump.format import IN_TURN, SHARED_RANK_SHIFT
from tracekit.lifting.cuda_dump.hidden_work import HiddenLoop, settle_hidden_work
from tracekit.lifting.cuda_dump.launches import declare_launches, transfer_rows, without_pageable
from tracekit.lifting.cuda_dump.log import Call, Log, LoggedLaunch, Naming, Process, Transfer
from tracekit.lifting.cuda_dump.meanings import WARPS_OF_A_MULTIPLY
from tracekit.lifting.cuda_dump.measured import Measured
from tracekit.lifting.cuda_dump.phases import Phases
from tracekit.lifting.cuda_dump.records import read_records, survey
from tracekit.lifting.files import reading
from tracekit.lifting.sass.lifter import Lifter, lifting
from tracekit.store.writer import TraceWriter
from tracekit_replay.compiled.numbering import distinct_rows
from tracekit_replay.passes.survey import folded, spelled
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import RANK_SHIFT, Agent, Blind, Op, Space, Trait

_SWIZZLED_ROW, _STEP_OF_A_MULTIPLY = 128, 32  # bytes
_NO_TURNS = (
    "Atomics and flags are not in their true order: {}. "
    "Warps are listed in the order in which the recorder heard of them."
)
_OLD_API = "that needs NVIDIA's package nvidia-cuda-sanitizer-api, 13.3 or later, where the program is recorded"
# As native/host.h words them. A program that is safe without their order is safe with it.
_ONLY_ADD_ORDER = ("events of whole contexts", "streams that wait for a value in memory", "host functions in streams")
_EXPIRED = "a warp waited too long for its turn, so the recorder gave up ordering them"


def convert(
    files: Mapping[Process, Path], log: Log, measured: Mapping[LoggedLaunch, Measured], writer: TraceWriter
) -> int:
    """Returns how many warps of the logged launches were not followed to their end."""
    ended, doubts, after_loops = 0, dict[str, bool](), dict[int, HiddenLoop]()
    with lifting(writer) as lifter:
        lifter.has_outcomes = log.start.version > 1
        for number, (process, path) in enumerate(files.items()):
            conversion = _Conversion(path, log, process, number if len(files) > 1 else None, writer, lifter)
            ended += conversion.run()
            doubts |= conversion.code.doubts
            after_loops |= conversion.code.after_loops
        if after_loops:
            counts = {
                conversion.numbers[one]: measured[one].instructions for one in measured.keys() & conversion.numbers
            }
            settle_hidden_work(lifter, writer, after_loops, counts)
        narrow_ones_count = not all(doubts.values()) and _signals_within_a_block(lifter, conversion.homes)
        for where in (where for where, wide in doubts.items() if wide or narrow_ones_count):
            sentence = f"Whether a fence ran on the way to {where} depends on a branch that was not recorded."
            writer.cannot_see(Blind.FENCES, sentence)
    for what in dict.fromkeys(log.unseen):
        blind = Blind.FENCES if what in _ONLY_ADD_ORDER else Blind.SYNCHRONISATION
        writer.cannot_see(blind, f"The program uses {what}, which the recorder does not follow.")
    return sum(launch.blocks * launch.block_warps for launch in log.launches) - ended


class _Conversion:
    """Of one process."""

    def __init__(
        self, path: Path, log: Log, process: Process, number: int | None, writer: TraceWriter, lifter: Lifter
    ) -> None:
        self._path, self._log, self._process, self._writer, self._lifter = path, log, process, writer, lifter
        spans, pcs = survey(self._batches())
        self.code = DumpCode(path.parent, log, process, pcs, writer, lifter)
        self._declared = declare_launches(process, number or 0, spans, writer, has_order=log.start.version > 1)
        self._transfers = [call for call in reversed(self._declared) if isinstance(call, Transfer)]
        self._places = {call: place for place, call in enumerate(process.calls)}
        self._buffers = Buffers(process, number)
        table = follow.FollowedLaunch.array(len(process.launches))
        for at, launch in enumerate(process.launches):
            if launch in self._declared:
                table[at] = self._declared[launch].streams[0], launch.threads, self.code.entry(launch)
        tables = writer.side_tables()
        streams = tables["streams"]
        self.numbers = {call: int(streams["launch"][int(one.streams[0])]) for call, one in self._declared.items()}
        self.homes = streams.select(pl.struct("launch", "block").rle_id()).to_series().to_numpy().astype(np.int64)
        ranks = streams["block"] % tables["launches"]["cluster_blocks"][streams["launch"]]
        self._phases = Phases(self.homes, ranks.to_numpy().astype(np.int64))
        self._state = follow.new_following(table, len(streams))

    def _batches(self) -> Iterator[Array]:
        may_be_cut = self._log.status != 0 or bool(self._log.failures)
        with reading([self._path]) as advance:
            yield from read_records(self._path, self._process.launches, advance, may_be_cut=may_be_cut)

    def run(self) -> int:
        """Returns how many warps ended."""
        for batch in self._batches():
            # Freeing waits for the device, so launches that overlap can use the later one's buffers.
            latest = np.maximum.accumulate(batch["launch"]).astype(np.int64)
            for start, end in pairwise(np.flatnonzero(np.diff(latest, prepend=-1, append=-1))):
                launch = self._process.launches[latest[start]]
                self._add_transfers(launch)
                self._follow(batch[start:end], launch)
        self._add_transfers(None)
        return int(self._state.progress.ended)

    def _add_transfers(self, before: Call | None) -> None:
        while self._transfers and (before is None or self._places[self._transfers[-1]] < self._places[before]):
            call = self._transfers.pop()
            memory, naming = self._buffers.at(call), self._process.stacks.get(call.stack, Naming())
            stream = int(self._declared[call].streams[0])
            rows = transfer_rows(without_pageable(call, memory), stream, naming, self._writer, self._lifter.number)
            self._lifter.add(rows, memory)

    def _follow(self, records: Array, launch: Call) -> None:
        state, code, memory = self._state, self.code, self._buffers.at(launch)
        places, status, state.progress.at = self._prepare(records), follow.FULL, 0
        while status != follow.DONE:
            status = follow.follow(records, places, state, code.edges.slots, code.steps)
            if status == follow.NEW_EDGE:
                code.learn(int(state.progress.key))
            elif status == follow.NO_SLOT:
                raise TracekitError(f"{self._path} is damaged: its warps do not end")
            else:
                self._lifter.add(self._phases.name(state.out.drain(), code.phasing()), memory)

    def _prepare(self, records: Array) -> Array:
        """Gives each record the addresses that a trace has, and returns its place in the code."""
        rows = pl.DataFrame({name: records[name] for name in ("launch", "pc", "kind", "size")})
        firsts, which = distinct_rows(rows)
        places = [self.code.place(self._process.launches[number], *rest) for number, *rest in rows[firsts].rows()]
        opcodes = [self.code.opcode_at(place) for place in places]
        spaces = np.array([one.space or Space.GLOBAL for one in opcodes])[which]
        _split_ranks(records, spaces)
        _spread_multiplies(
            records, np.array([(one.op, one.agent) == (Op.ASYNC_READ, Agent.MATRIX) for one in opcodes])[which]
        )
        needs_turn = np.array([one.is_strong and not one.unmarked for one in opcodes])[which]
        if self._lifter.has_outcomes and (needs_turn & (records["flags"] & IN_TURN == 0)).any():
            self._lifter.has_outcomes = False
            if not self._log.totals["capped"]:
                why = _EXPIRED if self._log.totals["turns expired"] else _OLD_API
                self._writer.cannot_see(Blind.INTERLEAVING, _NO_TURNS.format(why))
        if any((one.op, one.space) == (Op.CAS, Space.CLUSTER) for one in opcodes):
            self._writer.cannot_see(Blind.CAS_OUTCOMES, "A CAS on another block's shared memory is taken to succeed.")
        return np.array(places, np.int32)[which]


def _signals_within_a_block(lifter: Lifter, homes: Array) -> bool:
    """Whether a thread writes a flag that another of its block uses. A fence within the block does nothing else."""
    opcodes = [one.opcode for one in lifter.code]
    strong = np.array([one.is_strong for one in opcodes])
    writes = np.array([one.has(Trait.WRITES) for one in opcodes])
    lanes = (part for events in lifter.batches() for part in spelled(events.take(strong[events.request])))
    parts = (
        part.select("addr", low="thread", high="thread", home=homes[part["stream"]], writes=writes[part["request"]])
        for part in lanes
    )
    uses = folded(parts, lambda part: part.group_by("home", "addr").agg(pl.min("low"), pl.max("high", "writes")))
    return any(one.unmarked for one in opcodes) or bool((uses["writes"] & (uses["low"] != uses["high"])).any())


def _split_ranks(records: Array, spaces: Array) -> None:
    """A block's own shared addresses lose their rank, and those of a cluster have it where a trace does."""
    rows = np.flatnonzero((spaces == Space.SHARED) | (spaces == Space.CLUSTER))
    for name, half in (("addr", 0), ("stride", 1 << SHARED_RANK_SHIFT - 1)):
        values = records[name][rows].astype(np.int64)
        rank = values + half >> SHARED_RANK_SHIFT
        moved = (rank % 256 if name == "addr" else rank) << RANK_SHIFT
        records[name][rows] = values - (rank << SHARED_RANK_SHIFT) + moved * (spaces[rows] == Space.CLUSTER)


def _spread_multiplies(records: Array, chosen: Array) -> None:
    """Gives each warp of a multiply a quarter of an operand.

    A swizzled operand is no range, and its layout is not reported. But the steps through one tile start 32 bytes
    apart and together read all of it, so each is given its share of the tile.
    """
    some = records[chosen]
    within, size = some["addr"] % _SWIZZLED_ROW, some["size"].astype(np.uint64)
    quarter = some["warp"] % WARPS_OF_A_MULTIPLY * (size // WARPS_OF_A_MULTIPLY)
    records["addr"][chosen] = some["addr"] - within + within // _STEP_OF_A_MULTIPLY * size + quarter
