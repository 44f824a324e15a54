/* What a lane does next. */
#include "engine.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PAGE_BYTES = 4096 };

static void fail(Lane *lane, int error) {
    if (lane->read->opens && lane->read->fd >= 0 && lane->call != CLOSE)
        close(lane->read->fd);
    lane->call = FAILED;
    lane->error = error;
    if (error == shared.STOPPED)
        lane->slot[shared.SINCE] = 0;
}

static void choose_pieces(const Engine *engine, Lane *lane) {
    /* An object's size comes with its first bytes. */
    long long wanted = lane->read->stop ? lane->read->stop - lane->read->start : engine->buffer_bytes;
    long long fold = engine->fold_bytes;
    long long left = MIN(roundup(wanted, engine->alignment), engine->buffer_bytes);
    long long each = 2 * fold < left && left <= shared.MOST_FOLDS * fold ? fold : left;
    /* The kernel copies page by page, which is quickest if each lands on a page too. */
    long long shift = lane->read->start % PAGE_BYTES;
    char *place = lane->buffer + (!engine->server && shift + each <= engine->buffer_bytes ? shift : 0);
    for (lane->piece_count = 0; left > 0; left -= each)
        lane->pieces[lane->piece_count++] = (struct iovec){place, MIN(each, left)};
    lane->call = READ;
    if (engine->stopping)
        fail(lane, shared.STOPPED);
}

static void begin_read(const Engine *engine, Lane *lane, int64_t now) {
    Read *read = lane->read;
    read->start -= read->start % engine->alignment;
    if (read->opens) {
        lane->slot[shared.FILE] = read->index;
        lane->slot[shared.BEGAN] = lane->slot[shared.SINCE] = lane->slot[shared.LAP] = now;
        lane->call = OPEN;
        if (engine->server)
            choose_pieces(engine, lane);
        else if (engine->stopping)
            fail(lane, shared.STOPPED);
    } else if (read->start < read->stop) {
        lane->slot[shared.LAP] = now;
        choose_pieces(engine, lane);
    } else {
        lane->call = FINISHED;
    }
}

static void end_read(const Engine *engine, Lane *lane, int64_t now) {
    bool of_a_file = lane->read->opens;
    if (++lane->read < lane->task->reads + lane->task->count)
        return begin_read(engine, lane, now);
    lane->call = FINISHED;
    if (of_a_file) {
        lane->slot[shared.SINCE] = 0;
        lane->slot[shared.ENDED] = now;
    }
}

void evict_range(int fd, long long start, long long stop) {
    start -= start % shared.LARGEST_FOLIO;
    posix_fadvise(fd, start, roundup(stop, shared.LARGEST_FOLIO) - start, POSIX_FADV_DONTNEED);
}

/* The time that it takes is the client's own, and so is left out of the request's. */
static void evict(const Lane *lane) {
    evict_range(lane->read->fd, lane->read->start, lane->read->stop);
    int64_t now = now_ns();
    lane->slot[shared.SINCE] += now - lane->slot[shared.LAP];
    lane->slot[shared.LAP] = now;
}

void lane_start(const Engine *engine, Lane *lane, Task *task) {
    lane->task = task;
    lane->read = task->reads;
    begin_read(engine, lane, now_ns());
}

void lane_advance(const Engine *engine, Lane *lane, long result) {
    Read *read = lane->read;
    volatile int64_t *slot = lane->slot;
    /* Linux has closed the descriptor even then. */
    if (result == -EINTR && lane->call != CLOSE)
        return;
    if (result < 0 && result != -EINTR)
        return fail(lane, -result);
    if (lane->call == OPEN) {
        struct stat found = {.st_size = read->stop};
        read->fd = result;
        if (!read->stop && fstat(read->fd, &found))
            return fail(lane, errno);
        if (!(read->stop = found.st_size))
            return fail(lane, 0);
    }
    int operation = lane->call == OPEN ? shared.OPEN : lane->call == READ ? shared.READ : shared.CLOSE;
    int64_t now = lap(slot, engine->histograms, operation);
    if (lane->call == CLOSE)
        return end_read(engine, lane, now);
    if (lane->call == OPEN && engine->evicts)
        evict(lane);
    if (lane->call == READ) {
        /* A file's first request includes opening it. */
        answered(slot, engine->histograms, now);
        slot[shared.READ_BYTES] += result;
        read->start += result;
        /* A direct read cannot go on from the middle of a block, and stops there only at the file's end. */
        if (!result || (read->start < read->stop && result % engine->alignment))
            return fail(lane, 0);
    }
    if (read->start < read->stop)
        choose_pieces(engine, lane);
    else if (read->opens && !engine->server)
        lane->call = CLOSE;
    else
        end_read(engine, lane, now);
}

static long system_call(const Engine *engine, const Lane *lane) {
    const Read *read = lane->read;
    long result = lane->call == OPEN       ? openat(engine->folder, read->name, engine->open_flags)
                  : lane->call == CLOSE    ? close(read->fd)
                  : lane->piece_count == 1 ? pread(read->fd, lane->pieces->iov_base, lane->pieces->iov_len, read->start)
                                           : preadv(read->fd, lane->pieces, lane->piece_count, read->start);
    return result < 0 ? -errno : result;
}

void lane_run(const Engine *engine, Lane *lane) {
    while (lane->call < FINISHED)
        lane_advance(engine, lane,
                     engine->server ? http_get(engine->server, lane)
                     : engine->ring ? ring_call(engine, lane)
                                    : system_call(engine, lane));
}
