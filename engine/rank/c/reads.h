/* The native read engine. A lane makes one system call at a time, so there are as many in flight as there are lanes.
 *
 * lane.c decides each lane's next call and times it, and queue.c hands tasks to lanes. A thread makes a lane's calls
 * itself, or ring.c makes those of all lanes through io_uring. Storage sees the calls that reader.py would make.
 */
#define _GNU_SOURCE 1
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

/* As in telemetry/counter_page.py and telemetry/latency.py. */
enum { SLOT_FILE = 1, SLOT_BEGAN, SLOT_SINCE, SLOT_READ_BYTES, SLOT_REQUEST_NS = 6 };
enum { SLOT_ENDED = 13, SLOT_LAP, SLOT_BUSY_NS, SLOT_WORDS };
enum { BUCKETS_PER_OCTAVE = 8, BUCKETS = 512, HISTOGRAMS = 6, REQUESTS = 0 };
/* The first three are also the numbers of their histograms. */
typedef enum { OPEN = 1, READ = 2, CLOSE = 5, FINISHED, FAILED } Call;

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
    /* After FAILED: an errno, or 0 if the file is short. */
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

void lane_start(const Engine *engine, Lane *lane, Task *task);
/* Take the result of the lane's call, which is negative for an errno, and choose the next. */
void lane_advance(const Engine *engine, Lane *lane, long result);
/* Make the lane's calls on this thread until it has FINISHED or FAILED. */
void lane_run(const Engine *engine, Lane *lane);

void task_free(Task *task);
void queue_add(Engine *engine, Task *first, Task *last);
void queue_wait(Engine *engine, long long count);
/* Mark the lane's task as done, and start the next one. Return false, and leave the lane idle, if there is none. */
bool queue_next(Engine *engine, Lane *lane);
/* Start a task on an idle lane, and return that lane, if there are both. */
Lane *queue_assign(Engine *engine);
/* Run tasks on one lane, until one fails. */
void queue_serve(Engine *engine, Lane *lane);

/* These two return an errno, or 0. With `may_block`, each call goes to a kernel thread so that it holds no other up. */
int ring_open(Engine *engine, bool may_block, bool pin_buffers);
/* Run tasks on all lanes until one fails, which is then in `failed`. */
int ring_serve(Engine *engine, Lane **failed);
long ring_call(const Engine *engine, Lane *lane);
void ring_wake(Ring *ring);
void ring_close(Ring *ring);
