/* Attention and its gradient. A task is one head of one example, which it works through a block of
 * queries at a time. Only that block's weights exist, so the gradient computes them again. */
#include "core/cpu/cpu.h"
#include "core/cpu/gemm.h"

#include <math.h>
#include <string.h>

enum { QUERIES = 32 }; /* in a block: whole vectors of any instruction set */

/* Part of one head's matrix [time, width], or of its scores [keys, queries]. */
typedef struct head_matrix {
    lk_strided at;
    int64_t rows, columns;
} head_matrix;

typedef struct head {
    const lk_simd *simd;
    const lk_kernel *kernel;
    const lk_tensor *q, *k, *v;
    int64_t example, index;
    char *panel, *scores[2];

    int64_t first; /* of the block's queries */
    lk_score_block block;
} head;

static int64_t score_bytes(const lk_kernel *kernel)
{
    const lk_tensor *k = &kernel->operands[LK_K];
    return k->shape.dims[1] * QUERIES * lk_dtypes[k->dtype].size;
}

static head_matrix rows_of(const head *h, const lk_tensor *x, int64_t first, int64_t count)
{
    int64_t offset = h->example * x->strides[0] + first * x->strides[1] + h->index * x->strides[2];
    return (head_matrix){{lk_element_at(x, offset), x->strides[1], 1}, count, x->shape.dims[3]};
}

static head_matrix at_queries(const head *h, const lk_tensor *x)
{
    return rows_of(h, x, h->first, h->block.queries);
}

static head_matrix at_keys(const head *h, const lk_tensor *x)
{
    return rows_of(h, x, 0, h->block.keys);
}

static head_matrix scores(const head *h, int which)
{
    return (head_matrix){{h->scores[which], h->block.stride, 1}, h->block.keys, h->block.queries};
}

static head_matrix transposed(head_matrix x)
{
    return (head_matrix){{x.at.data, x.at.column_stride, x.at.row_stride}, x.columns, x.rows};
}

static void multiply(const head *h, head_matrix c, head_matrix a, head_matrix b, bool accumulate)
{
    lk_gemm_args p = {c.rows, c.columns, a.columns, c.at, a.at, b.at, .accumulate = accumulate};
    lk_gemm(h->simd, &p, h->panel);
}

static head_matrix weigh_block(head *h)
{
    lk_score_block *b = &h->block;
    int64_t keys = h->k->shape.dims[1];
    b->queries = lk_imin(QUERIES, h->q->shape.dims[1] - h->first);
    b->stride = lk_round_up(b->queries, h->simd->width);
    b->horizon = h->kernel->attributes.causal ? h->first : keys;
    b->keys = lk_imin(keys, b->horizon + b->queries); /* no query of the block sees the rest */
    if (b->stride > b->queries) /* so that the padding holds nothing that is slow to compute with */
        memset(h->scores[0], 0, b->keys * b->stride * h->simd->size);
    multiply(h, scores(h, 0), at_keys(h, h->k), transposed(at_queries(h, h->q)), false);
    h->simd->softmax(b, h->scores[0]);
    return scores(h, 0);
}

static void attend(head *h)
{
    for (h->first = 0; h->first < h->q->shape.dims[1]; h->first += QUERIES) {
        head_matrix weights = weigh_block(h);
        multiply(h, at_queries(h, h->kernel->operands), transposed(weights), at_keys(h, h->v),
                 false);
    }
}

static void clear(const head *h, const lk_tensor *x, int64_t first)
{
    for (int64_t row = first; row < x->shape.dims[1]; row++)
        memset(rows_of(h, x, row, 1).at.data, 0, x->shape.dims[3] * h->simd->size);
}

/* The last block sees the most keys, so it comes first and sets their gradients. */
static void attend_backward(head *h, const lk_tensor *dq)
{
    const lk_tensor *dy = &h->kernel->operands[LK_DY], *dk = dq + 1, *dv = dq + 2;
    int64_t last = (h->q->shape.dims[1] - 1) / QUERIES * QUERIES;
    for (h->first = last; h->first >= 0; h->first -= QUERIES) {
        head_matrix weights = weigh_block(h), d_scores = scores(h, 1);
        if (h->first == last) {
            clear(h, dk, h->block.keys);
            clear(h, dv, h->block.keys);
        }
        multiply(h, at_keys(h, dv), weights, at_queries(h, dy), h->first < last);
        multiply(h, d_scores, at_keys(h, h->v), transposed(at_queries(h, dy)), false);
        h->simd->softmax_gradient(&h->block, weights.at.data, d_scores.at.data);
        multiply(h, at_keys(h, dk), d_scores, at_queries(h, h->q), h->first < last);
        multiply(h, at_queries(h, dq), transposed(d_scores), at_keys(h, h->k), false);
    }
}

/* A head's rows are short and far apart, which the processor does not foresee. */
static lk_upcoming head_of(const lk_tensor *x, int64_t task)
{
    int64_t heads = x->shape.dims[2], size = lk_dtypes[x->dtype].size;
    if (task == x->shape.dims[0] * heads)
        return (lk_upcoming){0};
    return (lk_upcoming){
        lk_element_at(x, task / heads * x->strides[0] + task % heads * x->strides[2]),
        .runs = x->shape.dims[1], .bytes = x->shape.dims[3] * size, .stride = x->strides[1] * size};
}

static void run_head(const void *context, int64_t task, int thread)
{
    const lk_launch *launch = context;
    const lk_kernel *kernel = launch->kernel;
    const lk_tensor *q = &kernel->operands[LK_Q], *mask = lk_attention_mask(kernel);
    head h = {.simd = lk_cpu_simd(launch->cpu, q->dtype),
              .kernel = kernel,
              .q = q,
              .k = q + 1,
              .v = q + 2,
              .example = task / q->shape.dims[2],
              .index = task % q->shape.dims[2],
              .panel = lk_cpu_scratch(launch->cpu, thread),
              .block.scale = 1 / sqrt((double)q->shape.dims[3])};
    h.scores[0] = h.panel + lk_gemm_scratch_bytes(h.simd);
    h.scores[1] = h.scores[0] + score_bytes(kernel);
    if (mask)
        h.block.mask = lk_element_at(mask, h.example * mask->strides[0]);
    lk_upcoming ahead[8] = {head_of(h.q, task + 1), head_of(h.k, task + 1), head_of(h.v, task + 1)};
    h.block.ahead = ahead;
    if (kernel->op == LK_OP_ATTENTION) {
        ahead[3] = head_of(kernel->operands, task + 1);
        attend(&h);
        return;
    }
    lk_tensor gradients[3];
    ahead[3] = head_of(&kernel->operands[LK_DY], task + 1);
    for (int i = 0; i < 3; i++) {
        gradients[i] = lk_attention_gradient_of(kernel, LK_Q + i);
        ahead[4 + i] = head_of(&gradients[i], task + 1);
    }
    attend_backward(&h, gradients);
}

void lk_cpu_run_attention(const lk_launch *launch)
{
    const int64_t *dims = launch->kernel->operands[LK_Q].shape.dims;
    lk_thread_pool_run(launch->cpu->pool, dims[0] * dims[2], run_head, launch);
}

lk_status lk_cpu_prepare_attention(lk_cpu *cpu, lk_kernel *kernel, lk_region *region)
{
    (void)region;
    const lk_simd *simd = lk_cpu_simd(cpu, kernel->operands[0].dtype);
    return lk_cpu_reserve_scratch(cpu, lk_gemm_scratch_bytes(simd) + 2 * score_bytes(kernel));
}
