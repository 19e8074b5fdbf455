"""What one replay is asked to do. It is plain data, so that it can be sent to a worker."""

import zlib
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import tracekit_replay
import tracekit_schemas
from tracekit import store
from tracekit.store.digests import digest
from tracekit_replay.machines.lowering.rules import target_of
from tracekit_replay.machines.machine import Machine
from tracekit_replay.policies.registry import policy_digest
from tracekit_schemas import BASELINE


@dataclass(frozen=True)
class Job:
    trace: Path
    trace_id: str
    policy: str
    machine: Machine
    schedule: str
    check: bool
    reuse: bool = True  # of launches that repeat

    @property
    def baseline(self) -> "Job":
        return replace(self, policy=BASELINE)

    @cached_property
    def key(self) -> str:
        """Changes with all that the timing depends on."""
        return digest(self.trace_id, self.policy, asdict(self.machine), self.schedule, self.reuse, self.code)

    @property
    def code(self) -> str:
        """Changes with tracekit, and with the user's own policies and lowerings that the job uses."""
        return digest(engine_version(), policy_digest(self.policy), target_of(self.machine).digest)


@cache
def engine_version() -> str:
    packages = (tracekit_replay, tracekit_schemas, store)
    folders = [*(Path(str(package.__file__)).parent for package in packages), Path(__file__).parent]
    files = [path for folder in folders for kind in ("py", "toml") for path in sorted(folder.rglob(f"*.{kind}"))]
    return digest([zlib.crc32(path.read_bytes()) for path in files if path.parent.name != "built_in"])
