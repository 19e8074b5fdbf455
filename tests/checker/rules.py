"""A slow checker, written straight from the rules: it builds happens-before as a graph of every lane's operations."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tracekit_schemas.vocabulary import Op, Order, Scope, Space

RELEASING = (Order.RELEASE, Order.ACQ_REL, Order.SEQ_CST)
ACQUIRING = (Order.ACQUIRE, Order.ACQ_REL, Order.SEQ_CST)


class Thread(NamedTuple):
    device: int
    launch: int
    block: int
    stream: int
    lane: int


@dataclass(eq=False)
class Operation:
    thread: Thread
    op: Op
    request: int = -1
    addr: int = 0
    size: int = 0
    space: Space = Space.GLOBAL
    order: Order = Order.PLAIN
    scope: Scope = Scope.SYSTEM
    ok: bool = True
    returns: bool = True
    ordinal: int = 0
    also_after: list = field(default_factory=list)  # edges of barriers, thread starts and joins, and launches
    before: set = field(default_factory=set)  # all that happens before it
    saw: "Operation | None" = None

    @property
    def writes(self):
        return self.op in (Op.STORE, Op.ATOMIC) or (self.op == Op.CAS and self.ok)

    @property
    def reads(self):
        return self.op in (Op.LOAD, Op.ATOMIC, Op.CAS, Op.WAIT)

    @property
    def strong(self):
        return self.order != Order.PLAIN

    @cached_property
    def bytes(self):
        thread = self.thread
        owner = {Space.GLOBAL: None, Space.SHARED: (thread.launch, thread.block), Space.LOCAL: thread}[self.space]
        return {(owner, addr) for addr in range(self.addr, self.addr + self.size)}


def contains(scope, one, other):
    if scope == Scope.BLOCK:
        return (one.launch, one.block) == (other.launch, other.block)
    return scope == Scope.SYSTEM or one.device == other.device


def match(one, other):
    """R2."""
    if one.size and other.size and one.bytes != other.bytes:
        return False
    inclusive = contains(one.scope, one.thread, other.thread) and contains(other.scope, one.thread, other.thread)
    return one.strong and other.strong and inclusive


def writes_seen(read):
    """R6."""
    link = read
    while link.saw is not None and match(link.saw, link):
        link = link.saw
        yield link


def release_starts(write, done):
    """R3."""
    earlier = [one for one in done[: done.index(write)] if one.thread == write.thread and one.op == Op.FENCE]
    return [one for one in (*earlier, write) if one.order in RELEASING]


def acquired_reads(last, done):
    """R4."""
    if last.order not in ACQUIRING:
        return []
    if last.op != Op.FENCE:
        return [last] if last.reads else []
    own = [one for one in done if one.thread == last.thread and one.reads and one.strong]
    return [one for one in own if one.returns or one.order in ACQUIRING]


def races(operations):
    """Every racing pair, the earlier first. `operations` are in the order of execution."""
    done, latest, last_write, strong_writes, alive, found = [], {}, {}, {}, {}, []
    for new in operations:
        touched = new.bytes
        if new.op == Op.ALLOCATE:
            for byte in touched:
                alive.pop(byte, None)
                last_write.pop(byte, None)
            touched = set()
        if new.op == Op.WAIT:
            new.saw = strong_writes[min(touched)][new.ordinal - 1] if new.ordinal else None
        elif new.reads and len(sources := {last_write.get(byte) for byte in touched}) == 1:
            new.saw = sources.pop()
        # R5 and R7.
        edges = [*new.also_after, *([latest[new.thread]] if new.thread in latest else [])]
        for read in acquired_reads(new, done):
            for write in writes_seen(read):
                edges += [first for first in release_starts(write, done) if match(write, read) and match(first, new)]
        for edge in edges:
            new.before |= edge.before | {edge}
        # R1.
        rivals = {old for byte in touched for old in alive.get(byte, ())}
        found += [
            (old, new)
            for old in rivals
            if old.thread != new.thread and (old.writes or new.writes) and not match(old, new) and old not in new.before
        ]
        for byte in touched:
            alive.setdefault(byte, []).append(new)
            if new.writes:
                last_write[byte] = new
        if new.writes and new.strong:
            strong_writes.setdefault(min(touched), []).append(new)
        latest[new.thread] = new
        done.append(new)
    return found
