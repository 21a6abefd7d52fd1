/* Attention and its gradient with bf16 instructions, by the method of attention.c. A head's keys
 * and values are packed once. The softmax is in f32, and its weights are then rounded to bf16. */
#include "core/cpu/cpu.h"

#include <math.h>
#include <string.h>

enum { QUERIES = LK_SQUARE }; /* in a block */

/* What a thread's scratch holds, behind that of the matmul. */
enum { KEYS, VALUES, KEYS_AS_B, WEIGHTS, D_SCORES, ROUNDED, DK, DV, MASK, PARTS };

typedef struct bf16_head {
    const lk_bf16_kernels *bf16;
    const lk_simd *simd;
    const lk_kernel *kernel;
    const lk_tensor *q, *k, *v;
    int64_t example, index;
    int64_t seen; /* the keys that any query sees */
    char *scratch;
    void *parts[PARTS];

    int64_t first; /* of the block's queries */
    lk_score_block block;
} head;

static int64_t part_bytes(const lk_kernel *kernel, int part)
{
    const int64_t *k = kernel->operands[LK_K].shape.dims, *v = kernel->operands[LK_V].shape.dims;
    int64_t width = lk_round_up(part == VALUES || part == DV ? v[3] : k[3], LK_SQUARE);
    const int64_t for_each_key[PARTS] = {
        [KEYS] = 2 * width,      [VALUES] = 2 * width,     [KEYS_AS_B] = 2 * width,
        [WEIGHTS] = 4 * QUERIES, [D_SCORES] = 4 * QUERIES, [ROUNDED] = 2 * QUERIES,
        [DK] = 4 * width,        [DV] = 4 * width,         [MASK] = 4};
    return lk_round_up(k[1], LK_SQUARE) * for_each_key[part];
}

static uint16_t *row_of(const head *h, const lk_tensor *x, int64_t row)
{
    return (uint16_t *)x->data + h->example * x->strides[0] + row * x->strides[1] +
           h->index * x->strides[2];
}

/* A head's matrix [time, width] from some row on, for a sum over its width or over its time. */
static lk_bf16_operand over_width(const head *h, const lk_tensor *x, int64_t row)
{
    return (lk_bf16_operand){row_of(h, x, row), .lines.stride = x->strides[1], .terms.stride = 1,
                             .along_terms = true};
}

static lk_bf16_operand over_time(const head *h, const lk_tensor *x, int64_t row)
{
    return (lk_bf16_operand){row_of(h, x, row), .lines.stride = 1, .terms.stride = x->strides[1]};
}

/* The keys or the values. As A they are summed over their width, and as B over their time. */
static lk_bf16_operand pack(const head *h, int part, const lk_tensor *x, lk_side side)
{
    int64_t width = x->shape.dims[3];
    int64_t lines = side == LK_SIDE_A ? h->seen : width,
            depth = side == LK_SIDE_A ? width : h->seen;
    lk_bf16_operand plain = side == LK_SIDE_A ? over_width(h, x, 0) : over_time(h, x, 0);
    lk_bf16_square *strip = h->parts[part];
    for (int64_t line = 0; line < lines; line += LK_SQUARE, strip += lk_squares_for(depth))
        h->bf16->pack(strip, side, &plain, lk_range_from(line, LK_SQUARE, lines),
                      (lk_range){0, depth});
    return (lk_bf16_operand){.packed = h->parts[part], .strip_length = lk_squares_for(depth)};
}

/* Scores [keys, queries], from the keys or the values, and the block's rows of `x`. */
static void score(const head *h, int part, lk_bf16_operand packed, const lk_tensor *x)
{
    const lk_score_block *b = &h->block;
    if (b->queries < QUERIES) /* so that the padding holds nothing that is slow to compute with */
        memset(h->parts[part], 0, b->keys * QUERIES * sizeof(float));
    lk_bf16_gemm(h->bf16,
                 &(lk_bf16_gemm_args){b->keys, b->queries, x->shape.dims[3], packed,
                                      over_width(h, x, h->first), h->parts[part],
                                      .c_rows.stride = QUERIES, .c_dtype = LK_F32},
                 h->scratch);
}

static void round_scores(const head *h, int part)
{
    h->simd->store(h->parts[part], h->parts[ROUNDED], LK_BF16, 1, h->block.keys * QUERIES);
}

/* The block's rows of `y`: the rounded scores' sums over the keys. */
static void sum_over_keys(const head *h, const lk_tensor *y, lk_bf16_operand packed)
{
    lk_bf16_operand scores = {h->parts[ROUNDED], .lines.stride = 1, .terms.stride = QUERIES};
    lk_bf16_gemm(h->bf16,
                 &(lk_bf16_gemm_args){h->block.queries, y->shape.dims[3], h->block.keys, scores,
                                      packed, row_of(h, y, h->first),
                                      .c_rows.stride = y->strides[1], .c_dtype = LK_BF16},
                 h->scratch);
}

/* Adds their sums over the queries to a gradient [keys, width] in f32. */
static void sum_over_queries(const head *h, int part, const lk_tensor *x)
{
    lk_bf16_operand scores = {h->parts[ROUNDED], .lines.stride = QUERIES, .terms.stride = 1,
                              .along_terms = true};
    int64_t width = x->shape.dims[3];
    lk_bf16_gemm(h->bf16,
                 &(lk_bf16_gemm_args){
                     h->block.keys, width, h->block.queries, scores, over_time(h, x, h->first),
                     h->parts[part], .c_rows.stride = width, .c_dtype = LK_F32, .accumulate = true},
                 h->scratch);
}

static void weigh_block(head *h, lk_bf16_operand keys)
{
    lk_score_block *b = &h->block;
    b->queries = lk_imin(QUERIES, h->q->shape.dims[1] - h->first);
    b->horizon = h->kernel->attributes.causal ? h->first : h->seen;
    b->keys = lk_imin(h->seen, b->horizon + b->queries); /* no query of the block sees the rest */
    score(h, WEIGHTS, keys, h->q);
    h->simd->softmax(b, h->parts[WEIGHTS]);
    round_scores(h, WEIGHTS);
}

static void attend(head *h)
{
    lk_bf16_operand keys = pack(h, KEYS, h->k, LK_SIDE_A),
                    values = pack(h, VALUES, h->v, LK_SIDE_B);
    for (h->first = 0; h->first < h->q->shape.dims[1]; h->first += QUERIES) {
        weigh_block(h, keys);
        sum_over_keys(h, h->kernel->operands, values);
    }
}

static void store_gradient(const head *h, int part, int operand)
{
    lk_tensor dx = lk_attention_gradient_of(h->kernel, operand);
    const float *sums = h->parts[part];
    for (int64_t key = 0; key < dx.shape.dims[1]; key++, sums += dx.shape.dims[3])
        h->simd->store(sums, row_of(h, &dx, key), LK_BF16, 1, dx.shape.dims[3]);
}

static void attend_backward(head *h)
{
    const lk_tensor *dy = &h->kernel->operands[LK_DY];
    lk_tensor dq = lk_attention_gradient_of(h->kernel, LK_Q);
    lk_bf16_operand keys = pack(h, KEYS, h->k, LK_SIDE_A),
                    values = pack(h, VALUES, h->v, LK_SIDE_A);
    lk_bf16_operand keys_as_b = pack(h, KEYS_AS_B, h->k, LK_SIDE_B);
    memset(h->parts[DK], 0, part_bytes(h->kernel, DK));
    memset(h->parts[DV], 0, part_bytes(h->kernel, DV));
    for (h->first = 0; h->first < h->q->shape.dims[1]; h->first += QUERIES) {
        weigh_block(h, keys);
        sum_over_queries(h, DV, dy);
        score(h, D_SCORES, values, dy);
        h->simd->softmax_gradient(&h->block, h->parts[WEIGHTS], h->parts[D_SCORES]);
        round_scores(h, D_SCORES);
        sum_over_queries(h, DK, h->q);
        sum_over_keys(h, &dq, keys_as_b);
    }
    store_gradient(h, DK, LK_K);
    store_gradient(h, DV, LK_V);
}

static void run_head(const void *context, int64_t task, int thread)
{
    const lk_launch *launch = context;
    const lk_kernel *kernel = launch->kernel;
    const lk_tensor *q = &kernel->operands[LK_Q], *mask = lk_attention_mask(kernel);
    int64_t keys = kernel->operands[LK_K].shape.dims[1];
    head h = {.bf16 = launch->cpu->bf16,
              .simd = lk_cpu_simd(launch->cpu, LK_F32),
              .kernel = kernel,
              .q = q,
              .k = q + 1,
              .v = q + 2,
              .example = task / q->shape.dims[2],
              .index = task % q->shape.dims[2],
              .seen = kernel->attributes.causal ? lk_imin(keys, q->shape.dims[1]) : keys,
              .scratch = lk_cpu_scratch(launch->cpu, thread),
              .block = {.stride = QUERIES,
                        .scale = 1 / sqrt((double)q->shape.dims[3]),
                        .ahead = &(lk_upcoming){0}}};
    char *next = h.scratch + lk_bf16_gemm_scratch_bytes();
    for (int part = 0; part < PARTS; next += part_bytes(kernel, part++))
        h.parts[part] = next;
    if (mask) {
        h.block.mask = h.parts[MASK];
        h.simd->load(h.parts[MASK], lk_element_at(mask, h.example * mask->strides[0]), mask->dtype,
                     1, keys);
    }
    if (kernel->op == LK_OP_ATTENTION)
        attend(&h);
    else
        attend_backward(&h);
}

static void run(const lk_launch *launch)
{
    const int64_t *dims = launch->kernel->operands[LK_Q].shape.dims;
    lk_thread_pool_run(launch->cpu->pool, dims[0] * dims[2], run_head, launch);
}

static lk_status prepare(lk_cpu *cpu, lk_kernel *kernel, lk_region *region)
{
    int64_t bytes = lk_bf16_gemm_scratch_bytes();
    (void)region;
    for (int part = 0; part < PARTS; part++)
        bytes += part_bytes(kernel, part);
    return lk_cpu_reserve_scratch(cpu, bytes);
}

static bool takes(const lk_bf16_kernels *bf16, const lk_kernel *kernel)
{
    const lk_tensor *x = kernel->operands;
    return x->dtype == LK_BF16 && (kernel->op == LK_OP_ATTENTION || x[LK_DY].dtype == LK_BF16) &&
           lk_imin(x[LK_K].shape.dims[1], x[LK_K].shape.dims[3]) >= bf16->fewest;
}

const lk_bf16_driver lk_bf16_attention = {takes, prepare, run};
