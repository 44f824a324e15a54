/* One kind of request, again and again. repeater.py makes the same ones, and pattern.py the same bytes. */
#include "engine.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define PAGE_WORDS 512
#define LONGEST_NAP_NS 100000000
/* Older C libraries have neither statx nor its constants. */
#define FORCE_SYNC 0x2000
#define BASIC_STATS 0x7ff

static void fill(uint64_t *words, const uint64_t *pool, long long bytes, uint64_t version, long long offset) {
    uint64_t factor = key(version) + offset / (8 * PAGE_WORDS) * GOLDEN;
    for (; bytes > 0; bytes -= 8 * PAGE_WORDS, words += PAGE_WORDS, factor += GOLDEN)
        multiply(words, pool, PAGE_WORDS, factor | 1, false);
}

/* These two return an errno, -1 if a file is short, or 0. */
static int transfer(int fd, char *buffer, long long bytes, long long offset, bool writes) {
    while (bytes) {
        ssize_t moved = writes ? pwrite(fd, buffer, bytes, offset) : pread(fd, buffer, bytes, offset);
        if (moved < 0 && errno == EINTR)
            continue;
        if (moved <= 0)
            return moved ? errno : -1;
        buffer += moved, bytes -= moved, offset += moved;
    }
    return 0;
}

static int on_name(int folder, const char *name, int operation) {
    union {
        struct stat plain;
        char extended[256];
    } found;
    long result;
    do {
        if (operation == shared.CREATING)
            result = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        else if (operation == shared.DELETING)
            result = unlinkat(folder, name, 0);
        else if (operation == shared.ASKING_SERVER)
            result = syscall(SYS_statx, folder, name, FORCE_SYNC, BASIC_STATS, &found);
        else
            result = fstatat(folder, name, &found.plain, 0);
    } while (result < 0 && errno == EINTR);
    if (result >= 0 && operation == shared.CREATING)
        result = close(result);
    return result < 0 ? errno : 0;
}

static void wait_until(const Engine *engine, int64_t due) {
    for (int64_t left; !engine->stopping && (left = due - now_ns()) > 0;)
        nanosleep(&(struct timespec){0, MIN(left, LONGEST_NAP_NS)}, NULL);
}

/* `since` is when the request was due, or 0 if that is when it begins. */
static void begin(volatile int64_t *slot, long long file, int64_t since) {
    slot[shared.FILE] = file;
    slot[shared.BEGAN] = slot[shared.LAP] = now_ns();
    slot[shared.SINCE] = since ? since : slot[shared.LAP];
}

static int64_t end(const Engine *engine, volatile int64_t *slot, int histogram) {
    int64_t now = slot[shared.ENDED] = lap(slot, engine->histograms, histogram);
    answered(slot, engine->histograms, now);
    slot[shared.SINCE] = 0;
    return now;
}

static long long place_of(const Pattern *pattern, int64_t turn) {
    return (pattern->shuffled ? key(pattern->salt + turn) : (uint64_t)turn) % pattern->places;
}

/* Return the number of the file that holds an offset of the data. */
static long long locate(const Pattern *pattern, long long offset, long long *in_file) {
    long long stripe = offset / pattern->stripe_bytes;
    *in_file = stripe / pattern->fd_count * pattern->stripe_bytes + offset % pattern->stripe_bytes;
    return stripe % pattern->fd_count;
}

bool pattern_begin_read(const Engine *engine, Lane *lane, const Pattern *pattern, Read *read) {
    if (engine->stopping || now_ns() >= pattern->until_ns)
        return false;
    int64_t turn = __atomic_fetch_add(pattern->turn, 1, __ATOMIC_RELAXED);
    if (turn >= pattern->last_turn)
        return false;
    long long file = locate(pattern, place_of(pattern, turn) * pattern->request_bytes, &read->start);
    read->fd = pattern->fds[file];
    begin(lane->slot, file, 0);
    return true;
}

int pattern_end_read(const Engine *engine, Lane *lane, const Pattern *pattern, long result) {
    if (result != pattern->request_bytes)
        return result < 0 ? -result : -1;
    lane->slot[shared.READ_BYTES] += result;
    end(engine, lane->slot, shared.READ);
    return 0;
}

static int move_data(const Engine *engine, Lane *lane, const Pattern *pattern, long long offset, int64_t due) {
    long long in_file, file = locate(pattern, offset, &in_file);
    bool writes = pattern->operation == shared.WRITING;
    if (!writes && engine->evicts)
        evict_range(pattern->fds[file], in_file, in_file + pattern->request_bytes);
    begin(lane->slot, file, due);
    int error = transfer(pattern->fds[file], lane->buffer, pattern->request_bytes, in_file, writes);
    lane->slot[writes ? shared.WRITTEN_BYTES : shared.READ_BYTES] += error ? 0 : pattern->request_bytes;
    return error;
}

static int use_name(const Engine *engine, Lane *lane, const Pattern *pattern, long long place) {
    char name[256];
    snprintf(name, sizeof name, "%s%lld/%s%lld", pattern->folder_stem, place % pattern->folders, pattern->file_stem,
             place);
    begin(lane->slot, -1, 0);
    return on_name(engine->folder, name, pattern->operation);
}

int pattern_run(const Engine *engine, Lane *lane, const Pattern *pattern) {
    bool writes = pattern->operation == shared.WRITING, has_data = writes || pattern->operation == shared.READING;
    int histogram = writes ? shared.WRITE : has_data ? shared.READ : shared.METADATA;
    uint64_t pool[PAGE_WORDS];
    for (int at = 0; at < PAGE_WORDS; at++)
        pool[at] = key(at) | 1;
    for (int64_t now = now_ns(); now < pattern->until_ns && !engine->stopping;) {
        int64_t turn = __atomic_fetch_add(pattern->turn, 1, __ATOMIC_RELAXED);
        int64_t due = pattern->every_ns ? pattern->first_due_ns + turn * pattern->every_ns : 0;
        if (turn >= pattern->last_turn || due >= pattern->until_ns)
            break;
        if (due)
            wait_until(engine, due);
        long long place = place_of(pattern, turn);
        for (long long nth = 0; nth < pattern->per_turn && now < pattern->until_ns && !engine->stopping; nth++) {
            long long offset = (place * pattern->per_turn + nth) * pattern->request_bytes;
            if (writes)
                fill((uint64_t *)lane->buffer, pool, pattern->request_bytes, pattern->salt + turn, offset);
            int error = has_data ? move_data(engine, lane, pattern, offset, due) : use_name(engine, lane, pattern, place);
            if (error)
                return error;
            now = end(engine, lane->slot, histogram);
        }
    }
    return 0;
}
