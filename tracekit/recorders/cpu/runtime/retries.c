/* Read-modify-writes: folds a compare-and-swap loop into one update, and notices the program's own spin locks. */
#include <math.h>
#include <string.h>

#include "runtime.h"

void remember(struct locks *locks, uint64_t addr, uint32_t note) {
    forget(locks, addr, NULL);
    if (locks->count == MAX_HELD) memmove(locks->held, locks->held + 1, --locks->count * sizeof *locks->held);
    locks->held[locks->count++] = (struct held){addr, note};
}

bool forget(struct locks *locks, uint64_t addr, uint32_t *note) {
    for (unsigned n = 0; n < locks->count; n++)
        if (locks->held[n].addr == addr) {
            if (note) *note = locks->held[n].note;
            locks->held[n] = locks->held[--locks->count];
            return true;
        }
    return false;
}

static unsigned with_acquire(unsigned order, unsigned read_order) {
    if (read_order <= ORDER_RELAXED) return order;
    return order == ORDER_RELAXED ? ORDER_ACQUIRE : order == ORDER_RELEASE ? ORDER_ACQ_REL : order;
}

static double as_float(uint64_t bits, unsigned size) {
    union {
        uint64_t bits;
        float narrow;
        double wide;
    } value = {bits};
    return size == sizeof(float) ? value.narrow : value.wide;
}

/* Small integers and pointers are subnormal as floats. */
static bool looks_like_float(double value) { return value == 0 || (fabs(value) > 1e-30 && fabs(value) < 1e30); }

/* A loop that always adds the same amount could be one instruction. */
static void note_step(struct point *point, struct change change) {
    unsigned size = point->what.size, unused_bits = size < 8 ? 64 - 8 * size : 0;
    int64_t whole = (int64_t)((change.after - change.before) << unused_bits) >> unused_bits;
    double before = as_float(change.before, size), after = as_float(change.after, size);
    if (!(__atomic_load_n(&point->steps, __ATOMIC_ACQUIRE) & STEP_SEEN)) {
        point->whole_step = whole;
        point->float_step = after - before;
    }
    double rounding = (fabs(before) + fabs(after)) * (size == sizeof(float) ? 1e-6 : 1e-14);
    uint8_t steps = STEP_SEEN;
    if (whole != point->whole_step) steps |= STEP_WHOLE_VARIES;
    if (fabs(after - before - point->float_step) > rounding) steps |= STEP_FLOAT_VARIES;
    if ((size != 4 && size != 8) || !looks_like_float(before) || !looks_like_float(after)) steps |= STEP_NOT_FLOAT;
    if (steps & ~point->steps) __atomic_fetch_or(&point->steps, steps, __ATOMIC_RELEASE);
}

static void absorb(struct thread *thread, struct event *from, struct event *to) {
    thread->tally->folded += to - from;
    retract(thread, from, to);
}

/* Takes in the load and the failure that led to this attempt, and returns the attempts so far.
 *
 * An acquiring read stays where it is if the program used shared data after it, since it protects that use. */
static uint64_t absorb_earlier(struct thread *thread, uint64_t pc, struct what *what, uint64_t addr,
                               struct change change, uint32_t *fed_by) {
    bool shared_between = false, written_between = false, reloaded = false;
    long reach = thread->cursor - thread->chunk < LOOK_BACK ? thread->cursor - thread->chunk : LOOK_BACK;
    for (struct event *event = thread->cursor - 1; reach--; event--) {
        const struct point *point = &state->table[event->point];
        struct what seen = point->what;
        bool movable = !shared_between || seen.order <= ORDER_RELAXED;
        if (event->addr == addr && seen.mark == MARK_FAILED && point->pc == pc) {
            uint64_t attempts = event->value + 1;
            what->form = reloaded || seen.form == FORM_RELOADING_LOOP ? FORM_RELOADING_LOOP : FORM_LOOP;
            if (movable || (!change.ok && !written_between)) {
                what->order = with_acquire(what->order, seen.order);
                absorb(thread, event, !change.ok && !written_between ? thread->cursor : event + 1);
            } else {
                struct what read = {OP_LOAD, seen.order, .size = seen.size, .mark = MARK_LIBRARY};
                event->point = variant_of(event->point, read);
            }
            return attempts;
        }
        if (event->addr == addr && seen.op == OP_LOAD && seen.size == what->size && !reloaded && what->op == OP_CAS) {
            what->form = FORM_LOOP;
            reloaded = true;
            if (!movable) continue;
            *fed_by = event->point;
            what->order = with_acquire(what->order, seen.order);
            absorb(thread, event, event + 1);
        } else if (seen.op > OP_STORE || event->addr == addr || (seen.op == OP_STORE && seen.order != ORDER_PLAIN)) {
            break;
        } else if (event->addr == (uint64_t)change.expected && on_own_stack(thread, event->addr)) {
            absorb(thread, event, event + 1); /* the ordinary build keeps it in a register */
        } else if (!on_own_stack(thread, event->addr)) {
            shared_between = true;
            written_between |= seen.op == OP_STORE;
        }
    }
    return 1;
}

/* Logs an atomic write that has just been stamped. A word that goes from 0 to something and that the same thread
 * puts back to 0 may be a lock: the marks let the converter decide, once it has seen the whole run. */
void log_update(struct thread *thread, uint64_t pc, struct what what, uint64_t addr, struct change change) {
    bool can_take = what.op == OP_CAS || (what.op == OP_ATOMIC && (what.rmw == RMW_EXCHANGE || what.rmw == RMW_OR));
    bool test_and_set_failed = what.op == OP_ATOMIC && can_take && change.before && change.before == change.after;
    struct event event = {thread->stamp, addr, 0, 0, 0};
    uint32_t taken_at = 0;
    if (change.ok && !change.after && forget(&thread->taken, addr, &taken_at))
        what.mark = MARK_GIVE;
    else if (!change.ok || test_and_set_failed)
        what.mark = MARK_FAILED;
    else if (can_take && !change.before && change.after && what.order != ORDER_RELEASE)
        what.mark = MARK_TAKE;
    if (!change.ok) what.order = change.failure_order;
    if (!prepare(thread, pc, what, &event)) return;
    settle(thread);
    if (what.op == OP_CAS || (can_take && what.mark != MARK_NONE && what.mark != MARK_GIVE)) {
        change.ok = what.mark != MARK_FAILED;
        uint32_t fed_by = 0;
        event.value = absorb_earlier(thread, pc, &what, addr, change, &fed_by);
        if (what.op != OP_CAS) what.form = FORM_NATIVE;
        if (what.mark == MARK_GIVE && what.form != FORM_NATIVE) what.mark = MARK_NONE; /* a pop, not an unlock */
        event.point = variant_of(event.point, what);
        if (fed_by && !state->table[event.point].fed_by) state->table[event.point].fed_by = fed_by;
    }
    if (what.op == OP_CAS && change.ok) note_step(&state->table[event.point], change);
    if (what.mark == MARK_TAKE) remember(&thread->taken, addr, event.point);
    if (what.mark == MARK_GIVE) event.value = (uint64_t)taken_at << 32 | (uint32_t)event.value;
    append(thread, event);
}
