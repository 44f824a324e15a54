/* The native read engine. A lane makes one system call at a time, so there are as many in flight as there are lanes.
 *
 * lane.c decides each lane's next call and times it, and queue.c hands tasks to lanes. A thread makes a lane's calls
 * itself, or ring.c makes those of all lanes through io_uring. Storage sees the calls that reader.py would make.
 * pattern.c makes one kind of request again and again, as repeater.py would.
 */
#define _GNU_SOURCE 1
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

/* The constants that Python defines, each with its module. reads_module.c reads them from there when it is loaded. */
#define SHARED_CONSTANTS(X)                      \
    X("telemetry.counter_page", FILE)            \
    X("telemetry.counter_page", BEGAN)           \
    X("telemetry.counter_page", SINCE)           \
    X("telemetry.counter_page", READ_BYTES)      \
    X("telemetry.counter_page", WRITTEN_BYTES)   \
    X("telemetry.counter_page", REQUEST_NS)      \
    X("telemetry.counter_page", ENDED)           \
    X("telemetry.counter_page", LAP)             \
    X("telemetry.counter_page", BUSY_NS)         \
    X("telemetry.counter_page", SLOT_WORDS)      \
    X("telemetry.counter_page", REQUESTS)        \
    X("telemetry.counter_page", OPEN)            \
    X("telemetry.counter_page", READ)            \
    X("telemetry.counter_page", WRITE)           \
    X("telemetry.counter_page", CLOSE)           \
    X("telemetry.counter_page", METADATA)        \
    X("telemetry.counter_page", HISTOGRAM_WORDS) \
    X("telemetry.latency", BUCKETS)              \
    X("telemetry.latency", BUCKETS_PER_OCTAVE)   \
    X("io.pattern", READING)                     \
    X("io.pattern", WRITING)                     \
    X("io.pattern", CREATING)                    \
    X("io.pattern", ASKING_SERVER)               \
    X("io.pattern", DELETING)                    \
    X("storage.posix", MOST_FOLDS)               \
    X("system.page_cache", LARGEST_FOLIO)

#define AS_FIELD(module, name) long name;
extern struct Shared {
    SHARED_CONSTANTS(AS_FIELD)
} shared;

typedef enum { OPEN, READ, CLOSE, FINISHED, FAILED } Call;

/* A file to open, read and close; or, with no name, a range of the open file `fd`. A `stop` of 0 is the file's end. */
typedef struct {
    long long index, start, stop;
    char *name;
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
    /* After FAILED: an errno, which is ECANCELED after a stop, or 0 if the file is short. */
    int error;
    /* Where the next READ puts its bytes. */
    struct iovec *pieces;
    int piece_count;
    sem_t given_work;
} Lane;

typedef struct Ring Ring;

typedef struct {
    int folder, open_flags, lane_count;
    /* Whether a file is evicted from the page cache between its open and its first read. */
    int evicts;
    long long alignment, fold_bytes, buffer_bytes;
    int64_t *histograms;
    Lane *lanes;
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
void count_latency(const Engine *engine, int histogram, int64_t took);
void evict_range(int fd, long long start, long long stop);
/* Take turns until the pattern ends or the engine is stopped. Return an errno, -1 if a file is short, or 0. */
int pattern_run(const Engine *engine, Lane *lane, const Pattern *pattern);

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
long ring_call(const Engine *engine, Lane *lane);
void ring_wake(Ring *ring);
void ring_close(Ring *ring);
