#include "dist/comm/sums.h"

#include "core/base/half.h"

static inline __attribute__((always_inline)) void add(void *restrict sum, const void *restrict term,
                                                      lk_dtype dtype, int64_t count)
{
    if (dtype == LK_F64)
        for (int64_t i = 0; i < count; i++)
            ((double *)sum)[i] += ((const double *)term)[i];
    else
        for (int64_t i = 0; i < count; i++)
            ((float *)sum)[i] += ((const float *)term)[i];
}

#if defined(__x86_64__)
/* With 16 bytes at a time, it would be a tenth slower than Open MPI's sum. */
__attribute__((target("avx2"))) static void
add_by_avx2(void *restrict sum, const void *restrict term, lk_dtype dtype, int64_t count)
{
    add(sum, term, dtype, count);
}
#endif

void lk_add_to(void *restrict sum, const void *restrict term, lk_dtype dtype, int64_t count)
{
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2")) {
        add_by_avx2(sum, term, dtype, count);
        return;
    }
#endif
    add(sum, term, dtype, count);
}

void lk_compress(uint16_t *restrict to, const float *restrict from, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        to[i] = lk_to_bf16(from[i]);
}

void lk_decompress(float *restrict to, const uint16_t *restrict from, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        to[i] = lk_from_bf16(from[i]);
}

void lk_add_compressed(float *restrict sum, const uint16_t *restrict term, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        sum[i] += lk_from_bf16(term[i]);
}
