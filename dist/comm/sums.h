/* The arithmetic of collectives on the host. */
#ifndef LK_DIST_COMM_SUMS_H
#define LK_DIST_COMM_SUMS_H

#include "core/base/tensor.h"

/* The type is f32 or f64. */
void lk_add_to(void *restrict sum, const void *restrict term, lk_dtype dtype, int64_t count);

void lk_compress(uint16_t *restrict to, const float *restrict from, int64_t count);
void lk_decompress(float *restrict to, const uint16_t *restrict from, int64_t count);
void lk_add_compressed(float *restrict sum, const uint16_t *restrict term, int64_t count);

#endif
