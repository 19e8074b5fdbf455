"""The vocabularies as plain integers, which compiled code can mix with any other."""

from tracekit_schemas.vocabulary import Cause, Counter

CAUSES = 16  # a cost's slot is request * CAUSES + cause
ISSUE = int(Cause.ISSUE)
L1 = int(Cause.L1)
L2 = int(Cause.L2)
MALL = int(Cause.L3)
DRAM = int(Cause.DRAM)
LINK = int(Cause.LINK)
FALSE_SHARING = int(Cause.FALSE_SHARING)
TRUE_SHARING = int(Cause.TRUE_SHARING)
ATOMIC = int(Cause.ATOMIC)
CAS_RETRY = int(Cause.CAS_RETRY)
FENCE = int(Cause.FENCE)
WRITEBACK = int(Cause.WRITEBACK)
INVALIDATE = int(Cause.INVALIDATE)
WAIT = int(Cause.WAIT)

L1_MISSES = int(Counter.L1_MISSES)
L2_MISSES = int(Counter.L2_MISSES)
MALL_MISSES = int(Counter.L3_MISSES)
L2_DIRTY_EVICTIONS = int(Counter.L2_DIRTY_EVICTIONS)
MALL_DIRTY_EVICTIONS = int(Counter.L3_DIRTY_EVICTIONS)
L1_LOAD_REQUESTS = int(Counter.L1_LOAD_REQUESTS)
L1_LOAD_LINES = int(Counter.L1_LOAD_LINES)
L1_LOAD_SECTORS = int(Counter.L1_LOAD_SECTORS)
L1_LOAD_HIT_SECTORS = int(Counter.L1_LOAD_HIT_SECTORS)
L1_STORE_SECTORS = int(Counter.L1_STORE_SECTORS)
L2_READ_SECTORS = int(Counter.L2_READ_SECTORS)
L2_WRITE_SECTORS = int(Counter.L2_WRITE_SECTORS)
L2_ATOMIC_SECTORS = int(Counter.L2_ATOMIC_SECTORS)
DRAM_READ_BYTES = int(Counter.DRAM_READ_BYTES)
DRAM_WRITE_BYTES = int(Counter.DRAM_WRITE_BYTES)
LINK_BYTES = int(Counter.LINK_BYTES)
L1_INVALIDATES = int(Counter.L1_INVALIDATES)
L2_WRITEBACKS = int(Counter.L2_WRITEBACKS)
L2_INVALIDATES = int(Counter.L2_INVALIDATES)
CAS_INSTRUCTIONS = int(Counter.CAS_INSTRUCTIONS)
CAS_ATTEMPTS = int(Counter.CAS_ATTEMPTS)
CAS_RETRIES = int(Counter.CAS_RETRIES)
CAS_LOADS = int(Counter.CAS_LOADS)
FALSE_SHARING_HITS = int(Counter.FALSE_SHARING_HITS)
TRUE_SHARING_HITS = int(Counter.TRUE_SHARING_HITS)

# Further columns beside the counters.
COLUMNS = len(Counter) + 6
L1_LINES_DROPPED, L2_LINES_DROPPED, LINES_WRITTEN_BACK, L1_REFETCHES, L2_REFETCHES, OBSERVED_ATTEMPTS = range(
    len(Counter), COLUMNS
)

NOBODY = -1
