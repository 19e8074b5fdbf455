/* What the runtime's files share.
 *
 * The runtime never calls malloc and has no thread-local variables, since either would shift the program's heap. */
#pragma once
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>

#include "capture.h"

#define EXPORT __attribute__((visibility("default")))
#define CALLER ((uint64_t)__builtin_return_address(0))
#define WHAT(...) ((struct what){__VA_ARGS__})

/* The function that the program would have called without the runtime. */
#define REAL_IN(name, version)                                                                                         \
    ({                                                                                                                 \
        static __typeof__(name) *real;                                                                                 \
        real ?: (real = find_real(#name, version));                                                                    \
    })
#define REAL(name) REAL_IN(name, NULL)

enum { MAX_DEPTH = 1024, LOOK_BACK = 16, MAX_BODY = 8, MAX_ROUNDS = 32, MAX_HELD = 32 };

struct frame {
    uint64_t entry;       /* a pc near the function's start */
    uint64_t bottom, top; /* its stack and frame pointers */
    uint64_t shared_at;   /* the call during which other threads were last shown its variables */
    uint32_t point;
};

/* One pass through a loop that only reads, and the passes after it that read the same values. */
struct round {
    struct event events[MAX_BODY];
    uint64_t repeats, until;
};

struct loop {
    unsigned period, filled, rounds;
    bool paused;
    bool sampling;         /* it saw too many changes to be held back any longer */
    uint64_t ended_before; /* a bit per site, hashed */
    struct event current[MAX_BODY];
    struct round round[MAX_ROUNDS];
};

struct held {
    uint64_t addr;
    uint32_t note;
};

struct locks {
    unsigned count;
    struct held held[MAX_HELD];
};

struct thread {
    uint32_t number;
    volatile bool busy; /* a signal handler must not enter the runtime twice */
    unsigned farewells;
    uint64_t stamp;
    struct event *chunk, *cursor, *end;
    struct tally *tally;
    uint64_t stack_low, stack_size;
    uint64_t copied_to, copied_bytes; /* the last range written, which a call to memcpy may repeat */
    uint64_t streams_next;
    struct locks taken;    /* words that may be spin locks, each with the point that took it */
    struct locks unlogged; /* locks that a filter dropped */
    void *(*start)(void *);
    void *argument;
    uint64_t spawned_at;
    sigset_t blocked_signals;
    void (*once)(void);
    void *once_control;
    uint64_t once_at;
    struct team *team;
    unsigned depth;
    struct loop loop;
    struct frame frames[MAX_DEPTH];
};

/* Strong accesses to an address take turns with their stamps, so that row order is the true order for each flag. */
struct __attribute__((aligned(64))) stripe {
    int lock, waiters;
    uint64_t stamp;
};

/* log.c */
extern struct state *state; /* null unless this process is being recorded */
extern bool forked;
extern pthread_key_t thread_key;
extern char events_path[PATH_MAX];
void *map_zeroes(size_t bytes);
void acquire(int *lock);
void stop_recording(unsigned reason, uint64_t stamp);
struct thread *new_thread(void);
struct thread *enter(void);
struct thread *enter_library(void);
struct stripe *stripe_of(const volatile void *addr);
uint64_t stamp_in(struct stripe *stripe, struct thread *thread);
void append(struct thread *thread, struct event event);
void retract(struct thread *thread, struct event *from, struct event *to);
bool prepare(struct thread *thread, uint64_t pc, struct what what, struct event *event);
bool emit(struct thread *thread, uint64_t pc, struct what what, uint64_t addr, uint64_t value);
bool emit_in_turn(struct thread *thread, uint64_t pc, struct what what, const volatile void *addr);

/* points.c */
uint32_t point_at(uint32_t parent, uint64_t pc, struct what what);
uint32_t variant_of(uint32_t point, struct what what);
void note_modules(void);
uint64_t program_pc(struct thread *thread, uint64_t pc);
void share_frames(struct thread *thread, uint64_t pc);

/* spins.c */
void watch(struct thread *thread, struct event event);
void settle(struct thread *thread);

/* retries.c */
struct change {
    uint64_t before, after;
    bool ok;
    unsigned failure_order;
    const void *expected; /* where the program keeps the value that it expects */
};
void log_update(struct thread *thread, uint64_t pc, struct what what, uint64_t addr, struct change change);
bool forget(struct locks *locks, uint64_t addr, uint32_t *note);
void remember(struct locks *locks, uint64_t addr, uint32_t note);

/* locks.c */
void log_call(uint64_t pc, struct what what, const volatile void *addr);
void log_lock(uint64_t pc, const volatile void *lock, unsigned role);
void log_unlock(uint64_t pc, const volatile void *lock, unsigned role);
void log_barrier(uint64_t pc, const void *barrier, unsigned count);

/* threads.c */
void begin_thread(struct thread *thread, uint64_t stack_top, uint64_t stack_size);
void end_thread(void *thread);

/* start.c, which only the preloaded library has */
void start_recording(void) __attribute__((weak));
void *find_real(const char *name, const char *version);

static inline void release(int *lock) { __atomic_store_n(lock, 0, __ATOMIC_RELEASE); }

static inline void leave(struct thread *thread) {
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    thread->busy = false;
}

static inline struct thread *this_thread(void) { return state ? pthread_getspecific(thread_key) : NULL; }

static inline uint64_t tick(struct thread *thread, uint64_t time) {
    return thread->stamp = time > thread->stamp ? time : thread->stamp + 1;
}

/* Unlike rdtsc, this waits for the instructions before it. */
static inline uint64_t ordered_time(void) {
    unsigned core;
    return __builtin_ia32_rdtscp(&core);
}

static inline struct what what_of(const struct event *event) { return state->table[event->point].what; }

static inline bool on_own_stack(const struct thread *thread, uint64_t addr) {
    return addr - thread->stack_low < thread->stack_size;
}

static inline uint32_t context_of(const struct thread *thread) {
    return thread->depth ? thread->frames[(thread->depth < MAX_DEPTH ? thread->depth : MAX_DEPTH) - 1].point : 0;
}
