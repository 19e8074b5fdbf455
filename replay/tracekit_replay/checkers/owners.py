"""For the first pass: which thread of a block uses each word of shared memory between two barriers.

With all blocks laid over each other, every line that is written is written again, and two warps that have different
words of it look as if they met. Padded tiles and trees of sums are like that, and would all need the second pass.

Pages are hashed into one table with no tags. That only lays more uses over each other, so it hides no clash.
"""

import numpy as np

from tracekit_replay.compiled.decorators import internal
from tracekit_replay.compiled.hashing import evenly
from tracekit_replay.compiled.integers import signed
from tracekit_schemas.events import Array

_PAGES, _PAGE_WORD_BITS = 1 << 13, 8
_PAGE_WORDS = 1 << _PAGE_WORD_BITS
_SEVERAL = -1


def new_owners() -> Array:
    """By word: twice its thread's number from 1, or twice _SEVERAL, and 1 more if it is written."""
    return np.zeros(_PAGES * _PAGE_WORDS, np.int32)


@internal
def note_owners(
    owners: Array, space: int, at: int, length: int, start: int, size: int, thread: int, lanes: int, writes: bool
) -> bool:
    """Whether several threads use a word that is written, among the bytes from `at`, which are on one line.

    Those are a part of an access by so many `lanes` from `thread` on, which have `size` bytes each from `start`.
    """
    page = evenly((at >> (_PAGE_WORD_BITS + 2)) + (space << 40), _PAGES) * _PAGE_WORDS
    clashes = False
    for word in range(at >> 2, ((at + length - 1) >> 2) + 1):
        user, place = thread + 1, page + (word & (_PAGE_WORDS - 1))
        if lanes > 1:
            user = _SEVERAL if (start | size) & 3 else user + (4 * word - start) // size
        known = signed(owners[place])
        if known and known >> 1 != user:
            user = _SEVERAL
        owners[place] = 2 * user | (known & 1) | writes
        clashes |= owners[place] == 2 * _SEVERAL + 1
    return clashes
