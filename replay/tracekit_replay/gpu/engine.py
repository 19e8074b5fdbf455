"""Replaying a program on a GPU."""

from tracekit_replay.gpu.bottleneck import bottleneck
from tracekit_replay.gpu.build import new_gpu
from tracekit_replay.gpu.ledger import settle_until
from tracekit_replay.gpu.loop import advance
from tracekit_replay.gpu.spec import capacity_of, read_spec
from tracekit_replay.gpu.state import Ledger
from tracekit_replay.gpu.tables import effect_tables
from tracekit_replay.jit import compiled
from tracekit_replay.lowering.lower import lower
from tracekit_replay.machine import Machine
from tracekit_replay.program import Program
from tracekit_replay.results import Effects
from tracekit_replay.schedule.run import run_to_end, with_schedule
from tracekit_replay.schedule.state import Schedule

_BUDGET = 500_000


def simulate_gpu(program: Program, machine: Machine, schedule: str = "clock") -> Effects:
    spec, lowered = read_spec(machine), lower(program, machine)

    def attempt(plan: Schedule) -> Effects:
        gpu = new_gpu(program, lowered, spec, len(plan.blocks))
        run_to_end(plan, f"replaying on {machine.name}", lambda: advance(plan, gpu, _BUDGET))
        time_ns = float(plan.launches["end"].max(initial=0.0))
        _close_books(gpu.ledger, time_ns)
        limit = bottleneck(gpu.memory, time_ns, float(gpu.ledger.books["launch_ns"]))
        return Effects(time_ns, limit, effect_tables(gpu, plan, time_ns))

    effects, caveats = with_schedule(program, schedule, capacity_of(spec), attempt)
    return Effects(effects.time_ns, effects.bottleneck, effects.tables, (*caveats, *_caveats(program, machine)))


def _caveats(program: Program, machine: Machine) -> list[str]:
    native = machine.integer("warp_size")
    return [
        f"The trace has warps of {width} lanes and {machine.name} has {native}. They are replayed as recorded."
        for width in sorted(set(program.launches["warp_size"]) - {native})
    ]


@compiled
def _close_books(ledger: Ledger, time_ns: float) -> None:
    settle_until(ledger, time_ns)
    ledger.books.launch_ns += time_ns - ledger.books.settled
