/* The inner loops of the CPU back end. core/cpu/simd/ holds one text of them, which is compiled for
 * each instruction set and compute type; the drivers beside this file cut the work and know
 * neither. */
#ifndef LK_CORE_CPU_SIMD_H
#define LK_CORE_CPU_SIMD_H

#include "core/cpu/bf16.h"
#include "core/device/kernel.h"

enum { LK_CACHE_LINE = 64, LK_SHORT_RUN = 256 };

/* `runs` of `bytes` each, `stride` bytes apart. */
typedef struct lk_upcoming {
    const char *start;
    int64_t runs, bytes, stride;
    int64_t done; /* of the first run */
} lk_upcoming;

static inline lk_upcoming lk_upcoming_run(const char *start, int64_t bytes)
{
    return (lk_upcoming){.start = start, .runs = bytes > 0, .bytes = bytes};
}

/* Memory that matmuls fetch into the cache as they go, one part after the other. */
typedef struct lk_lookahead {
    lk_upcoming parts[3];
    lk_upcoming *more; /* optional: a list that ends with an empty part */
} lk_lookahead;

static inline void lk_list_offsets(int64_t *offsets, int64_t count, int64_t stride)
{
    for (int64_t i = 0; i < count; i++)
        offsets[i] = i * stride;
}

/* C = A x panel, plus C or a bias. Tables say where A's elements are, so A can as well be a strided
 * matrix as all the windows of an image. */
typedef struct lk_panel_gemm {
    int64_t rows, columns, depth;
    const void *a; /* A[i, p] is a[a_rows[i] + a_columns[p]] */
    const int64_t *a_rows, *a_columns;
    const void *panel; /* from `pack` */
    void *c;           /* C[i, j] is c[c_rows[i] + j] */
    const int64_t *c_rows;
    const void *bias; /* optional, one for each column */
    bool accumulate;
    lk_lookahead *ahead; /* optional; what has been fetched is taken off it */
} lk_panel_gemm;

/* Attention's scores [keys, queries], so that a softmax runs down the columns. Rows are padded to
 * `stride`, which is whole vectors. */
typedef struct lk_score_block {
    int64_t keys, queries, stride;
    double scale;
    const void *mask;   /* optional, one for each key */
    int64_t horizon;    /* query i sees the keys up to horizon + i */
    lk_upcoming *ahead; /* a list to fetch from meanwhile, which ends with an empty part */
} lk_score_block;

/* Whether each position of a pool's input is in just one window. */
static inline bool lk_pool_partitions(const lk_kernel *kernel)
{
    const lk_window *w = &kernel->attributes.window;
    const lk_tensor *x = &kernel->operands[1],
                    *y = &kernel->operands[kernel->op == LK_OP_POOL ? 0 : 2];
    bool does = true;
    for (int axis = 0; axis < LK_WINDOW_RANK; axis++)
        does &=
            w->kernel[axis] == w->stride[axis] &&
            y->shape.dims[1 + axis] * w->stride[axis] - w->before[axis] >= x->shape.dims[1 + axis];
    return does;
}

/* One of Winograd's transforms, between the channels of a square of positions and of 36 points. A
 * side of 6 is a patch of the input, one of 4 a tile of the output, and one of 3 a weight's taps.
 */
typedef struct lk_square_transform {
    int side;
    void *const *positions;
    int64_t first, channels; /* of each position */
    float *points;           /* whose channels are padded to whole vectors */
    int64_t stride;
    bool in_bf16; /* the positions of a patch or a tile, in whole vectors; otherwise f32 */
} lk_square_transform;

/* A link applies an op to the value that the one before it left, in the given position among its
 * arguments, and to others in memory. Or it is one of the kinds below. */
#define LK_LINK(op, position) (3 * (int)(op) + (position))
enum {
    LK_LINK_LOAD = 3 * LK_SCALAR_OP_COUNT,
    LK_LINK_STORE,
    LK_LINK_SQUARE,
    LK_LINK_PREFETCH,
    LK_LINK_END
};

/* A chain works on a block of so many vectors: enough to hide an op's latency and the jump to it.
 */
enum { LK_CHAIN_VECTORS = 8 };

typedef struct lk_link {
    int kind;
    int others[2];
    int varies[2]; /* all ones, or 0 for a value that every block finds at its start */
} lk_link;

typedef struct lk_simd {
    int64_t size;  /* of an element */
    int64_t width; /* of a vector, in elements */

    /* y = op(a, b, c). An op that takes fewer operands is given its first again. */
    void (*map)(lk_scalar_op op, void *y, const void *a, const void *b, const void *c,
                int64_t count);

    /* Combines x [outer, rows, width] into y [outer, width], pairwise. Spoils x, unless it adds
     * from 16 to LK_SHORT_RUN rows of width 1. */
    void (*fold)(lk_scalar_op op, void *y, void *x, int64_t outer, int64_t rows, int64_t width);

    /* Conversions between contiguous lanes and strided memory of any type. */
    void (*load)(void *lanes, const void *from, lk_dtype dtype, int64_t stride, int64_t count);
    void (*store)(const void *lanes, void *to, lk_dtype dtype, int64_t stride, int64_t count);

    /* Copies a matrix of lanes into another, which lies in rows. */
    void (*copy_rows)(void *to, int64_t to_stride, const void *from, int64_t row_stride,
                      int64_t column_stride, int64_t rows, int64_t columns);

    /* Combines x[i] into y[indices[i]], rows of `width`, for each i that is listed, in order. */
    void (*scatter)(lk_scalar_op op, void *y, const void *x, int64_t width, const int64_t *indices,
                    const int64_t *listed, int64_t count);

    /* The rest is for floating point only. */

    void (*run_chain)(const lk_link *chain, const void *const *values, int64_t first, int64_t end);

    /* Copies columns of a matrix, at most panel_width for a panel, into rows of whole vectors. */
    int64_t panel_width;
    void (*pack)(void *panel, const void *b, int64_t depth, int64_t columns, int64_t depth_stride,
                 int64_t column_stride);
    void (*multiply)(const lk_panel_gemm *gemm);

    /* Column j of C takes its A from a + j / writes * reads. Those of one vector must lie within
     * two, and so many may be read past A's end. The panel has any width, and there is no bias. */
    void (*multiply_depthwise)(const lk_panel_gemm *gemm, int64_t reads, int64_t writes);

    /* In place: scores into weights, and the weights' gradient into the scores'. */
    void (*softmax)(lk_score_block *block, void *scores);
    void (*softmax_gradient)(lk_score_block *block, const void *weights, void *gradient);

    /* One example's share of a pooling kernel or its gradient. */
    void (*pool)(const lk_kernel *kernel, int64_t example);

    /* For f32 only. */
    void (*to_points)(const lk_square_transform *transform);
    void (*from_points)(const lk_square_transform *transform);
} lk_simd;

typedef struct lk_instruction_set {
    const char *name;
    const lk_simd *by_type[LK_COMPUTE_TYPE_COUNT];
    const lk_bf16_kernels *bf16; /* or NULL */
} lk_instruction_set;

/* The best that this processor runs, or the one that LOCKSTEP_ISA names. */
lk_status lk_instruction_set_choose(const lk_instruction_set **set);

/* The set's own, or the emulated ones that LOCKSTEP_DEBUG asks for. */
const lk_bf16_kernels *lk_bf16_kernels_of(const lk_instruction_set *set);

#endif
