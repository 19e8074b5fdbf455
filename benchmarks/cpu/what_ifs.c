/* Two-thread programs. Each is built as it is and with -DCHANGED, which makes the edit that its policy stands for.
 * Usage: what_ifs NAME CPU CPU. A round prints the cores' distance, its own time, and the distance again.
 * what_ifs.py has the same loops as traces. */
#include "pair.h"

#include <sys/resource.h>

#ifdef CHANGED
#define EITHER(original, changed) changed
#else
#define EITHER(original, changed) original
#endif

/* Rounds are short, so that many go uninterrupted. Each works on the next PART of a LARGE buffer. */
enum { ROUNDS = 48, TIMES = 10000, LARGE = 128 << 20, PART = 8 << 20, SMALL = 16 << 10, SMALL_PASSES = 20 };

#define SLOTS(type) static _Alignas(2 * LINE) struct { _Alignas(EITHER(8, LINE)) type value; }
#define REPEAT(...) for (int time = 0; time < TIMES; time++) { __VA_ARGS__; }
#define WORK_200 __asm__ volatile(".rept 50; add %%r8,%%r8; add %%r9,%%r9; add %%r10,%%r10; add %%r11,%%r11; .endr" ::: "r8", "r9", "r10", "r11")
#define STORE_16(at, value) EITHER(*(volatile __m128i *)(at) = (value), _mm_stream_si128((__m128i *)(at), value))
#define PUBLISH(flag) atomic_store_explicit(flag, time, EITHER(memory_order_seq_cst, memory_order_release))

SLOTS(atomic_long) atomics[32];
SLOTS(volatile long) plains[16];
SLOTS(pthread_mutex_t) mutexes[16];
static _Alignas(2 * LINE) char *buffers[2 * LINE / sizeof(char *)];

static inline void add_one(atomic_long *counter) {
#ifdef CHANGED
    atomic_fetch_add(counter, 1);
#else
    for (long seen = atomic_load(counter); !atomic_compare_exchange_weak(counter, &seen, seen + 1);)
        continue;
#endif
}

static void adjacent_atomics(int me) { REPEAT(atomic_fetch_add(&atomics[me].value, 1)) }
static void adjacent_atomics_and_work(int me) { REPEAT(WORK_200; atomic_fetch_add(&atomics[me].value, 1)) }
static void adjacent_counters(int me) { REPEAT(plains[me].value++) }
static void adjacent_counters_and_work(int me) { REPEAT(WORK_200; plains[me].value++) }
static void adjacent_mutexes(int me) { REPEAT(pthread_mutex_lock(&mutexes[me].value); pthread_mutex_unlock(&mutexes[me].value)) }
static void reader_beside_writer(int me) {
    REPEAT(WORK_200; if (me) (void)plains[1].value; else plains[0].value = time)
}

static void shared_cas_loop(int me) { REPEAT(add_one(&atomics[0].value)) }
static void shared_cas_loop_and_work(int me) { REPEAT(WORK_200; add_one(&atomics[0].value)) }
static void private_cas_loop(int me) { REPEAT(add_one(&atomics[me * 8].value)) }

static void publish(int me) { REPEAT(plains[me * 8].value = time; PUBLISH(&atomics[me * 8].value)) }
static void publish_to_reader(int me) {
    REPEAT(WORK_200; if (me) atomic_load(&atomics[0].value); else PUBLISH(&atomics[0].value))
}

static void fill(int me) {
    for (char *at = buffers[me], *end = at + PART; at < end; at += 16)
        STORE_16(at, _mm_setzero_si128());
}
static void copy(int me) {
    for (char *at = buffers[me], *end = at + PART / 2; at < end; at += 16)
        STORE_16(at, *(volatile __m128i *)(at + PART / 2));
}
static void write_then_read(int me) {
    char *first = buffers[me], *end = first + SMALL;
    for (int pass = 0; pass < SMALL_PASSES; pass++) {
        for (char *at = first; at < end; at += 16)
            STORE_16(at, _mm_setzero_si128());
        for (char *at = first; at < end; at += 16)
            (void)*(volatile __m128i *)at;
    }
}
static void quarter_lines(int me) {
    for (char *at = buffers[me], *end = at + PART; at < end; at += LINE)
        STORE_16(at, _mm_setzero_si128());
}

static void adjacent_stores(int me) { REPEAT(plains[me].value = time) }
static void reader_beside_atomic(int me) {
    REPEAT(WORK_200; if (me) atomic_load(&atomics[1].value); else atomic_fetch_add(&atomics[0].value, 1))
}
static void shared_cas_loop_in_pairs(int me) { REPEAT(add_one(&atomics[0].value); add_one(&atomics[16].value)) }
static void store_then_fence(int me) { REPEAT(plains[me * 8].value = time; EITHER(_mm_mfence(), )) }
static void update_in_place(int me) {
    for (char *at = buffers[me], *end = at + PART; at < end; at += 16)
        STORE_16(at, *(volatile __m128i *)at);
}

#define NAMED(function, bytes) {#function, function, bytes}
static const struct program {
    const char *name;
    void (*run)(int);
    size_t bytes;
} programs[] = {
    NAMED(adjacent_atomics, SMALL), NAMED(adjacent_atomics_and_work, SMALL), NAMED(adjacent_counters, SMALL),
    NAMED(adjacent_counters_and_work, SMALL), NAMED(adjacent_mutexes, SMALL), NAMED(reader_beside_writer, SMALL),
    NAMED(shared_cas_loop, SMALL), NAMED(shared_cas_loop_and_work, SMALL), NAMED(private_cas_loop, SMALL),
    NAMED(publish, SMALL), NAMED(publish_to_reader, SMALL),
    NAMED(fill, LARGE), NAMED(copy, LARGE), NAMED(write_then_read, SMALL), NAMED(quarter_lines, LARGE),
    NAMED(adjacent_stores, SMALL), NAMED(reader_beside_atomic, SMALL), NAMED(shared_cas_loop_in_pairs, SMALL),
    NAMED(store_then_fence, SMALL), NAMED(update_in_place, LARGE),
}, *program = programs;

static long interruptions(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nivcsw;
}

static void run_rounds(int me) {
    static atomic_int spoiled = -1;
    char *buffer = allocate(program->bytes);
    for (int round = 0; round < ROUNDS; round++) {
        buffers[me] = buffer + (size_t)round * PART % program->bytes;
        long interrupted = interruptions();
        double before = transfer_time(me), start = now();
        program->run(me);
        meet(arrivals, &visits);
        double took = now() - start;
        if (interruptions() != interrupted)
            spoiled = round;
        double after = transfer_time(me);
        if (me == 0 && spoiled != round)
            printf("round %g %g %g\n", before, took, after);
    }
}

static void *partner(void *cpu) {
    pin(atoi(cpu));
    run_rounds(1);
    return NULL;
}

int main(int count, char **arguments) {
    while (strcmp(program->name, arguments[1]))
        program++;
    start_pair(partner, arguments[count - 1], atoi(arguments[2]));
    run_rounds(0);
}
