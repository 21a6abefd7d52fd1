/* Attention: as a kernel that works in blocks, and its definition in other ops. Within this file a
 * sequence is [batch, time, heads, width of a head]. */
#include "core/graph/ops.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

static const int heads_and_time_swapped[] = {0, 2, 1, 3};

/* As a batch of matrices [batch x heads, time, width], scaled by the copy that this takes. */
static lk_value by_head(lk_graph *g, lk_value x, double factor)
{
    lk_value heads = lk_autocast(g, lk_scale(g, lk_permute(g, x, heads_and_time_swapped), factor));
    return lk_reshape(g, heads, LK_SHAPE(lk_dim(x, 0) * lk_dim(x, 2), lk_dim(x, 1), lk_dim(x, 3)));
}

/* Each is optional, and broadcasts to the scores. */
typedef struct visibility {
    lk_value real, ahead;
} visibility;

/* Built anew for each pass: computing it again is cheaper than storing it once. */
static lk_value visible(lk_graph *g, lk_value scores, visibility s)
{
    lk_value hidden = lk_like(g, scores, -INFINITY);
    scores = s.real ? lk_select(g, s.real, scores, hidden) : scores;
    return s.ahead ? lk_select(g, s.ahead, hidden, scores) : scores;
}

static void weights_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    lk_value mean = lk_sum(g, lk_mul(g, y, dy), lk_last_axis(y));
    dx[1] = lk_mul(g, lk_sub(g, dy, mean), y);
}

/* A softmax that gives zeros where nothing is visible, and keeps only its autocast result. */
static lk_value masked_softmax(lk_graph *g, lk_value scores, visibility s)
{
    lk_axes keys = lk_last_axis(scores);
    lk_value lowest = lk_like(g, scores, scores->dtype == LK_F64 ? -DBL_MAX : -FLT_MAX);
    lk_value top = lk_max(g, lk_reduce_max(g, visible(g, scores, s), keys), lowest);
    lk_value total = lk_sum(g, lk_exp(g, lk_sub(g, visible(g, scores, s), top)), keys);
    lk_value one = lk_like(g, total, 1); /* no total is smaller, but that of nothing */
    lk_value share = lk_div(g, one, lk_max(g, total, one));
    lk_value weights = lk_mul(g, lk_exp(g, lk_sub(g, visible(g, scores, s), top)), share);
    weights = lk_cast(g, lk_autocast(g, weights), scores->dtype);
    return lk_with_gradient(g, (lk_node){.gradient = weights_gradient, LK_INPUTS(weights, scores)});
}

static lk_value composed(lk_graph *g, lk_value q, lk_value k, lk_value v, lk_value mask,
                         bool causal)
{
    int64_t batch = lk_dim(q, 0), queries = lk_dim(q, 1), heads = lk_dim(q, 2), keys = lk_dim(k, 1);
    q = by_head(g, q, 1 / sqrt((double)lk_dim(q, 3)));
    lk_value products = lk_matmul(g, q, lk_transpose(g, by_head(g, k, 1)), NULL);
    lk_value scores = lk_reshape(g, lk_cast(g, products, lk_dtypes[q->dtype].compute_type),
                                 LK_SHAPE(batch, heads, queries, keys));
    visibility s = {.real = mask ? lk_reshape(g, mask, LK_SHAPE(batch, 1, 1, keys)) : NULL};
    if (causal)
        s.ahead =
            lk_cast(g, lk_less(g, lk_index(g, LK_SHAPE(queries, 1)), lk_index(g, LK_SHAPE(keys))),
                    scores->dtype);
    lk_value weights =
        lk_reshape(g, lk_cast(g, masked_softmax(g, scores, s), q->dtype), products->shape);
    lk_value mixed = lk_reshape(g, lk_matmul(g, weights, by_head(g, v, 1), NULL),
                                LK_SHAPE(batch, heads, queries, lk_dim(v, 3)));
    return lk_permute(g, mixed, heads_and_time_swapped);
}

static lk_value gradient_part(lk_graph *g, lk_value all, const lk_value *in, int part)
{
    int64_t start = 0;
    for (int i = 0; i < part; i++)
        start += lk_size(in[i]);
    lk_value cut = all->shape.rank > 1 ? lk_slice(g, all, 2, part * lk_dim(*in, 2), lk_dim(*in, 2))
                                       : lk_slice(g, all, 0, start, lk_size(in[part]));
    return lk_reshape(g, cut, in[part]->shape);
}

/* Whether q, k and v are the thirds of one contiguous [batch, time, 3 x heads, width]. */
static bool are_packed(const lk_value *x)
{
    lk_shape whole = x[0]->shape;
    int64_t strides[LK_MAX_RANK];
    whole.dims[2] *= 3;
    lk_contiguous_strides(&whole, strides);
    for (int i = 0; i < 3; i++)
        if (!lk_is_stored(x[i]) || x[i]->base != x[0]->base ||
            !lk_shape_equal(&x[i]->shape, &x[0]->shape) || x[i]->offset != i * strides[1] / 3 ||
            memcmp(x[i]->strides, strides, whole.rank * sizeof *strides) != 0)
            return false;
    return true;
}

/* No kernel gives this, so it differentiates the definition twice. */
void lk_attention_dx_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    enum { Q, K, V, OUTER, COUNT };
    static const int inputs[COUNT] = {[Q] = 0, [K] = 1, [V] = 2, [OUTER] = 5};
    lk_dtype compute_type = lk_dtypes[y->dtype].compute_type, autocast = g->autocast;
    lk_value x[COUNT], first[OUTER] = {0}, second[COUNT] = {0}, sum = NULL;
    g->autocast = LK_F32;
    for (int i = 0; i < COUNT; i++)
        x[i] = lk_alias(g, lk_cast(g, y->inputs[inputs[i]], compute_type));
    lk_value mask = y->input_count > 6 ? y->inputs[6] : NULL;
    lk_pull_back(g, composed(g, x[Q], x[K], x[V], mask, y->attributes->causal), x[OUTER], x, OUTER,
                 first);
    for (int i = 0; i < OUTER && g->status == LK_OK; i++) {
        lk_value weights = lk_cast(g, gradient_part(g, dy, y->inputs, i), compute_type);
        sum = lk_add_gradients(g, sum, lk_sum_all(g, lk_mul(g, first[i], weights)));
    }
    if (sum)
        lk_pull_back(g, sum, lk_like(g, sum, 1), x, COUNT, second);
    for (int i = 0; i < COUNT && g->status == LK_OK; i++)
        dx[inputs[i]] = lk_cast(g, second[i], y->dtype);
    g->autocast = autocast;
}

void lk_attention_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    const lk_value *in = y->inputs;
    lk_value inputs[] = {
        in[0], in[1], in[2], in[3], y, lk_contiguous(g, dy), in[y->input_count - 1]};
    lk_node node = {.op = LK_OP_ATTENTION_GRADIENT,
                    .dtype = y->dtype,
                    .shape = in[0]->shape,
                    .inputs = inputs,
                    .input_count = 2 + y->input_count,
                    .attributes = y->attributes};
    node.shape.dims[2] *= 3;
    if (!are_packed(in))
        node.shape = LK_SHAPE(lk_size(in[0]) + lk_size(in[1]) + lk_size(in[2]));
    lk_value all = lk_graph_add(g, node);
    for (int i = 0; i < 3; i++)
        dx[i] = gradient_part(g, all, in, i);
}

static lk_value fused(lk_graph *g, const lk_value *x, lk_value mask, bool causal)
{
    lk_value q = x[0];
    lk_node lse = {.op = LK_OP_VARIABLE,
                   .dtype = LK_F32,
                   .shape = LK_SHAPE(lk_dim(q, 0), lk_dim(q, 2), lk_dim(q, 1)),
                   .inputs = x, /* so that it is in their loop */
                   .input_count = 3};
    lk_value inputs[] = {q, x[1], x[2], lk_graph_add(g, lse), mask ? lk_contiguous(g, mask) : NULL};
    for (int i = 0; i < 3 && !are_packed(x); i++)
        inputs[i] = lk_contiguous(g, x[i]);
    lk_node node = {.op = LK_OP_ATTENTION,
                    .dtype = q->dtype,
                    .shape = LK_SHAPE(lk_dim(q, 0), lk_dim(q, 1), lk_dim(q, 2), lk_dim(x[2], 3)),
                    .inputs = inputs,
                    .input_count = mask ? 5 : 4,
                    .attributes = &(lk_op_attributes){.causal = causal}};
    return lk_graph_add(g, node);
}

static lk_value split_heads(lk_graph *g, lk_value x, int64_t heads)
{
    if (heads < 1 || lk_dim(x, 2) % heads != 0)
        return lk_graph_fail(g, "%" PRId64 " heads do not divide the width %" PRId64, heads,
                             lk_dim(x, 2));
    return lk_reshape(g, x, LK_SHAPE(lk_dim(x, 0), lk_dim(x, 1), heads, lk_dim(x, 2) / heads));
}

static bool has_kernels(const lk_graph *g, const lk_attention_form *form)
{
    const lk_attention_kernels *kernels = g->attention;
    return g->status == LK_OK && kernels &&
           (!kernels->accepts || kernels->accepts(kernels->device, form));
}

lk_value lk_attention(lk_graph *g, lk_value q, lk_value k, lk_value v, lk_value mask, int64_t heads,
                      bool causal)
{
    int64_t batch = lk_dim(q, 0), keys = lk_dim(k, 1);
    if (q->shape.rank != 3 || !lk_shape_equal(&k->shape, &LK_SHAPE(batch, keys, lk_dim(q, 2))) ||
        !lk_shape_equal(&v->shape, &LK_SHAPE(batch, keys, lk_dim(v, 2))))
        return lk_graph_fail(g, "queries %s cannot attend to keys %s and values %s",
                             lk_shape_text(q->shape).text, lk_shape_text(k->shape).text,
                             lk_shape_text(v->shape).text);
    if (!lk_is_real(q->dtype) || k->dtype != q->dtype || v->dtype != q->dtype)
        return lk_graph_fail(g, "attention's operands must be of one floating-point type");
    if (mask)
        mask =
            lk_expand(g, lk_cast(g, mask, lk_dtypes[q->dtype].compute_type), LK_SHAPE(batch, keys));
    lk_value parts[] = {split_heads(g, q, heads), split_heads(g, k, heads),
                        split_heads(g, v, heads)};
    lk_value rounded[] = {lk_autocast(g, parts[0]), lk_autocast(g, parts[1]),
                          lk_autocast(g, parts[2])};
    lk_attention_form form = {.dtype = rounded[0]->dtype,
                              .batch = batch,
                              .queries = lk_dim(q, 1),
                              .keys = keys,
                              .heads = heads,
                              .key_width = lk_dim(parts[1], 3),
                              .value_width = lk_dim(parts[2], 3),
                              .masked = mask != NULL,
                              .causal = causal,
                              .packed = are_packed(rounded)};
    lk_value y = has_kernels(g, &form) ? fused(g, rounded, mask, causal)
                                       : composed(g, parts[0], parts[1], parts[2], mask, causal);
    return lk_cast(g, lk_reshape(g, y, LK_SHAPE(batch, lk_dim(q, 1), lk_dim(v, 2))), q->dtype);
}
