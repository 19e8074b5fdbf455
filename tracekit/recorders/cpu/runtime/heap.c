/* Blocks beginning and ending their lives. The program's own allocator does the work, so addresses stay its own. */
#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "runtime.h"

static void log_block(uint64_t pc, struct what what, void *block, size_t bytes) {
    struct thread *thread = enter_library();
    if (!thread) return;
    emit(thread, program_pc(thread, pc), what, (uint64_t)block, bytes);
    leave(thread);
}

static void *born(uint64_t pc, void *block, size_t bytes) {
    if (block && block != MAP_FAILED && bytes) log_block(pc, WHAT(OP_ALLOCATE, .mark = MARK_HEAP), block, bytes);
    return block;
}

static void dying(uint64_t pc, void *block) {
    if (block) log_block(pc, WHAT(OP_WORK, .mark = MARK_HEAP_END), block, 0);
}

EXPORT void *malloc(size_t bytes) { return born(CALLER, REAL(malloc)(bytes), bytes); }
EXPORT void *valloc(size_t bytes) { return born(CALLER, REAL(valloc)(bytes), bytes); }
EXPORT void *memalign(size_t align, size_t bytes) { return born(CALLER, REAL(memalign)(align, bytes), bytes); }

EXPORT void *aligned_alloc(size_t align, size_t bytes) {
    return born(CALLER, REAL(aligned_alloc)(align, bytes), bytes);
}

EXPORT int posix_memalign(void **block, size_t align, size_t bytes) {
    int error = REAL(posix_memalign)(block, align, bytes);
    if (!error) born(CALLER, *block, bytes);
    return error;
}

/* Before glibc 2.34, looking a function up calls calloc, and copes if that fails. */
EXPORT void *calloc(size_t count, size_t bytes) {
    static __typeof__(calloc) *real;
    static volatile bool looking;
    if (!real && !looking) {
        looking = true;
        real = find_real("calloc", NULL);
    }
    return real ? born(CALLER, real(count, bytes), count * bytes) : NULL;
}

EXPORT void *realloc(void *block, size_t bytes) {
    dying(CALLER, block);
    return born(CALLER, REAL(realloc)(block, bytes), bytes);
}

/* A look-up frees the message of the last one that failed, so this one is made before any can. */
__attribute__((constructor)) static void find_free(void) { free(NULL); }

EXPORT void free(void *block) {
    dying(CALLER, block);
    REAL(free)(block);
}

#define MAP(name)                                                                                                      \
    EXPORT void *name(void *addr, size_t bytes, int protection, int flags, int file, off_t offset) {                   \
        return born(CALLER, REAL(name)(addr, bytes, protection, flags, file, offset), bytes);                          \
    }

MAP(mmap)
MAP(mmap64)

EXPORT int munmap(void *addr, size_t bytes) {
    dying(CALLER, addr);
    return REAL(munmap)(addr, bytes);
}
