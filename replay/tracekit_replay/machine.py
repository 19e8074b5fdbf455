"""Machine files: geometry and costs, each value with its source."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tracekit_replay.folders import config_folder
from tracekit_schemas.errors import TracekitError, unknown_name

BUILT_IN = Path(__file__).parent / "machines"
SOURCE_KINDS = ("measured", "published", "assumed")
_UNITS = {"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}

Value = bool | int | float | str


@dataclass(frozen=True)
class Machine:
    name: str  # as typed, with its overrides; a file goes by its stem
    kind: str  # `cpu` or `gpu`
    description: str
    calibration: str  # `measured` or `published`
    error: float  # of a predicted speed-up, as a fraction: a smaller gain is no clear change
    validation: str  # a sentence on how far the model was checked against this hardware
    values: Mapping[str, Value]
    sources: Mapping[str, str]
    file: str | None = field(default=None, compare=False)  # if it was given as one

    def is_clear(self, speedup: float) -> bool:
        """Whether one of two times exceeds the other by more than the model's error, whichever way round."""
        return speedup > 1 + self.error or speedup * (1 + self.error) < 1

    def integer(self, key: str) -> int:
        return int(self._value(key))

    def number(self, key: str) -> float:
        return float(self._value(key))

    def text(self, key: str) -> str:
        return str(self._value(key))

    def flag(self, key: str) -> bool:
        return bool(self._value(key))

    def _value(self, key: str) -> Value:
        if key not in self.values:
            raise TracekitError(f"machine {self.name} has no '{key}': add it, or name a machine as its `base`")
        return self.values[key]


def machine_files() -> dict[str, Path]:
    """The built-in machines, and the user's, such as `host`. A name that starts with `_` is only a base."""
    paths = [*sorted(BUILT_IN.glob("*.toml")), *sorted((config_folder() / "machines").glob("*.toml"))]
    return {path.stem: path for path in paths}


def machine_names() -> list[str]:
    return [name for name in machine_files() if not name.startswith("_")]


def load_machine(spec: str) -> Machine:
    """From a name or a TOML file, then any overrides: `zen3,line=128`."""
    name, *overrides = (part.strip() for part in spec.split(","))
    machine = _read(_locate(name, Path()), ())
    values, sources = dict(machine.values), dict(machine.sources)
    for override in overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        if not equals:
            raise TracekitError(f"machine override '{override}' should be NAME=VALUE")
        values[key] = _like(machine.values, key, text, f"machine {name}")
        sources[key] = "assumed: an override"
    file = None if name in machine_files() else str(Path(name).resolve())
    return replace(machine, name=",".join([machine.name, *overrides]), values=values, sources=sources, file=file)


def reloaded(machine: Machine) -> Machine:
    """A stored machine as it is defined today, or as it was if its definition is gone."""
    name, *overrides = machine.name.split(",")
    try:
        return load_machine(",".join([machine.file or name, *overrides]))
    except TracekitError:
        return machine


def _locate(name: str, folder: Path) -> Path:
    if name in (known := machine_files()):
        return known[name]
    if (folder / name).is_file():
        return folder / name
    if name == "host":
        raise TracekitError("this CPU has not been measured yet: run `tracekit calibrate`")
    if name.endswith(".toml"):
        raise TracekitError(f"{folder / name}: no such machine file")
    raise unknown_name("machine", name, machine_names())


def _read(path: Path, seen: tuple[Path, ...]) -> Machine:
    if path.resolve() in seen:
        raise TracekitError(f"{path}: this machine is its own base")
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise TracekitError(f"{path}: {error}") from error
    entries, base = document.pop("values", {}), document.pop("base", None)
    header: dict[str, Any] = {
        "kind": "",
        "description": "",
        "calibration": "published",
        "error": 0.25,
        "validation": "Not checked against hardware.",
    }
    values: dict[str, Value] = {}
    sources: dict[str, str] = {}
    if base is not None:
        inherited = _read(_locate(str(base), path.parent), (*seen, path.resolve()))
        header["kind"], values, sources = inherited.kind, dict(inherited.values), dict(inherited.sources)
        header["error"] = max(header["error"], inherited.error)
    header |= {key: _like(header, key, value, str(path)) for key, value in document.items()}
    if header["kind"] not in ("cpu", "gpu") or not isinstance(entries, dict):
        raise TracekitError(f'{path}: a machine file needs a `base` such as "zen3" or a `kind`, then a [values] table')
    for key, entry in entries.items():
        entry = entry if isinstance(entry, dict) else {"value": entry, "assumed": "no source given"}
        kinds = [kind for kind in SOURCE_KINDS if kind in entry]
        if "value" not in entry or len(kinds) != 1:
            raise TracekitError(f"{path}: '{key}' needs a `value` and one of {', '.join(SOURCE_KINDS)}")
        values[key] = entry["value"] if base is None else _like(values, key, entry["value"], str(path))
        sources[key] = f"{kinds[0]}: {entry[kinds[0]]}"
    return Machine(name=path.stem, values=values, sources=sources, **header)


def _like(known: Mapping[str, Value], key: str, given: Any, where: str) -> Value:
    """`given`, as the type of the value that it replaces."""
    if key not in known:
        raise TracekitError(f"{where}: {unknown_name('value', key, known)}")
    text = str(given).lower()
    try:
        if isinstance(known[key], str):
            return str(given)
        if isinstance(known[key], bool):
            return {"true": True, "false": False}[text]
        unit = _UNITS.get(text[-3:], 1)
        number = float(text if unit == 1 else text[:-3]) * unit
        if 0 <= number < 1 << 62 and (isinstance(known[key], float) or number.is_integer()):
            return number if isinstance(known[key], float) else int(number)
    except (KeyError, ValueError):
        pass
    raise TracekitError(f"{where}: '{given}' does not suit {key}, which is like {str(known[key]).lower()}")
