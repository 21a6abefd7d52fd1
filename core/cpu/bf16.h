/* Matmuls with the processor's bf16 instructions, which multiply pairs of terms and add in f32.
 * Both operands are packed into squares of 32 lines (rows of A, columns of B) by 32 terms. A sum
 * runs through the squares in order, so no way of cutting a matmul changes a bit. */
#ifndef LK_CORE_CPU_BF16_H
#define LK_CORE_CPU_BF16_H

#include "core/device/kernel.h"

enum { LK_SQUARE = 32, LK_BF16_BLOCK = 256 };

/* Two of AMX's tiles, each for 16 lines. A's are [line, pair of terms], and B's [pair, line]. */
typedef struct lk_bf16_square {
    uint32_t tiles[2][16][16];
} lk_bf16_square;

/* Where each index lies: in a table, or without one a stride apart. */
typedef struct lk_bf16_axis {
    int64_t stride;
    const int64_t *table;
} lk_bf16_axis;

static inline int64_t lk_offset_at(lk_bf16_axis offsets, int64_t i)
{
    return offsets.table ? offsets.table[i] : i * offsets.stride;
}

/* Its elements are data[lines[i] + terms[p]], so it can as well be all the windows of an image. */
typedef struct lk_bf16_operand {
    const uint16_t *data;
    lk_bf16_axis lines, terms;
    bool along_terms; /* or the lines: the axis that has consecutive elements. Its table ascends */

    /* Optional, in place of the above: for each 32 lines a strip of `strip_length` squares. */
    const lk_bf16_square *packed;
    int64_t strip_length;
} lk_bf16_operand;

typedef enum lk_side { LK_SIDE_A, LK_SIDE_B } lk_side;

/* C = A x B, plus C or a bias. */
typedef struct lk_bf16_gemm_args {
    int64_t rows, columns, depth;
    lk_bf16_operand a, b;
    void *c; /* C[i, j] is c[c_rows[i] + j] */
    lk_bf16_axis c_rows;
    lk_dtype c_dtype;  /* f32 or bf16 */
    const float *bias; /* optional, one for each column */
    bool accumulate;   /* only in f32 */
} lk_bf16_gemm_args;

typedef struct lk_range {
    int64_t first, count;
} lk_range;

typedef float lk_square_sums[LK_SQUARE][LK_SQUARE];

/* The inner loops of one instruction set: core/cpu/simd/bf16.c */
typedef struct lk_bf16_kernels {
    const char *name;
    bool beats_winograd; /* in f32, which needs a quarter of the multiplications */
    bool needs_permit;   /* from Linux, to use AMX's registers */
    int64_t fewest;      /* columns and terms that pay for the padding */

    /* Up to 32 lines, into a strip. What the squares have beyond the ranges is zero. */
    void (*pack)(lk_bf16_square *strip, lk_side side, const lk_bf16_operand *x, lk_range lines,
                 lk_range terms);

    /* Between `begin` and `end` only. It may leave out the sums beyond `rows`. */
    void (*multiply)(lk_square_sums sums, bool accumulate, int64_t rows, const lk_bf16_square *a,
                     const lk_bf16_square *b, int64_t length);
    void (*begin)(void), (*end)(void);

    /* Finishes a square of C. */
    void (*store)(const lk_bf16_gemm_args *p, lk_square_sums sums, lk_range rows, lk_range columns);
} lk_bf16_kernels;

static inline int64_t lk_squares_for(int64_t count)
{
    return lk_ceil_div(count, LK_SQUARE);
}

/* Of `size` indices, up to `most` from `first` on. */
static inline lk_range lk_range_from(int64_t first, int64_t most, int64_t size)
{
    return (lk_range){first, lk_imin(most, size - first)};
}

/* On the calling thread. */
void lk_bf16_gemm(const lk_bf16_kernels *kernels, const lk_bf16_gemm_args *p, char *scratch);
int64_t lk_bf16_gemm_scratch_bytes(void);

/* For arch_prctl, since Linux 5.16. */
enum { LK_SUPPORTED_STATES = 0x1021, LK_REQUEST_STATE = 0x1023, LK_TILE_STATE = 18 };

/* Gets the system's permission, and compares a few matmuls with their definition. */
lk_status lk_bf16_start(const lk_bf16_kernels *kernels);

#endif
