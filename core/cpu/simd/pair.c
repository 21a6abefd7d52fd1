/* Two scalar ops in one loop, which saves a store and a load for each element. This file alone is
 * compiled without fused multiply-adds, so that a pair rounds exactly as its two ops would. */
#include "core/cpu/simd/vector.h"

#ifndef LK_LANE_I64

INLINE lane apply(const lk_scalar_op op, lane a, lane b)
{
    return op == LK_ADD ? a + b : op == LK_SUB ? a - b : op == LK_MUL ? a * b : a / b;
}

#define LOOP(outer)                                                \
    _Pragma("omp simd") for (int64_t i = 0; i < count; i++) y[i] = \
        apply(outer, apply(inner, a[i], b[i]), c[i])

INLINE void pair_with(const lk_scalar_op inner, lk_scalar_op outer, lane *y, const lane *a,
                      const lane *b, const lane *c, int64_t count)
{
    switch (outer) {
    case LK_ADD: LOOP(LK_ADD); break;
    case LK_SUB: LOOP(LK_SUB); break;
    case LK_MUL: LOOP(LK_MUL); break;
    default: LOOP(LK_DIV);
    }
}

void PAIR(lk_scalar_op inner, lk_scalar_op outer, void *y, const void *a, const void *b,
          const void *c, int64_t count)
{
    if (inner == LK_ADD)
        pair_with(LK_ADD, outer, y, a, b, c, count);
    else if (inner == LK_SUB)
        pair_with(LK_SUB, outer, y, a, b, c, count);
    else
        pair_with(LK_MUL, outer, y, a, b, c, count);
}

#endif
