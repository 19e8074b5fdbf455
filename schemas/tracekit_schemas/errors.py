"""The one exception that users see."""

from collections.abc import Iterable
from difflib import get_close_matches


class TracekitError(Exception):
    """Bad input or usage. The message names the cause and, where there is one, the remedy."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or else the first few."""
    names = list(dict.fromkeys(known))
    if close := get_close_matches(name, names, n=1, cutoff=0.5):
        return f"Did you mean '{close[0]}'?"
    if not names:
        return "There are none."
    return f"Known: {', '.join(names[:12])}{', ...' if len(names) > 12 else '.'}"


def unknown_name(what: str, name: str, known: Iterable[str]) -> TracekitError:
    return TracekitError(f"unknown {what} '{name}'. {nearest(name, known)}")
