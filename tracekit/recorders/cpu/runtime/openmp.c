/* libgomp synchronises without pthreads, so its entry points are logged as barriers and locks.
 *
 * Arguments that only pass through are declared as longs, which is how they travel. */
#include "runtime.h"

#define PASSED long a, long b, long c, long d, long e, long f
#define PASS a, b, c, d, e, f

struct team {
    void (*body)(void *);
    void *data;
    uint64_t pc;
    int ordered; /* stands in for the lock of an ordered loop */
};

int omp_get_num_threads(void);
int omp_get_cancellation(void);
EXPORT void GOMP_barrier(void);

/* Tasks may run inside one of libgomp's barriers, so a second one follows the logged arrival. */
static void meet(struct team *team, uint64_t pc) {
    int members = team ? REAL(omp_get_num_threads)() : 1;
    if (members == 1 || REAL(omp_get_cancellation)()) return;
    log_barrier(pc, team, members);
    REAL(GOMP_barrier)();
}

static struct team *this_team(void) { return this_thread() && !forked ? this_thread()->team : NULL; }

static void run_member(void *shared) {
    struct team *team = shared, *outer = this_team();
    if (this_thread()) this_thread()->team = team;
    meet(team, team->pc);
    team->body(team->data);
    if (!REAL(omp_get_cancellation)()) REAL(GOMP_barrier)();
    meet(team, team->pc);
    if (this_thread()) this_thread()->team = outer;
}

static bool begin_team(uint64_t pc) {
    struct thread *thread = enter_library();
    if (!thread) return false;
    share_frames(thread, pc);
    leave(thread);
    return true;
}

#define PARALLEL(name)                                                                                                 \
    EXPORT void GOMP_parallel##name(void (*body)(void *), void *data, PASSED) {                                        \
        struct team team = {body, data, CALLER, 0};                                                                    \
        bool logged = begin_team(CALLER);                                                                              \
        REAL(GOMP_parallel##name)(logged ? run_member : body, logged ? &team : data, PASS);                            \
    }

PARALLEL()
PARALLEL(_sections)
PARALLEL(_loop_static)
PARALLEL(_loop_dynamic)
PARALLEL(_loop_guided)
PARALLEL(_loop_runtime)
PARALLEL(_loop_nonmonotonic_dynamic)
PARALLEL(_loop_nonmonotonic_guided)
PARALLEL(_loop_nonmonotonic_runtime)
PARALLEL(_loop_maybe_nonmonotonic_runtime)

#define BARRIER(name)                                                                                                  \
    EXPORT void name(void) {                                                                                           \
        REAL(name)();                                                                                                  \
        meet(this_team(), CALLER);                                                                                     \
    }

BARRIER(GOMP_barrier)
BARRIER(GOMP_loop_end)
BARRIER(GOMP_sections_end)

/* All but the thread that runs the block come back with its data, after a barrier. */
EXPORT void *GOMP_single_copy_start(void) {
    void *data = REAL(GOMP_single_copy_start)();
    if (data) meet(this_team(), CALLER);
    return data;
}

EXPORT void GOMP_single_copy_end(void *data) {
    REAL(GOMP_single_copy_end)(data);
    meet(this_team(), CALLER);
}

#define SECTION(enter, leave, lock)                                                                                    \
    EXPORT void enter(void *name) {                                                                                    \
        REAL(enter)(name);                                                                                             \
        if (lock) log_lock(CALLER, lock, ROLE_LOCK);                                                                   \
    }                                                                                                                  \
    EXPORT void leave(void *name) {                                                                                    \
        if (lock) log_unlock(CALLER, lock, ROLE_UNLOCK);                                                               \
        REAL(leave)(name);                                                                                             \
    }

/* These name libgomp's own two locks in findings. */
static _Alignas(128) int omp_critical, omp_atomic;

SECTION(GOMP_critical_start, GOMP_critical_end, (name = &omp_critical))
SECTION(GOMP_atomic_start, GOMP_atomic_end, (name = &omp_atomic))
SECTION(GOMP_ordered_start, GOMP_ordered_end, (this_team() ? &this_team()->ordered : NULL))
SECTION(GOMP_critical_name_start, GOMP_critical_name_end, name)
SECTION(omp_set_lock, omp_unset_lock, name)
SECTION(omp_set_nest_lock, omp_unset_nest_lock, name)

#define TEST(name)                                                                                                     \
    EXPORT int name(void *lock) {                                                                                      \
        int taken = REAL(name)(lock);                                                                                  \
        if (taken) log_lock(CALLER, lock, ROLE_LOCK);                                                                  \
        return taken;                                                                                                  \
    }

TEST(omp_test_lock)
TEST(omp_test_nest_lock)
