"""The stored tables of a trace, each column declared once: its type, its default and the version that added it.

A side table's first column is its row number. The columns that a producer may leave out are a `TypedDict`, which is
also what the builder's method for that table takes.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple, TypedDict, get_type_hints

import pyarrow as pa

from tracekit_schemas.events import ROW_COLUMNS
from tracekit_schemas.vocabulary import (
    Agent,
    Code,
    DataType,
    Form,
    Hint,
    LaunchKind,
    Memory,
    Op,
    Order,
    Rmw,
    Role,
    Scope,
    Space,
    Spin,
)

FOREVER = (1 << 64) - 1


class Column(NamedTuple):
    type: pa.DataType
    default: Any = None  # also its value in a trace from before `since`
    codes: type[Code] | None = None
    since: int = 1  # the format version that added it
    reserved: bool = False  # a replay refuses any value but the default, as no engine models it


_U32, _U64, _STRING = pa.uint32(), pa.uint64(), pa.string()
_ID, _WIDE, _TEXT = Column(_U32), Column(_U64), Column(_STRING)


def _code(codes: type[Code], default: int | None = None, since: int = 1) -> Column:
    return Column(pa.uint8(), default, codes, since)


class RequestDetails(TypedDict, total=False):
    site: Annotated[int, Column(_U32, 0)]
    symbol: Annotated[int, Column(_U32, 0)]
    space: Annotated[Space, _code(Space, Space.GLOBAL)]
    # These two are what took effect. None is the usual one for the op and the kind of trace.
    order: Annotated[Order | None, _code(Order)]
    scope: Annotated[Scope | None, _code(Scope)]
    # These two are what the source code said. None is what took effect.
    asked_order: Annotated[Order | None, _code(Order)]
    asked_scope: Annotated[Scope | None, _code(Scope)]
    hints: Annotated[int, _code(Hint, 0)]
    rmw: Annotated[Rmw, _code(Rmw, Rmw.ADD)]
    dtype: Annotated[DataType, _code(DataType, DataType.INT)]
    form: Annotated[Form, _code(Form, Form.NATIVE)]
    role: Annotated[Role, _code(Role, Role.NONE)]
    ok: Annotated[bool, Column(pa.bool_(), True)]  # false for a CAS that failed
    returns: Annotated[bool, Column(pa.bool_(), True)]  # an atomic's result is used
    agent: Annotated[Agent, _code(Agent, Agent.THREAD, since=2)]
    spin: Annotated[Spin, _code(Spin, Spin.UNKNOWN, since=2)]


class SiteDetails(TypedDict, total=False):
    kernel: Annotated[str | None, _TEXT]
    function: Annotated[str | None, _TEXT]
    file: Annotated[str | None, _TEXT]  # the full path, with `~` for a home folder
    line: Annotated[int | None, Column(_U32)]
    pc: Annotated[int | None, _WIDE]
    # Innermost first, each as `function (file:line)`.
    callers: Annotated[Sequence[str], Column(pa.list_(_STRING), ())]


class SymbolDetails(TypedDict, total=False):
    region: Annotated[str | None, _TEXT]  # the name of the regions that hold it
    offset: Annotated[int | None, _WIDE]  # this and `size` place a field within an element
    size: Annotated[int | None, _WIDE]
    memory: Annotated[Memory, _code(Memory, Memory.CACHED)]
    declared: Annotated[str | None, _TEXT]  # `file:line`


class RegionDetails(TypedDict, total=False):
    stride: Annotated[int, Column(_U64, 0)]  # of an element; the size, if it is no array
    device: Annotated[int, Column(_U32, 0)]  # its home; memory outside any region is on device 0
    born: Annotated[int, Column(_U64, 0)]  # this and `died` are event row numbers
    died: Annotated[int, Column(_U64, FOREVER)]
    # Each process has addresses of its own. With no process, every one has its own copy of the region.
    process: Annotated[int | None, Column(_U32, since=2)]
    # Regions with one number map the same object, each from its offset on, and so can share memory across processes.
    mapping: Annotated[int | None, Column(_U32, since=2, reserved=True)]
    mapping_offset: Annotated[int, Column(_U64, 0, since=2)]


class LaunchDetails(TypedDict, total=False):
    device: Annotated[int, Column(_U32, 0)]
    queue: Annotated[int, Column(_U64, 0)]  # the CUDA or HIP stream
    warp_size: Annotated[int, Column(_U32, 32)]
    shared_bytes: Annotated[int, Column(_U32, 0)]  # per block; this and `registers` (per thread) are 0 if unknown
    registers: Annotated[int, Column(_U32, 0)]
    # The earlier launches that end before it starts. None is the previous one on its device and queue.
    after: Annotated[Sequence[int] | None, Column(pa.list_(_U32))]
    kind: Annotated[LaunchKind, _code(LaunchKind, LaunchKind.KERNEL, since=2)]
    process: Annotated[int, Column(_U32, 0, since=2)]  # the one that launched it, whose addresses it uses
    cluster_blocks: Annotated[int, Column(_U32, 1, since=2)]  # so many in a row are one cluster
    # The launch that it may start during, once each block of that has issued LAUNCH_DEPENDENTS or ended. It is not in
    # `after`, though all that it waits for is, and it ends before this one does.
    overlaps: Annotated[int | None, Column(_U32, since=2)]
    in_graph: Annotated[bool, Column(pa.bool_(), False, since=2)]  # it is a node of a CUDA graph
    # What lies between it and the launches of `after`, and is not in the trace: copies, memsets, waits for a queue.
    commands_ahead: Annotated[int, Column(_U32, 0, since=2)]


def _declared(details: type) -> dict[str, Column]:
    return {name: hint.__metadata__[0] for name, hint in get_type_hints(details, include_extras=True).items()}


COLUMNS: dict[str, dict[str, Column]] = {
    "events": {
        name: Column(pa.from_numpy_dtype(column.dtype), column.default, since=column.since)
        for name, column in ROW_COLUMNS.items()
    },
    # All that does not change from one execution of an instruction to the next. Most policies edit only this table.
    # `size` is bytes per lane.
    "requests": {"request": _ID, "op": _code(Op), "size": Column(_U32), **_declared(RequestDetails)},
    # Site 0 is the unknown one. `name` is `file:line` where known, and several sites may share it: one per instruction,
    # call chain or unrolled copy.
    "sites": {"site": _ID, "name": _TEXT, **_declared(SiteDetails)},
    # Symbol 0 is the unknown one. A name is like `stats.sent`, or `locks[].owner`, where `[]` stands for an index.
    "symbols": {"symbol": _ID, "name": _TEXT, **_declared(SymbolDetails)},
    # One row per allocation. A buffer spread over devices, or the heap blocks of one call site, share a name.
    "regions": {"region": _ID, "name": _TEXT, "base": _WIDE, "size": _WIDE, **_declared(RegionDetails)},
    # `thread` is a CPU thread's number, or lane 0's index in its launch.
    "streams": {"stream": _ID, "launch": _ID, "block": _WIDE, "warp": _ID, "thread": _WIDE, "process": _ID},
    # A CPU trace has one launch, with one block.
    "launches": {"launch": _ID, "kernel": _TEXT, "blocks": _WIDE, "block_threads": _ID, **_declared(LaunchDetails)},
    "samples": {
        "stream": _ID,
        "request": _ID,
        "addr": _WIDE,
        "cpu": Column(_U32),
        "latency": Column(_U32),  # cycles
        "level": _TEXT,
        "hitm": Column(pa.bool_()),
        "locked": Column(pa.bool_()),
    },
    "measured": {
        "launch": _ID,  # null where the file's launch is not in the trace
        "kernel": _TEXT,
        "counter": _TEXT,  # `time_ns` or a Counter's label; null where tracekit models nothing like it
        "metric": _TEXT,  # the profiler's own name
        "value": Column(pa.float64()),
        "file": _TEXT,
    },
}


def _schema(columns: Mapping[str, Column], *, nullable: bool = True) -> pa.Schema:
    return pa.schema([pa.field(name, column.type, nullable) for name, column in columns.items()])


EVENTS = _schema(COLUMNS["events"], nullable=False)
SIDE_TABLES = {
    name: _schema(COLUMNS[name]) for name in ("requests", "sites", "symbols", "regions", "streams", "launches")
}
# What hardware said about the program. These tables are empty in most traces.
OBSERVATIONS = {name: _schema(COLUMNS[name]) for name in ("samples", "measured")}
