/* A file that is being written: content.py's bytes, in the requests that python_stream.py would make. */
#include "engine.h"

typedef struct {
    int folder, open_flags;
    long long alignment, request_bytes;
    /* `Writing` explains these two. */
    int reserves, streams;
    const uint64_t *pool;
    unsigned long long seed;
    /* Room for one request, or with `streams` for two, so that another thread can fill the next. */
    char *buffers;
    _Atomic bool stopping;

    /* All that follows is of the present file. A `stamp_run` of 0 means no stamps. */
    volatile int64_t *slot;
    int64_t *histograms;
    unsigned long long index, stamp_run, stamp_salt;
    int fd;
    /* The next request's offset in the file, its buffer, and how much of that has been passed. */
    long long size, offset, used;
    char *buffer;
    bool has_filler;
    _Atomic bool closing;
    pthread_t filler;
    sem_t emptied, filled;
} Stream;

/* Each of these returns an errno, STOPPED or 0. */
int stream_open(Stream *stream, const char *name);
/* Move past so many bytes, and lay `data` over their noise if it is given. A full buffer is written when it has to be. */
int stream_pass(Stream *stream, const char *data, long long count);
int stream_write(Stream *stream);
int stream_close(Stream *stream);
