/* Where an event happens: the call stack, the table of points, and the modules that hold their code. */
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime.h"

enum { SLOTS = 2 * MAX_POINTS, MAX_MODULES = 1024, MAX_CHAIN = 32 };

struct module {
    uint64_t bias, low, high;
    const uint64_t *selected; /* the sorted return addresses that the function filter chose */
    size_t selected_count;
};

static uint32_t slots[SLOTS];
static int table_lock, modules_lock;
static struct module modules[MAX_MODULES];
static unsigned module_count;

static const struct module *module_of(uint64_t pc) {
    for (unsigned n = __atomic_load_n(&module_count, __ATOMIC_ACQUIRE); n--;)
        if (pc >= modules[n].low && pc < modules[n].high) return &modules[n];
    return NULL;
}

static int compare_addresses(const void *one, const void *other) {
    uint64_t left = *(const uint64_t *)one, right = *(const uint64_t *)other;
    return (left > right) - (left < right);
}

static bool is_selected(uint32_t parent, uint64_t pc) {
    if (!state->filtered || state->table[parent].selected) return true;
    const struct module *module = module_of(pc);
    if (!module || !module->selected) return false;
    pc -= module->bias;
    return bsearch(&pc, module->selected, module->selected_count, sizeof pc, compare_addresses);
}

static uint32_t *slot_of(uint32_t parent, uint64_t pc, struct what what) {
    uint64_t code;
    memcpy(&code, &what, sizeof code);
    uint64_t hash = (pc * 0x9E3779B97F4A7C15 + code) * 0xD6E8FEB86659FD93 + parent * 0xA0761D6478BD642F;
    for (uint32_t slot = (hash >> 40) % SLOTS;; slot = (slot + 1) % SLOTS) {
        uint32_t number = __atomic_load_n(&slots[slot], __ATOMIC_ACQUIRE);
        const struct point *point = &state->table[number];
        if (!number || (point->pc == pc && point->parent == parent && !memcmp(&point->what, &what, sizeof what)))
            return &slots[slot];
    }
}

/* 0 once the table is full. */
uint32_t point_at(uint32_t parent, uint64_t pc, struct what what) {
    uint32_t number = *slot_of(parent, pc, what);
    /* Another thread may have filled the empty slot in between. */
    if (number && state->table[number].pc == pc && state->table[number].parent == parent &&
        !memcmp(&state->table[number].what, &what, sizeof what))
        return number;
    acquire(&table_lock);
    uint32_t *slot = slot_of(parent, pc, what);
    if (!*slot && state->points < MAX_POINTS) {
        state->table[state->points] = (struct point){pc, what, parent, .selected = is_selected(parent, pc)};
        __atomic_store_n(slot, state->points++, __ATOMIC_RELEASE);
    }
    number = *slot;
    release(&table_lock);
    if (!number) stop_recording(STOP_POINTS, ordered_time());
    return number;
}

/* The same instruction, read as doing something else. */
uint32_t variant_of(uint32_t point, struct what what) {
    return point_at(state->table[point].parent, state->table[point].pc, what) ?: point;
}

/* Recursion folds onto its first level and deep chains are cut, or there would be a point per path. */
static uint32_t call_point(uint32_t parent, uint64_t pc) {
    uint32_t known = *slot_of(parent, pc, WHAT(OP_WORK, .mark = MARK_CALL));
    if (known && state->table[known].pc == pc && state->table[known].parent == parent) return known;
    unsigned depth = 0;
    for (uint32_t above = parent; above; above = state->table[above].parent, depth++)
        if (state->table[above].pc == pc) return above;
    if (depth >= MAX_CHAIN || state->points > MAX_POINTS / 2) {
        state->crowded = 1;
        return parent;
    }
    return point_at(parent, pc, WHAT(OP_WORK, .mark = MARK_CALL));
}

static void unshare_frame(struct thread *thread, struct frame *frame) {
    if (frame->shared_at) emit(thread, frame->entry, WHAT(OP_WORK, .mark = MARK_FRAME_END), frame->bottom, 0);
    frame->shared_at = 0;
}

EXPORT void __tsan_func_entry(void *caller) {
    struct thread *thread = this_thread();
    if (!thread || forked || thread->busy) return;
    thread->busy = true;
    uint64_t *own = __builtin_frame_address(0), bottom = (uint64_t)(own + 2);
    /* longjmp leaves frames without saying so. */
    while (thread->depth && thread->depth <= MAX_DEPTH && thread->frames[thread->depth - 1].bottom <= bottom &&
           on_own_stack(thread, bottom) && on_own_stack(thread, thread->frames[thread->depth - 1].bottom))
        unshare_frame(thread, &thread->frames[--thread->depth]);
    if (thread->depth < MAX_DEPTH) {
        uint32_t point = call_point(context_of(thread), program_pc(thread, (uint64_t)caller));
        thread->frames[thread->depth] = (struct frame){CALLER, bottom, own[0], 0, point};
    }
    thread->depth++;
    leave(thread);
}

EXPORT void __tsan_func_exit(void) {
    struct thread *thread = this_thread();
    if (!thread || forked || thread->busy || !thread->depth) return;
    thread->busy = true;
    if (--thread->depth < MAX_DEPTH) unshare_frame(thread, &thread->frames[thread->depth]);
    leave(thread);
}

/* A function's calls all leave their return address just below its frame. */
static uint64_t call_in_progress(const struct frame *frame) {
    const struct module *module = module_of(frame->entry);
    uint64_t pc = ((uint64_t *)frame->bottom)[-1];
    return module && pc >= module->low && pc < module->high ? pc : frame->entry;
}

/* For a call that came through a library, such as malloc from operator new: where the program called that. */
uint64_t program_pc(struct thread *thread, uint64_t pc) {
    if (!thread->depth || thread->depth > MAX_DEPTH) return pc;
    const struct frame *frame = &thread->frames[thread->depth - 1];
    bool direct = module_of(pc) == module_of(frame->entry);
    return direct || !on_own_stack(thread, frame->bottom) ? pc : call_in_progress(frame);
}

/* Other threads can reach this one's local variables from now on, so say where its frames are. */
void share_frames(struct thread *thread, uint64_t pc) {
    for (unsigned depth = 0; depth < thread->depth && thread->depth <= MAX_DEPTH; depth++) {
        struct frame *frame = &thread->frames[depth];
        if (!on_own_stack(thread, frame->bottom) || !on_own_stack(thread, frame->top)) continue;
        uint64_t call = depth + 1 == thread->depth ? pc : call_in_progress(frame);
        if (call == frame->shared_at) continue;
        unshare_frame(thread, frame);
        frame->shared_at = call;
        emit(thread, call, WHAT(OP_WORK, .mark = MARK_FRAME), frame->bottom, frame->top - frame->bottom);
    }
}

static void read_filter(struct module *module, const char *path) {
    struct stat status;
    char name[PATH_MAX + 64];
    if (stat(path, &status)) return;
    snprintf(name, sizeof name, "%s.%lu", events_path, (unsigned long)status.st_ino);
    int file = open(name, O_RDONLY | O_CLOEXEC);
    if (file < 0) return;
    long mapped = fstat(file, &status) ? -1 : syscall(SYS_mmap, 0, status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (mapped != -1) {
        module->selected = (const uint64_t *)mapped;
        module->selected_count = status.st_size / sizeof(uint64_t);
    }
    close(file);
}

static int note_module(struct dl_phdr_info *info, size_t size, void *list) {
    struct module module = {info->dlpi_addr, UINT64_MAX, 0, NULL, 0};
    for (const ElfW(Phdr) *header = info->dlpi_phdr; header < info->dlpi_phdr + info->dlpi_phnum; header++) {
        uint64_t start = module.bias + header->p_vaddr;
        if (header->p_type == PT_LOAD && start < module.low) module.low = start;
        if (header->p_type == PT_LOAD && start + header->p_memsz > module.high) module.high = start + header->p_memsz;
    }
    const struct module *known = module_of(module.low);
    char path[PATH_MAX], line[PATH_MAX + 64];
    if ((known && known->low == module.low && known->high == module.high) || module_count == MAX_MODULES ||
        !realpath(*info->dlpi_name ? info->dlpi_name : "/proc/self/exe", path))
        return 0;
    if (state->filtered) read_filter(&module, path);
    modules[module_count] = module;
    __atomic_store_n(&module_count, module_count + 1, __ATOMIC_RELEASE);
    int length = snprintf(line, sizeof line, "%lx %lx %lx %s", module.bias, module.low, module.high, path);
    return syscall(SYS_write, *(int *)list, line, length + 1L) < 0;
}

void note_modules(void) {
    char name[PATH_MAX + 64];
    snprintf(name, sizeof name, "%s.modules", events_path);
    int list = open(name, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    acquire(&modules_lock);
    dl_iterate_phdr(note_module, &list);
    release(&modules_lock);
    close(list);
}

/* Each instrumented file calls this as it is loaded. */
EXPORT void __tsan_init(void) {
    if (start_recording) start_recording();
}
