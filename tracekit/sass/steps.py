"""A hash table of decoded instructions, which compiled code reads and Python fills as they turn up."""

from typing import Any

import numpy as np

from tracekit_replay.jit import compiled, inlined
from tracekit_schemas.events import Array

_SCATTER = 0x2545F4914F6CDD1D


class Steps:
    """Records with a field `key`, which is never 0."""

    def __init__(self, dtype: np.dtype[np.void]) -> None:
        self.table = np.zeros(1 << 10, dtype)
        self._used = 0

    def add(self, key: int, *fields: Any) -> None:
        self._used += 1
        if 2 * self._used > len(self.table):
            known, self.table = self.table[self.table["key"] != 0], np.zeros(4 * len(self.table), self.table.dtype)
            for one in known:
                self.table[_slot(self.table, int(one["key"]))] = one
        self.table[_slot(self.table, key)] = (key, *fields)


@inlined
def find_step(table: Array, key: int) -> int:
    """The slot that has this key, or else the empty one where it belongs."""
    slot = (key * _SCATTER >> 32) & (len(table) - 1)
    while table[slot].key != 0 and table[slot].key != key:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@compiled
def _slot(table: Array, key: int) -> int:
    return find_step(table, key)
