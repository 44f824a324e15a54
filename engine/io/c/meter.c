/* The counters that a thread keeps for the probe, as counter_page.py's `Meter` keeps them. */
#include "engine.h"

#include <math.h>
#include <time.h>

int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void count_latency(int64_t *histograms, int histogram, int64_t took) {
    int bucket = log2(took + 1) * shared.BUCKETS_PER_OCTAVE;
    __atomic_fetch_add(histograms + histogram * shared.BUCKETS + bucket, 1, __ATOMIC_RELAXED);
}

int64_t lap(volatile int64_t *slot, int64_t *histograms, int operation) {
    int64_t now = now_ns(), took = now - slot[shared.LAP];
    slot[shared.LAP] = now;
    slot[shared.BUSY_NS] += took;
    count_latency(histograms, operation, took);
    return now;
}

void answered(volatile int64_t *slot, int64_t *histograms, int64_t now) {
    int64_t took = now - slot[shared.SINCE];
    slot[shared.SINCE] = now;
    slot[shared.REQUEST_NS] += took;
    count_latency(histograms, shared.REQUESTS, took);
}
