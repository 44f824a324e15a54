/* The lanes' calls through io_uring, all from one thread. It takes Linux 6.1, and that kernel's headers to build. */
#include "engine.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#if __has_include(<linux/io_uring.h>)
#include <linux/io_uring.h>
#endif

#ifdef IORING_SETUP_DEFER_TASKRUN

/* With many reads in flight, waking for each costs more than the read. So wait for a share of them, but not for long. */
enum { REAPED_SHARE = 8, LONGEST_REAP_NS = 500000 };

struct Ring {
    int fd, wake_fd;
    bool may_block, pinned;
    uint64_t wakes;
    char *queues;
    size_t queue_bytes, entry_bytes;
    struct io_uring_sqe *entries;
    struct io_uring_params layout;
    unsigned tail;
};

#define AT(ring, field) ((unsigned *)((ring)->queues + (ring)->layout.field))

static int set_up(Ring *ring, const Engine *engine, bool pin_buffers) {
    struct io_uring_params *layout = &ring->layout;
    layout->flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN | IORING_SETUP_SUBMIT_ALL;
    if ((ring->fd = syscall(SYS_io_uring_setup, engine->lane_count + 1, layout)) < 0)
        return errno;
    size_t submissions = layout->sq_off.array + layout->sq_entries * sizeof(unsigned);
    size_t completions = layout->cq_off.cqes + layout->cq_entries * sizeof(struct io_uring_cqe);
    ring->queue_bytes = submissions > completions ? submissions : completions;
    ring->entry_bytes = layout->sq_entries * sizeof(struct io_uring_sqe);
    ring->queues = mmap(NULL, ring->queue_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, ring->fd, IORING_OFF_SQ_RING);
    ring->entries = mmap(NULL, ring->entry_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, ring->fd, IORING_OFF_SQES);
    if (ring->queues == MAP_FAILED || ring->entries == MAP_FAILED || (ring->wake_fd = eventfd(0, EFD_CLOEXEC)) < 0)
        return errno;
    for (unsigned at = 0; at < layout->sq_entries; at++)
        AT(ring, sq_off.array)[at] = at;
    /* By default only four calls for each CPU may block at once. */
    unsigned workers[] = {engine->lane_count, engine->lane_count};
    if (syscall(SYS_io_uring_register, ring->fd, IORING_REGISTER_IOWQ_MAX_WORKERS, workers, 2) < 0)
        return errno;
    /* Past the limit on locked memory, the kernel pins the pages for each read, as it does for threads. */
    struct iovec all = {engine->lanes->buffer, engine->lane_count * engine->buffer_bytes};
    ring->pinned = pin_buffers && !syscall(SYS_io_uring_register, ring->fd, IORING_REGISTER_BUFFERS, &all, 1);
    return 0;
}

int ring_open(Engine *engine, bool may_block, bool pin_buffers) {
    Ring *ring = malloc(sizeof *ring);
    if (!ring)
        return ENOMEM;
    *ring = (Ring){.fd = -1, .wake_fd = -1, .may_block = may_block, .queues = MAP_FAILED, .entries = MAP_FAILED};
    int error = set_up(ring, engine, pin_buffers);
    if (error)
        ring_close(ring);
    pthread_mutex_lock(&engine->lock);
    engine->ring = error ? NULL : ring;
    pthread_mutex_unlock(&engine->lock);
    return error;
}

void ring_close(Ring *ring) {
    if (ring->queues != MAP_FAILED)
        munmap(ring->queues, ring->queue_bytes);
    if (ring->entries != MAP_FAILED)
        munmap(ring->entries, ring->entry_bytes);
    close(ring->wake_fd);
    close(ring->fd);
    free(ring);
}

void ring_wake(Ring *ring) { eventfd_write(ring->wake_fd, 1); }

static void push(Ring *ring, struct io_uring_sqe entry) {
    ring->entries[ring->tail++ & *AT(ring, sq_off.ring_mask)] = entry;
}

static void push_call(const Engine *engine, Lane *lane) {
    Ring *ring = engine->ring;
    Read *read = lane->read;
    struct io_uring_sqe entry = {.opcode = IORING_OP_CLOSE, .fd = read->fd, .user_data = (uintptr_t)lane};
    entry.flags = ring->may_block ? IOSQE_ASYNC : 0;
    if (lane->call == OPEN) {
        entry.opcode = IORING_OP_OPENAT;
        entry.fd = engine->folder;
        entry.addr = (uintptr_t)read->name;
        entry.open_flags = engine->open_flags;
    } else if (lane->call == READ) {
        bool fixed = ring->pinned && lane->piece_count == 1;
        entry.opcode = fixed ? IORING_OP_READ_FIXED : IORING_OP_READV;
        entry.addr = fixed ? (uintptr_t)lane->pieces->iov_base : (uintptr_t)lane->pieces;
        entry.len = fixed ? lane->pieces->iov_len : (size_t)lane->piece_count;
        entry.off = read->start;
    }
    push(ring, entry);
}

/* Submit all that was pushed, and wait for `wanted` completions. Return an errno, or 0. */
static int enter(Ring *ring, unsigned wanted) {
    struct __kernel_timespec longest = {.tv_nsec = LONGEST_REAP_NS};
    struct io_uring_getevents_arg limit = {.ts = wanted > 1 ? (uintptr_t)&longest : 0};
    __atomic_store_n(AT(ring, sq_off.tail), ring->tail, __ATOMIC_RELEASE);
    unsigned unsent = ring->tail - __atomic_load_n(AT(ring, sq_off.head), __ATOMIC_ACQUIRE);
    unsigned flags = IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG;
    long outcome = syscall(SYS_io_uring_enter, ring->fd, unsent, wanted, flags, &limit, sizeof limit);
    return outcome < 0 && errno != EINTR && errno != ETIME && errno != EAGAIN ? errno : 0;
}

static bool reap(Ring *ring, struct io_uring_cqe *found) {
    unsigned head = *AT(ring, cq_off.head);
    if (head == __atomic_load_n(AT(ring, cq_off.tail), __ATOMIC_ACQUIRE))
        return false;
    *found = ((struct io_uring_cqe *)AT(ring, cq_off.cqes))[head & *AT(ring, cq_off.ring_mask)];
    __atomic_store_n(AT(ring, cq_off.head), head + 1, __ATOMIC_RELEASE);
    return true;
}

long ring_call(const Engine *engine, Lane *lane) {
    struct io_uring_cqe done;
    push_call(engine, lane);
    while (!reap(engine->ring, &done)) {
        int error = enter(engine->ring, 1);
        if (error)
            return -error;
    }
    return done.res;
}

/* The kernel counts any wait in the ring as waiting for I/O, so an idle rank would show as I/O pressure on its host. */
static void await_work(const Ring *ring) {
    struct pollfd either[] = {{.fd = ring->wake_fd, .events = POLLIN}, {.fd = ring->fd, .events = POLLIN}};
    poll(either, 2, -1);
}

int ring_serve(Engine *engine, Lane **failed) {
    Ring *ring = engine->ring;
    struct io_uring_sqe wake = {.opcode = IORING_OP_READ, .fd = ring->wake_fd, .addr = (uintptr_t)&ring->wakes, .len = 8};
    push(ring, wake);
    /* The lanes that have a task, and those of them whose call is an open or a close, which is soon back. */
    int busy = 0, quick = 0;
    for (bool moved = false, wakeable = true;;) {
        for (Lane *lane; (lane = queue_assign(engine));) {
            if (lane->call == FAILED)
                break;
            push_call(engine, lane);
            busy++, quick++;
        }
        /* After a stop, the kernel must be done with all our memory. */
        if (!busy && !wakeable)
            return 0;
        if (!busy)
            await_work(ring);
        int error = enter(ring, moved && !quick && busy > REAPED_SHARE ? busy / REAPED_SHARE : 1);
        if (error)
            return error;
        moved = false;
        for (struct io_uring_cqe done; reap(ring, &done); moved = true) {
            Lane *lane = (Lane *)(uintptr_t)done.user_data;
            if (!lane) {
                if ((wakeable = !engine->stopping))
                    push(ring, wake);
                continue;
            }
            quick -= lane->call != READ;
            lane_advance(engine, lane, done.res);
            if (lane->call == FAILED && lane->error != shared.STOPPED) {
                *failed = lane;
                return 0;
            }
            if (lane->call == FINISHED)
                queue_next(engine, lane);
            if (lane->call >= FINISHED) {
                busy--;
                continue;
            }
            quick += lane->call != READ;
            push_call(engine, lane);
        }
    }
}

static bool push_turn(const Engine *engine, Lane *lane, const Pattern *pattern) {
    Read read;
    if (!pattern_begin_read(engine, lane, pattern, &read))
        return false;
    *lane->pieces = (struct iovec){lane->buffer, pattern->request_bytes};
    lane->call = READ, lane->piece_count = 1, lane->read = &read;
    push_call(engine, lane);
    lane->read = NULL;
    return true;
}

int ring_repeat(const Engine *engine, const Pattern *pattern) {
    int busy = 0, failure = 0;
    int64_t file = 0;
    for (int at = 0; at < engine->lane_count; at++)
        busy += push_turn(engine, engine->lanes + at, pattern);
    /* After a failure too, the kernel must be done with all our memory. */
    while (busy) {
        int error = enter(engine->ring, 1);
        if (error)
            return error;
        /* Were all sent together, they would come back together, and the device would idle in between. */
        int left = 1 + engine->lane_count / REAPED_SHARE;
        for (struct io_uring_cqe done; left-- && reap(engine->ring, &done);) {
            Lane *lane = (Lane *)(uintptr_t)done.user_data;
            if ((error = pattern_end_read(engine, lane, pattern, done.res)) && !failure)
                failure = error, file = lane->slot[shared.FILE];
            busy -= failure || !push_turn(engine, lane, pattern);
        }
    }
    if (failure)
        engine->lanes->slot[shared.FILE] = file;
    return failure;
}

#else

/* There is never a ring, so only the first of these is ever called. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
int ring_open(Engine *engine, bool may_block, bool pin_buffers) { return ENOTSUP; }
int ring_serve(Engine *engine, Lane **failed) { return ENOTSUP; }
int ring_repeat(const Engine *engine, const Pattern *pattern) { return ENOTSUP; }
long ring_call(const Engine *engine, Lane *lane) { return -ENOTSUP; }
void ring_wake(Ring *ring) {}
void ring_close(Ring *ring) {}

#endif
