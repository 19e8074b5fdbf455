/* Locks, conditions, semaphores and barriers. The library's own accesses cannot be seen, so each call is logged as
 * the access that it stands for: after it acquires, or before it releases. */
#include <errno.h>
#include <semaphore.h>
#include <threads.h>

#include "runtime.h"

#define WORD(...) WHAT(__VA_ARGS__, .mark = MARK_LIBRARY, .size = 4)

typedef const struct timespec *deadline;

void log_call(uint64_t pc, struct what what, const volatile void *addr) {
    struct thread *thread = enter_library();
    if (!thread) return;
    emit_in_turn(thread, program_pc(thread, pc), what, addr);
    leave(thread);
}

void log_lock(uint64_t pc, const volatile void *lock, unsigned role) {
    struct thread *thread = enter_library();
    if (!thread) return;
    if (!emit_in_turn(thread, program_pc(thread, pc), WORD(OP_CAS, ORDER_ACQUIRE, .role = role), lock))
        remember(&thread->unlogged, (uint64_t)lock, 0);
    leave(thread);
}

/* A filter keeps an unlock exactly if it kept the lock. */
static void log_release(uint64_t pc, const volatile void *lock, struct what what) {
    struct thread *thread = enter_library();
    if (!thread) return;
    if (forget(&thread->unlogged, (uint64_t)lock, NULL))
        thread->tally->filtered++;
    else
        emit_in_turn(thread, program_pc(thread, pc), what, lock);
    leave(thread);
}

void log_unlock(uint64_t pc, const volatile void *lock, unsigned role) {
    log_release(pc, lock, WORD(OP_ATOMIC, ORDER_RELEASE, RMW_EXCHANGE, role));
}

void log_barrier(uint64_t pc, const void *barrier, unsigned count) {
    struct thread *thread = enter_library();
    if (!thread) return;
    emit(thread, program_pc(thread, pc), WHAT(OP_BARRIER, ORDER_ACQ_REL), (uint64_t)barrier, count);
    leave(thread);
}

static bool is_nested(const void *mutex) { return ((const pthread_mutex_t *)mutex)->__data.__count > 1; }

#define LOCK(name, role, nested, parameters, ...)                                                                      \
    EXPORT int name parameters {                                                                                       \
        int error = REAL(name)(__VA_ARGS__);                                                                           \
        if ((!error || error == EOWNERDEAD) && !(nested)) log_lock(CALLER, lock, role);                                \
        return error;                                                                                                  \
    }
#define MUTEX(name, ...) LOCK(name, ROLE_LOCK, is_nested(lock), __VA_ARGS__)
#define RWLOCKS(side, role)                                                                                            \
    LOCK(pthread_rwlock_##side, role, false, (pthread_rwlock_t *lock), lock)                                           \
    LOCK(pthread_rwlock_try##side, role, false, (pthread_rwlock_t *lock), lock)                                        \
    LOCK(pthread_rwlock_timed##side, role, false, (pthread_rwlock_t *lock, deadline until), lock, until)               \
    LOCK(pthread_rwlock_clock##side, role, false, (pthread_rwlock_t *lock, clockid_t clock, deadline until), lock,     \
         clock, until)

MUTEX(pthread_mutex_lock, (pthread_mutex_t *lock), lock)
MUTEX(pthread_mutex_trylock, (pthread_mutex_t *lock), lock)
MUTEX(pthread_mutex_timedlock, (pthread_mutex_t *lock, deadline until), lock, until)
MUTEX(pthread_mutex_clocklock, (pthread_mutex_t *lock, clockid_t clock, deadline until), lock, clock, until)
MUTEX(mtx_lock, (mtx_t *lock), lock)
MUTEX(mtx_trylock, (mtx_t *lock), lock)
MUTEX(mtx_timedlock, (mtx_t *lock, deadline until), lock, until)
LOCK(pthread_spin_lock, ROLE_LOCK, false, (pthread_spinlock_t *lock), lock)
LOCK(pthread_spin_trylock, ROLE_LOCK, false, (pthread_spinlock_t *lock), lock)
RWLOCKS(rdlock, ROLE_LOCK_SHARED)
RWLOCKS(wrlock, ROLE_LOCK)

#define MUTEX_UNLOCK(name, type)                                                                                       \
    EXPORT int name(type *lock) {                                                                                      \
        if (!is_nested(lock)) log_unlock(CALLER, lock, ROLE_UNLOCK);                                                   \
        return REAL(name)(lock);                                                                                       \
    }

MUTEX_UNLOCK(pthread_mutex_unlock, pthread_mutex_t)
MUTEX_UNLOCK(mtx_unlock, mtx_t)

/* This one is an ordinary store, so unlike the others it does not wait for streaming stores. */
EXPORT int pthread_spin_unlock(pthread_spinlock_t *lock) {
    log_release(CALLER, lock, WORD(OP_STORE, ORDER_RELEASE, .role = ROLE_UNLOCK));
    return REAL(pthread_spin_unlock)(lock);
}

EXPORT int pthread_rwlock_unlock(pthread_rwlock_t *lock) {
    log_unlock(CALLER, lock, lock->__data.__cur_writer ? ROLE_UNLOCK : ROLE_UNLOCK_SHARED);
    return REAL(pthread_rwlock_unlock)(lock);
}

/* The mutex gives the ordering. The relaxed wait only keeps a replayed waiter from running ahead of its signal. */
#define CONDITION_WAIT(name, version, parameters, ...)                                                                 \
    EXPORT int name parameters {                                                                                       \
        log_unlock(CALLER, lock, ROLE_UNLOCK);                                                                         \
        __atomic_fetch_add(&stripe_of(condition)->waiters, 1, __ATOMIC_SEQ_CST);                                       \
        int error = REAL_IN(name, version)(__VA_ARGS__);                                                               \
        __atomic_fetch_sub(&stripe_of(condition)->waiters, 1, __ATOMIC_SEQ_CST);                                       \
        if (!error) log_call(CALLER, WORD(OP_WAIT, ORDER_RELAXED), condition);                                         \
        log_lock(CALLER, lock, ROLE_LOCK);                                                                             \
        return error;                                                                                                  \
    }

/* With nobody waiting, glibc only reads the condition. */
#define CONDITION_SIGNAL(name, version, type)                                                                          \
    EXPORT int name(type *condition) {                                                                                 \
        bool awaited = __atomic_load_n(&stripe_of(condition)->waiters, __ATOMIC_SEQ_CST);                              \
        log_call(CALLER, WORD(awaited ? OP_ATOMIC : OP_LOAD, ORDER_RELAXED), condition);                               \
        return REAL_IN(name, version)(condition);                                                                      \
    }

/* Without a version, older loaders give the conditions of before 2003. */
#define CURRENT "GLIBC_2.3.2"

CONDITION_WAIT(pthread_cond_wait, CURRENT, (pthread_cond_t *condition, pthread_mutex_t *lock), condition, lock)
CONDITION_WAIT(pthread_cond_timedwait, CURRENT, (pthread_cond_t *condition, pthread_mutex_t *lock, deadline until),
               condition, lock, until)
CONDITION_WAIT(pthread_cond_clockwait, NULL,
               (pthread_cond_t *condition, pthread_mutex_t *lock, clockid_t clock, deadline until), condition, lock,
               clock, until)
CONDITION_WAIT(cnd_wait, NULL, (cnd_t *condition, mtx_t *lock), condition, lock)
CONDITION_WAIT(cnd_timedwait, NULL, (cnd_t *condition, mtx_t *lock, deadline until), condition, lock, until)
CONDITION_SIGNAL(pthread_cond_signal, CURRENT, pthread_cond_t)
CONDITION_SIGNAL(pthread_cond_broadcast, CURRENT, pthread_cond_t)
CONDITION_SIGNAL(cnd_signal, NULL, cnd_t)
CONDITION_SIGNAL(cnd_broadcast, NULL, cnd_t)

EXPORT int sem_post(sem_t *semaphore) {
    log_call(CALLER, WORD(OP_ATOMIC, ORDER_RELEASE), semaphore);
    return REAL(sem_post)(semaphore);
}

#define SEMAPHORE_WAIT(name, parameters, ...)                                                                          \
    EXPORT int name parameters {                                                                                       \
        int available = 0;                                                                                             \
        sem_getvalue(semaphore, &available);                                                                           \
        if (REAL(name)(__VA_ARGS__)) return -1;                                                                        \
        if (available <= 0) log_call(CALLER, WORD(OP_WAIT, ORDER_RELAXED), semaphore);                                 \
        log_call(CALLER, WORD(OP_ATOMIC, ORDER_ACQUIRE, RMW_SUB), semaphore);                                          \
        return 0;                                                                                                      \
    }

SEMAPHORE_WAIT(sem_wait, (sem_t *semaphore), semaphore)
SEMAPHORE_WAIT(sem_trywait, (sem_t *semaphore), semaphore)
SEMAPHORE_WAIT(sem_timedwait, (sem_t *semaphore, deadline until), semaphore, until)
SEMAPHORE_WAIT(sem_clockwait, (sem_t *semaphore, clockid_t clock, deadline until), semaphore, clock, until)

/* glibc keeps the number of threads in a barrier's third word. */
EXPORT int pthread_barrier_wait(pthread_barrier_t *barrier) {
    log_barrier(CALLER, barrier, ((const unsigned *)barrier)[2]);
    return REAL(pthread_barrier_wait)(barrier);
}
