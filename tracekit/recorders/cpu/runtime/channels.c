/* Pipes, sockets and event descriptors. Whoever reads from one is ordered after those who wrote to it. */
#include <errno.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "runtime.h"

enum { CHANNELS = 64, WORDS_APART = 32 };

/* Stands in for the kernel's own data. The two ends of a pipe have one inode; those of a socket do not. */
static _Alignas(128) int kernel_channels[CHANNELS][WORDS_APART];

static void log_channel(uint64_t pc, int file, unsigned op, unsigned order) {
    int saved = errno;
    struct stat status;
    if (this_thread() && state->threads > 1 && !fstat(file, &status) && !S_ISREG(status.st_mode) &&
        !S_ISCHR(status.st_mode) && !S_ISBLK(status.st_mode)) {
        int *channel = kernel_channels[S_ISSOCK(status.st_mode) ? 0 : 1 + status.st_ino % (CHANNELS - 1)];
        log_call(pc, WHAT(op, order, .mark = MARK_LIBRARY, .size = sizeof *channel), channel);
    }
    errno = saved;
}

#define SEND(type, name, parameters, ...)                                                                              \
    EXPORT type name parameters {                                                                                      \
        log_channel(CALLER, file, OP_ATOMIC, ORDER_RELEASE);                                                           \
        return REAL(name)(file, __VA_ARGS__);                                                                          \
    }
#define RECEIVE(type, name, parameters, ...)                                                                           \
    EXPORT type name parameters {                                                                                      \
        type result = REAL(name)(file, __VA_ARGS__);                                                                   \
        if (result >= 0) log_channel(CALLER, file, OP_LOAD, ORDER_ACQUIRE);                                            \
        return result;                                                                                                 \
    }

SEND(ssize_t, write, (int file, const void *data, size_t bytes), data, bytes)
SEND(ssize_t, writev, (int file, const struct iovec *parts, int count), parts, count)
SEND(ssize_t, send, (int file, const void *data, size_t bytes, int flags), data, bytes, flags)
SEND(ssize_t, sendmsg, (int file, const struct msghdr *message, int flags), message, flags)
SEND(int, eventfd_write, (int file, eventfd_t value), value)
RECEIVE(ssize_t, read, (int file, void *data, size_t bytes), data, bytes)
RECEIVE(ssize_t, readv, (int file, const struct iovec *parts, int count), parts, count)
RECEIVE(ssize_t, recv, (int file, void *data, size_t bytes, int flags), data, bytes, flags)
RECEIVE(ssize_t, recvmsg, (int file, struct msghdr *message, int flags), message, flags)
RECEIVE(int, eventfd_read, (int file, eventfd_t *value), value)
