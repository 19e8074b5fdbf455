"""From a dump's records to a trace."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from tracekit.importers.cuda_dump import follow
from tracekit.importers.cuda_dump.code import Code
from tracekit.importers.cuda_dump.records import predecessors, read_records, survey
from tracekit.importers.files import reading
from tracekit.recorders.cuda.log import Log
from tracekit.sass.kernels import kernel_name
from tracekit.sass.lifter import lifting
from tracekit.sass.memory import AddressMap, Area
from tracekit.sass.rows import events_of
from tracekit.store.writer import TraceWriter
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import Array
from tracekit_schemas.limits import MAX_WARPS
from tracekit_schemas.vocabulary import Blind

_PLACE = ["launch", "pc", "kind", "size"]


def convert(path: Path, log: Log, writer: TraceWriter) -> int:
    """Returns how many warps of the logged launches were not followed to their end."""

    def batches() -> Iterator[Array]:
        with reading([path]) as advance:
            yield from read_records(path, log.launches, advance, may_be_cut=log.status != 0 or bool(log.failures))

    with lifting(writer) as lifter:
        code = Code(path.parent, log.functions, writer, lifter)
        launches, streams = _declare_launches(survey(batches()), log, code, writer)
        state, buffers = follow.new_state(launches, streams), _Buffers(log)
        cursor, changes = state.cursor[0], np.array([launch.changes for launch in log.launches], np.int64)
        for batch in batches():
            # Freeing waits for the device, so launches that overlap can use the later one's buffers.
            moment = np.maximum.accumulate(changes[batch["launch"]])
            for start, end in pairwise(np.flatnonzero(np.diff(moment, prepend=-1, append=-1))):
                records, memory = batch[start:end], buffers.after(int(moment[start]))
                places, status, cursor["at"] = _places(records, log, code), follow.FULL, 0
                while status != follow.DONE:
                    status = follow.follow(records, places, state, code.edges.table, code.steps)
                    if status == follow.NEW_EDGE:
                        code.learn(int(cursor["key"]))
                    elif status == follow.NO_SLOT:
                        raise TracekitError(f"{path} is damaged: its warps do not end")
                    else:
                        lifter.add(events_of(state.rows[: cursor["rows"]]), memory)
                        cursor["rows"] = 0
    return sum(launch.blocks * launch.block_warps for launch in log.launches) - int(cursor["ended"])


def _declare_launches(spans: pl.DataFrame, log: Log, code: Code, writer: TraceWriter) -> tuple[Array, int]:
    table, streams = np.zeros(len(log.launches), follow.LAUNCH), 0
    first, last = spans["first"].to_numpy(), spans["last"].to_numpy()
    queues = [log.launches[number].queue for number in spans["launch"]]
    for place, (number, blocks, shared) in enumerate(spans.select("launch", "blocks", "shared").iter_rows()):
        launch, after = log.launches[number], predecessors(first, last, place)
        if streams + blocks * launch.block_warps > MAX_WARPS:
            raise TracekitError(f"more than {MAX_WARPS:,} warps, which is the limit: give a lower --max-events")
        if any(queues[earlier] != launch.queue for earlier in after):
            sentence = "Launches on different CUDA streams are taken to be ordered wherever they did not overlap."
            writer.cannot_see(Blind.SYNCHRONISATION, sentence)
        declared = writer.launch(
            kernel_name(launch.kernel),
            launch.blocks,
            launch.threads,
            device=launch.device,
            queue=launch.queue,
            shared_bytes=shared,
            registers=launch.registers,
            after=after,
        )
        table[number] = streams, launch.threads, code.entry(launch.module, launch.kernel)
        streams += len(writer.warps(declared, *np.divmod(np.arange(blocks * launch.block_warps), launch.block_warps)))
    return table, streams


def _places(records: Array, log: Log, code: Code) -> Array:
    rows = pl.DataFrame({name: records[name] for name in _PLACE})
    known = rows.unique(maintain_order=True)
    numbers = [code.place(log.launches[n].module, log.launches[n].kernel, *rest) for n, *rest in known.iter_rows()]
    known = known.with_columns(place=pl.Series(numbers, dtype=pl.Int32))
    return rows.join(known, on=_PLACE, how="left", maintain_order="left")["place"].to_numpy().copy()


class _Buffers:
    """The allocations alive as the log goes on, numbered in the order in which they were made."""

    def __init__(self, log: Log) -> None:
        self._log, self._done = log, 0
        self._alive: dict[int, Area] = {}
        self._made = Counter[str]()
        self._map = AddressMap([])

    def after(self, changes: int) -> AddressMap:
        if changes > self._done:
            for is_new, one in self._log.changes[self._done : changes]:
                if one.process == self._log.process and not is_new:
                    self._alive.pop(one.address, None)
                elif one.process == self._log.process:
                    self._made[one.kind] += 1
                    name = f"{one.kind}{self._made[one.kind]}"
                    self._alive[one.address] = Area(name, one.address, one.size, device=one.device)
            self._done, self._map = changes, AddressMap(self._alive.values())
        return self._map
