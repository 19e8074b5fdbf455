"""What every producer of a trace writes to: importers, recorders, the emulator and tests."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from tracekit_replay.frames import frame
from tracekit_replay.program import Kind, Program
from tracekit_schemas import limits, tables
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import Array, Events
from tracekit_schemas.vocabulary import (
    ADDRESSED,
    Blind,
    DataType,
    Form,
    Memory,
    Op,
    Order,
    Rmw,
    Role,
    Scope,
    Severity,
    Space,
)

UNKNOWN = "(unknown)"
FOREVER = (1 << 64) - 1
_DEFAULT_ORDER = {Op.ATOMIC: Order.RELAXED, Op.CAS: Order.RELAXED, Op.WAIT: Order.RELAXED, Op.FENCE: Order.SEQ_CST}


class ProgramBuilder:
    """Keeps rows in memory; the store's subclass streams them to disk. Equal sites, symbols and requests are one."""

    def __init__(self, kind: Kind = "cpu") -> None:
        self.kind: Kind = kind  # a producer that learns it from its input sets it before anything else
        self.rows = 0
        self.blind: dict[Blind, str] = {}
        self.skipped: dict[tuple[str, Severity], int] = {}
        self.observations: dict[str, list[pl.DataFrame]] = {name: [] for name in tables.OBSERVATIONS}
        self._sites: dict[tuple[Any, ...], int] = {}
        self._symbols: dict[tuple[Any, ...], int] = {}
        self._requests: dict[tuple[Any, ...], int] = {}
        self._regions: list[tuple[Any, ...]] = []
        self._launches: list[tuple[Any, ...]] = []
        self._threads: dict[tuple[int, int], int] = {}
        self._streams: list[tuple[Array, ...]] = []
        self._stream_count = 0
        self._batches: list[Events] = []
        self.site()
        self.symbol(UNKNOWN)

    def site(
        self,
        name: str | None = None,
        *,
        kernel: str | None = None,
        function: str | None = None,
        file: str | None = None,
        line: int | None = None,
        pc: int | None = None,
        callers: Sequence[str] = (),
    ) -> int:
        if name is None and file and line:
            name = f"{PurePath(file).name}:{line}"
        elif name is None and pc is not None:
            name = f"{function or kernel}+{pc:#x}" if function or kernel else f"{pc:#x}"
        key = (name or UNKNOWN, kernel, function, file, line, pc, tuple(callers))
        return self._sites.setdefault(key, len(self._sites))

    def symbol(
        self,
        name: str,
        *,
        region: str | None = None,
        offset: int | None = None,
        size: int | None = None,
        memory: Memory = Memory.CACHED,
        declared: str | None = None,
    ) -> int:
        return self._symbols.setdefault((name, region, offset, size, int(memory), declared), len(self._symbols))

    def request(
        self,
        op: Op,
        size: int = 4,
        *,
        site: int = 0,
        symbol: int = 0,
        space: Space = Space.GLOBAL,
        order: Order | None = None,
        scope: Scope | None = None,
        asked_order: Order | None = None,
        asked_scope: Scope | None = None,
        hints: int = 0,
        rmw: Rmw = Rmw.ADD,
        dtype: DataType = DataType.INT,
        form: Form = Form.NATIVE,
        role: Role = Role.NONE,
        ok: bool = True,
        returns: bool = True,
    ) -> int:
        if op not in ADDRESSED:
            size = 0
        elif not 1 <= size <= limits.MAX_ACCESS_BYTES:
            raise TracekitError(f"an access of {size} bytes: sizes run from 1 to {limits.MAX_ACCESS_BYTES}")
        if order is None:
            order = _DEFAULT_ORDER.get(op, Order.PLAIN)
        if scope is None:
            scope = Scope.SYSTEM if self.kind == "cpu" else Scope.DEVICE
        asked = (order if asked_order is None else asked_order, scope if asked_scope is None else asked_scope)
        codes = (site, symbol, op, size, space, order, scope, *asked, hints, rmw, dtype, form, role)
        return self._requests.setdefault((*map(int, codes), bool(ok), bool(returns)), len(self._requests))

    def region(
        self, name: str, base: int, size: int, *, stride: int = 0, device: int = 0, born: int = 0, died: int = FOREVER
    ) -> None:
        self._regions.append((name, base, size, stride or size, device, born, died))

    def launch(
        self,
        kernel: str,
        blocks: int,
        block_threads: int,
        *,
        warp_size: int = 32,
        device: int = 0,
        queue: int = 0,
        shared_bytes: int = 0,
        registers: int = 0,
        after: Sequence[int] | None = None,
    ) -> int:
        """By default it follows the previous launch on its device and queue."""
        if device >= limits.MAX_DEVICES:
            raise TracekitError(f"device {device}: the limit is {limits.MAX_DEVICES} devices, numbered from 0")
        launch = len(self._launches)
        if after is None:
            after = next(([n] for n in reversed(range(launch)) if self._launches[n][1:3] == (device, queue)), [])
        self._launches.append((kernel, device, queue, blocks, block_threads, warp_size, shared_bytes, registers, after))
        return launch

    def warps(self, launch: int, block: ArrayLike, warp: ArrayLike) -> Array:
        """New streams, one for each block and warp given."""
        block_threads, warp_size = self._launches[launch][4:6]
        block, warp = np.asarray(block, np.uint64), np.asarray(warp, np.uint64)
        thread = block * np.uint64(block_threads) + warp * np.uint64(warp_size)
        if self._stream_count + thread.size > limits.MAX_WARPS:
            raise TracekitError(f"more than {limits.MAX_WARPS} warps, which is the limit: trace fewer launches")
        return self._add_streams(launch, block, warp, thread, 0)

    def thread(self, number: int, process: int = 0) -> int:
        """The stream of a CPU thread."""
        if (process, number) not in self._threads:
            if len(self._threads) == limits.MAX_CPU_THREADS:
                raise TracekitError(f"more than {limits.MAX_CPU_THREADS} CPU threads, which is the limit")
            if not self._launches:
                self.launch("main", 1, 0, warp_size=1)
            self._threads[process, number] = int(self._add_streams(0, 0, self._stream_count, number, process)[0])
        return self._threads[process, number]

    def cannot_see(self, what: Blind, sentence: str) -> None:
        self.blind.setdefault(what, sentence)

    def skip(self, what: str, count: int = 1, severity: Severity = Severity.INFO) -> None:
        if count:
            self.skipped[what, severity] = self.skipped.get((what, severity), 0) + int(count)

    def observe(self, table: str, rows: pl.DataFrame) -> None:
        self.observations[table].append(frame(tables.OBSERVATIONS[table], rows))

    def write(self, events: Events) -> None:
        if not events.rows:
            return
        # Compiled code checks no bounds, so this is the door.
        if events.stream.max() >= self._stream_count or events.request.max() >= len(self._requests):
            raise ValueError("a row names a stream or request that was not declared")
        if not events.mask.all():
            raise ValueError("a row has no lane")
        self.rows += events.rows
        self._keep(events)

    def side_tables(self) -> dict[str, pl.DataFrame]:
        listed = {
            "requests": self._requests,
            "sites": self._sites,
            "symbols": self._symbols,
            "regions": self._regions,
            "launches": self._launches,
        }
        columns: dict[str, list[Any]] = {
            name: [list(column) for column in zip(*rows, strict=True)] for name, rows in listed.items()
        }
        columns["streams"] = [np.concatenate(parts) for parts in zip(*self._streams, strict=True)]
        return {
            name: frame(schema, dict(zip(schema.names, [range(len(columns[name][0])), *columns[name]], strict=True)))
            if columns[name]
            else frame(schema)
            for name, schema in tables.SIDE_TABLES.items()
        }

    def program(self) -> Program:
        batches = list(self._batches)
        return Program(
            self.kind, **self.side_tables(), blind=dict(self.blind), rows=self.rows, batches=lambda: iter(batches)
        )

    def _keep(self, events: Events) -> None:
        self._batches.append(events)

    def _add_streams(self, *columns: ArrayLike) -> Array:
        spread = np.broadcast_arrays(*(np.atleast_1d(np.asarray(column, np.uint64)) for column in columns))
        self._streams.append(tuple(column.ravel() for column in spread))
        first = self._stream_count
        self._stream_count += spread[0].size
        return np.arange(first, self._stream_count, dtype=np.uint32)
