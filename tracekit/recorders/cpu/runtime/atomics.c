/* The compiler's atomic hooks. Each performs the operation itself, during its turn at the address. */
#include "runtime.h"

typedef unsigned __int128 uint128_t;

/* From the compiler's numbering, in which consume is 1 and higher bits are hints. */
static uint8_t order_of(int order) {
    static const uint8_t orders[8] = {ORDER_RELAXED, ORDER_ACQUIRE, ORDER_ACQUIRE, ORDER_RELEASE,
                                      ORDER_ACQ_REL, ORDER_SEQ_CST, ORDER_SEQ_CST, ORDER_SEQ_CST};
    return orders[order & 7];
}

static struct thread *take_turn(const volatile void *addr) {
    struct thread *thread = enter();
    if (thread) acquire(&stripe_of(addr)->lock);
    return thread;
}

static void loaded(struct thread *thread, uint64_t pc, struct what what, const volatile void *addr, uint64_t value) {
    if (!thread) return;
    struct event event = {stamp_in(stripe_of(addr), thread), (uint64_t)addr, value, 0, 0};
    if (prepare(thread, pc, what, &event)) watch(thread, event);
    leave(thread);
}

static void updated(struct thread *thread, uint64_t pc, struct what what, volatile void *addr, struct change change) {
    if (!thread) return;
    stamp_in(stripe_of(addr), thread);
    log_update(thread, pc, what, (uint64_t)addr, change);
    leave(thread);
}

/* Enough of a value to compare it. */
#define DIGEST(value) ((uint64_t)(value) + (uint64_t)((uint128_t)(value) >> 64) * 0x9E3779B97F4A7C15)

#define UPDATE(bits, name, op, rmw, result)                                                                            \
    EXPORT uint##bits##_t __tsan_atomic##bits##_##name(volatile uint##bits##_t *addr, uint##bits##_t operand,          \
                                                       int order) {                                                    \
        struct thread *thread = take_turn(addr);                                                                       \
        uint##bits##_t before, after;                                                                                  \
        do before = *addr, after = (result);                                                                           \
        while (!__sync_bool_compare_and_swap(addr, before, after));                                                    \
        updated(thread, CALLER, WHAT(op, order_of(order), rmw, .size = bits / 8), addr,                                \
                (struct change){DIGEST(before), DIGEST(after), true, 0, NULL});                                        \
        return before;                                                                                                 \
    }

#define COMPARE(bits, name)                                                                                            \
    EXPORT bool name(volatile uint##bits##_t *addr, uint##bits##_t *expected, uint##bits##_t desired, int order,       \
                     int failure_order) {                                                                              \
        return compare##bits(CALLER, addr, expected, desired, order, failure_order);                                   \
    }

#define HOOKS(bits, load)                                                                                              \
    EXPORT uint##bits##_t __tsan_atomic##bits##_load(volatile uint##bits##_t *addr, int order) {                       \
        struct thread *thread = take_turn(addr);                                                                       \
        uint##bits##_t value = load;                                                                                   \
        loaded(thread, CALLER, WHAT(OP_LOAD, order_of(order), .size = bits / 8), addr, DIGEST(value));                 \
        return value;                                                                                                  \
    }                                                                                                                  \
    UPDATE(bits, store, OP_STORE, RMW_ADD, operand)                                                                    \
    UPDATE(bits, exchange, OP_ATOMIC, RMW_EXCHANGE, operand)                                                           \
    UPDATE(bits, fetch_add, OP_ATOMIC, RMW_ADD, before + operand)                                                      \
    UPDATE(bits, fetch_sub, OP_ATOMIC, RMW_SUB, before - operand)                                                      \
    UPDATE(bits, fetch_and, OP_ATOMIC, RMW_AND, before & operand)                                                      \
    UPDATE(bits, fetch_or, OP_ATOMIC, RMW_OR, before | operand)                                                        \
    UPDATE(bits, fetch_xor, OP_ATOMIC, RMW_XOR, before ^ operand)                                                      \
    UPDATE(bits, fetch_nand, OP_ATOMIC, RMW_OTHER, ~(before & operand))                                                \
    static bool compare##bits(uint64_t pc, volatile uint##bits##_t *addr, uint##bits##_t *expected,                    \
                              uint##bits##_t desired, int order, int failure_order) {                                  \
        uint##bits##_t wanted = *expected;                                                                             \
        struct thread *thread = take_turn(addr);                                                                       \
        uint##bits##_t found = __sync_val_compare_and_swap(addr, wanted, desired);                                     \
        updated(thread, pc, WHAT(OP_CAS, order_of(order), .size = bits / 8), addr,                                     \
                (struct change){DIGEST(found), DIGEST(desired), found == wanted, order_of(failure_order), expected});  \
        if (found != wanted) *expected = found;                                                                        \
        return found == wanted;                                                                                        \
    }                                                                                                                  \
    COMPARE(bits, __tsan_atomic##bits##_compare_exchange_strong)                                                       \
    COMPARE(bits, __tsan_atomic##bits##_compare_exchange_weak)                                                         \
    EXPORT uint##bits##_t __tsan_atomic##bits##_compare_exchange_val(                                                  \
        volatile uint##bits##_t *addr, uint##bits##_t expected, uint##bits##_t desired, int order, int failure) {      \
        compare##bits(CALLER, addr, &expected, desired, order, failure);                                               \
        return expected;                                                                                               \
    }

HOOKS(8, __atomic_load_n(addr, __ATOMIC_SEQ_CST))
HOOKS(16, __atomic_load_n(addr, __ATOMIC_SEQ_CST))
HOOKS(32, __atomic_load_n(addr, __ATOMIC_SEQ_CST))
HOOKS(64, __atomic_load_n(addr, __ATOMIC_SEQ_CST))
HOOKS(128, __sync_val_compare_and_swap(addr, 0, 0))

/* gcc leaves the loop of an OpenMP atomic on a float uninstrumented. With -fno-inline-atomics it calls these. */
COMPARE(8, __wrap___atomic_compare_exchange_1)
COMPARE(16, __wrap___atomic_compare_exchange_2)
COMPARE(32, __wrap___atomic_compare_exchange_4)
COMPARE(64, __wrap___atomic_compare_exchange_8)

EXPORT void __tsan_atomic_thread_fence(int order) {
    struct thread *thread = order_of(order) == ORDER_RELAXED ? NULL : enter();
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (!thread) return;
    emit(thread, CALLER, WHAT(OP_FENCE, order_of(order)), 0, 0);
    leave(thread);
}

EXPORT void __tsan_atomic_signal_fence(int order) {}
