/* One-time initialisation: whoever initialises releases, and everyone acquires. */
#include <threads.h>

#include "runtime.h"

static void run_once(void) {
    struct thread *thread = this_thread();
    void *control = thread->once_control;
    uint64_t pc = thread->once_at;
    thread->once();
    log_call(pc, WHAT(OP_STORE, ORDER_RELEASE, .mark = MARK_LIBRARY, .size = 4), control);
}

static int once(uint64_t pc, pthread_once_t *control, void (*initialise)(void)) {
    struct thread *thread = this_thread();
    if (!thread || forked) return REAL(pthread_once)(control, initialise);
    thread->once = initialise;
    thread->once_control = control;
    thread->once_at = pc;
    int error = REAL(pthread_once)(control, run_once);
    log_call(pc, WHAT(OP_LOAD, ORDER_ACQUIRE, .mark = MARK_LIBRARY, .size = 4), control);
    return error;
}

EXPORT int pthread_once(pthread_once_t *control, void (*initialise)(void)) { return once(CALLER, control, initialise); }
EXPORT void call_once(once_flag *control, void (*initialise)(void)) {
    once(CALLER, (pthread_once_t *)control, initialise);
}

/* A C++ function's static variables. The program itself reads the guard's first byte before it calls these. */
EXPORT int __cxa_guard_acquire(uint64_t *guard) {
    int first = REAL(__cxa_guard_acquire)(guard);
    log_call(CALLER, WHAT(OP_LOAD, ORDER_ACQUIRE, .mark = MARK_LIBRARY, .size = 1), guard);
    return first;
}

EXPORT void __cxa_guard_release(uint64_t *guard) {
    log_call(CALLER, WHAT(OP_STORE, ORDER_RELEASE, .mark = MARK_LIBRARY, .size = 1), guard);
    REAL(__cxa_guard_release)(guard);
}
