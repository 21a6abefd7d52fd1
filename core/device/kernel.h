/* What a plan hands to a back end: kernels over strided operands. */
#ifndef LK_CORE_DEVICE_KERNEL_H
#define LK_CORE_DEVICE_KERNEL_H

#include "core/graph/graph.h"

enum {
    LK_MAX_FUSED = 48,                          /* nodes in one program */
    LK_MAX_OPERANDS = 4 * LK_MAX_FUSED,         /* each node may load three and store one */
    LK_MAX_INSTRUCTIONS = 6 * LK_MAX_FUSED + 2, /* and compute, and round to its type */
};

typedef enum lk_action {
    LK_LOAD,        /* the operand's element, converted to `dtype` */
    LK_LOAD_INDEX,  /* `number` plus the element's offset in the operand, which has no memory */
    LK_LOAD_NUMBER, /* `number` */
    LK_COMPUTE,     /* `op` of the arguments */
    LK_COMBINE,     /* argument 0 of all elements of the row, combined by `op` */
    LK_ACCUMULATE,  /* combines argument 0 into the operand by `op` */
    LK_STORE,       /* argument 0, converted to the operand's type. Stores come last. */
} lk_action;

typedef struct lk_instruction {
    lk_action action;
    lk_scalar_op op;
    lk_dtype dtype; /* of the result: a compute type, unless a cast rounds to a narrower type */
    int argument_count;
    int arguments[3]; /* earlier instructions */
    int operand;
    int overwrites; /* for a store: a loaded operand in the very same memory, or -1 */
    lk_number number;
} lk_instruction;

static inline bool lk_is_load(const lk_instruction *in)
{
    return in->action == LK_LOAD || in->action == LK_LOAD_INDEX || in->action == LK_LOAD_NUMBER;
}

static inline bool lk_writes_operand(const lk_instruction *in)
{
    return in->action == LK_ACCUMULATE || in->action == LK_STORE;
}

/* Runs once for each element of `shape`, which is also the shape of what it loads and stores.
 * Taken in C order those elements form an array [outer, reduced, inner], and each operand that it
 * accumulates into is a contiguous [outer, inner] that it sets from scratch.
 *
 * A program `by_rows`, which only a back end that asks for them gets, has `outer` rows of `reduced`
 * elements. It alone may combine, and may store a value that is one for each row. What it
 * accumulates are columns, into a contiguous [reduced]. */
typedef struct lk_program {
    lk_instruction *code;
    int length;
    lk_shape shape;
    int64_t outer, reduced, inner;
    bool by_rows;
} lk_program;

/* LK_OP_MAP runs `program`, and all-reduces and exchanges work in place on their one operand. For
 * the other ops operand 0 is the result and the node's inputs follow. No operand is empty. */
typedef struct lk_kernel {
    lk_op op;
    lk_tensor *operands;
    int operand_count;
    lk_program program;
    lk_op_attributes attributes;
    int matmul_operands; /* the last ones, if the program is the epilogue of that matmul */

    /* It runs `iterations` times, interleaved with its neighbours up to `loop_end`. */
    int64_t iterations;
    int loop_end;
    const int64_t
        *advances;     /* the bytes that each operand moves by from one iteration to the next */
    int64_t iteration; /* that is running, counted from 0 */
    bool b_is_steady;  /* a matmul's right operand is the same in all of several iterations */

    struct lk_timing *timing; /* if it is profiled */
    void *state;              /* the back end's */
    int64_t workspace_bytes;  /* that the back end asks for */
    bool keeps_workspace;     /* from one iteration to the next, if the back end asks for that */
    void *workspace;
} lk_kernel;

/* The matmul that a program is the epilogue of. */
static inline lk_kernel lk_matmul_of(const lk_kernel *kernel)
{
    return (lk_kernel){.op = LK_OP_MATMUL,
                       .operands =
                           kernel->operands + kernel->operand_count - kernel->matmul_operands,
                       .operand_count = kernel->matmul_operands,
                       .b_is_steady = kernel->b_is_steady};
}

/* Attention's operands, after the result. It may write a number for each query of each head into
 * LK_LSE, for its gradient, which alone has LK_Y and LK_DY. A mask comes last, if there is one. */
enum { LK_Q = 1, LK_K, LK_V, LK_LSE, LK_Y, LK_DY };

/* Of a kernel other than a program, whose instructions say what it writes. */
static inline bool lk_is_result(const lk_kernel *kernel, int operand)
{
    return (kernel->op != LK_OP_MAP && operand == 0) ||
           (kernel->op == LK_OP_ATTENTION && operand == LK_LSE);
}

static inline const lk_tensor *lk_attention_mask(const lk_kernel *kernel)
{
    int position = 1 + (kernel->op == LK_OP_ATTENTION ? LK_LSE : LK_DY);
    return position < kernel->operand_count ? &kernel->operands[position] : NULL;
}

/* The part of the gradient's result that belongs to LK_Q, LK_K or LK_V, and is laid out like it. */
static inline lk_tensor lk_attention_gradient_of(const lk_kernel *kernel, int operand)
{
    const lk_tensor *x = kernel->operands;
    lk_tensor part = x[operand];
    int64_t start = 0;
    for (int o = LK_Q; o < operand; o++)
        start += x->shape.rank > 1 ? x->strides[1] / 3 : lk_shape_size(&x[o].shape);
    part.data = (char *)x->data + start * lk_dtypes[x->dtype].size;
    return part;
}

/* A matmul's operand as BLAS describes it: `batches` matrices, stored by rows or by columns. */
typedef struct lk_matrix {
    int64_t batches, rows, columns;
    int64_t batch_stride, row_stride, column_stride;
    bool by_rows;
    int64_t leading; /* the distance between the rows or the columns that it is stored by */
} lk_matrix;

static inline lk_matrix lk_matrix_of(const lk_tensor *x)
{
    int first = x->shape.rank - 2;
    lk_matrix m = {.batches = first ? x->shape.dims[0] : 1,
                   .rows = x->shape.dims[first],
                   .columns = x->shape.dims[first + 1],
                   .batch_stride = first ? x->strides[0] : 0,
                   .row_stride = x->strides[first],
                   .column_stride = x->strides[first + 1]};
    m.by_rows = m.column_stride == 1 && m.row_stride >= m.columns;
    m.leading = m.by_rows ? m.row_stride : m.column_stride;
    return m;
}

#endif
