"""What an instruction's bytes say about its memory accesses. The trace itself marks no atomic and no fence."""

from enum import IntEnum
from typing import NamedTuple

from tracekit_schemas.vocabulary import Hint, Order, Rmw


class Kind(IntEnum):
    PLAIN = 0  # with whatever order and hints it has
    ATOMIC = 1
    CAS = 2
    LOAD_EXCLUSIVE = 3
    STORE_EXCLUSIVE = 4
    FENCE = 5
    STORE_FENCE = 6
    # Straight after x86's cmpxchg or Arm's store-exclusive, these show its outcome.
    BRANCH_IF_FAILED = 7
    BRANCH_IF_SUCCEEDED = 8


class Meaning(NamedTuple):
    kind: Kind = Kind.PLAIN
    order: Order = Order.PLAIN
    rmw: Rmw = Rmw.ADD
    hints: int = 0


_X86_PREFIXES = bytes((0xF0, 0xF2, 0xF3, 0x2E, 0x36, 0x3E, 0x26, 0x64, 0x65, 0x66, 0x67, *range(0x40, 0x50)))
_X86_LOCK, _X86_ESCAPE = 0xF0, 0x0F
_X86_ARITHMETIC = (Rmw.ADD, Rmw.OR, Rmw.OTHER, Rmw.OTHER, Rmw.AND, Rmw.SUB, Rmw.XOR, Rmw.OTHER)
# Opcodes from here on have 0x0F00 added if they follow the escape byte.
_X86_LOCKED = {0xFC0: Rmw.ADD, 0xFC1: Rmw.ADD, 0xFAB: Rmw.OR, 0xFB3: Rmw.AND, 0xFBB: Rmw.XOR}  # xadd, bts, btr, btc
_X86_LOCKED_BY_EXTENSION = {
    **{opcode: dict(enumerate(_X86_ARITHMETIC)) for opcode in (0x80, 0x81, 0x83)},
    **{opcode: {0: Rmw.ADD, 1: Rmw.SUB} for opcode in (0xFE, 0xFF)},
    0xFBA: {5: Rmw.OR, 6: Rmw.AND, 7: Rmw.XOR},
}
_X86_CMPXCHG, _X86_XCHG, _X86_FENCES = (0xFB0, 0xFB1, 0xFC7), (0x86, 0x87), 0xFAE
_X86_STREAMING_STORES = (0xF2B, 0xFC3, 0xFE7, 0xFF7)  # movntps and movntpd, movnti, movntdq, maskmovdqu
_X86_JNE, _X86_JE = (0x75, 0xF85), (0x74, 0xF84)

_ARM_ATOMICS = (Rmw.ADD, Rmw.AND, Rmw.XOR, Rmw.OR, Rmw.MAX, Rmw.MIN, Rmw.MAX, Rmw.MIN, Rmw.EXCHANGE)
_ARM_LDAPR = 12
_ARM_BARRIERS = {1: Order.ACQUIRE, 2: Order.RELEASE, 3: Order.SEQ_CST}  # loads, stores, all


def x86_64(code: bytes) -> Meaning:
    body = code.lstrip(_X86_PREFIXES)
    prefixes = code[: len(code) - len(body)]
    opcode, operands = _x86_opcode(body + bytes(6))
    extension, has_memory = operands >> 3 & 7, operands < 0xC0
    if opcode in _X86_XCHG and has_memory:
        return Meaning(Kind.ATOMIC, Order.SEQ_CST, Rmw.EXCHANGE)
    if _X86_LOCK in prefixes:
        if opcode in _X86_CMPXCHG:
            return Meaning(Kind.CAS, Order.SEQ_CST)
        if opcode < 0x40:
            return Meaning(Kind.ATOMIC, Order.SEQ_CST, _X86_ARITHMETIC[opcode >> 3])
        rmw = _X86_LOCKED.get(opcode, _X86_LOCKED_BY_EXTENSION.get(opcode, {}).get(extension, Rmw.OTHER))
        return Meaning(Kind.ATOMIC, Order.SEQ_CST, rmw)
    if opcode == _X86_FENCES and not has_memory and not prefixes and extension >= 6:
        return Meaning(Kind.FENCE, Order.SEQ_CST) if extension == 6 else Meaning(Kind.STORE_FENCE)
    if opcode in _X86_STREAMING_STORES:
        return Meaning(hints=Hint.STREAMING)
    if opcode in _X86_JNE + _X86_JE:
        return Meaning(Kind.BRANCH_IF_FAILED if opcode in _X86_JNE else Kind.BRANCH_IF_SUCCEEDED)
    return Meaning()


def _x86_opcode(body: bytes) -> tuple[int, int]:
    """The opcode and the byte after it. VEX and EVEX prefixes name an opcode map, of which the first is 0x0F."""
    if body[0] == _X86_ESCAPE:
        return 0xF00 | body[1], body[2]
    if body[0] == 0xC5:
        return 0xF00 | body[2], body[3]
    if body[0] == 0xC4 and body[1] & 0x1F == 1:
        return 0xF00 | body[3], body[4]
    if body[0] == 0x62 and body[1] & 0x07 == 1:
        return 0xF00 | body[4], body[5]
    return body[0], body[1]


def aarch64(code: bytes) -> Meaning:
    word = int.from_bytes(code[:4], "little")
    bit15, bit21, bit22, bit23, bit31 = (bool(word >> place & 1) for place in (15, 21, 22, 23, 31))
    if word & 0x3F000000 == 0x08000000:
        if bit21 and (bit23 or not bit31):  # cas, casp
            return Meaning(Kind.CAS, ordered(acquires=bit22, releases=bit15))
        is_load, is_ordered = bit22, bit23 or bit15
        kind = Kind.PLAIN if bit23 else Kind.LOAD_EXCLUSIVE if is_load else Kind.STORE_EXCLUSIVE
        return Meaning(kind, ordered(acquires=is_ordered and is_load, releases=is_ordered and not is_load))
    if word & 0x3F200C00 == 0x38200000:
        operation = word >> 12 & 15
        if operation < len(_ARM_ATOMICS):
            return Meaning(Kind.ATOMIC, ordered(acquires=bit23, releases=bit22), _ARM_ATOMICS[operation])
        return Meaning(order=Order.ACQUIRE if operation == _ARM_LDAPR else Order.PLAIN)
    if word & 0xFFFFF0DF == 0xD503309F and word >> 8 & 3:  # dmb, dsb
        return Meaning(Kind.FENCE, _ARM_BARRIERS[word >> 8 & 3])
    if word & 0x3B800000 == 0x28000000:  # ldnp, stnp
        return Meaning(hints=Hint.STREAMING)
    if word & 0x7E000000 == 0x34000000:  # cbnz, cbz
        return Meaning(Kind.BRANCH_IF_FAILED if word >> 24 & 1 else Kind.BRANCH_IF_SUCCEEDED)
    return Meaning()


def ordered(*, acquires: bool, releases: bool) -> Order:
    if acquires:
        return Order.ACQ_REL if releases else Order.ACQUIRE
    return Order.RELEASE if releases else Order.RELAXED
