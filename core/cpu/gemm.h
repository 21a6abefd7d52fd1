/* A matmul on the calling thread, through the register-blocked kernel. */
#ifndef LK_CORE_CPU_GEMM_H
#define LK_CORE_CPU_GEMM_H

#include "core/cpu/simd.h"

enum { LK_BLOCK_ROWS = 288 };

typedef struct lk_strided {
    char *data;
    int64_t row_stride, column_stride;
} lk_strided;

/* C = A x B, plus C or an optional bias. C lies in rows. The rest is optional, and only for speed.
 */
typedef struct lk_gemm_args {
    int64_t rows, columns, depth;
    lk_strided c, a, b;
    const char *bias;
    bool accumulate;

    bool transposes_a;                 /* which lies in columns, and has at most LK_BLOCK_ROWS */
    bool a_is_far, b_is_far, c_is_far; /* not in the cache, so fetched ahead */
    const struct lk_gemm_args *next;   /* that this thread is likely to do */
    lk_upcoming *also;                 /* a list to fetch, which ends with an empty part */
    char *panels;                      /* where B stays packed: its size, in whole vectors a row */
    bool b_is_packed;                  /* there, by an earlier call */
} lk_gemm_args;

void lk_gemm(const lk_simd *simd, const lk_gemm_args *p, char *scratch);
int64_t lk_gemm_scratch_bytes(const lk_simd *simd);

#endif
