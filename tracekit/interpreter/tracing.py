"""Chooses what to trace, and at the end writes what the interpreter's rows stand for."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from math import prod

import numpy as np

from tracekit.interpreter.memory import DeviceMemory
from tracekit.interpreter.requests import Meanings
from tracekit.interpreter.running import Plan
from tracekit.interpreter.sightings import with_sightings
from tracekit.interpreter.tasks import Copy, Fill
from tracekit.interpreter.track import Track
from tracekit.lifting.cuda_dump.host_order import HostOrder, Operation
from tracekit.lifting.sass.memory import AddressMap, Area
from tracekit.lifting.sass.opcodes import Opcode
from tracekit.lifting.sass.recorded import RecordedLoops
from tracekit.lifting.sass.requests import Requests, Variant, varied
from tracekit.store.writer import TraceWriter
from tracekit_replay.progress import stage
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import Array, Events
from tracekit_schemas.limits import MAX_WARPS
from tracekit_schemas.vocabulary import Blind, LaunchKind, Severity
from tracekit_schemas.words import counted

_MOST_WARPS = MAX_WARPS - (1 << 20)  # the rest are left for copies, and for rounding up to what is resident
_NAMES_SHOWN = 8


@dataclass(frozen=True)
class Selection:
    kernels: Sequence[str] = ()  # globs
    launches: range | None = None  # among those of these kernels, from 0
    max_events: int = 20_000_000


class Tracing:
    def __init__(self, writer: TraceWriter, selection: Selection | None = None) -> None:
        self.writer, self._selection = writer, selection or Selection()
        self._meanings = Meanings(writer)
        self.first = Track(self._meanings, self._selection.max_events)
        self.reruns = {backwards: Track(self._meanings, self._selection.max_events) for backwards in (True, False)}
        self.unfinished = False  # some kernel has not run to its end
        self._work: dict[Operation, Plan | Copy | Fill] = {}
        self._kernels: dict[str, None] = {}
        self._matched = self._filtered = self._past_cap = self._streams = 0
        self._no_rerun: str | None = None
        writer.kind = "gpu"

    def follow(self, memory: DeviceMemory, order: HostOrder) -> None:
        self._memory, self._order = memory, order

    def consider(self, operation: Operation, work: Plan | Copy | Fill) -> None:
        if isinstance(work, Plan):
            if self._is_chosen(work.kernel.name) and self._reserve(work):
                self._work[operation] = work
        elif self.first.quota.left:
            # Only the addresses are kept, and not the host's data.
            sides = {side: b"" for side in ("target", "source") if not isinstance(getattr(work, side, 0), int)}
            self._work[operation] = replace(work, **sides)  # type: ignore[arg-type]

    def _is_chosen(self, name: str) -> bool:
        globs, launches = self._selection.kernels, self._selection.launches
        self._kernels[name] = None
        matches = not globs or any(fnmatchcase(one, glob) for glob in globs for one in (name, name.rsplit("::")[-1]))
        self._matched += matches
        is_chosen = matches and (launches is None or self._matched - 1 in launches)
        self._filtered += not is_chosen
        return is_chosen

    def _reserve(self, plan: Plan) -> bool:
        """Each warp has a row, so the cap also bounds the warps that need a stream."""
        warps = prod(plan.cluster) * plan.block_warps
        room = min(_MOST_WARPS, self._selection.max_events) - self._streams
        if room <= 0 or not self.first.quota.left:
            self._past_cap += 1
            return False
        plan.traced_groups = min(plan.groups, -(-room // (warps * plan.capacity)) * plan.capacity)
        plan.first_stream, plan.first_request = self._streams, self._meanings.first_step(plan.kernel)
        self._streams += plan.traced_groups * warps
        return True

    def reruns_for(self, work: Iterable[object]) -> set[bool]:
        """The keys of those that `safe` needs, while it is within reach.

        It needs two in which each warp runs as far as it can, in opposite orders. The first schedule is one of those,
        unless it is interleaved.
        """
        if not self.first.quota.left or self._filtered or self._past_cap or self._no_rerun:
            return set()
        kernels = [one.kernel for one in work if isinstance(one, Plan) and one.kernel.depends_on_schedule]
        return {True, not any(kernel.needs_interleaving for kernel in kernels)} if kernels else set()

    def lacks_rerun(self, why: str) -> None:
        self._no_rerun = self._no_rerun or why

    def finish(self) -> None:
        try:
            self._write()
        finally:
            for track in (self.first, *self.reruns.values()):
                track.close()

    def _write(self) -> None:
        for track in (self.first, *self.reruns.values()):
            track.drain()
        if not self.first.rows:
            raise TracekitError(self._why_empty())
        self._declare_losses()
        stream_of, transfers = self._declare_launches()
        tracks: dict[Track, Callable[[Events], None]] = {self.first: self.writer.write}
        for number, track in enumerate(self.reruns.values()):
            if track.rows and not self.writer.blind.keys() & {Blind.DROPPED, Blind.SCHEDULES}:
                tracks[track] = partial(self.writer.write_rerun, number)
        code, memory = self._meanings.code, AddressMap(self._areas())
        opcodes = {number: one.opcode for number, one in enumerate(code)}
        requests = Requests(self.writer, code, opcodes)
        with stage("writing the trace", sum(track.rows for track in tracks)) as advance:
            for track, write in tracks.items():
                skipped = dict(self.writer.skipped)
                for events in self._folded(partial(track.batches, stream_of, transfers), opcodes):
                    write(requests.resolve(events, memory))
                    advance(events.rows)
                if track is not self.first:
                    self.writer.skipped = skipped
        requests.finish()

    def _folded(self, batches: Callable[[], Iterator[Events]], opcodes: dict[int, Opcode]) -> Iterator[Events]:
        if not any(one.is_strong for one in opcodes.values()):
            return (rows.having(request=varied(rows.request, Variant.SAME)) for rows in batches())
        stream_rows = np.zeros(self._streams + len(self._work), np.int64)
        for events in batches():
            np.add.at(stream_rows, events.stream, 1)
        return with_sightings(RecordedLoops(batches, self._meanings.code, opcodes, stream_rows, self.writer), opcodes)

    def _why_empty(self) -> str:
        names = list(self._kernels)
        if not names or not self._filtered:
            return "the program ran no kernel" if not names else "no kernel ran as far as an access"
        shown = ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")
        return f"no launch passed --kernel and --launches, which count from 0. The program launched {shown}"

    def _declare_losses(self) -> None:
        writer, is_capped = self.writer, bool(self.first.quota.dropped or self._past_cap)
        writer.skip("warp instructions past the cap", self.first.quota.dropped, Severity.DATA_LOSS)
        writer.skip("launches past the cap", self._past_cap, Severity.DATA_LOSS)
        writer.skip("launches that the filters left out", self._filtered, Severity.NOTICE)
        sentences = {
            f"Tracing stopped at the cap of {counted(self._selection.max_events, 'event')}, or of {_MOST_WARPS:,} "
            "warps: raise --max-events, or choose with --kernel and --launches.": is_capped,
            f"The filters left out {counted(self._filtered, 'launch', 'launches')}.": self._filtered,
            "The program stopped before its kernels had ended.": self.unfinished,
        }
        if lost := [sentence for sentence, applies in sentences.items() if applies]:
            logging.getLogger("tracekit").warning(" ".join(lost))
            writer.cannot_see(Blind.DROPPED, " ".join(lost))
            if not self._filtered and not (self._past_cap and self.first.quota.left):
                writer.cannot_see(Blind.ENDING, "The trace has all that ran before it ends.")
        if any(track.quota.dropped for track in self.reruns.values()):
            self.lacks_rerun("it reached the cap")
        if self._no_rerun and not lost:
            writer.cannot_see(Blind.SCHEDULES, f"Another schedule was not run in full, as {self._no_rerun}.")

    def _declare_launches(self) -> tuple[Array, dict[Operation, Events]]:
        """Gives the trace's stream for each of the interpreter's, and the rows of each transfer that could race."""
        writer, launches, transfers = self.writer, dict[Operation, int](), {}
        kept = {
            operation.call: operation
            for operation, work in self._work.items()
            if (work.groups_seen if isinstance(work, Plan) else operation.concurrent and work.width and work.rows)
        }
        stream_of = np.zeros(self._streams, np.uint32)
        ahead = self._order.commands_ahead(kept, {one.call for one in self._work if one.call.event == "copy"})
        for call, earlier in self._order.before(kept).items():
            operation, after = kept[call], sorted(launches[one] for one in earlier)
            if isinstance(work := self._work[operation], Plan):
                launches[operation] = launch = writer.launch(
                    work.kernel.name,
                    prod(work.launch.grid),
                    work.launch.threads,
                    device=work.launch.code.device,
                    queue=call.queue,
                    warp_size=work.kernel.module.warp_size,
                    shared_bytes=work.shared_bytes,
                    registers=work.launch.registers,
                    after=after,
                    cluster_blocks=prod(work.cluster),
                    overlaps=launches.get(operation.overlaps) if operation.overlaps else None,
                    commands_ahead=ahead[call],
                )
                warps = np.arange(work.groups_seen * prod(work.cluster) * work.block_warps)
                stream_of[work.first_stream + warps] = writer.warps(launch, *np.divmod(warps, work.block_warps))
            else:
                kind = LaunchKind.COPY if isinstance(work, Copy) else LaunchKind.MEMSET
                launches[operation] = launch = writer.launch(kind.label, 1, 1, queue=call.queue, after=after, kind=kind)
                transfers[operation] = self._meanings.transfer_rows(work, kind, int(writer.warps(launch, 0, 0)[0]))
        return stream_of, transfers

    def _areas(self) -> Iterator[Area]:
        for one in self._memory.allocations:
            whole = one.name if one.kind == "variable" else f"{one.kind}{one.number}"
            region = Area(whole, one.address, one.size, device=one.device, memory=one.memory)
            yield replace(region, name=one.name, within=region, declared=one.naming.declared)
