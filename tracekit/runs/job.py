"""What one replay is asked to do. It is plain data, so that it can be sent to a worker."""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path

import tracekit_replay
from tracekit.runs.run import BASELINE
from tracekit_replay.machine import Machine


@dataclass(frozen=True)
class Job:
    trace: Path
    trace_id: str
    policy: str
    machine: Machine
    schedule: str
    check: bool

    @property
    def baseline(self) -> "Job":
        return replace(self, policy=BASELINE)

    @property
    def key(self) -> str:
        """Changes with all that the timing depends on."""
        return digest(self.trace_id, self.policy, asdict(self.machine), self.schedule, engine_version())


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


@cache
def engine_version() -> str:
    folders = (Path(tracekit_replay.__file__).parent, Path(__file__).parent)
    files = [path for folder in folders for path in sorted(folder.rglob("*")) if path.suffix in (".py", ".toml")]
    return digest([path.read_text(encoding="utf-8") for path in files if path.parent.name != "machines"])
