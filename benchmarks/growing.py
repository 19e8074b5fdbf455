"""Traces that grow in one way each, for `scale.py`. `python -m benchmarks.growing NAME SIZE FOLDER` stores one.

Each has something for every command to work on: shared lines to name, a policy to try, or faults to explain.
"""

import sys

import numpy as np

from tracekit.store.writer import new_trace
from tracekit_schemas.events import make_events
from tracekit_schemas.vocabulary import Op, Order, Role

DATA, COUNTERS, LOCK, WARP = 1 << 32, 1 << 20, 1 << 16, 32


def ask(writer, op, site, symbol="data", **details):
    return writer.request(op, 4, site=writer.site(file="app.c", line=site + 1), symbol=writer.symbol(symbol), **details)


def do(writer, streams, requests, addr, stride=4, **columns):
    """Each of a GPU's rows is of a whole warp."""
    lanes = {"stride": stride, "mask": (1 << WARP) - 1} if writer.kind == "gpu" else {}
    writer.write(make_events(streams, requests, addr=addr, **lanes, **columns))


def workers(writer, count, **launch):
    if writer.kind == "cpu":
        return np.array([writer.thread(number) for number in range(count)])
    return writer.warps(writer.launch("step", -(-count // 4), 4 * WARP, **launch), *np.divmod(np.arange(count), 4))


def sweep(writer, streams, base):
    """Each reads and writes a line of its own, and adds to one of some adjacent counters."""
    places = np.arange(len(streams))
    do(writer, streams, ask(writer, Op.LOAD, 0), base + 128 * places)
    do(writer, streams, ask(writer, Op.STORE, 1), base + 128 * places)
    do(writer, streams, ask(writer, Op.ATOMIC, 2, "counters", returns=False), COUNTERS + places % 8 * 4, stride=0)


def rows(writer, count):
    streams = workers(writer, 4096)
    for turn in range(count // (3 * len(streams))):
        sweep(writer, streams, DATA + turn % 64 * 128 * len(streams))


def tickets(writer, count):
    """Each thread takes one, between a store and a load that are atomic too. So the search for reorderings runs."""
    streams, places = workers(writer, count), DATA + 128 * np.arange(count)
    do(writer, streams, ask(writer, Op.STORE, 0, order=Order.RELAXED), places)
    do(writer, streams, ask(writer, Op.ATOMIC, 1, "tickets", order=Order.ACQ_REL), COUNTERS, stride=0)
    do(writer, streams, ask(writer, Op.LOAD, 2, order=Order.RELAXED), places[::-1])


def large_launches(writer, count):
    for launch in range(count):
        sweep(writer, workers(writer, 4096), DATA + 128 * launch)


def equal_launches(writer, count):
    for launch in range(count):
        sweep(writer, workers(writer, 1024), DATA << launch % 2)


def launches(writer, count):
    """No two have the same data, so none is reused."""
    for launch in range(count):
        sweep(writer, workers(writer, 8), DATA + launch % 4093 * 128 * (1 + launch // 4093))


def racing_launches(writer, count):
    """On two queues that never meet."""
    for launch in range(count):
        sweep(writer, workers(writer, 8, queue=launch % 2), DATA + launch // 2 * 1024)


def threads(writer, count):
    streams = workers(writer, count)
    if writer.kind == "gpu":
        sweep(writer, streams, DATA)
        return
    main = writer.thread(count)
    do(writer, main, writer.request(Op.SPAWN), 0, value=streams)
    for _ in range(10):
        sweep(writer, streams, DATA)
    take = ask(writer, Op.CAS, 3, "lock", order=Order.ACQUIRE, role=Role.LOCK)
    free = ask(writer, Op.STORE, 5, "lock", order=Order.RELEASE, role=Role.UNLOCK)
    section = np.tile([take, ask(writer, Op.STORE, 4, "total"), free], count)
    do(writer, streams.repeat(3), section, np.tile([LOCK, LOCK + 8, LOCK], count))
    do(writer, main, writer.request(Op.JOIN), 0, value=streams)


def regions(writer, count):
    """Every tenth has a name of its own, and two workers write neighbouring bytes of each."""
    streams, numbers = workers(writer, 8), np.arange(count)
    names = [f"block{number}" if number % 10 == 0 else "heap" for number in range(count)]
    for number, name in enumerate(names):
        writer.region(name, DATA + 256 * number, 256, stride=4)
    op, apart = (Op.STORE, 4) if writer.kind == "cpu" else (Op.ATOMIC, 64)
    symbols = [writer.symbol(f"{name}[]", region=name) for name in names]
    requests = np.array([writer.request(op, 4, site=writer.site("app.c:1"), symbol=symbol) for symbol in symbols])
    for side in (0, 1) * 2:
        do(writer, streams[(numbers + 4 * side) % 8], requests, DATA + 256 * numbers + apart * side, stride=0)


def racing_sites(writer, count):
    """In pairs, each on a variable of its own."""
    streams = workers(writer, 8)
    for site in range(count):
        request = ask(writer, (Op.STORE, Op.LOAD)[site % 2], site, f"shared{site // 2}")
        do(writer, streams[site % 2 * 4 + site // 2 % 4].repeat(4), request, DATA + site // 2 * 128)


def tangled_sites(writer, count):
    """All on one variable, so that the pairs which race are the square of the sites."""
    streams = workers(writer, 8)
    for site in range(count):
        do(writer, streams[site % 8], ask(writer, (Op.STORE, Op.LOAD)[site // 8 % 2], site), DATA)


# By name: its kind, what writes it, and the smaller size.
TRACES = {
    "gpu-rows": ("gpu", rows, 500_000),
    "gpu-launches": ("gpu", launches, 3000),
    "gpu-racing-launches": ("gpu", racing_launches, 1000),
    "gpu-equal-launches": ("gpu", equal_launches, 100),
    "gpu-large-launches": ("gpu", large_launches, 40),
    "cpu-threads": ("cpu", threads, 2000),
    "gpu-threads": ("gpu", threads, 100_000),
    "gpu-atomic-threads": ("gpu", tickets, 8192),
    "cpu-regions": ("cpu", regions, 20_000),
    "gpu-regions": ("gpu", regions, 20_000),
    "cpu-racing-sites": ("cpu", racing_sites, 1000),
    "gpu-racing-sites": ("gpu", racing_sites, 1000),
    "cpu-racing-tangle": ("cpu", tangled_sites, 300),
}

if __name__ == "__main__":
    name, size, folder = sys.argv[1:]
    with new_trace(folder, "benchmark") as trace:
        trace.kind, write, _ = TRACES[name]
        write(trace, int(size))
