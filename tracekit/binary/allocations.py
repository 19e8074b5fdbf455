"""Where a heap block was asked for, and what type it probably has.

A block has no type of its own. The evidence is, in order: a C++ allocator's element, the pointer that the statement
assigns to, the type that it names, and what its function returns. A type counts only if it fits the block's size.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from tracekit.binary.dwarf import FUNCTIONS, VARIABLES, Entry, holder_of, name_of, type_of, unaliased, value_of
from tracekit.binary.lines import Frame
from tracekit.binary.shapes import POINTERS, RECORDS, Field, Shape, shape_of, template_type

_NAMED_TYPES = (*RECORDS, "DW_TAG_typedef", "DW_TAG_base_type")
_TYPE_IN_SOURCE = re.compile(
    r"\b(?:new\s*(?:\([^)]*\))?|sizeof\s*\()\s*(?:(?:struct|const|unsigned)\s+)*(?:\w+::)*(\w+)"
)
_TARGET = re.compile(r"posix_memalign\s*\([^,]*?&([^,]*)|((?:[\w.]|->|\[[^\]]*\])+)\s*=(?!=)")
_ALLOCATORS = re.compile(r"allocate|make_unique")
_ARRAY_COOKIE = 8  # new[] keeps the count there when elements have a destructor


class Call(NamedTuple):
    """One function of a call chain."""

    frame: Frame
    scopes: Sequence[Entry]  # the function and its blocks round the call, outermost first; empty if unknown


class Allocation(NamedTuple):
    place: str | None
    shapes: Sequence[Shape]  # the likeliest first

    def variable(self, size: int) -> Field:
        """A block of that size."""
        name = f"heap({self.place})" if self.place else "heap"
        for shape in self.shapes:
            if size == shape.size or (shape.is_open and size > shape.size):
                return Field(name, 0, shape, self.place)
            for lead in (0, _ARRAY_COOKIE):
                if size > shape.size and (size - lead) % shape.size == 0:
                    return Field(name, lead, Shape(0, element=shape), self.place)
        return Field(name, 0, Shape(0), self.place)


def calls_in(frames: Sequence[Frame], scopes: Sequence[Entry]) -> list[Call]:
    """Pair the frames at one address with its scopes, innermost first."""
    starts = [index for index, scope in enumerate(scopes) if scope.tag in FUNCTIONS]
    groups = [scopes[start:end] for start, end in zip(starts, [*starts[1:], len(scopes)], strict=False)][::-1]
    return [Call(frame, groups[depth] if len(groups) == len(frames) else ()) for depth, frame in enumerate(frames)]


def allocation_in(calls: Iterator[Call]) -> Allocation:
    """The site is the innermost of the user's functions that is not itself a wrapper round malloc."""
    kinds: list[Entry | None] = []
    place = None
    for frame, scopes in calls:
        if frame.is_users:
            place = frame.place
            if scopes and _returns_raw_memory(scopes[0]):
                continue
            kinds += _evidence(frame, scopes) if scopes else []
            break
        if scopes and _ALLOCATORS.match(name_of(scopes[0])):
            kinds.append(_pointee(type_of(scopes[0])) or _made_type(scopes[0]))
    return Allocation(place, [shape for shape in map(shape_of, kinds) if shape.size > 1])


def _returns_raw_memory(function: Entry) -> bool:
    """A thread's start routine returns `void *` too, but takes one."""
    parameters = [type_of(child) for child in _original(function).iter_children() if child.tag == VARIABLES[1]]
    result = type_of(function)
    takes_size = any(kind is not None and kind.tag == "DW_TAG_base_type" for kind in parameters)
    return result is not None and result.tag in POINTERS and _pointee(result) is None and takes_size


def _original(function: Entry) -> Entry:
    return holder_of(function, "DW_AT_name") or function


def _made_type(function: Entry) -> Entry | None:
    kind = template_type(_original(function)) or template_type(function)
    return type_of(kind) if kind is not None and kind.tag == "DW_TAG_array_type" else kind


def _evidence(frame: Frame, scopes: Sequence[Entry]) -> list[Entry | None]:
    local = [child for scope in reversed(scopes) for child in scope.iter_children()]
    visible = _by_name(scopes[0].cu) | {name_of(entry): entry for entry in reversed(local)}
    statement = _statement(frame)
    declared_here = [
        entry for entry in local if entry.tag == VARIABLES[0] and value_of(entry, "DW_AT_decl_line") == frame.line
    ]
    types = _by_name(scopes[0].cu, types=True) | {name_of(entry): entry for entry in local if entry.tag in _NAMED_TYPES}
    return [
        *(_pointee(_type_of_path("".join(target), visible)) for target in reversed(_TARGET.findall(statement))),
        *(_pointee(type_of(entry)) for entry in declared_here),
        *(unaliased(types[name]) for name in _TYPE_IN_SOURCE.findall(statement) if name in types),
        _pointee(type_of(scopes[0])),
    ]


def _type_of_path(path: str, visible: dict[str, Entry]) -> Entry | None:
    """Of an expression such as `table->rows[n].cells`."""
    kind = None
    for step in re.findall(r"\w+|\[", re.sub(r"\[[^\]]*\]", "[", path)):
        if step == "[":
            kind = type_of(kind)
        elif kind is None and step in visible:
            kind = type_of(visible[step])
        else:
            kind = _member_type(kind or type_of(visible.get("this")), step)
    return kind


def _member_type(kind: Entry | None, name: str) -> Entry | None:
    record = _pointee(kind) or kind
    members = record.iter_children() if record is not None and record.tag in RECORDS else ()
    return next((type_of(member) for member in members if name_of(member) == name), None)


def _pointee(kind: Entry | None) -> Entry | None:
    return type_of(kind) if kind is not None and kind.tag in POINTERS else None


@lru_cache(maxsize=4)
def _by_name(unit: Entry, *, types: bool = False) -> dict[str, Entry]:
    """A file's variables or its types, those in the user's namespaces included."""
    found, scopes = {}, [unit.get_top_DIE()]
    while scopes:
        for entry in scopes.pop().iter_children():
            if entry.tag == "DW_TAG_namespace" and not name_of(entry).startswith(("std", "__")):
                scopes.append(entry)
            elif entry.tag in (_NAMED_TYPES if types else VARIABLES):
                found[name_of(entry)] = entry
    return found


def _statement(frame: Frame) -> str:
    lines, number = _source(frame.file or ""), frame.line or 0
    continued = 1 < number <= len(lines) and lines[number - 2].rstrip().endswith(("=", "(", ","))
    return " ".join(lines[number - 1 - continued : number])


def _source(file: str) -> list[str]:
    path = Path(file)
    return path.read_text(encoding="utf-8", errors="replace").split("\n") if path.is_file() else []
