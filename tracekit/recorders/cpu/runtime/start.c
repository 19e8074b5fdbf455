/* Recording starts when the first instrumented file is loaded, so that shells and launchers pass through untouched. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "runtime.h"

enum { LARGEST_STACK = 1 << 30 };

extern void *__libc_stack_end;

/* A plug-in's own libraries are not in the global scope, so each loaded module is asked. */
static void *find_in_any_module(const char *name) {
    void *own = dlsym(RTLD_DEFAULT, name);
    for (const struct link_map *module = _r_debug.r_map; module; module = module->l_next) {
        void *handle = dlopen(module->l_name, RTLD_LAZY | RTLD_NOLOAD), *found = handle ? dlsym(handle, name) : NULL;
        if (found && found != own) return found;
        if (handle) dlclose(handle);
    }
    return NULL;
}

void *find_real(const char *name, const char *version) {
    void *found = (version ? dlvsym(RTLD_NEXT, name, version) : dlsym(RTLD_NEXT, name)) ?: find_in_any_module(name);
    if (!found) {
        dprintf(STDERR_FILENO, "tracekit: the recorder cannot find %s\n", name);
        abort();
    }
    return found;
}

static void after_fork(void) { forked = true; }

/* The first process to ask is the one recorded. */
static struct state *claim(const char *capture) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/state", capture);
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0) return NULL;
    struct state *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (shared == MAP_FAILED) return NULL;
    if (__sync_bool_compare_and_swap(&shared->owner, 0, getpid())) return shared;
    __atomic_fetch_add(&shared->other_processes, 1, __ATOMIC_RELAXED);
    return NULL;
}

static void start_once(void) {
    const char *capture = getenv(CAPTURE_VARIABLE);
    struct state *shared = capture ? claim(capture) : NULL;
    if (!shared) return;
    snprintf(events_path, sizeof events_path, "%s/events", capture);
    pthread_key_create(&thread_key, end_thread);
    pthread_atfork(NULL, NULL, after_fork);
    state = shared;
    note_modules();
    struct rlimit stack;
    getrlimit(RLIMIT_STACK, &stack);
    struct thread *thread = new_thread();
    uint64_t stack_size = stack.rlim_cur < LARGEST_STACK ? stack.rlim_cur : LARGEST_STACK;
    if (thread) begin_thread(thread, (uint64_t)__libc_stack_end, stack_size);
}

void start_recording(void) {
    static bool asked;
    int saved = errno;
    if (!__atomic_exchange_n(&asked, true, __ATOMIC_RELAXED))
        start_once();
    else if (state && !forked)
        note_modules();
    errno = saved;
}

__attribute__((destructor)) static void finish_recording(void) {
    struct thread *thread = this_thread();
    if (!thread || forked || thread->busy) return;
    thread->busy = true;
    settle(thread);
    note_modules();
    leave(thread);
}
