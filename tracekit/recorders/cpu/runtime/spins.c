/* Folds a spin into one wait.
 *
 * A loop that only reads is held back, compressed, until it ends. If it ends as soon as an atomic load sees a new
 * value, it was a spin: its length is an accident of timing, and only its last pass is logged. Any other loop is work,
 * such as a reader that suffers from false sharing, and is logged in full. */
#include <string.h>

#include "runtime.h"

enum { POINTER_REACH = 1 << 16, SHORT_SPIN = 16 };

static bool is_atomic_load(const struct event *event) {
    struct what what = what_of(event);
    return what.op == OP_LOAD && what.order != ORDER_PLAIN && what.mark == MARK_NONE;
}

static bool may_be_in_spin(const struct thread *thread, const struct event *event) {
    struct what what = what_of(event);
    bool plain_store = what.op == OP_STORE && what.order == ORDER_PLAIN;
    return what.op == OP_LOAD || (plain_store && on_own_stack(thread, event->addr));
}

static bool same_access(const struct event *one, const struct event *other) {
    return one->point == other->point && one->addr == other->addr;
}

/* The first atomic load that saw another value than in the earlier pass, or -1. */
static int first_change(const struct event *earlier, const struct event *later, unsigned count) {
    for (unsigned n = 0; n < count; n++)
        if (earlier[n].value != later[n].value && is_atomic_load(&later[n])) return n;
    return -1;
}

/* Whether the loop reads anything but its flag, its own stack and the pointers that lead to them. */
static bool reads_data(const struct thread *thread, const struct event *body, const struct event *flag) {
    for (const struct event *event = body; event < body + thread->loop.period; event++) {
        bool explained = event->addr == flag->addr || on_own_stack(thread, event->addr);
        for (unsigned n = 0; n < thread->loop.period; n++) explained |= body[n].addr - event->value < POINTER_REACH;
        if (!explained) return true;
    }
    return false;
}

static void append_all(struct thread *thread, const struct event *events, unsigned count) {
    for (unsigned n = 0; n < count; n++) append(thread, events[n]);
}

/* `ended_by` is the load that ended a loop which may yet turn out to be a spin, or 0. */
static void append_round(struct thread *thread, const struct round *round, uint32_t ended_by) {
    unsigned period = thread->loop.period;
    struct event again[MAX_BODY];
    append_all(thread, round->events, period);
    for (unsigned n = 0; n < period; n++) {
        again[n] = round->events[n];
        if (!ended_by) continue;
        struct what repeat = what_of(&again[n]);
        repeat.mark = MARK_REPEAT;
        again[n].point = variant_of(again[n].point, repeat);
        again[n].value = ended_by;
    }
    uint64_t from = round->events[period - 1].stamp;
    for (uint64_t pass = 1; pass <= round->repeats; pass++) {
        uint64_t stamp = from + (uint64_t)((double)(round->until - from) * pass / round->repeats);
        if (state->stopped_at && stamp >= state->stopped_at) {
            thread->tally->late += (round->repeats - pass + 1) * period;
            return;
        }
        for (unsigned n = 0; n < period; n++) again[n].stamp = stamp;
        append_all(thread, again, period);
    }
}

/* Logs the loop as a spin if it was one. */
static bool fold(struct thread *thread, uint32_t *doubted) {
    struct loop *loop = &thread->loop;
    struct round *last = &loop->round[loop->rounds - 1];
    struct event *ending = loop->current;
    int changed = first_change(last->events, loop->current, loop->filled);
    if (changed < 0 && loop->rounds > 1 && !last->repeats) {
        ending = last->events;
        changed = first_change(last[-1].events, ending, loop->period);
        if (changed < (int)loop->filled) return false; /* it went on to look again */
    }
    /* A barrier's count changes once per thread. A value that keeps changing is being sampled, not awaited. */
    if (changed < 0 || (!loop->paused && (loop->sampling || loop->rounds > state->threads + 1))) return false;

    uint64_t passes = 0, site = 1ULL << ending[changed].point % 64;
    for (unsigned n = 0; n < loop->rounds; n++) passes += 1 + loop->round[n].repeats;
    bool data = reads_data(thread, last->events, &ending[changed]), again = loop->ended_before & site;
    loop->ended_before |= site;
    /* `while (!stop) sum += data;` runs once and is work. A queue's wait recurs, as the converter will see. */
    if (data && !loop->paused && !again && passes > SHORT_SPIN) {
        *doubted = ending[changed].point;
        return false;
    }

    struct what wait = what_of(&ending[changed]);
    wait.op = OP_WAIT;
    ending[changed].point = variant_of(ending[changed].point, wait);
    if (data) append_all(thread, loop->round[0].events, loop->period);
    if (ending == last->events) append_all(thread, ending, loop->period);
    append_all(thread, loop->current, loop->filled);
    thread->tally->folded += (passes - data - (ending == last->events)) * loop->period;
    return true;
}

/* Logs the loop that is being held back, if there is one. */
void settle(struct thread *thread) {
    struct loop *loop = &thread->loop;
    if (!loop->period) return;
    memset(thread->cursor, 0, loop->period * sizeof *thread->cursor);
    uint32_t doubted = 0;
    if (!fold(thread, &doubted)) {
        for (unsigned n = 0; n < loop->rounds; n++) append_round(thread, &loop->round[n], doubted);
        append_all(thread, loop->current, loop->filled);
    }
    loop->sampling = loop->rounds == MAX_ROUNDS;
    loop->period = 0;
}

static void continue_loop(struct thread *thread, struct event event) {
    struct loop *loop = &thread->loop;
    loop->current[loop->filled++] = event;
    if (loop->filled < loop->period) return;
    loop->filled = 0;
    struct round *round = &loop->round[loop->rounds - 1];
    if (first_change(round->events, loop->current, loop->period) < 0) {
        round->repeats++;
        round->until = loop->current[0].stamp;
        for (unsigned n = 0; n < loop->period; n++) round->events[n].value = loop->current[n].value;
        return;
    }
    round = &loop->round[loop->rounds++];
    memcpy(round->events, loop->current, sizeof round->events);
    round->repeats = 0;
    if (loop->rounds == MAX_ROUNDS) settle(thread);
}

/* A loop begins when an atomic load repeats. Its first pass stays in the file, in case the loop never ends. */
static bool begin_loop(struct thread *thread, const struct event *load) {
    struct loop *loop = &thread->loop;
    for (unsigned period = 1; period <= MAX_BODY && period <= thread->cursor - thread->chunk; period++) {
        struct event *first = thread->cursor - period;
        if (!may_be_in_spin(thread, first)) return false;
        if (!same_access(first, load)) continue;
        memcpy(loop->round[0].events, first, period * sizeof *first);
        thread->cursor = first;
        loop->period = period;
        loop->rounds = 1;
        loop->round[0].repeats = loop->filled = loop->paused = 0;
        return true;
    }
    return false;
}

/* Every event passes through here on its way to the log. */
void watch(struct thread *thread, struct event event) {
    struct loop *loop = &thread->loop;
    if (loop->period && !same_access(&event, &loop->round[0].events[loop->filled])) settle(thread);
    if (loop->period || (is_atomic_load(&event) && !state->stopped_at && begin_loop(thread, &event)))
        continue_loop(thread, event);
    else
        append(thread, event);
}

/* The program says that it is waiting. */
EXPORT void __tracekit_pause(void) {
    struct thread *thread = this_thread();
    if (thread) thread->loop.paused = true;
    __builtin_ia32_pause();
}
