/* Plain accesses, block copies, and the instructions that intrinsics.h reports. */
#include <string.h>

#include "runtime.h"

enum { LINE = 64 };

static inline void log_access(uint64_t pc, struct what what, const void *addr) {
    struct thread *thread = enter();
    if (!thread) return;
    /* Within a possible spin, it matters whether a load fetches the pointer to the flag. */
    bool peek = thread->loop.period && what.op == OP_LOAD && what.size == sizeof(uint64_t);
    uint64_t value = 0;
    if (peek) memcpy(&value, addr, sizeof value);
    if (what.op == OP_STORE && thread->streams_next == (uint64_t)addr) what.mark = MARK_STREAMING;
    thread->copied_bytes = thread->streams_next = 0;
    emit(thread, pc, what, (uint64_t)addr, value);
    leave(thread);
}

#define ACCESS(name, op, bytes)                                                                                        \
    EXPORT void __tsan_##name##bytes(void *addr) { log_access(CALLER, WHAT(op, .size = bytes), addr); }
#define ACCESSES(name, op)                                                                                             \
    ACCESS(name, op, 1) ACCESS(name, op, 2) ACCESS(name, op, 4) ACCESS(name, op, 8) ACCESS(name, op, 16)

ACCESSES(read, OP_LOAD)
ACCESSES(write, OP_STORE)
ACCESSES(unaligned_read, OP_LOAD)
ACCESSES(unaligned_write, OP_STORE)

EXPORT void __tsan_vptr_read(void **addr) { log_access(CALLER, WHAT(OP_LOAD, .size = 8), addr); }

/* A destructor stores the table pointer that is already there, and ordinary builds drop that store. */
EXPORT void __tsan_vptr_update(void **addr, void *table) {
    if (*addr != table) log_access(CALLER, WHAT(OP_STORE, .size = 8), addr);
}

/* A row per line of the destination, or of the source if there is none. */
static void log_range(uint64_t pc, const void *from, const void *to, size_t bytes, bool called) {
    struct thread *thread = enter();
    if (!thread) return;
    /* For a large struct copy the compiler reports both ranges, and then calls memcpy as well. */
    bool repeated = called && thread->copied_to == (uint64_t)to && thread->copied_bytes == bytes;
    for (size_t done = 0, piece; done < bytes && !repeated; done += piece) {
        piece = LINE - ((uint64_t)(to ?: from) + done) % LINE;
        if (piece > bytes - done) piece = bytes - done;
        if (from) emit(thread, pc, WHAT(OP_LOAD, .size = piece), (uint64_t)from + done, 0);
        if (to) emit(thread, pc, WHAT(OP_STORE, .size = piece), (uint64_t)to + done, 0);
    }
    if (to) {
        thread->copied_to = (uint64_t)to;
        thread->copied_bytes = called ? 0 : bytes;
    }
    leave(thread);
}

EXPORT void __tsan_read_range(void *addr, size_t bytes) { log_range(CALLER, addr, NULL, bytes, false); }
EXPORT void __tsan_write_range(void *addr, size_t bytes) { log_range(CALLER, NULL, addr, bytes, false); }

#define COPY(name)                                                                                                     \
    EXPORT void *name(void *to, const void *from, size_t bytes) {                                                      \
        log_range(CALLER, from, to, bytes, true);                                                                      \
        return memmove(to, from, bytes);                                                                               \
    }
#define FILL(name)                                                                                                     \
    EXPORT void *name(void *to, int byte, size_t bytes) {                                                              \
        log_range(CALLER, NULL, to, bytes, true);                                                                      \
        return memset(to, byte, bytes);                                                                                \
    }

COPY(__wrap_memcpy)
COPY(__wrap_memmove)
COPY(__tsan_memcpy)
COPY(__tsan_memmove)
FILL(__wrap_memset)
FILL(__tsan_memset)

/* With no size, the compiler reports the store itself next. */
EXPORT void __tracekit_stream(const volatile void *addr, size_t bytes) {
    if (bytes)
        log_access(CALLER, WHAT(OP_STORE, .mark = MARK_STREAMING, .size = bytes), (const void *)addr);
    else if (this_thread())
        this_thread()->streams_next = (uint64_t)addr;
}

EXPORT void __tracekit_prefetch(const volatile void *addr) {
    log_access(CALLER, WHAT(OP_PREFETCH, .size = 1), (const void *)addr);
}

EXPORT void __tracekit_clflush(const volatile void *addr) {
    log_access(CALLER, WHAT(OP_FLUSH, .size = 1), (const void *)addr);
    __builtin_ia32_clflush((const void *)addr);
}

EXPORT void __tracekit_sfence(void) {
    log_access(CALLER, WHAT(OP_STORE_FENCE), NULL);
    __builtin_ia32_sfence();
}

EXPORT void __tracekit_mfence(void) {
    log_access(CALLER, WHAT(OP_FENCE, ORDER_SEQ_CST), NULL);
    __builtin_ia32_mfence();
}

EXPORT void tracekit_start(void) {
    if (state && !forked) __atomic_fetch_add(&state->regions_open, 1, __ATOMIC_SEQ_CST);
}

EXPORT void tracekit_stop(void) {
    if (state && !forked && state->regions_open) __atomic_fetch_sub(&state->regions_open, 1, __ATOMIC_SEQ_CST);
}

/* Annotations that libstdc++ makes round atomics which are recorded anyway. */
#define IGNORE(name) EXPORT void __tsan_##name(void) {}
IGNORE(mutex_destroy)
IGNORE(mutex_pre_lock)
IGNORE(mutex_post_lock)
IGNORE(mutex_pre_unlock)
IGNORE(mutex_post_unlock)
IGNORE(mutex_pre_signal)
IGNORE(mutex_post_signal)
IGNORE(ignore_thread_begin)
IGNORE(ignore_thread_end)
