/* Counter-based random numbers: a draw is a function of where it is used, not of earlier draws. */
#ifndef LK_CORE_BASE_RANDOM_H
#define LK_CORE_BASE_RANDOM_H

#include <stdint.h>

/* The first 64 bits of Philox4x32-10 (Salmon et al., SC11) for the counter (index, stream). */
static inline uint64_t lk_philox(uint64_t key, uint64_t stream, uint64_t index)
{
    uint32_t k0 = (uint32_t)key, k1 = (uint32_t)(key >> 32);
    uint32_t c0 = (uint32_t)index, c1 = (uint32_t)(index >> 32);
    uint32_t c2 = (uint32_t)stream, c3 = (uint32_t)(stream >> 32);
#pragma GCC unroll 10
    for (int round = 0; round < 10; round++) {
        uint64_t p0 = (uint64_t)0xD2511F53U * c0, p1 = (uint64_t)0xCD9E8D57U * c2;
        c0 = (uint32_t)(p1 >> 32) ^ c1 ^ k0;
        c2 = (uint32_t)(p0 >> 32) ^ c3 ^ k1;
        c1 = (uint32_t)p1;
        c3 = (uint32_t)p0;
        k0 += 0x9E3779B9U;
        k1 += 0xBB67AE85U;
    }
    return (uint64_t)c1 << 32 | c0;
}

/* A key of its own for each named user of one seed. */
static inline uint64_t lk_random_key(uint64_t seed, const char *name)
{
    for (; *name; name++)
        seed = lk_philox(seed, 0, (unsigned char)*name);
    return seed;
}

#endif
