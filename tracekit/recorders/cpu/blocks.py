"""Which block of memory an address belongs to at a given moment, when addresses are reused."""

import numpy as np

from tracekit_schemas.events import Array

BLOCK = np.dtype([("base", "u8"), ("size", "u8"), ("layout", "i8"), ("born", "i8"), ("died", "i8")])
ALIVE = np.iinfo(np.int64).max


class Blocks:
    """Blocks of one kind, which do not overlap while they live. Time is an event's position in the recording."""

    def __init__(self) -> None:
        self.known = np.zeros(0, BLOCK)  # those alive when the batch began, by address, then those born in it
        self._old = 0
        self._edges = self._keys = self._owners = np.zeros(0, np.int64)
        self._start = self._span = 0

    def begin_batch(self, start: int, count: int, born: Array, freed: Array, freed_at: Array) -> None:
        """The batch has `count` events from position `start`. It makes the blocks `born` and ends those at `freed`."""
        if len(self.known) > self._old or (self.known["died"] != ALIVE).any():
            self._keep_the_living()
        self._old, self._start, self._span = len(self.known), start, count
        self.known = np.concatenate([self.known, born]) if len(born) else self.known
        self._index(born)
        ending = self.find(freed, freed_at)
        whole = ending >= 0
        whole[whole] = self.known["base"][ending[whole]] == freed[whole]
        self.known["died"][ending[whole][::-1]] = freed_at[whole][::-1]

    def find(self, addr: Array, position: Array) -> Array:
        """An index into `known`, or -1."""
        if not len(self.known):
            return np.full(len(addr), -1)
        block = np.searchsorted(self.known["base"][: self._old], addr, "right") - 1
        if len(self._keys):
            cell = np.searchsorted(self._edges, addr, "right") - 1
            latest = np.searchsorted(self._keys, cell * self._span + (position - self._start), "right") - 1
            block = np.where((latest >= 0) & (self._keys[latest] // self._span == cell), self._owners[latest], block)
        inside = addr - self.known["base"][block] < self.known["size"][block]
        return np.where(inside & (position <= self.known["died"][block]), block, -1)

    def _index(self, born: Array) -> None:
        """Cut memory at the new blocks' edges, and list each cell's owners in order of birth."""
        self._edges = np.unique(np.concatenate([born["base"], born["base"] + born["size"]]))
        first = np.searchsorted(self._edges, born["base"])
        cells = np.searchsorted(self._edges, born["base"] + born["size"]) - first
        owner = np.repeat(np.arange(len(born)), cells)
        cell = first[owner] + np.arange(len(owner)) - np.repeat(np.cumsum(cells) - cells, cells)
        keys = cell * self._span + (born["born"][owner] - self._start)
        order = np.argsort(keys)
        self._keys, self._owners = keys[order], owner[order] + self._old

    def _keep_the_living(self) -> None:
        alive = self.known[self.known["died"] == ALIVE]
        alive = alive[np.argsort(alive["base"], kind="stable")]
        # A block whose end went unseen gives way to a newer one at its address.
        self.known = alive[np.append(alive["base"][:-1] != alive["base"][1:], True)[: len(alive)]]
