/* The two 16-bit floating-point formats. Narrowing rounds to nearest even. The CUDA back end
 * compiles this text too. */
#ifndef LK_CORE_BASE_HALF_H
#define LK_CORE_BASE_HALF_H

#include <stdint.h>

typedef union lk_float_bits {
    float value;
    uint32_t bits;
} lk_float_bits;

static inline float lk_from_bits(uint32_t bits)
{
    lk_float_bits x;
    x.bits = bits;
    return x.value;
}

static inline uint32_t lk_to_bits(float value)
{
    lk_float_bits x;
    x.value = value;
    return x.bits;
}

static inline float lk_from_bf16(uint16_t x)
{
    return lk_from_bits((uint32_t)x << 16);
}

static inline uint16_t lk_to_bf16(float x)
{
    uint32_t bits = lk_to_bits(x);
    return (uint16_t)(x != x ? 0x7FC0U : (bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16);
}

/* f16's denormals are multiples of 2^-24, which is also the last bit of an f32 in [0.5, 1). Adding
 * or taking off 0.5 thus converts them, without an f32 denormal that the processor might flush. */
enum { LK_F16_EXPONENT_GAP = (127 - 15) << 23, LK_BITS_OF_ONE_HALF = 0x3F000000 };

static inline float lk_from_f16(uint16_t x)
{
    uint32_t size = x & 0x7FFFU;
    uint32_t denormal = lk_to_bits(lk_from_bits(LK_BITS_OF_ONE_HALF + size) - 0.5F);
    uint32_t normal = (size << 13) + LK_F16_EXPONENT_GAP * (size >= 0x7C00U ? 2U : 1U);
    return lk_from_bits((x & 0x8000U) << 16 | (size < 0x400U ? denormal : normal));
}

static inline uint16_t lk_to_f16(float x)
{
    uint32_t bits = lk_to_bits(x), size = bits & 0x7FFFFFFFU;
    uint32_t denormal = lk_to_bits(lk_from_bits(size) + 0.5F) - LK_BITS_OF_ONE_HALF;
    uint32_t normal = (size - LK_F16_EXPONENT_GAP + 0xFFFU + (size >> 13 & 1U)) >> 13;
    uint32_t finite = size < 0x38800000U ? denormal : normal < 0x7C00U ? normal : 0x7C00U;
    return (uint16_t)((bits >> 16 & 0x8000U) | (x != x ? 0x7E00U : finite));
}

/* An f32 that rounds to 16 bits as `x` itself would: where it is not exact, its last bit is odd. */
static inline float lk_keeping_ties(double x)
{
    float near = (float)x;
    uint32_t bits = lk_to_bits(near), away = x < 0 ? near < x : near > x;
    return near == x || x != x ? near : lk_from_bits((bits - away) | 1U);
}

/* Likewise for an integer, of whose low bits a double could not hold all. */
static inline float lk_integer_keeping_ties(int64_t x)
{
    int64_t low = x >> 53 == 0 || x >> 53 == -1 ? 0 : x & 0x7FF;
    return lk_keeping_ties((double)((x - low) | (low ? 0x800 : 0)));
}

#endif
