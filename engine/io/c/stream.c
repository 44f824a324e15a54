/* Fill a buffer, write it, and time that. */
#include "stream.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* stamps.py's `_sealed`. */
static uint64_t sealed(uint64_t word) {
    uint64_t mixed = (word + GOLDEN) * UINT64_C(0xBF58476D1CE4E5B9);
    return (mixed ^ mixed >> 29) * GOLDEN;
}

static void stamp(const Stream *stream, uint64_t *words, long long offset, long long bytes) {
    for (long long at = shared.STAMP_AT; at + 16 <= bytes; at += shared.STAMP_EVERY) {
        words[at / 8] = sealed(offset + at + stream->stamp_salt) ^ stream->stamp_run;
        words[at / 8 + 1] = sealed(words[at / 8]);
    }
}

static char *buffer_at(const Stream *stream, long long offset) {
    return stream->buffers + (stream->has_filler ? offset % (2 * stream->request_bytes) : 0);
}

static void fill(const Stream *stream, long long offset) {
    uint64_t *words = (uint64_t *)buffer_at(stream, offset);
    long long block_bytes = 8 * shared.BLOCK_WORDS, end = MIN(stream->size, offset + stream->request_bytes);
    for (long long bytes; offset < end; offset += bytes, words += bytes / 8) {
        long long within = offset % block_bytes;
        uint64_t factor = key(key(key(stream->seed) + stream->index) + offset / block_bytes);
        bytes = MIN(end - offset, block_bytes - within);
        const uint64_t *pool = stream->pool + (factor >> (64 - shared.SHIFT_BITS)) + within / 8;
        multiply(words, pool, (bytes + 7) / 8, factor | 1, stream->open_flags & O_DIRECT);
        if (stream->stamp_run)
            stamp(stream, words, offset, bytes);
    }
}

static void await(sem_t *semaphore) {
    while (sem_wait(semaphore))
        continue;
}

static void *fill_ahead(void *argument) {
    Stream *stream = argument;
    for (long long offset = stream->request_bytes; !stream->closing; offset += stream->request_bytes) {
        fill(stream, offset);
        sem_post(&stream->filled);
        await(&stream->emptied);
    }
    return NULL;
}

int stream_open(Stream *stream, const char *name) {
    stream->slot[shared.LAP] = now_ns();
    while ((stream->fd = openat(stream->folder, name, stream->open_flags, 0666)) < 0)
        if (errno != EINTR)
            return errno;
    lap(stream->slot, stream->histograms, shared.OPEN);
    stream->offset = stream->used = 0;
    stream->buffer = stream->buffers;
    stream->closing = false;
    if ((stream->has_filler = stream->streams && stream->size > stream->request_bytes)) {
        sem_init(&stream->emptied, 0, 0);
        sem_init(&stream->filled, 0, 0);
        int error = pthread_create(&stream->filler, NULL, fill_ahead, stream);
        if (error) {
            stream->has_filler = false;
            stream_close(stream);
            return error;
        }
    }
    fill(stream, 0);
    return 0;
}

static int write_all(int fd, const char *data, long long count) {
    while (count) {
        ssize_t written = write(fd, data, count);
        if (written < 0 && errno != EINTR)
            return errno;
        data += MAX(written, 0), count -= MAX(written, 0);
    }
    return 0;
}

/* Direct I/O takes whole blocks, so a file's last few bytes go without it. */
static int write_request(const Stream *stream) {
    long long odd = stream->used % stream->alignment;
    int error = write_all(stream->fd, stream->buffer, stream->used - odd);
    if (error || !odd)
        return error;
    if (fcntl(stream->fd, F_SETFL, fcntl(stream->fd, F_GETFL) & ~O_DIRECT))
        return errno;
    return write_all(stream->fd, stream->buffer + stream->used - odd, odd);
}

int stream_write(Stream *stream) {
    volatile int64_t *slot = stream->slot;
    long long count = stream->used, written = stream->offset + count;
    if (!count)
        return 0;
    slot[shared.LAP] = now_ns();
    int error = write_request(stream);
    if (error)
        return error;
    if (stream->streams && !(written % shared.CHUNK_BYTES) && !(stream->open_flags & O_DIRECT)) {
        long long start = MAX(0, written - shared.DROPPED_BYTES);
        posix_fadvise(stream->fd, start, written - start, POSIX_FADV_DONTNEED);
    }
    slot[shared.WRITTEN_BYTES] += count;
    answered(slot, stream->histograms, lap(slot, stream->histograms, shared.WRITE));
    stream->offset = written, stream->used = 0;
    if (stream->reserves && written == count && written < stream->size &&
        fallocate(stream->fd, FALLOC_FL_KEEP_SIZE, 0, stream->size) && (errno == ENOSPC || errno == EDQUOT))
        return errno;
    return stream->stopping ? shared.STOPPED : 0;
}

static int next_buffer(Stream *stream) {
    int error = stream_write(stream);
    if (error)
        return error;
    stream->buffer = buffer_at(stream, stream->offset);
    if (stream->has_filler) {
        sem_post(&stream->emptied);
        await(&stream->filled);
    } else {
        fill(stream, stream->offset);
    }
    return 0;
}

int stream_pass(Stream *stream, const char *data, long long count) {
    for (long long passed = 0, piece; passed < count; passed += piece) {
        int error = stream->used == stream->request_bytes ? next_buffer(stream) : 0;
        if (error)
            return error;
        piece = MIN(count - passed, stream->request_bytes - stream->used);
        if (data)
            memcpy(stream->buffer + stream->used, data + passed, piece);
        stream->used += piece;
    }
    return 0;
}

int stream_close(Stream *stream) {
    if (stream->has_filler) {
        stream->closing = true;
        sem_post(&stream->emptied);
        pthread_join(stream->filler, NULL);
    }
    stream->slot[shared.LAP] = now_ns();
    int error = close(stream->fd) && errno != EINTR ? errno : 0;
    stream->fd = -1;
    lap(stream->slot, stream->histograms, shared.CLOSE);
    return error;
}
