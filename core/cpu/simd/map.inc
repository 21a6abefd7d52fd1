/* The scalar ops over arrays. An element's result does not depend on where in the array it lies. */
#include "core/base/random.h"

#ifdef LK_LANE_F32
#define LIBM(name) name##f
#else
#define LIBM(name) name
#endif

#ifndef LK_LANE_I64
#include "core/cpu/simd/math.inc"
#endif

/* Sets y[i] from the elements a, b and c, in a loop that the compiler vectorises. */
#define ELEMENTS(formula)                                             \
    _Pragma("omp simd") for (int64_t i = 0; i < count; i++)           \
    {                                                                 \
        __attribute__((unused)) lane a = as[i], b = bs[i], c = cs[i]; \
        y[i] = (lane)(formula);                                       \
    }

#define VECTORS(function)                      \
    for (int64_t i = 0; i < count; i += WIDTH) \
    store_some(y + i, function(load_some(as + i, count - i)), count - i)

/* Integers wrap around. */
#ifdef LK_LANE_I64
typedef uint64_t wrapping;
#else
typedef lane wrapping;
#endif

/* The ops that reductions use. `y` may be `as`. */
INLINE void combine(lk_scalar_op op, lane *y, const lane *as, const lane *bs, int64_t count)
{
    const lane *cs = as;
    if (op == LK_ADD)
        ELEMENTS((wrapping)a + b)
    else if (op == LK_MAX)
        ELEMENTS(((a > b) | (a != a)) ? a : b)
    else
        ELEMENTS(((a < b) | (a != a)) ? a : b)
}

#ifdef LK_LANE_I64
typedef uint64_t counters __attribute__((vector_size(VECTOR_BYTES)));

/* Of the lower halves. The compiler would take three multiplications for it. */
INLINE counters multiply_halves(counters x, uint32_t factor)
{
#if VECTOR_BYTES == 64
    return (counters)_mm512_mul_epu32((__m512i)x, _mm512_set1_epi64(factor));
#elif VECTOR_BYTES == 32
    return (counters)_mm256_mul_epu32((__m256i)x, _mm256_set1_epi64x(factor));
#else
    return (x & UINT32_MAX) * factor;
#endif
}

/* lk_philox in each lane. Its words are the lower halves, and the upper ones are never read. */
INLINE vector philox(counters key, counters stream, counters index)
{
    counters k0 = key, k1 = key >> 32, c0 = index, c1 = index >> 32, c2 = stream, c3 = stream >> 32;
    EACH_OF (round, 10) {
        counters p0 = multiply_halves(c0, 0xD2511F53U), p1 = multiply_halves(c2, 0xCD9E8D57U);
        c0 = (p1 >> 32) ^ c1 ^ k0;
        c2 = (p0 >> 32) ^ c3 ^ k1;
        c1 = p1;
        c3 = p0;
        k0 += 0x9E3779B9U;
        k1 += 0xBB67AE85U;
    }
    return (vector)((c1 << 32 | (c0 & UINT32_MAX)) >> 11);
}

static void draw(lane *y, const lane *keys, const lane *streams, const lane *indices, int64_t count)
{
    int64_t i = 0;
    for (; VECTOR_BYTES > 16 && i + WIDTH <= count; i += WIDTH)
        store(y + i, philox((counters)load(keys + i), (counters)load(streams + i),
                            (counters)load(indices + i)));
    for (; i < count; i++)
        y[i] = (lane)(lk_philox(keys[i], streams[i], indices[i]) >> 11);
}
#endif

static void map(lk_scalar_op op, void *result, const void *first, const void *second,
                const void *third, int64_t count)
{
    lane *y = result;
    const lane *as = first, *bs = second, *cs = third;
    switch (op) {
    case LK_ADD:
    case LK_MAX:
    case LK_MIN: combine(op, y, as, bs, count); break;
    case LK_NEG: ELEMENTS(-(wrapping)a) break;
    case LK_SUB: ELEMENTS((wrapping)a - b) break;
    case LK_MUL: ELEMENTS((wrapping)a * b) break;
    case LK_LESS: ELEMENTS(a < b ? (lane)1 : (lane)0) break;
    case LK_EQUAL: ELEMENTS(a == b ? (lane)1 : (lane)0) break;
    case LK_SELECT: ELEMENTS(a != 0 ? b : c) break;
#ifdef LK_LANE_I64
    case LK_ABS: ELEMENTS(a < 0 ? -(wrapping)a : (wrapping)a) break;
    case LK_RANDOM: draw(y, as, bs, cs, count); break;
    case LK_QUOTIENT: ELEMENTS(b == 0 ? 0 : b == -1 ? -(wrapping)a : (wrapping)(a / b)) break;
    case LK_AND: ELEMENTS(a & b) break;
    case LK_XOR: ELEMENTS(a ^ b) break;
    case LK_SHIFT:
        ELEMENTS(b <= -64 || b >= 64 ? 0 : b < 0 ? (wrapping)a >> -b : (wrapping)a << b) break;
    default: break; /* for reals only */
#else
    case LK_ABS: ELEMENTS(LIBM(fabs)(a)) break;
    case LK_SQRT: ELEMENTS(LIBM(sqrt)(a)) break;
    case LK_DIV: ELEMENTS(a / b) break;
    case LK_POW: ELEMENTS(LIBM(pow)(a, b)) break;
    case LK_ATAN2: ELEMENTS(LIBM(atan2)(a, b)) break;
    case LK_FMOD: ELEMENTS(LIBM(fmod)(a, b)) break;
    case LK_FLOOR: ELEMENTS(LIBM(floor)(a)) break;
    case LK_EXP: VECTORS(vector_exp); break;
    case LK_EXPM1: VECTORS(vector_expm1); break;
    case LK_LOG: VECTORS(vector_log); break;
    case LK_LOG1P: VECTORS(vector_log1p); break;
    case LK_TANH: VECTORS(vector_tanh); break;
    case LK_ERF: VECTORS(vector_erf); break;
    case LK_SIN: VECTORS(vector_sin); break;
    case LK_COS: VECTORS(vector_cos); break;
    case LK_CAST: /* These never come here. With no default, -Wswitch names an op that is missing.
                   */
    case LK_RANDOM:
    case LK_QUOTIENT:
    case LK_AND:
    case LK_XOR:
    case LK_SHIFT:
    case LK_SCALAR_OP_COUNT: break;
#endif
    }
}
