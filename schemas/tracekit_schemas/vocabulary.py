"""The codes that stored traces hold. Values are part of the format: add members, never renumber them."""

from enum import IntEnum, StrEnum


class Code(IntEnum):
    @property
    def label(self) -> str:
        return self.name.lower()


class Op(Code):
    """What a row does. `value` and `addr` are the event's columns."""

    LOAD = 0
    STORE = 1
    ATOMIC = 2  # a read-modify-write that succeeds; for a folded CAS loop, `value` is the attempts observed (0: none)
    CAS = 3  # one compare-and-swap, with its outcome in `ok`
    PREFETCH = 4  # into L2 on a GPU; `size` may be a range
    FENCE = 5
    STORE_FENCE = 6  # x86's sfence
    BARRIER = 7  # `value` 0: all of the block that has not ended; otherwise `value` arrivals with the same `addr`
    WARP_BARRIER = 8  # among the lanes of the mask
    DRAIN = 9  # the stream waits for its own outstanding accesses
    WAIT = 10  # a folded spin: each lane reads the `value`-th strong write that starts at its address, from 1
    SPAWN = 11  # stream `value` starts here
    JOIN = 12  # stream `value` has ended
    FLUSH = 13  # x86's clflush
    ALLOCATE = 14  # `value` bytes at `addr` begin a new life, so earlier accesses to them cannot race with later ones
    WORK = 15  # only carries `work`


ACCESSES = (Op.LOAD, Op.STORE, Op.ATOMIC, Op.CAS)
ADDRESSED = (*ACCESSES, Op.PREFETCH, Op.WAIT, Op.FLUSH)


class Order(Code):
    """An access is strong unless it is plain."""

    PLAIN = 0
    RELAXED = 1
    ACQUIRE = 2
    RELEASE = 3
    ACQ_REL = 4
    SEQ_CST = 5


class Scope(Code):
    BLOCK = 0
    DEVICE = 1
    SYSTEM = 2


class Space(Code):
    GLOBAL = 0
    SHARED = 1  # addresses mean something only within a block
    LOCAL = 2  # addresses mean something only within a lane


class Hint(Code):
    """Bits of a request's `hints`."""

    STREAMING = 1
    BYPASS_L1 = 2
    BYPASS = 4


class Rmw(Code):
    ADD = 0
    SUB = 1
    EXCHANGE = 2
    AND = 3
    OR = 4
    XOR = 5
    MIN = 6
    MAX = 7
    INC = 8
    DEC = 9
    OTHER = 10  # no machine has one instruction for it
    UNKNOWN = 11  # the source shows a read-modify-write and not which


class DataType(Code):
    INT = 0
    FLOAT = 1


class Form(Code):
    """How the source wrote an atomic. A machine may still lower a native one to a loop."""

    NATIVE = 0
    LOOP = 1  # loads once, then reuses what the failed CAS returned
    RELOADING_LOOP = 2  # loads on every attempt
    HARDWARE = 3  # native, and asks for the hardware's float add where a compiler would rather loop (unsafeAtomicAdd)


class Role(Code):
    """The access that takes or frees the lock at its address. Ordering comes from its order and scope alone."""

    NONE = 0
    LOCK = 1
    UNLOCK = 2
    LOCK_SHARED = 3
    UNLOCK_SHARED = 4


class Memory(Code):
    CACHED = 0
    FINE = 1
    UNCACHED = 2


class Flag(Code):
    """Bits of an event's `flags`."""

    CONTINUES = 1  # more lanes of the instruction in the row before
    AWAITS_LOADS = 2  # uses a loaded value, so it issues once the stream's earlier loads have returned


class Blind(StrEnum):
    """What a source could not see. Results that depend on it say so."""

    THREADS = "threads"  # which thread made an access
    SYNCHRONISATION = "synchronisation"  # atomics, fences, barriers or locks, wholly or in part
    ORDERS = "orders"  # the order and scope that the source asked of an access
    INTERLEAVING = "interleaving"  # row order between streams is not the order of execution
    CAS_OUTCOMES = "cas_outcomes"
    INSTRUCTIONS = "instructions"  # `work` is not counted
    DEPENDENCIES = "dependencies"  # Flag.AWAITS_LOADS is not set
    SITES = "sites"
    SYMBOLS = "symbols"
    SIZES = "sizes"
    SAMPLED = "sampled"
    DROPPED = "dropped"  # a cap, a filter, a crash or a missing file left events out
    LIBRARIES = "libraries"  # accesses within code that the program calls


class Severity(StrEnum):
    """Of something that a producer skipped."""

    INFO = "info"
    NOTICE = "notice"
    DATA_LOSS = "data loss"


class Cause(Code):
    """What a delay is charged to."""

    ISSUE = 0  # instructions, memory ones included
    L1 = 1
    L2 = 2
    L3 = 3  # or a GPU's memory-side cache
    DRAM = 4
    LINK = 5
    FALSE_SHARING = 6
    TRUE_SHARING = 7
    ATOMIC = 8
    CAS_RETRY = 9
    FENCE = 10
    WRITEBACK = 11
    INVALIDATE = 12  # the operation itself, and the misses that it caused
    WAIT = 13  # at a barrier, a flag, a lock or a join
    LAUNCH = 14


class Counter(Code):
    L1_MISSES = 0
    L2_MISSES = 1
    L3_MISSES = 2
    L1_DIRTY_EVICTIONS = 3
    L2_DIRTY_EVICTIONS = 4
    L3_DIRTY_EVICTIONS = 5
    L1_LOAD_REQUESTS = 6  # warp instructions
    L1_LOAD_LINES = 7  # distinct lines per warp instruction
    L1_LOAD_SECTORS = 8
    L1_LOAD_HIT_SECTORS = 9
    L1_STORE_SECTORS = 10
    L2_READ_SECTORS = 11
    L2_WRITE_SECTORS = 12
    L2_ATOMIC_SECTORS = 13
    DRAM_READ_BYTES = 14
    DRAM_WRITE_BYTES = 15
    LINK_BYTES = 16
    L1_INVALIDATES = 17  # this and the next two count operations, not lines
    L2_WRITEBACKS = 18
    L2_INVALIDATES = 19
    CAS_INSTRUCTIONS = 20
    CAS_ATTEMPTS = 21
    CAS_RETRIES = 22
    CAS_LOADS = 23  # lane loads that unfolding a CAS loop made
    FALSE_SHARING_HITS = 24
    TRUE_SHARING_HITS = 25
