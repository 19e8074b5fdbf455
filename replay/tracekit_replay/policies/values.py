"""The values that policies take. Each reader returns the usual spelling, or raises ValueError with what is allowed."""

import re
from collections.abc import Callable

from tracekit_schemas.errors import nearest
from tracekit_schemas.vocabulary import Memory, Order, Scope

Reader = Callable[[str], str]

MAX_PAD_BYTES = 1 << 20
ORDERS = [order.label for order in Order if order is not Order.PLAIN]
SCOPES = [scope.label for scope in Scope]
MEMORY_TYPES = [memory.label for memory in Memory]
_VENDOR_WORDS = {"cta": "block", "workgroup": "block", "gpu": "device", "agent": "device", "sys": "system"}


def one_of(words: list[str]) -> Reader:
    def read(text: str) -> str:
        word = text.strip().lower().replace("-", "_")
        word = _VENDOR_WORDS.get(word, word)
        if word not in words:
            raise ValueError(nearest(word, words))
        return word

    return read


def fence_kind(text: str) -> str:
    order, colon, scope = text.partition(":")
    if not colon:
        return one_of([*ORDERS[1:], "store"])(order)
    return f"{one_of(ORDERS[1:])(order)}:{one_of(SCOPES)(scope)}"


def pad_bytes(text: str) -> str:
    if match := re.fullmatch(r"(\d{1,9})\s*(?:b|bytes|(k|kb|kib))?", text.lower()):
        count = int(match[1]) * (1024 if match[2] else 1)
        # Any other size would misalign the data.
        if count in (1, 2, 4) or (0 < count <= MAX_PAD_BYTES and count % 8 == 0):
            return str(count)
    raise ValueError(f"It is a multiple of 8, up to {MAX_PAD_BYTES}.")
