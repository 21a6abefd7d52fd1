/* Conversions between lanes and stored types. */
#include "core/base/half.h"

/* C leaves a real number outside the integer's range undefined; here it saturates, and NaN is 0. */
INLINE int64_t real_to_integer(double x)
{
    return x >= 0x1p63 ? INT64_MAX : x >= -0x1p63 ? (int64_t)x : x < 0 ? INT64_MIN : 0;
}

#ifdef LK_LANE_I64
#define REAL_TO_LANE real_to_integer
#define LANE_TO_INTEGER
#else
#define REAL_TO_LANE
#define LANE_TO_INTEGER real_to_integer
#endif

#if defined(LK_LANE_I64)
#define TO_BE_NARROWED lk_integer_keeping_ties
#elif defined(LK_LANE_F64)
#define TO_BE_NARROWED lk_keeping_ties
#else
#define TO_BE_NARROWED
#endif

#define F16_TO_LANE(x) REAL_TO_LANE(lk_from_f16(x))
#define BF16_TO_LANE(x) REAL_TO_LANE(lk_from_bf16(x))
#define LANE_TO_F16(x) lk_to_f16(TO_BE_NARROWED(x))
#define LANE_TO_BF16(x) lk_to_bf16(TO_BE_NARROWED(x))

/* The compiler vectorises the copies of these loops in which it knows the stride. */
#define LOAD(type, convert)             \
    for (int64_t i = 0; i < count; i++) \
    lanes[i] = (lane)convert(((const type *)from)[i * stride])
#define STORE(type, convert)            \
    for (int64_t i = 0; i < count; i++) \
    ((type *)to)[i * stride] = (type)convert(lanes[i])

INLINE void load_strided(lane *restrict lanes, const void *from, lk_dtype dtype, int64_t stride,
                         int64_t count)
{
    switch (dtype) {
    case LK_F32: LOAD(float, REAL_TO_LANE); break;
    case LK_F64: LOAD(double, REAL_TO_LANE); break;
    case LK_F16: LOAD(uint16_t, F16_TO_LANE); break;
    case LK_BF16: LOAD(uint16_t, BF16_TO_LANE); break;
    case LK_I64: LOAD(int64_t, ); break;
    case LK_I32: LOAD(int32_t, ); break;
    case LK_I16: LOAD(int16_t, ); break;
    case LK_I8: LOAD(int8_t, ); break;
    case LK_U64: LOAD(uint64_t, ); break;
    case LK_U32: LOAD(uint32_t, ); break;
    case LK_U16: LOAD(uint16_t, ); break;
    default: LOAD(uint8_t, );
    }
}

INLINE void store_strided(const lane *lanes, void *to, lk_dtype dtype, int64_t stride,
                          int64_t count)
{
    switch (dtype) {
    case LK_F32: STORE(float, ); break;
    case LK_F64: STORE(double, ); break;
    case LK_F16: STORE(uint16_t, LANE_TO_F16); break;
    case LK_BF16: STORE(uint16_t, LANE_TO_BF16); break;
    case LK_I64:
    case LK_U64: STORE(uint64_t, LANE_TO_INTEGER); break;
    case LK_I32:
    case LK_U32: STORE(uint32_t, LANE_TO_INTEGER); break;
    case LK_I16:
    case LK_U16: STORE(uint16_t, LANE_TO_INTEGER); break;
    case LK_BOOL: STORE(uint8_t, (bool)); break;
    default: STORE(uint8_t, LANE_TO_INTEGER);
    }
}

#ifdef LK_LANE_F32
typedef uint32_t bits __attribute__((vector_size(VECTOR_BYTES))); /* which may wrap around */
typedef uint16_t halves __attribute__((vector_size(VECTOR_BYTES / 2)));

/* GCC would convert a wide vector in two pieces. */
INLINE vector load_bf16(const uint16_t *from)
{
    halves x;
    memcpy(&x, from, sizeof x);
#if VECTOR_BYTES == 64
    return (vector)((bits)_mm512_cvtepu16_epi32((__m256i)x) << 16);
#elif VECTOR_BYTES == 32
    return (vector)((bits)_mm256_cvtepu16_epi32((__m128i)x) << 16);
#else
    return (vector)(__builtin_convertvector(x, bits) << 16);
#endif
}

INLINE void store_bf16(uint16_t *to, vector x)
{
    bits rounded = (bits)x + 0x7FFF + ((bits)x >> 16 & 1);
    bits wide = (bits)choose(x == x, (vector)rounded, splat(NAN)) >> 16;
#if VECTOR_BYTES == 32
    halves narrow = (halves)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)wide),
                                             _mm256_extracti128_si256((__m256i)wide, 1));
#else
    halves narrow = __builtin_convertvector(wide, halves);
#endif
    memcpy(to, &narrow, sizeof narrow);
}
#endif

static void load_lanes(void *lanes, const void *from, lk_dtype dtype, int64_t stride, int64_t count)
{
    if (stride == 1)
        load_strided(lanes, from, dtype, 1, count);
    else if (stride == 0)
        load_strided(lanes, from, dtype, 0, count);
    else
        load_strided(lanes, from, dtype, stride, count);
}

static void store_lanes(const void *lanes, void *to, lk_dtype dtype, int64_t stride, int64_t count)
{
#ifdef LK_LANE_F32
    if (stride == 1 && dtype == LK_BF16) {
        int64_t whole = count / WIDTH * WIDTH;
        for (int64_t i = 0; i < whole; i += WIDTH)
            store_bf16((uint16_t *)to + i, load((const lane *)lanes + i));
        store_strided((const lane *)lanes + whole, (uint16_t *)to + whole, dtype, 1, count - whole);
        return;
    }
#endif
    if (stride == 1)
        store_strided(lanes, to, dtype, 1, count);
    else
        store_strided(lanes, to, dtype, stride, count);
}
