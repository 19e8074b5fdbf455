"""Declares a process's launches, and those of its copies and memsets that could race with anything."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from tracekit.lifting.cuda_dump.host_order import DEVICE_TO_HOST, HOST_TO_DEVICE, HOST_TO_HOST, HostOrder, Operation
from tracekit.lifting.cuda_dump.log import Call, LoggedLaunch, Naming, Process, Transfer
from tracekit.lifting.cuda_dump.records import predecessors
from tracekit.lifting.sass.kernels import kernel_name
from tracekit.lifting.sass.memory import AddressMap
from tracekit.lifting.sass.opcodes import Opcode, StaticInstruction
from tracekit.store.writer import TraceWriter
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import Array, Events, concat_events, make_events
from tracekit_schemas.limits import MAX_ACCESS_BYTES, MAX_WARPS
from tracekit_schemas.vocabulary import Blind, LaunchKind, Op

_MOST_ROWS = 1 << 24  # of one transfer


class Declared(NamedTuple):
    launch: int
    streams: Array


def declare_launches(
    process: Process, number: int, spans: pl.DataFrame, writer: TraceWriter, *, has_order: bool
) -> dict[Call, Declared]:
    """`spans` is what `survey` found. Without `has_order`, the log does not say what orders launches."""
    seen: dict[Call, tuple[int, int]] = {
        process.launches[at]: (blocks, shared)
        for at, blocks, shared in spans.select("launch", "blocks", "shared").rows()
    }
    if (
        sum(blocks * process.launches[at].block_warps for at, blocks in spans.select("launch", "blocks").rows())
        > MAX_WARPS
    ):
        raise TracekitError(f"more than {MAX_WARPS:,} warps, which is the limit: give a lower --max-events")
    declared: dict[Call, Declared] = {}
    for call, after, overlapped, commands in (
        _as_asked(process, seen, writer) if has_order else _as_they_fell(process, spans, writer)
    ):
        earlier = sorted(declared[one].launch for one in after)
        if isinstance(call, LoggedLaunch):
            blocks, shared = seen[call]
            launch = writer.launch(
                kernel_name(call.kernel),
                call.blocks,
                call.threads,
                device=call.device,
                queue=call.queue,
                shared_bytes=shared,
                registers=call.registers,
                after=earlier,
                process=number,
                cluster_blocks=call.cluster,
                overlaps=declared[overlapped].launch if overlapped else None,
                in_graph=call.node >= 0,
                commands_ahead=commands,
            )
            warps = np.divmod(np.arange(blocks * call.block_warps), call.block_warps)
            declared[call] = Declared(launch, writer.warps(launch, *warps))
        else:
            kind = LaunchKind[call.event.upper()]
            launch = writer.launch(call.event, 1, 1, queue=call.queue, after=earlier, process=number, kind=kind)
            declared[call] = Declared(launch, writer.warps(launch, 0, 0))
    return declared


def _as_asked(
    process: Process, seen: dict[Call, tuple[int, int]], writer: TraceWriter
) -> Iterator[tuple[Call, list[Call], Call | None, int]]:
    """Each launch to declare, those that it waits for, the one that it overlaps, and the commands ahead of it."""
    order = HostOrder(process.calls)
    if order.lacks_edges:
        writer.cannot_see(Blind.SYNCHRONISATION, "The driver did not say what the nodes of a graph wait for.")

    def is_kept(one: Operation) -> bool:
        return one.call in seen or (isinstance(one.call, Transfer) and one.concurrent and one.call.width > 0)

    before = order.before(kept := {one.call for one in order.operations if is_kept(one)})
    ahead = order.commands_ahead(kept, {call for call in process.calls if isinstance(call, Transfer)})
    for one in filter(is_kept, order.operations):
        overlapped = one.overlaps.call if one.overlaps and one.overlaps.call in seen else None
        yield one.call, [earlier.call for earlier in before[one.call]], overlapped, ahead[one.call]


def _as_they_fell(
    process: Process, spans: pl.DataFrame, writer: TraceWriter
) -> Iterator[tuple[Call, list[Call], None, int]]:
    launches = [process.launches[number] for number in spans["launch"]]
    first, last = spans["first"].to_numpy(), spans["last"].to_numpy()
    for place, launch in enumerate(launches):
        after: list[Call] = [launches[earlier] for earlier in predecessors(first, last, place)]
        if any(earlier.queue != launch.queue for earlier in after):
            sentence = "Launches on different CUDA streams are taken to be ordered wherever they did not overlap."
            writer.cannot_see(Blind.SYNCHRONISATION, sentence)
        yield launch, after, None, 0


def without_pageable(transfer: Transfer, memory: AddressMap) -> Transfer:
    """Pageable memory is the host's own."""

    def kept(address: int, on_host: int) -> int:
        is_pageable = address >= 0 and transfer.direction in (on_host, HOST_TO_HOST) and not memory.holds(address)
        return -1 if is_pageable else address

    return replace(transfer, source=kept(transfer.source, HOST_TO_DEVICE), target=kept(transfer.target, DEVICE_TO_HOST))


def transfer_rows(
    transfer: Transfer, stream: int, naming: Naming, writer: TraceWriter, numbered: Callable[[StaticInstruction], int]
) -> Events:
    """One lane reads the source and writes the target. A side at -1 is left out."""
    function, file, line = next(iter(naming.frames), (None, None, None))
    site = writer.site(None if file else transfer.event, kernel=transfer.event, function=function, file=file, line=line)

    @cache
    def number(op: Op, size: int) -> int:
        return numbered(StaticInstruction(transfer.event, None, Opcode(op, size), site))

    whole, rest = divmod(transfer.width, MAX_ACCESS_BYTES)
    if transfer.rows * (whole + 1) > _MOST_ROWS:
        raise TracekitError(f"a {transfer.event} of {transfer.rows:,} rows of {transfer.width:,} bytes is too large")
    sides = (Op.LOAD, transfer.source, transfer.source_pitch), (Op.STORE, transfer.target, transfer.target_pitch)
    parts = []
    for op, base, pitch in sides:
        if base >= 0:
            sizes = [MAX_ACCESS_BYTES] * whole + [rest] * (rest > 0)
            starts = np.add.outer(np.arange(transfer.rows) * pitch, np.arange(len(sizes)) * MAX_ACCESS_BYTES)
            numbers = np.tile([number(op, size) for size in sizes], transfer.rows)
            parts.append(make_events(stream, numbers, addr=starts.ravel() + base))
    return concat_events(parts)
