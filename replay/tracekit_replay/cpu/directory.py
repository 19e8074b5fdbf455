"""Which cores may hold each line. Evictions are silent, so it only says whose caches to look in."""

from typing import Any

import numpy as np

from tracekit_replay.bits import lowest_bit
from tracekit_replay.cpu.cache import locate
from tracekit_replay.cpu.state import signed
from tracekit_replay.jit import compiled, inlined, step
from tracekit_schemas.events import Array

_MIX = 0x2545F4914F6CDD1D


@inlined
def home_of(control: Any, lines: Array, line: int) -> Any:
    home = lines[_slot(lines, line)]
    if home.key == 0:
        home.key, home.owner = line + 1, -1
        control.lines += 1
    return home


@inlined
def bit_of(core: int) -> Any:
    return np.uint64(1) << np.uint64(core & 63)


@inlined
def next_holder(control: Any, holders: Any, after: int) -> int:
    """The first core past `after` that may be a holder, or -1."""
    core = after + 1
    while holders and core < control.used_cores:
        rest = holders >> np.uint64(core & 63)
        if rest:
            core += lowest_bit(rest)
            return core if core < control.used_cores else -1
        core = (core | 63) + 1
    return -1


@inlined
def contest_of(control: Any, contests: Array, home: Any) -> Any:
    if home.contest == 0:
        control.contests += 1
        home.contest = control.contests
    return contests[home.contest]


@inlined
def find_copy(copies: Array, contest: Any, core: int) -> int:
    index = signed(contest.copies)
    while index and copies[index].core != core:
        index = copies[index].next
    return int(index)


@step
def copy_of(control: Any, copies: Array, contest: Any, core: int) -> int:
    index = find_copy(copies, contest, core)
    if index == 0:
        control.copies += 1
        control.fuel -= 1
        index = control.copies
        copies[index].core, copies[index].next = core, contest.copies
        contest.copies = index
    return index


@compiled
def forget_uncached(controls: Array, lines: Array, caches: Array, tags: Array) -> None:
    """Empty the entries of lines that no cache holds, so that the table follows the caches' size. Move it next."""
    control = controls[0]
    for home in lines:
        if home.key and not home.contest and not _is_cached(control, caches, tags, home):
            home.key = 0
            control.lines -= 1


@compiled
def move_lines(old: Array, new: Array) -> None:
    for home in old:
        if home.key:
            new[_slot(new, home.key - 1)] = home


@inlined
def _is_cached(control: Any, caches: Array, tags: Array, home: Any) -> bool:
    core = next_holder(control, home.holders, -1)
    while core >= 0:
        for cache in range(3 * core + 2, 3 * core - 1, -1):
            if locate(tags, caches[cache], home.key - 1) >= 0:
                return True
        core = next_holder(control, home.holders, core)
    return False


@inlined
def first_slot(lines: Array, line: int) -> int:
    # Four neighbouring lines stay neighbours, which spares the host's own caches.
    return ((((line >> 2) * _MIX) >> 30 << 2) + (line & 3)) & (len(lines) - 1)


@inlined
def _slot(lines: Array, line: int) -> int:
    slot = first_slot(lines, line)
    while lines[slot].key and lines[slot].key != line + 1:
        slot = (slot + 1) & (len(lines) - 1)
    return slot
