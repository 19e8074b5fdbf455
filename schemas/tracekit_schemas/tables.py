"""The stored tables of a trace. A side table's first column is its row number."""

import pyarrow as pa

from tracekit_schemas.events import EVENT_TYPES

_ID, _CODE, _TEXT = pa.uint32(), pa.uint8(), pa.string()

EVENTS = pa.schema([pa.field(name, pa.from_numpy_dtype(dtype), nullable=False) for name, dtype in EVENT_TYPES.items()])

# All that does not change from one execution of an instruction to the next. Most policies edit only this table.
REQUESTS = pa.schema(
    {
        "request": _ID,
        "site": _ID,
        "symbol": _ID,
        "op": _CODE,
        "size": pa.uint32(),  # bytes per lane
        "space": _CODE,
        "order": _CODE,  # this and `scope` are what took effect
        "scope": _CODE,
        "asked_order": _CODE,  # this and `asked_scope` are what the source code said
        "asked_scope": _CODE,
        "hints": _CODE,
        "rmw": _CODE,
        "dtype": _CODE,
        "form": _CODE,
        "role": _CODE,
        "ok": pa.bool_(),
        "returns": pa.bool_(),
    }
)

# Site 0 is the unknown one. Several sites may share a name: one per instruction, call chain or unrolled copy.
SITES = pa.schema(
    {
        "site": _ID,
        "name": _TEXT,  # `file:line` where known
        "kernel": _TEXT,
        "function": _TEXT,
        "file": _TEXT,  # the full path
        "line": pa.uint32(),
        "pc": pa.uint64(),
        "callers": pa.list_(_TEXT),  # innermost first, each as `function (file:line)`
    }
)

# Symbol 0 is the unknown one.
SYMBOLS = pa.schema(
    {
        "symbol": _ID,
        "name": _TEXT,  # `stats.sent`, or `locks[].owner`, where `[]` stands for the element's index
        "region": _TEXT,  # the name of the regions that hold it
        "offset": pa.uint64(),  # this and `size` place a field within an element
        "size": pa.uint64(),
        "memory": _CODE,
        "declared": _TEXT,  # `file:line`
    }
)

# One row per allocation. A buffer spread over devices, or the heap blocks of one call site, share a name.
REGIONS = pa.schema(
    {
        "region": _ID,
        "name": _TEXT,
        "base": pa.uint64(),
        "size": pa.uint64(),
        "stride": pa.uint64(),  # of an element; the size, if it is no array
        "device": pa.uint32(),  # its home; memory outside any region is on device 0
        "born": pa.uint64(),  # this and `died` are event row numbers
        "died": pa.uint64(),
    }
)

STREAMS = pa.schema(
    {
        "stream": _ID,
        "launch": _ID,
        "block": pa.uint64(),
        "warp": pa.uint32(),
        "thread": pa.uint64(),  # a CPU thread's number, or lane 0's index in its launch
        "process": pa.uint32(),
    }
)

# A CPU trace has one launch, with one block.
LAUNCHES = pa.schema(
    {
        "launch": _ID,
        "kernel": _TEXT,
        "device": pa.uint32(),
        "queue": pa.uint64(),  # the CUDA or HIP stream
        "blocks": pa.uint64(),
        "block_threads": pa.uint32(),
        "warp_size": pa.uint32(),
        "shared_bytes": pa.uint32(),  # per block; this and `registers` (per thread) are 0 if unknown
        "registers": pa.uint32(),
        "after": pa.list_(_ID),  # the earlier launches that end before it starts
    }
)

SIDE_TABLES = {
    "requests": REQUESTS,
    "sites": SITES,
    "symbols": SYMBOLS,
    "regions": REGIONS,
    "streams": STREAMS,
    "launches": LAUNCHES,
}

SAMPLES = pa.schema(
    {
        "stream": _ID,
        "request": _ID,
        "addr": pa.uint64(),
        "cpu": pa.uint32(),
        "latency": pa.uint32(),  # cycles
        "level": _TEXT,
        "hitm": pa.bool_(),
        "locked": pa.bool_(),
    }
)

MEASURED = pa.schema(
    {
        "launch": _ID,  # null where the file's launch is not in the trace
        "kernel": _TEXT,
        "counter": _TEXT,  # `time_ns` or a Counter's label; null where tracekit models nothing like it
        "metric": _TEXT,  # the profiler's own name
        "value": pa.float64(),
        "file": _TEXT,
    }
)

# What hardware said about the program. These tables are empty in most traces.
OBSERVATIONS = {"samples": SAMPLES, "measured": MEASURED}
