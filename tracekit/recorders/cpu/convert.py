"""From the runtime's events to the trace's rows."""

from enum import IntEnum
from functools import cache

import numpy as np
import polars as pl

from tracekit.binary.lines import add_site
from tracekit.importers.numbering import Lookup
from tracekit.recorders.cpu.capture import Capture
from tracekit.recorders.cpu.codes import Mark
from tracekit.recorders.cpu.idioms import TAKER_SHIFT, Idioms
from tracekit.recorders.cpu.memory import Memory
from tracekit.recorders.cpu.modules import Code
from tracekit_replay.builder import ProgramBuilder
from tracekit_replay.progress import stage
from tracekit_schemas.events import Array, make_events
from tracekit_schemas.vocabulary import ADDRESSED, DataType, Form, Hint, Op, Order, Rmw, Role

_ATTEMPTS = np.uint64((1 << 32) - 1)


class Reading(IntEnum):
    """Where one execution of a point means something else than the others do."""

    USUAL = 0
    UNLOCK = 1
    LOAD = 2  # a wait for nothing: the flag was never written, or it is a lock, which is waited for anyway
    LAST_LOCK = 3  # it gets no role, or in a replay it could shut out the threads that had the lock before it


class Converter:
    def __init__(self, capture: Capture, idioms: Idioms, code: Code, builder: ProgramBuilder) -> None:
        self._capture, self._idioms, self._builder = capture, idioms, builder
        self._memory = Memory(code, capture.points)
        self._site = cache(lambda point: add_site(builder, code.chain(point), code.offset_of(point)))
        self._request = Lookup(self._add_request)
        points = self._points = capture.points
        op, failed = points["op"], points["mark"] == Mark.FAILED
        self._folded = capture.unlogged["folded"] + int(idioms.executions[failed & idioms.locks].sum())
        self._kept = (op != Op.WORK) & ~(failed & idioms.locks)
        self._addressed = np.isin(op, ADDRESSED)
        self._loops = (op == Op.CAS) & ~failed & (idioms.forms != Form.NATIVE)
        writes = np.isin(op, (Op.STORE, Op.ATOMIC)) | ((op == Op.CAS) & ~failed)
        self._strong_writes = writes & (points["order"] != Order.PLAIN) & self._kept
        self._value_bits = np.zeros(len(points), np.uint64)
        self._value_bits[np.isin(op, (Op.BARRIER, Op.SPAWN, Op.JOIN, Op.ALLOCATE))] = np.iinfo(np.uint64).max
        self._value_bits[self._loops] = _ATTEMPTS
        self._flag_writes = np.zeros(len(idioms.flags), np.uint64)
        self._arrivals_left = idioms.arrivals.with_columns(
            pl.col("arrivals") - pl.col("arrivals") % pl.col("value").cast(pl.Int64)
        )

    def run(self) -> None:
        for number in range(self._capture.threads):
            self._builder.thread(number)
        with stage("naming addresses", int(self._idioms.executions.sum())) as advance:
            for events in self._capture.batches():
                self._convert(events)
                advance(len(events))
        self._memory.regions.add_to(self._builder)
        self._builder.skip("reads and failed attempts folded into waits, locks and CAS loops", self._folded)

    def _convert(self, events: Array) -> None:
        point = events["point"].astype(np.int64)
        kept = self._kept[point]
        repeats = np.flatnonzero((self._points["mark"] == Mark.REPEAT)[point])
        kept[repeats[self._idioms.recurring[events["value"][repeats]]]] = False
        self._folded += len(repeats) - int(kept[repeats].sum())
        self._drop_stranded_arrivals(events, point, kept)
        row = np.cumsum(kept, dtype=np.uint64) + np.uint64(self._builder.rows) - kept
        addr, label = self._memory.locate(events, self._addressed[point] & kept, row)
        value = events["value"] & self._value_bits[point]
        reading = np.full(len(events), int(Reading.USUAL))
        gives = np.flatnonzero((self._points["mark"] == Mark.GIVE)[point])
        reading[gives[self._idioms.locks[events["value"][gives] >> TAKER_SHIFT]]] = Reading.UNLOCK
        reading[self._idioms.never_released(events)] = Reading.LAST_LOCK
        self._number_waits(events["addr"], point, value, reading)
        addr[(self._points["op"] == Op.SPAWN)[point]] = 0
        request = self._request(point[kept], (label * len(Reading) + reading)[kept])
        self._builder.write(make_events(events["thread"][kept], request, addr[kept], value=value[kept]))

    def _drop_stranded_arrivals(self, events: Array, point: Array, kept: Array) -> None:
        """Threads may be left at a barrier when the program or the recording ends."""
        rows = np.flatnonzero((self._points["op"] == Op.BARRIER)[point])
        if not len(rows):
            return
        barrier = ("addr", "value")
        arrivals = pl.DataFrame({name: events[name][rows] for name in barrier})
        arrivals = arrivals.join(self._arrivals_left, on=barrier, maintain_order="left")
        arrivals = arrivals.with_columns(pl.col("arrivals") - 1 - pl.int_range(pl.len()).over(barrier))
        kept[rows] = (arrivals["arrivals"] >= 0).to_numpy()
        self._arrivals_left = pl.concat([self._arrivals_left, arrivals]).group_by(barrier).min()

    def _number_waits(self, addr: Array, point: Array, value: Array, reading: Array) -> None:
        """A wait names the write that it saw by counting the strong writes to its flag."""
        flags = self._idioms.flags
        if not len(flags):
            return
        rows = np.flatnonzero((self._strong_writes | self._idioms.waits)[point])
        flag = np.searchsorted(flags, addr[rows]) % len(flags)
        rows, flag = rows[flags[flag] == addr[rows]], flag[flags[flag] == addr[rows]]
        writes = self._strong_writes[point[rows]]
        earlier = pl.DataFrame({"flag": flag, "writes": writes}).select(pl.col("writes").cum_sum().over("flag"))
        seen = self._flag_writes[flag] + earlier.to_series().to_numpy().astype(np.uint64)
        self._flag_writes += np.bincount(flag[writes], minlength=len(flags)).astype(np.uint64)
        waits, seen = rows[~writes], seen[~writes]
        idle = (seen == 0) | np.isin(addr[waits], self._idioms.lock_words)
        value[waits] = np.where(idle, 0, seen)
        reading[waits[idle]] = Reading.LOAD

    def _add_request(self, number: int, meaning: int) -> int:
        point, (label, reading) = self._points[number], divmod(meaning, len(Reading))
        op, rmw, role, form = Op(point["op"]), Rmw(point["rmw"]), Role(point["role"]), Form.NATIVE
        layouts, is_float = self._memory.layouts, False
        if self._idioms.waits[number]:
            op = Op.LOAD if reading == Reading.LOAD else Op.WAIT
        elif reading == Reading.UNLOCK or self._idioms.locks[number]:
            role = Role.UNLOCK if reading == Reading.UNLOCK else Role.LOCK
        elif self._loops[number]:
            op, form = Op.ATOMIC, Form(self._idioms.forms[number])
            rmw, is_float = self._idioms.loop_operation(number, is_float=layouts.labels[label].is_float)
        return self._builder.request(
            op,
            int(point["size"]),
            site=self._site(number),
            symbol=layouts.symbol(self._builder, label),
            order=Order(point["order"]),
            hints=Hint.STREAMING if point["mark"] == Mark.STREAMING else 0,
            rmw=rmw,
            dtype=DataType.FLOAT if is_float else DataType.INT,
            form=form,
            role=Role.NONE if reading == Reading.LAST_LOCK else role,
            ok=op != Op.CAS or point["mark"] != Mark.FAILED,
            # The hooks cannot tell. With a result, x86 needs a loop for these, and most programs use none.
            returns=rmw not in (Rmw.AND, Rmw.OR, Rmw.XOR),
        )
