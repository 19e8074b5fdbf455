"""The engine's starting state, and room for its tables to grow."""

import numpy as np

from tracekit_replay.cpu import state
from tracekit_replay.cpu.directory import forget_uncached, move_lines
from tracekit_replay.cpu.fences import FENCING_STEPS
from tracekit_replay.cpu.settings import MAX_MISS_SLOTS, place_threads, read_geometry, read_settings
from tracekit_replay.cpu.state import NEVER, Cpu, Directory
from tracekit_replay.cpu.tally import move_tallies
from tracekit_replay.lowering.lower import lower
from tracekit_replay.lowering.steps import Access
from tracekit_replay.machine import Machine
from tracekit_replay.program import Program
from tracekit_replay.schedule.survey import meanings_of
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Op, Role

_MAX_TAGS = 1 << 29
_FIRST_FUEL, _MAX_FUEL = 1 << 10, 1 << 17


class Model:
    """A machine with a program's threads on it, before or during a replay."""

    def __init__(self, program: Program, machine: Machine, *, by_clock: bool) -> None:
        control = np.zeros(1, state.CONTROL)
        for name, value in read_settings(machine).items():
            control[name] = value
        core_of, group_of = place_threads(machine, max(len(program.streams), 1))
        plans = _plans(program, machine)
        control["by_clock"], control["used_cores"], control["weight"] = by_clock, len(group_of), 1.0
        control["tracked"] = len(group_of) > 1 or (plans["kind"] == state.FLUSH).any()
        cores = np.zeros(len(group_of), state.CORE)
        cores["number"], cores["group"] = range(len(cores)), group_of
        cores["loads_due"] = cores["stores_due"] = NEVER
        queues = np.zeros(3 * len(cores), state.QUEUE)
        misses = np.zeros(len(queues) * MAX_MISS_SLOTS, state.MISS)
        self.cpu = Cpu(control, cores, plans, *_caches(machine, group_of), queues, misses, np.zeros(max(group_of) + 1))
        self.threads = np.zeros(len(core_of), state.THREAD)
        self.threads["core"] = core_of
        growing = (state.LINE, state.CONTEST, state.COPY, state.WRITE, state.TALLY)
        self.directory = Directory._make(
            [*(np.zeros(1, kind) for kind in growing), np.zeros(state.WORD_SLOTS, state.WORD)]
        )
        self._fuel = _FIRST_FUEL
        self._tallies_anything = bool(control["tracked"][0] or (plans["loops"] | plans["is_cas"]).any())

    def refuel(self) -> None:
        """Compiled code cannot allocate. A unit of fuel pays for one line of one access, and a row of each table."""
        control = self.cpu.control[0]
        if control["fuel"] > 0:
            return
        control["fuel"], self._fuel = self._fuel, min(2 * self._fuel, _MAX_FUEL)
        room = int(control["fuel"] + control["used_cores"]) + 4
        lines, contests, copies, writes, tallies, words = self.directory
        if self._tallies_anything and 2 * (control["tallies"] + room) > len(tallies):
            old, tallies = tallies, _hash_table(control["tallies"] + room, state.TALLY)
            if control["tallies"]:
                move_tallies(old, tallies)
        if control["tracked"]:
            if not control["lines"]:
                lines = _hash_table(room, state.LINE)
            elif 4 * (control["lines"] + room) > 3 * len(lines):
                forget_uncached(self.cpu.control, lines, self.cpu.caches, self.cpu.tags)
                old, lines = lines, _hash_table(control["lines"] + room, state.LINE)
                move_lines(old, lines)
            contests = _at_least(contests, control["contests"] + room)
            copies = _at_least(copies, control["copies"] + room)
            writes = _at_least(writes, control["writes"] + room)
        self.directory = Directory(lines, contests, copies, writes, tallies, words)


def _hash_table(entries: int, kind: np.dtype[np.void]) -> Array:
    return np.zeros(1 << int(2 * entries).bit_length(), kind)


def _at_least(table: Array, length: int) -> Array:
    if len(table) >= length:
        return table
    longer = np.zeros(2 * length, table.dtype)
    longer[: len(table)] = table
    return longer


def _caches(machine: Machine, group_of: list[int]) -> tuple[Array, Array]:
    caches, first = np.zeros((len(group_of), 3), state.CACHE), 0
    owners = (np.arange(len(group_of)), np.arange(len(group_of)), np.array(group_of))
    for level, (sets, ways) in enumerate(read_geometry(machine)):
        caches["first"][:, level] = first + owners[level] * sets * ways
        caches["sets"][:, level], caches["ways"][:, level] = sets, ways
        caches["set_mask"][:, level] = -1 if sets & (sets - 1) else sets - 1
        first += (int(owners[level].max()) + 1) * sets * ways
    if first > _MAX_TAGS:
        raise TracekitError(f"machine {machine.name}: its caches hold {first:,} lines, and the limit is {_MAX_TAGS:,}")
    # Sets start on the host's own cache lines.
    tags = np.zeros(first + 8, np.int64)
    return caches.ravel(), tags[-tags.ctypes.data // 8 % 8 :][:first]


def _plans(program: Program, machine: Machine) -> Array:
    requests, lowered = program.requests, lower(program, machine)
    op, role, ok = (requests[name].to_numpy() for name in ("op", "role", "ok"))
    locked, streaming = lowered.access & Access.LOCKED != 0, lowered.access & Access.STREAMING != 0
    kinds = {
        state.FAILED_CAS: (op == Op.CAS) & ~ok,
        state.LOCKED: locked | (op == Op.ATOMIC) | (op == Op.CAS),
        state.STREAMING_STORE: (op == Op.STORE) & streaming,
        state.STORE: op == Op.STORE,
        state.LOAD: op == Op.LOAD,
        state.SPIN: op == Op.WAIT,
        state.PREFETCH: op == Op.PREFETCH,
        state.FLUSH: op == Op.FLUSH,
        state.RENDEZVOUS: np.isin(op, (Op.BARRIER, Op.SPAWN, Op.JOIN, Op.DRAIN)),
    }
    plans = np.zeros(len(requests), state.PLAN)
    plans["request"], plans["size"] = range(len(plans)), requests["size"].to_numpy()
    plans["kind"] = np.select(list(kinds.values()), list(kinds), state.OTHER)
    plans["writes"], plans["is_cas"] = np.isin(op, (Op.STORE, Op.ATOMIC, Op.CAS)), op == Op.CAS
    plans["loops"], plans["reloads"] = lowered.access & Access.LOOP != 0, lowered.access & Access.RELOADS != 0
    plans["before"], plans["after"] = lowered.before & FENCING_STEPS, lowered.after & FENCING_STEPS
    plans["synchronises"] = meanings_of(requests) != 0
    plans["contends"] = (op == Op.WAIT) | np.isin(role, (Role.LOCK, Role.LOCK_SHARED))
    plans["issue_ns"] = np.where(plans["size"] > 0, machine.number("access_ns"), 0.0)
    plain = np.isin(plans["kind"], (state.LOAD, state.STORE))
    plans["reach"] = np.where(
        plain & (plans["before"] | plans["after"] | plans["synchronises"] == 0), plans["size"], NEVER
    )
    return plans
