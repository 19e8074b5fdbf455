"""Printing. Names from traces are never read as markup or as control sequences."""

import dataclasses
import json
import re
import shutil
import sys
import textwrap
from collections.abc import Collection, Sequence
from typing import Any

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_GAP = "  "


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(text: str = "", indent: int = 0, *, hang: int = 0, bold: bool = False, wrap: bool = True) -> None:
    """A paragraph of the result. What is meant to be pasted is not wrapped."""
    lines = _wrap(text, _width() if wrap else sys.maxsize, " " * indent, " " * (indent + hang))
    print(_emphasise("\n".join(lines)) if bold else "\n".join(lines))


def note(text: str) -> None:
    """Progress, a warning or an error. It is not wrapped, so that it can be searched for."""
    print(printable(text), file=sys.stderr)


def print_json(result: Any) -> None:
    """JSON has no infinity or NaN, so they become null."""
    finite = json.loads(json.dumps(result, default=_plain), parse_constant=lambda _name: None)
    print(json.dumps(finite, indent=1))


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]], right: Collection[str] = ()) -> None:
    """Nothing is cut. On a terminal the widest columns wrap; in a pipe each row stays on one line."""
    cells = [[printable("" if cell is None else str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    while sys.stdout.isatty() and sum(widths) + len(_GAP) * (len(widths) - 1) > _width() and max(widths) > 14:
        widths[widths.index(max(widths))] -= 1
    for number, row in enumerate(cells):
        wrapped = [textwrap.wrap(cell, max(width, 1)) or [""] for cell, width in zip(row, widths, strict=True)]
        for depth in range(max(map(len, wrapped))):
            parts = (lines[depth] if depth < len(lines) else "" for lines in wrapped)
            line = _GAP.join(
                part.rjust(width) if name in right else part.ljust(width)
                for part, width, name in zip(parts, widths, header, strict=True)
            ).rstrip()
            print(line if number else _emphasise(line))


def _wrap(text: str, width: int, first: str, later: str) -> list[str]:
    wrapper = textwrap.TextWrapper(width, first, later, break_long_words=False, break_on_hyphens=False)
    return [line for paragraph in printable(text).split("\n") for line in wrapper.wrap(paragraph) or [""]]


def _width() -> int:
    return min(shutil.get_terminal_size((80, 24)).columns, 120)


def _emphasise(text: str) -> str:
    return f"\x1b[1m{text}\x1b[0m" if sys.stdout.isatty() else text


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.to_dicts() if hasattr(value, "to_dicts") else str(value)
