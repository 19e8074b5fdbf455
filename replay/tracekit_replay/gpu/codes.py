"""The vocabularies as NumPy integers. Numba would compile a function again for each plain constant passed to it."""

import numpy as np

from tracekit_schemas.vocabulary import Cause, Counter

CAUSES = 16  # a cost's slot is request * CAUSES + cause
ISSUE = np.int64(Cause.ISSUE)
L1 = np.int64(Cause.L1)
L2 = np.int64(Cause.L2)
MALL = np.int64(Cause.L3)
DRAM = np.int64(Cause.DRAM)
LINK = np.int64(Cause.LINK)
FALSE_SHARING = np.int64(Cause.FALSE_SHARING)
TRUE_SHARING = np.int64(Cause.TRUE_SHARING)
ATOMIC = np.int64(Cause.ATOMIC)
CAS_RETRY = np.int64(Cause.CAS_RETRY)
FENCE = np.int64(Cause.FENCE)
WRITEBACK = np.int64(Cause.WRITEBACK)
INVALIDATE = np.int64(Cause.INVALIDATE)
WAIT = np.int64(Cause.WAIT)

L1_MISSES = np.int64(Counter.L1_MISSES)
L2_MISSES = np.int64(Counter.L2_MISSES)
MALL_MISSES = np.int64(Counter.L3_MISSES)
L2_DIRTY_EVICTIONS = np.int64(Counter.L2_DIRTY_EVICTIONS)
MALL_DIRTY_EVICTIONS = np.int64(Counter.L3_DIRTY_EVICTIONS)
L1_LOAD_REQUESTS = np.int64(Counter.L1_LOAD_REQUESTS)
L1_LOAD_LINES = np.int64(Counter.L1_LOAD_LINES)
L1_LOAD_SECTORS = np.int64(Counter.L1_LOAD_SECTORS)
L1_LOAD_HIT_SECTORS = np.int64(Counter.L1_LOAD_HIT_SECTORS)
L1_STORE_SECTORS = np.int64(Counter.L1_STORE_SECTORS)
L2_READ_SECTORS = np.int64(Counter.L2_READ_SECTORS)
L2_WRITE_SECTORS = np.int64(Counter.L2_WRITE_SECTORS)
L2_ATOMIC_SECTORS = np.int64(Counter.L2_ATOMIC_SECTORS)
DRAM_READ_BYTES = np.int64(Counter.DRAM_READ_BYTES)
DRAM_WRITE_BYTES = np.int64(Counter.DRAM_WRITE_BYTES)
LINK_BYTES = np.int64(Counter.LINK_BYTES)
L1_INVALIDATES = np.int64(Counter.L1_INVALIDATES)
L2_WRITEBACKS = np.int64(Counter.L2_WRITEBACKS)
L2_INVALIDATES = np.int64(Counter.L2_INVALIDATES)
CAS_INSTRUCTIONS = np.int64(Counter.CAS_INSTRUCTIONS)
CAS_ATTEMPTS = np.int64(Counter.CAS_ATTEMPTS)
CAS_RETRIES = np.int64(Counter.CAS_RETRIES)
CAS_LOADS = np.int64(Counter.CAS_LOADS)
FALSE_SHARING_HITS = np.int64(Counter.FALSE_SHARING_HITS)
TRUE_SHARING_HITS = np.int64(Counter.TRUE_SHARING_HITS)

# Further columns beside the counters.
L1_LINES_DROPPED, L2_LINES_DROPPED, LINES_WRITTEN_BACK, L1_REFETCHES, L2_REFETCHES, OBSERVED_ATTEMPTS = (
    np.int64(len(Counter) + column) for column in range(6)
)
COLUMNS = len(Counter) + 6

ZERO, ONE, NOBODY = np.int64(0), np.int64(1), np.int64(-1)
