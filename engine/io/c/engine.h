/* The native engine. A lane makes one call at a time, so there are as many in flight as there are lanes.
 *
 * lane.c decides each lane's next call and times it, and queue.c hands tasks to lanes. A thread makes a lane's calls
 * itself, or ring.c makes those of all lanes through io_uring. For an object store, http.c makes them. Storage sees
 * the calls that reader.py would make. pattern.c makes one kind of request again and again, as repeater.py would.
 */
#pragma once
#define _GNU_SOURCE 1
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

/* The constants that Python defines, each with its module. module.c reads them from there when it is loaded. */
#define SHARED_CONSTANTS(X)                             \
    X("engine.telemetry.counter_page", ENGINE_BITS)     \
    X("engine.telemetry.counter_page", HTTP_BIT)        \
    X("engine.telemetry.counter_page", SCATTERS)        \
    X("engine.telemetry.counter_page", FILE)            \
    X("engine.telemetry.counter_page", BEGAN)           \
    X("engine.telemetry.counter_page", SINCE)           \
    X("engine.telemetry.counter_page", READ_BYTES)      \
    X("engine.telemetry.counter_page", WRITTEN_BYTES)   \
    X("engine.telemetry.counter_page", REQUEST_NS)      \
    X("engine.telemetry.counter_page", ENDED)           \
    X("engine.telemetry.counter_page", LAP)             \
    X("engine.telemetry.counter_page", BUSY_NS)         \
    X("engine.telemetry.counter_page", SLOT_WORDS)      \
    X("engine.telemetry.counter_page", REQUESTS)        \
    X("engine.telemetry.counter_page", OPEN)            \
    X("engine.telemetry.counter_page", READ)            \
    X("engine.telemetry.counter_page", WRITE)           \
    X("engine.telemetry.counter_page", CLOSE)           \
    X("engine.telemetry.counter_page", METADATA)        \
    X("engine.telemetry.counter_page", HISTOGRAM_WORDS) \
    X("engine.telemetry.latency", BUCKETS)              \
    X("engine.telemetry.latency", BUCKETS_PER_OCTAVE)   \
    X("engine.io.gets", NOT_SENT)                       \
    X("engine.io.gets", UNANSWERED)                     \
    X("engine.io.gets", NOT_HTTP)                       \
    X("engine.io.pattern", READING)                     \
    X("engine.io.pattern", WRITING)                     \
    X("engine.io.pattern", CREATING)                    \
    X("engine.io.pattern", ASKING_SERVER)               \
    X("engine.io.pattern", DELETING)                    \
    X("engine.io.problems", STOPPED)                    \
    X("engine.storage.base", CONNECT_S)                 \
    X("engine.storage.base", SILENCE_S)                 \
    X("engine.storage.base", LONGEST_REQUEST_S)         \
    X("engine.storage.posix", MOST_FOLDS)               \
    X("engine.system.page_cache", LARGEST_FOLIO)        \
    X("engine.system.page_cache", CHUNK_BYTES)          \
    X("engine.system.page_cache", DROPPED_BYTES)        \
    X("workloads.noise", BLOCK_WORDS)                   \
    X("workloads.noise", SHIFT_BITS)                    \
    X("workloads.noise", STAMP_AT)                      \
    X("workloads.noise", STAMP_EVERY)

#define AS_FIELD(module, name) long name;
extern struct Shared {
    SHARED_CONSTANTS(AS_FIELD)
} shared;

#define GOLDEN UINT64_C(0x9E3779B97F4A7C15)

typedef enum { OPEN, READ, CLOSE, FINISHED, FAILED } Call;

/* A file to open, read and close, or a range of one that is open. A `stop` of 0 is the file's end. */
typedef struct {
    bool opens;
    long long index, start, stop;
    /* An object may have a signed URL, which is kept less its origin. */
    char *name, *url;
    int64_t signed_ns;
    int fd;
} Read;

/* Reads that one lane makes in turn. */
typedef struct Task {
    struct Task *next;
    int count;
    bool done;
    Read reads[];
} Task;

typedef struct {
    volatile int64_t *slot;
    char *buffer;
    Task *task;
    Read *read;
    Call call;
    /* After FAILED: an errno, STOPPED, or 0 if the file is short. */
    int error;
    /* Where the next READ puts its bytes. */
    struct iovec *pieces;
    int piece_count;
    sem_t given_work;
    /* Its socket to an object store, or -1, and when that last brought an answer. */
    int connection;
    int64_t answered_ns;
} Lane;

/* An object store. */
typedef struct {
    char *host, *port, *authority;
    /* Whether the kernel drops a body, and copies none of it to us. */
    int discards;
    /* The counter page's first words. */
    int64_t *header;
    /* How long a signed URL is used, and the length of its origin. */
    long long fresh_ns, origin_bytes;
    /* The Python functions that `hand_over` and `sign_again` call. */
    void *through_obstore, *urls;
} Server;

typedef struct Ring Ring;

typedef struct {
    int folder, open_flags, lane_count;
    /* Whether a file is evicted from the page cache between its open and its first read. */
    int evicts;
    long long alignment, fold_bytes, buffer_bytes;
    int64_t *histograms;
    Lane *lanes;
    /* NULL for a file system. */
    const Server *server;
    /* While this is set, no lane begins another request. */
    _Atomic bool stopping;
    /* Guards all that follows. */
    pthread_mutex_t lock;
    Ring *ring;
    pthread_cond_t caught_up;
    Task *oldest, *unstarted, *newest;
    /* How many reads are done, with all that were submitted before them, and how many somebody is waiting for. */
    long long finished, awaited;
    /* The lane that was busy last gets the next task, because its memory is still in the CPU's cache. */
    Lane **idle;
    int idle_count;
    /* Likewise, a task is read into the buffer that was filled last. */
    char **spare;
    int spare_count;
} Engine;

/* pattern.py explains its fields. */
typedef struct {
    int operation, shuffled;
    long long request_bytes, per_turn, places, last_turn, until_ns, first_due_ns, every_ns;
    unsigned long long salt;
    const char *folder_stem, *file_stem;
    long long folders;
    /* The files over which the data is striped, and the count of turns that all lanes have taken. */
    const int *fds;
    long long fd_count, stripe_bytes;
    int64_t *turn;
} Pattern;

int64_t now_ns(void);
/* Count an operation that is back, begin the next, and return the time. */
int64_t lap(volatile int64_t *slot, int64_t *histograms, int operation);
/* Count a request that came back at this time, and begin the next. */
void answered(volatile int64_t *slot, int64_t *histograms, int64_t now);

uint64_t key(uint64_t state);
/* Words that only a device will read are stored past the CPU's cache, and must start on a page. */
void multiply(uint64_t *words, const uint64_t *pool, long count, uint64_t factor, bool for_device);

void evict_range(int fd, long long start, long long stop);
/* Take turns until the pattern ends or the engine is stopped. Return an errno, -1 if a file is short, or 0. */
int pattern_run(const Engine *engine, Lane *lane, const Pattern *pattern);
/* The same in two steps, for direct reads that are one a turn and not paced. The first says whether there is one. */
bool pattern_begin_read(const Engine *engine, Lane *lane, const Pattern *pattern, Read *read);
int pattern_end_read(const Engine *engine, Lane *lane, const Pattern *pattern, long result);

void lane_start(const Engine *engine, Lane *lane, Task *task);
/* Take the result of the lane's call, which is negative for an errno, and choose the next. */
void lane_advance(const Engine *engine, Lane *lane, long result);
/* Make the lane's calls on this thread until it has FINISHED or FAILED. */
void lane_run(const Engine *engine, Lane *lane);

void task_free(Task *task);
void queue_add(Engine *engine, Task *first, Task *last);
/* Return once so many reads are done, or the engine is stopping. */
void queue_wait(Engine *engine, long long count);
/* Wake all that serve or wait, so that they see `stopping`. */
void queue_wake_all(Engine *engine);
/* Mark the lane's task as done, and start the next one. Return false, and leave the lane idle, if there is none. */
bool queue_next(Engine *engine, Lane *lane);
/* Start a task on an idle lane, and return that lane, if there are both. */
Lane *queue_assign(Engine *engine);
/* Run tasks on one lane, until one fails or the engine is stopped. */
void queue_serve(Engine *engine, Lane *lane);

/* These two return an errno, or 0. With `may_block`, each call goes to a kernel thread so that it holds no other up. */
int ring_open(Engine *engine, bool may_block, bool pin_buffers);
/* Run tasks on all lanes until one fails, which is then in `failed`, or until the engine is stopped. */
int ring_serve(Engine *engine, Lane **failed);
/* Do `pattern_run` on all lanes. After a failure, the first lane's slot has the number of the file. */
int ring_repeat(const Engine *engine, const Pattern *pattern);
long ring_call(const Engine *engine, Lane *lane);
void ring_wake(Ring *ring);
void ring_close(Ring *ring);

/* Make the lane's READ, and learn the object's size if that is wanted. Return the count of bytes, or -EIO. */
long http_get(const Server *server, Lane *lane);
void http_close(Lane *lane);
/* Have obstore make a GET, after this outcome of our own try. With -EIO, Python's exception is set on this thread. */
long hand_over(const Server *server, const Read *read, long long stop, int outcome, long long *size);
/* Replace the read's URL. With false, Python's exception is set on this thread. */
bool sign_again(const Server *server, Read *read);
