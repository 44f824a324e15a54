/* Tasks wait here for a lane, start in the order of their submission, and count as finished only in that order. */
#include "engine.h"

#include <sched.h>
#include <stdlib.h>

void task_free(Task *task) {
    for (int at = 0; at < task->count; at++) {
        free(task->reads[at].name);
        free(task->reads[at].url);
    }
    free(task);
}

static Task *take_unstarted(Engine *engine) {
    Task *task = engine->stopping ? NULL : engine->unstarted;
    if (task)
        engine->unstarted = task->next;
    return task;
}

/* The lane has its task, and has yet to start it. */
static Lane *assign(Engine *engine) {
    pthread_mutex_lock(&engine->lock);
    Task *task = engine->idle_count ? take_unstarted(engine) : NULL;
    Lane *lane = task ? engine->idle[--engine->idle_count] : NULL;
    if (lane)
        lane->task = task;
    pthread_mutex_unlock(&engine->lock);
    return lane;
}

Lane *queue_assign(Engine *engine) {
    Lane *lane = assign(engine);
    if (lane)
        lane_start(engine, lane, lane->task);
    return lane;
}

void queue_add(Engine *engine, Task *first, Task *last) {
    pthread_mutex_lock(&engine->lock);
    *(engine->oldest ? &engine->newest->next : &engine->oldest) = first;
    engine->newest = last;
    if (!engine->unstarted)
        engine->unstarted = first;
    Ring *ring = engine->ring;
    pthread_mutex_unlock(&engine->lock);
    if (ring)
        return ring_wake(ring);
    for (Lane *lane; (lane = assign(engine));)
        sem_post(&lane->given_work);
}

void queue_wait(Engine *engine, long long count) {
    pthread_mutex_lock(&engine->lock);
    for (engine->awaited = count; engine->finished < count && !engine->stopping;)
        pthread_cond_wait(&engine->caught_up, &engine->lock);
    pthread_mutex_unlock(&engine->lock);
}

void queue_wake_all(Engine *engine) {
    pthread_mutex_lock(&engine->lock);
    pthread_cond_broadcast(&engine->caught_up);
    Ring *ring = engine->ring;
    pthread_mutex_unlock(&engine->lock);
    if (ring)
        ring_wake(ring);
    for (int at = 0; at < engine->lane_count; at++)
        sem_post(&engine->lanes[at].given_work);
}

/* A thread takes its buffer only now that it runs. In a ring, all requests are under way at once. */
static void start(Engine *engine, Lane *lane, Task *task) {
    if (!engine->ring) {
        pthread_mutex_lock(&engine->lock);
        lane->buffer = engine->spare[--engine->spare_count];
        pthread_mutex_unlock(&engine->lock);
    }
    lane_start(engine, lane, task);
}

bool queue_next(Engine *engine, Lane *lane) {
    pthread_mutex_lock(&engine->lock);
    long long before = engine->finished;
    if (!engine->ring)
        engine->spare[engine->spare_count++] = lane->buffer;
    lane->task->done = true;
    for (Task *task; (task = engine->oldest) && task->done; task_free(task)) {
        engine->finished += task->count;
        engine->oldest = task->next;
    }
    bool caught_up = before < engine->awaited && engine->awaited <= engine->finished;
    Task *next = take_unstarted(engine);
    if (!next)
        engine->idle[engine->idle_count++] = lane;
    pthread_mutex_unlock(&engine->lock);
    if (caught_up) {
        pthread_cond_signal(&engine->caught_up);
        /* On a busy core the step loop would wait out our time slice, while the read-ahead ran dry. */
        sched_yield();
    }
    if (next)
        start(engine, lane, next);
    return next;
}

void queue_serve(Engine *engine, Lane *lane) {
    for (;;) {
        while (sem_wait(&lane->given_work))
            continue;
        if (engine->stopping)
            return;
        start(engine, lane, lane->task);
        do
            lane_run(engine, lane);
        while (lane->call == FINISHED && queue_next(engine, lane));
        if (lane->call == FAILED)
            return;
    }
}
