"""The change to the source that a policy stands for."""

import tomllib
from pathlib import Path

from tracekit_replay.machine import Machine
from tracekit_replay.policies.parse import Term, parse_policy

_EDITS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def source_edits(policy: str, machine: Machine) -> dict[str, str]:
    """In each language that is written for this machine."""
    vendor = "CUDA" if machine.text("lowering") == "nvidia" else "HIP"
    terms = parse_policy(policy).terms
    return {
        language: "; ".join(_edit(term, language, machine) for term in terms)
        for language in (["C++"] if machine.kind == "cpu" else [vendor, "Triton"])
    }


def _edit(term: Term, language: str, machine: Machine) -> str:
    edits = _EDITS["policies"].get(f"{term.name}={term.value}") or _EDITS["policies"][term.name]
    first, _, second = (term.value or "").partition(":")
    scope = first if term.name == "scope" else second or "device"
    text: str = edits.get(language) or edits["any"]
    return text.format(
        value=term.value or machine.integer("line"),
        order=first,
        ORDER=first.upper(),
        scope=_EDITS["scopes"].get(language, {}).get(scope),
    )
