/* The intrinsics that bf16.c uses, in plain C, after the pseudocode in Intel's manual. They let any
 * processor test those kernels. Like the instructions, they touch no element that is masked off.
 * Denormals are left to the mode that all kernels run in, which flushes them too. */
#ifndef LK_CORE_CPU_SIMD_BF16_EMULATION_H
#define LK_CORE_CPU_SIMD_BF16_EMULATION_H

#include "core/base/half.h"

#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(clang-diagnostic-reserved-*) */
typedef float __m512 __attribute__((vector_size(64)));
typedef uint32_t __m512i __attribute__((vector_size(64)));
typedef uint16_t __m512bh __attribute__((vector_size(64)));

static inline __m512i _mm512_set1_epi32(int x)
{
    return (__m512i){0} + (uint32_t)x;
}

static inline __m512i _mm512_setzero_si512(void)
{
    return (__m512i){0};
}

static inline __m512i _mm512_loadu_si512(const void *from)
{
    __m512i x;
    memcpy(&x, from, sizeof x);
    return x;
}

static inline void _mm512_storeu_si512(void *to, __m512i x)
{
    memcpy(to, &x, sizeof x);
}

static inline void copy_masked(void *to, const void *from, uint32_t mask, size_t size)
{
    for (size_t i = 0; i < 64 / size; i++)
        if (mask >> i & 1)
            memcpy((char *)to + i * size, (const char *)from + i * size, size);
}

static inline __m512i _mm512_mask_loadu_epi16(__m512i x, uint32_t mask, const void *from)
{
    copy_masked(&x, from, mask, 2);
    return x;
}

static inline __m512 _mm512_maskz_loadu_ps(uint16_t mask, const void *from)
{
    __m512 x = {0};
    copy_masked(&x, from, mask, 4);
    return x;
}

static inline void _mm512_mask_storeu_epi16(void *to, uint32_t mask, __m512i x)
{
    copy_masked(to, &x, mask, 2);
}

static inline void _mm512_mask_storeu_ps(void *to, uint16_t mask, __m512 x)
{
    copy_masked(to, &x, mask, 4);
}

static inline __m512i _mm512_permutex2var_epi16(__m512i a, __m512i order, __m512i b)
{
    __m512bh x = {0}, at = (__m512bh)order, sources[] = {(__m512bh)a, (__m512bh)b};
    for (int i = 0; i < 32; i++)
        x[i] = sources[at[i] >> 5 & 1][at[i] & 31];
    return (__m512i)x;
}

static inline __m512i _mm512_permutex2var_epi32(__m512i a, __m512i order, __m512i b)
{
    __m512i x = {0}, sources[] = {a, b};
    for (int i = 0; i < 16; i++)
        x[i] = sources[order[i] >> 4 & 1][order[i] & 15];
    return x;
}

static inline __m512bh _mm512_cvtne2ps_pbh(__m512 high, __m512 low)
{
    __m512bh x = {0};
    for (int i = 0; i < 32; i++)
        x[i] = lk_to_bf16(i < 16 ? low[i] : high[i - 16]);
    return x;
}

/* A product of two bf16 is exact in f32, so no fused multiply-add is needed. */
static inline __m512 even_products(__m512i a, __m512i b)
{
    return (__m512)(a << 16) * (__m512)(b << 16);
}

static inline __m512 odd_products(__m512i a, __m512i b)
{
    return (__m512)(a & 0xFFFF0000U) * (__m512)(b & 0xFFFF0000U);
}

static inline __m512 _mm512_dpbf16_ps(__m512 sums, __m512bh a, __m512bh b)
{
    return sums + odd_products((__m512i)a, (__m512i)b) + even_products((__m512i)a, (__m512i)b);
}

#ifdef LK_AMX
/* A thread's registers. Only whole tiles are emulated, and others fault as unconfigured ones do. */
static _Thread_local struct {
    uint32_t rows[8][16][16];
    bool is_whole[8];
} amx;

static inline uint32_t *tile_row(int tile, int row)
{
    if (!amx.is_whole[tile])
        abort();
    return amx.rows[tile][row];
}

static inline void _tile_loadconfig(const void *config)
{
    const uint8_t *bytes = config;
    for (int i = 1; i < 64; i++) /* the start row, what is reserved, and tiles 8 to 15 */
        if (bytes[i] && (i < 16 || (i >= 32 && i < 48) || i >= 56))
            abort();
    memset(&amx, 0, sizeof amx);
    for (int t = 0; t < 8; t++)
        amx.is_whole[t] =
            bytes[0] == 1 && bytes[16 + 2 * t] == 64 && !bytes[17 + 2 * t] && bytes[48 + t] == 16;
}

static inline void _tile_release(void)
{
    memset(amx.is_whole, 0, sizeof amx.is_whole);
}

static inline void _tile_zero(int tile)
{
    for (int row = 0; row < 16; row++)
        memset(tile_row(tile, row), 0, 64);
}

static inline void _tile_loadd(int tile, const void *from, int64_t stride)
{
    for (int row = 0; row < 16; row++)
        memcpy(tile_row(tile, row), (const char *)from + row * stride, 64);
}

static inline void _tile_stored(int tile, void *to, int64_t stride)
{
    for (int row = 0; row < 16; row++)
        memcpy((char *)to + row * stride, tile_row(tile, row), 64);
}

/* The even and the odd products are added up apart, and only then to the sums. */
static inline void _tile_dpbf16ps(int sums, int a, int b)
{
    if (sums == a || sums == b || a == b)
        abort();
    for (int row = 0; row < 16; row++) {
        __m512 even = {0}, odd = {0};
        for (int pair = 0; pair < 16; pair++) {
            __m512i left = _mm512_set1_epi32((int)tile_row(a, row)[pair]);
            __m512i right = _mm512_loadu_si512(tile_row(b, pair));
            even += even_products(left, right);
            odd += odd_products(left, right);
        }
        __m512 before = (__m512)_mm512_loadu_si512(tile_row(sums, row));
        _mm512_storeu_si512(tile_row(sums, row), (__m512i)(before + (even + odd)));
    }
}
#endif
/* NOLINTEND(clang-diagnostic-reserved-*) */

#endif
