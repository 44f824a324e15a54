/* What bytes are made of: keys.py's hash, and a pool of random words times one of its values. */
#include "engine.h"

uint64_t key(uint64_t state) {
    state += GOLDEN;
    state = (state ^ state >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    state = (state ^ state >> 27) * UINT64_C(0x94D049BB133111EB);
    return state ^ state >> 31;
}

#ifdef __x86_64__
#include <immintrin.h>

typedef uint64_t Four __attribute__((vector_size(32), aligned(8), may_alias));

/* Return how many words are done. It takes half the time, but not every CPU that runs this build has AVX2. */
__attribute__((target("avx2"))) static long by_fours(uint64_t *words, const uint64_t *pool, long count, uint64_t factor,
                                                     bool for_device) {
    long at = 0;
    if (for_device) {
        for (; at + 4 <= count; at += 4)
            _mm256_stream_si256((__m256i *)(words + at), (__m256i)(*(const Four *)(pool + at) * factor));
        _mm_sfence();
    }
    for (; at + 4 <= count; at += 4)
        *(Four *)(words + at) = *(const Four *)(pool + at) * factor;
    return at;
}
#endif

void multiply(uint64_t *words, const uint64_t *pool, long count, uint64_t factor, bool for_device) {
    long at = 0;
#ifdef __x86_64__
    at = __builtin_cpu_supports("avx2") ? by_fours(words, pool, count, factor, for_device) : 0;
#else
    (void)for_device;
#endif
    for (; at < count; at++)
        words[at] = pool[at] * factor;
}
