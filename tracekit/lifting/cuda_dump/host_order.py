"""The order of a process's launches and transfers, as the program asked for it and not as they happened to fall.

It comes from queues, events, the edges of graphs, the default stream and the host's own waits. A wait by any thread
of the host counts for all that the process asks for afterwards.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field

from tracekit.lifting.cuda_dump.log import Allocation, Call, GraphEdge, Queue, Transfer

HOST_TO_HOST, HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2, 3
_OPERATIONS = ("launch", "skipped launch", "copy", "memset")


@dataclass(eq=False)
class Operation:
    """Operations lie on chains, in each of which one follows another. That makes a clock of few entries."""

    call: Call
    after: list["Operation"]
    clock: dict[int, int]  # by chain, how many of its operations have ended when this one has
    chain: int
    overlaps: "Operation | None" = None  # the one of `after` that it may start during
    concurrent: bool = False  # some other operation is not ordered with it

    def follows(self, other: "Operation") -> bool:
        return self is not other and self.clock.get(other.chain, 0) >= other.clock[other.chain]


Front = list[Operation]  # the last operations of some that must end first


def _latest(*fronts: Iterable[Operation]) -> Front:
    by_chain = {
        one.chain: one
        for one in sorted((one for front in fronts for one in front), key=lambda one: one.clock[one.chain])
    }
    return [one for one in by_chain.values() if not any(other.follows(one) for other in by_chain.values())]


@dataclass
class _Graph:
    """One launch of one."""

    queue: int
    start: Front
    nodes: dict[int, Front] = field(default_factory=dict)


class HostOrder:
    def __init__(self, calls: Sequence[Call]) -> None:
        self.operations: list[Operation] = []
        self.lacks_edges = False  # a graph's nodes had to be taken one after another
        self._queues: dict[int, Queue] = {}
        self._tails: dict[int, Front] = defaultdict(list)
        self._markers: dict[int, Front] = {}
        self._host: Front = []
        self._chains: list[int] = []  # their lengths
        self._alone: list[list[Operation]] = []  # by chain: those not yet known to be concurrent
        self._pinned: dict[int, int] = {}
        self._pooled: list[tuple[Allocation, Front]] = []  # frees in a queue
        self._graph: _Graph | None = None
        self._edges: dict[int, list[GraphEdge]] = {}
        for place, call in enumerate(calls):
            if call.event == "graph starts":
                self._learn_edges(calls, place)
            self.follow(call)

    def before(self, kept: Container[Call]) -> dict[Call, Front]:
        """For each operation that is kept, the kept ones that it waits for, directly or through others."""
        passed: dict[Operation, Front] = {}
        found = {}
        for one in self.operations:
            passed[one] = _latest(*(passed[earlier] for earlier in one.after))
            if one.call in kept:
                found[one.call], passed[one] = passed[one], [one]
        return found

    def commands_ahead(self, kept: Container[Call], transfers: Container[Call]) -> dict[Call, int]:
        """For each operation that is kept, the most transfers and changes of queue since an earlier kept one."""
        passed: dict[Operation, int] = {}  # those that follow a kept one
        found = {}
        for one in self.operations:
            before = (earlier for earlier in one.after if earlier in passed)
            ahead = [
                passed[earlier] + (earlier.call.queue != one.call.queue) * (one.call.node < 0) for earlier in before
            ]
            if one.call in kept:
                found[one.call], passed[one] = max(ahead, default=0), 0
            elif ahead:
                passed[one] = max(ahead) + (one.call in transfers)
        return found

    def _learn_edges(self, calls: Sequence[Call], place: int) -> None:
        """They are logged after a graph's first launch, and before any other graph's."""
        for call in (calls[later] for later in range(place + 1, len(calls))):
            if call.event == "graph starts":
                return
            if call.event == "node":
                self._edges[call.node] = []
            elif isinstance(call, GraphEdge):
                self._edges.setdefault(call.node, []).append(call)

    def follow(self, call: Call) -> None:
        if isinstance(call, Queue):
            self._queues[call.queue] = call
        elif isinstance(call, Allocation):
            self._allocate(call)
        elif call.event in _OPERATIONS and self._graph and call.node >= 0:
            self._add_node(call, self._graph)
        elif call.event in _OPERATIONS:
            self._enqueue(call)
        elif call.event == "mark":
            self._markers[call.marker] = self._tails[call.queue] = self._front(call.queue)
        elif call.event == "queue waits":
            self._tails[call.queue] = _latest(self._tails[call.queue], self._markers.get(call.marker, ()))
        elif call.event == "host waits":
            self.host_waits(self.awaited(call))
        elif call.event == "graph starts":
            self._graph = _Graph(call.queue, self._front(call.queue))
        elif call.event == "graph ends" and self._graph:
            self._tails[self._graph.queue] = _latest(self._graph.start, *self._graph.nodes.values())
            self._graph = None

    def awaited(self, wait: Call) -> Front:
        """What a wait of the host for a marker, a queue or a context is for."""
        whole = (self._tails[number] for number, queue in self._queues.items() if queue.context == wait.context)
        return _latest(self._markers.get(wait.marker, ()), self._front(wait.queue) if wait.queue >= 0 else (), *whole)

    def host_waits(self, front: Front) -> None:
        self._host = _latest(self._host, front)

    def _front(self, number: int) -> Front:
        """What a queue's next operation waits for. The default stream and the blocking ones wait for each other."""
        own = self._queues.get(number)
        partners = (
            self._tails[other.queue]
            for other in self._queues.values()
            if own and other.context == own.context and {own.kind, other.kind} == {"legacy", "blocking"}
        )
        return _latest(self._host, self._tails[number], *partners)

    def _enqueue(self, call: Call) -> None:
        front, previous = self._front(call.queue), self._tails[call.queue]
        added = self._add(call, front)
        if getattr(call, "overlaps", False) and len(previous) == 1 and previous[0] not in self._host:
            added.overlaps = previous[0] if previous[0].call.queue == call.queue else None
        self._tails[call.queue] = [added]
        if isinstance(call, Transfer) and call.direction:
            to_host = call.direction in (HOST_TO_HOST, DEVICE_TO_HOST)
            pageable = not self._is_pinned(call.target if to_host else call.source)
            if (to_host and pageable) or (not call.asynchronous and (to_host or not pageable)):
                self._host = [added]
            elif call.direction == HOST_TO_DEVICE and not call.asynchronous:
                self._host = front  # it returns once the data is staged, which may be before it arrives

    def _add_node(self, call: Call, graph: _Graph) -> None:
        def ended(node: int) -> Front:
            if node not in graph.nodes:
                graph.nodes[node] = []
                graph.nodes[node] = _latest(*(ended(edge.after) for edge in self._edges.get(node, ())))
            return graph.nodes[node]

        self.lacks_edges |= call.node not in self._edges
        added = self._add(call, _latest(graph.start, ended(call.node)))
        for edge in self._edges.get(call.node, ()):
            added.overlaps = next(iter(ended(edge.after)), None) if edge.overlaps else added.overlaps
        graph.nodes[call.node] = [added]

    def _add(self, call: Call, after: Front) -> Operation:
        clock: dict[int, int] = {}
        for earlier in after:
            clock |= {chain: count for chain, count in earlier.clock.items() if count > clock.get(chain, 0)}
        chain = next((chain for chain, count in clock.items() if count == self._chains[chain]), len(self._chains))
        if chain == len(self._chains):
            self._chains.append(0)
            self._alone.append([])
        clock[chain] = self._chains[chain] = self._chains[chain] + 1
        added = Operation(call, after, clock, chain, concurrent=sum(clock.values()) <= len(self.operations))
        for alone in self._alone if added.concurrent else ():
            while alone and not added.follows(alone[-1]):
                alone.pop().concurrent = True
        self._alone[chain].append(added)
        self.operations.append(added)
        return added

    def _allocate(self, call: Allocation) -> None:
        if call.kind == "host":
            self._pinned[call.address] = call.size
        if call.event == "free" and call.queue >= 0:
            self._pooled = [pair for pair in self._pooled if pair[0].address != call.address]
            self._pooled.append((call, self._front(call.queue)))
        elif call.event == "free" and call.kind != "globals":
            self._pinned.pop(call.address, None)
            self._host = _latest(self._host, *self._tails.values())  # freeing waits for the device
        elif call.queue >= 0:
            # A pool hands memory out again only behind its last use.
            reused = (front for old, front in self._pooled if -call.size < call.address - old.address < old.size)
            self._tails[call.queue] = _latest(self._tails[call.queue], *reused)

    def _is_pinned(self, address: int) -> bool:
        return any(0 <= address - base < size for base, size in self._pinned.items())
