/* The vector type of one instruction set and lane, in GCC's vector extensions. */
#ifndef LK_CORE_CPU_SIMD_VECTOR_H
#define LK_CORE_CPU_SIMD_VECTOR_H

#include "core/cpu/simd.h"

#include <math.h>
#include <string.h>

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#if defined(LK_LANE_F32)
typedef float lane;
typedef int32_t lane_bits;
#elif defined(LK_LANE_F64)
typedef double lane;
typedef int64_t lane_bits;
#else
typedef int64_t lane;
typedef int64_t lane_bits;
#endif

typedef lane vector __attribute__((vector_size(VECTOR_BYTES)));
typedef lane_bits mask __attribute__((vector_size(VECTOR_BYTES))); /* what comparisons give */

#define WIDTH ((int64_t)(VECTOR_BYTES / sizeof(lane)))
#define INLINE static inline __attribute__((always_inline))

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares its argument */
#define EACH_OF(i, count) _Pragma("GCC unroll 16") for (int i = 0; (i) < (count); (i)++)
#define EACH_LANE(i) EACH_OF (i, WIDTH)

INLINE vector splat(lane value)
{
    return value - (vector){0}; /* minus, which unlike plus keeps the sign of zero */
}

INLINE vector load(const lane *from)
{
    vector x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void store(lane *to, vector x)
{
    memcpy(to, &x, sizeof x);
}

/* These touch only the first `count` elements, if that is less than a vector. With masked moves
 * they need no call, around which a matmul's sums would have to leave their registers. */
#if VECTOR_BYTES > 16
#include <immintrin.h>

/* The instructions are those for 32-bit elements, of which a wider lane takes two. */
#define WORDS(count) ((int)(count) * (int)sizeof(lane) / 4)
#if VECTOR_BYTES == 64
#define FIRST(count) ((__mmask16)((1U << WORDS(count)) - 1))
#define LOAD_FIRST(from, count) _mm512_maskz_loadu_ps(FIRST(count), from)
#define STORE_FIRST(to, x, count) _mm512_mask_storeu_ps(to, FIRST(count), (__m512)(x))
#else
#define FIRST(count) \
    _mm256_cmpgt_epi32(_mm256_set1_epi32(WORDS(count)), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
#define LOAD_FIRST(from, count) _mm256_maskload_ps((const float *)(from), FIRST(count))
#define STORE_FIRST(to, x, count) _mm256_maskstore_ps((float *)(to), FIRST(count), (__m256)(x))
#endif
#endif

INLINE vector load_some(const lane *from, int64_t count)
{
    if (__builtin_expect(count >= WIDTH, 1))
        return load(from);
#ifdef LOAD_FIRST
    return (vector)LOAD_FIRST(from, count);
#else
    vector x = {0};
    EACH_LANE (i) /* a loop up to `count` would become a call to memcpy */
        if (i < count)
            x[i] = from[i];
    return x;
#endif
}

INLINE void store_some(lane *to, vector x, int64_t count)
{
    if (__builtin_expect(count >= WIDTH, 1))
        store(to, x);
    else
#ifdef STORE_FIRST
        STORE_FIRST(to, x, count);
#else
        EACH_LANE (i)
            if (i < count)
                to[i] = x[i];
#endif
}

/* The same for long runs of code without a loop, which a branch for each move would break up. */
#if VECTOR_BYTES == 64
#define load_first(from, count) ((vector)LOAD_FIRST(from, lk_imin(count, WIDTH)))
#define store_first(to, x, count) STORE_FIRST(to, x, lk_imin(count, WIDTH))
#else
#define load_first load_some
#define store_first store_some
#endif

/* The elements that `order` names, of `a` and `b` joined. */
INLINE vector shuffle(vector a, vector b, mask order)
{
#ifdef __clang__ /* which lacks the builtin, but makes a shuffle of this */
    vector mixed;
    EACH_LANE (i)
        mixed[i] = (order[i] < WIDTH ? a : b)[order[i] % WIDTH];
    return mixed;
#else
    return __builtin_shuffle(a, b, order);
#endif
}

INLINE vector choose(mask condition, vector then, vector otherwise)
{
    return (vector)((condition & (mask)then) | (~condition & (mask)otherwise));
}

#endif
