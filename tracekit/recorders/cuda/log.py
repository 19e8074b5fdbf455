"""What capture.jsonl says happened on the host."""

from collections import Counter
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from tracekit.recorders.cuda.dump import FORMAT, VERSION, read_log
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.limits import MAX_DEVICES

Entry = TypeVar("Entry")


@dataclass(frozen=True)
class Start:
    command: str
    gpu: str
    sm_version: int
    max_events: int


@dataclass(frozen=True)
class Allocation:
    process: int
    address: int
    size: int
    kind: str
    device: int


@dataclass(frozen=True)
class Function:
    name: str
    module: int
    pc: int
    size: int


@dataclass(frozen=True)
class Launch:
    kernel: str
    module: int
    blocks: int
    threads: int
    registers: int
    device: int
    queue: int
    changes: int  # how many allocations and frees came before it

    @property
    def block_warps(self) -> int:
        return -(-self.threads // 32)


@dataclass
class Log:
    start: Start
    launches: list[Launch] = field(default_factory=list)
    functions: list[Function] = field(default_factory=list)
    changes: list[tuple[bool, Allocation]] = field(default_factory=list)  # true for an allocation, false for a free
    kernels: list[str] = field(default_factory=list)  # all that were launched, recorded or not
    failures: list[str] = field(default_factory=list)
    totals: Counter[str] = field(default_factory=Counter)  # by event: its figure, or how often it came
    process: int = 0  # the one that was recorded
    status: int | None = None  # None if the capture itself was killed


def parse_log(path: Path) -> Log:
    log = None
    for line, entry in read_log(path):
        try:
            if log:
                _note(log, entry)
            elif (entry["format"], entry["version"]) == (FORMAT, VERSION):
                log = Log(_typed(Start, entry))
            else:
                why = f"the dump has version {entry['version']}, and this tracekit reads version {VERSION}"
                raise TracekitError(f"{path}:{line}: {why}: upgrade tracekit")
        except (KeyError, TypeError, ValueError):
            raise TracekitError(f"{path}:{line}: this line is damaged") from None
    if not log:
        raise TracekitError(f"{path} is empty")
    return log


def _note(log: Log, entry: dict[str, Any]) -> None:
    match entry["event"]:
        case "launch":
            log.launches.append(launch := _typed(Launch, {**entry, "changes": len(log.changes)}))
            if not (0 < launch.threads <= 1024 and launch.blocks and launch.registers <= 256):
                raise ValueError
        case "function":
            log.functions.append(_typed(Function, entry))
        case "allocate" | "free":
            log.changes.append((entry["event"] == "allocate", _typed(Allocation, entry)))
            if entry["device"] >= MAX_DEVICES:
                raise ValueError
        case "kernel":
            log.kernels.append(str(entry["name"]))
        case "failure":
            log.failures.append(str(entry["message"]))
        case "end":
            log.status = int(entry["status"])
        case "process":
            log.process = int(entry["process"])
        case event:
            log.totals[event] += int(entry.get("events", entry.get("seconds", 1)))


def _typed(kind: type[Entry], entry: dict[str, Any]) -> Entry:
    values = {one.name: entry[one.name] for one in fields(kind)}  # type: ignore[arg-type]
    for one in fields(kind):  # type: ignore[arg-type]
        if type(value := values[one.name]) is not one.type or (one.type is int and not 0 <= value < 1 << 63):
            raise ValueError
    return kind(**values)
