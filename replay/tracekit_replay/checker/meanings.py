"""What each request means to the memory model, and what this machine does for it."""

from typing import NamedTuple

import numpy as np
import polars as pl

from tracekit_replay.checker.layout import APART, SAME_DEVICE, SAME_L2
from tracekit_replay.checker.limits import perhaps_plain
from tracekit_replay.lowering.lower import lower
from tracekit_replay.lowering.rules import ACQUIRING, RELEASING, Operation, target_of
from tracekit_replay.lowering.steps import Access, Step
from tracekit_replay.machine import Machine
from tracekit_replay.program import Program
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import ACCESSES, Op, Order, Role, Scope, Space

# How far a write has come: it is issued, its block can see it, it is in L2 (or past it, if it writes through), or any
# device can see it.
ISSUED, IN_BLOCK, DRAINED, FLUSHED = range(1, 5)
LARGEST_FLAG = 8

MEANING = np.dtype(
    [
        ("size", "i8"),
        ("op", "i1"),
        ("scope", "i1"),
        ("accesses", "?"),  # memory that other threads can reach
        ("shared", "?"),
        ("reads", "?"),
        ("writes", "?"),
        ("strong", "?"),
        ("perhaps_strong", "?"),  # where the trace cannot tell, it is checked as plain
        ("releases", "?"),
        ("acquires", "?"),
        ("as_reader", "?"),  # takes or gives back a lock for reading
        ("signals", "?"),  # a write that can be a flag
        ("observes", "?"),  # a read of one, which the thread can act on
        ("synchronises", "?"),
        ("settles", "i1"),  # how far it first brings the thread's earlier writes
        ("cumulative", "?"),  # and those of others that it is behind
        ("drains_after", "?"),
        ("invalidates_l1", "?"),
        ("invalidates_l2", "?"),
        ("misses_l1", "?"),
        ("passes_l2", "?"),
        ("overtaken", "?"),  # an x86 streaming store
    ],
    align=True,
)


class Hardware(NamedTuple):
    """What the lowering table implies about a machine as a whole."""

    coherent: bool  # no cache holds stale data, and only streaming stores pass others
    private_l2: bool  # an L2 keeps dirty lines from the other L2s, and stale copies of other devices' memory
    lockstep: bool  # a wave's lanes issue together, and a compute unit keeps its accesses in order
    honoured: int  # the furthest nearness at which a release and an acquire do their job
    flushes_by_chance: bool  # the program has a write-back that only its own device needs


def meanings_of(program: Program, machine: Machine, widest: int) -> Array:
    op, order = pl.col("op"), pl.col("order")
    accesses = op.is_in([*ACCESSES, Op.WAIT]) & (pl.col("space") != Space.LOCAL)
    writes = accesses & (op.is_in([Op.STORE, Op.ATOMIC]) | ((op == Op.CAS) & pl.col("ok")))
    reads, fences = accesses & (op != Op.STORE), op == Op.FENCE
    strong = (accesses | fences) & (order != Order.PLAIN)
    acquires = (reads | fences) & order.is_in(ACQUIRING)
    # PTX's `red` returns nothing, so a later fence has nothing to acquire from.
    returns = (op != Op.ATOMIC) | pl.col("returns") | acquires | (program.kind == "cpu")
    model = program.requests.select(
        "size",
        "op",
        scope=pl.min_horizontal("scope", widest),
        accesses=accesses,
        shared=pl.col("space") == Space.SHARED,
        reads=reads,
        writes=writes,
        strong=strong,
        releases=(writes | fences) & order.is_in(RELEASING),
        acquires=acquires,
        as_reader=pl.col("role").is_in([Role.LOCK_SHARED, Role.UNLOCK_SHARED]),
        signals=writes & strong,
        observes=reads & strong & returns,
        synchronises=strong | op.is_in([Op.STORE_FENCE, Op.BARRIER, Op.WARP_BARRIER, Op.DRAIN, Op.SPAWN, Op.JOIN]),
    )
    meanings = np.zeros(len(model), MEANING)
    for column in model:
        meanings[column.name] = column.to_numpy()
    meanings["perhaps_strong"] = meanings["strong"]
    meanings["strong"] &= ~perhaps_plain(program)
    (_describe_cpu if program.kind == "cpu" else _describe_gpu)(meanings, *lower(program, machine))
    return meanings


def _describe_cpu(meanings: Array, before: Array, access: Array, _after: Array) -> None:
    fenced = (before & (Step.STORE_FENCE | Step.FULL_FENCE) > 0) | (access & Access.LOCKED > 0)
    # The library calls behind these take a lock or enter the kernel.
    meanings["settles"] = DRAINED * (fenced | np.isin(meanings["op"], (Op.BARRIER, Op.SPAWN)))
    meanings["overtaken"] = meanings["writes"] & (access & Access.STREAMING > 0)
    if meanings["overtaken"].any():
        # To the hardware an ordinary store is as good a flag as an atomic one.
        plain = ~meanings["strong"] & (meanings["size"] <= LARGEST_FLAG) & ~meanings["overtaken"]
        meanings["signals"] |= plain & meanings["writes"]
        meanings["observes"] |= plain & meanings["reads"]


def _describe_gpu(meanings: Array, before: Array, access: Array, after: Array) -> None:
    reached = {FLUSHED: Step.WRITEBACK_L2 | Step.SYSTEM_FENCE, DRAINED: Step.DRAIN, IN_BLOCK: Step.BLOCK_FENCE}
    meanings["settles"] = np.select([before & steps > 0 for steps in reached.values()], list(reached))
    meanings["cumulative"] = meanings["releases"] & (meanings["settles"] >= DRAINED) & (meanings["scope"] > Scope.BLOCK)
    meanings["drains_after"] = after & Step.DRAIN > 0
    meanings["invalidates_l1"] = after & Step.INVALIDATE_L1 > 0
    meanings["invalidates_l2"] = after & Step.INVALIDATE_L2 > 0
    meanings["misses_l1"] = access & Access.MISS_L1 > 0
    meanings["passes_l2"] = access & (Access.THROUGH_L2 | Access.UNCACHED) > 0


def hardware_of(program: Program, machine: Machine, meanings: Array) -> Hardware:
    if program.kind == "cpu":
        return Hardware(coherent=True, private_l2=False, lockstep=False, honoured=APART, flushes_by_chance=False)
    block, device, system = (_release_steps(machine, scope) for scope in Scope)
    flush = Step.WRITEBACK_L2 | Step.SYSTEM_FENCE
    narrow = program.requests["scope"].to_numpy() < Scope.SYSTEM
    return Hardware(
        coherent=False,
        private_l2=not system & Step.SYSTEM_FENCE,
        lockstep=not block,
        honoured=APART if system & flush else SAME_DEVICE if device & flush else SAME_L2,
        flushes_by_chance=bool((narrow & (meanings["settles"] == FLUSHED)).any()),
    )


def _release_steps(machine: Machine, scope: Scope) -> int:
    fence = Operation(*[0] * len(Operation._fields))._replace(op=Op.FENCE, order=Order.RELEASE, scope=scope)  # type: ignore[arg-type]
    steps = 0
    for piece in target_of(machine).issue(fence).before:
        steps |= piece.bits
    return steps
