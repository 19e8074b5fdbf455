"""One machine, on which the parts of a program are replayed one after another."""

from tracekit_replay.machines.lowering.lower import lower
from tracekit_replay.machines.machine import Machine
from tracekit_replay.passes.repeats import CannotReuseError
from tracekit_replay.passes.transfers import emptied, transfers_of
from tracekit_replay.schedule.run import run_to_end, with_schedule
from tracekit_replay.schedule.state import Capacity, Schedule
from tracekit_replay.timing.gpu.build import going_on_from, new_gpu, read_spec, with_caches_of
from tracekit_replay.timing.gpu.loop import advance
from tracekit_replay.timing.gpu.state import Gpu
from tracekit_replay.timing.gpu.totals import Tally, Totals, meters
from tracekit_schemas.program import Program

_BUDGET = 500_000


class Session:
    """With `warmed`, the caches start as that machine's are."""

    gpu: Gpu  # as the latest part left it

    def __init__(self, program: Program, machine: Machine, schedule: str, warmed: Gpu | None) -> None:
        self.totals, self.caveats = Totals(len(program.launches)), dict[str, None]()
        self._name, self._schedule, self._warmed = machine.name, schedule, warmed
        self._spec, self._lowered = read_spec(program, machine), lower(program, machine)
        limits = {name: machine.integer(f"unit_{name}") for name in ("blocks", "threads", "shared_bytes", "registers")}
        units, groups = int(self._spec.compute_units), int(self._spec.l2_count)
        first, *later = (machine.number(f"{kind}launch_ns") for kind in ("", "queued_", "graph_"))
        queued, in_graph = (min(one, first) for one in later)
        self._capacity = Capacity(
            units, groups, **limits, launch_ns=queued, graph_launch_ns=in_graph, first_launch_ns=first
        )
        self._next_unit = self._units_passed = 0

    def replay(self, part: Program, first_launch: int = 0) -> Tally:
        part = emptied(part, transfers_of(part))
        start, is_last = self.totals.time_ns, first_launch + len(part.launches) == len(self.totals.spans)

        def attempt(scheduler: Schedule) -> tuple[Gpu, Tally, int]:
            gpu, control = new_gpu(part, self._lowered, self._spec, len(scheduler.blocks)), scheduler.control[0]
            if first_launch:
                gpu = going_on_from(gpu, self.gpu, start)
            elif self._warmed:
                gpu = with_caches_of(gpu, self._warmed)
            scheduler.launches["start"] += start
            control.next_unit, before = self._next_unit, [meter.copy() for meter in meters(gpu)]
            run_to_end(scheduler, f"replaying on {self._name}", lambda: advance(scheduler, gpu, _BUDGET))
            # The next part's schedule would know of neither.
            if not is_last and (control.abandoned or scheduler.locks["holders"].any()):
                raise CannotReuseError
            return gpu, Tally(gpu, scheduler, start, before), int(control.next_unit)

        capacity = self._capacity._replace(first_launch_ns=None) if first_launch else self._capacity
        (self.gpu, tally, next_unit), caveats = with_schedule(part, self._schedule, capacity, attempt)
        self._next_unit, self._units_passed = next_unit, next_unit - self._next_unit
        self.caveats |= dict.fromkeys(caveats)
        self.totals.add(tally, first_launch)
        return tally

    def reuse(self, latest: Tally, first_launch: int, times: int) -> None:
        """The latest part counts so many times more. Later blocks start when and where they would have."""
        self.totals.reuse(latest, first_launch, times)
        self._next_unit = (self._next_unit + times * self._units_passed) % self._capacity.units
