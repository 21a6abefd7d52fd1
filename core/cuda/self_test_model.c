/* No maximum or comparison here depends on a weight, so rounding cannot tip one. */
#include "core/cuda/self_test_model.h"

lk_value lk_test_noise(lk_graph *g, lk_dtype dtype, lk_shape shape)
{
    return lk_uniform(g, dtype, lk_integer(g, 1), lk_integer(g, 2), lk_index(g, shape));
}

/* Low indices are the more frequent, as tokens are. */
static lk_value indices(lk_graph *g, lk_shape shape, int64_t count)
{
    lk_value skewed = lk_square(g, lk_square(g, lk_test_noise(g, LK_F64, shape)));
    return lk_cast(g, lk_scale(g, skewed, (double)count), LK_I64);
}

static lk_value elementwise(lk_graph *g, lk_value x, lk_value weight)
{
    lk_value z = lk_cast(g, lk_autocast(g, lk_mul(g, x, weight)), x->dtype);
    lk_value smooth = lk_add(g, lk_mul(g, lk_tanh(g, z), lk_exp(g, z)), lk_erf(g, z));
    return lk_add(g, smooth, lk_relu(g, x));
}

static lk_value normalize(lk_graph *g, lk_value x, lk_value weight, int axis)
{
    lk_normalization how = {.axes = LK_AXIS(axis),
                            .count = lk_like(g, x, (double)lk_dim(x, axis)),
                            .eps = 1e-5,
                            .weight = weight};
    return lk_normalize(g, x, &how);
}

static lk_value rows(lk_graph *g, lk_value x, lk_value weight)
{
    lk_value classes = indices(g, LK_SHAPE(lk_dim(x, 0), 1), lk_dim(x, 1));
    return lk_cross_entropy(g, normalize(g, x, weight, 1), classes);
}

static lk_value columns(lk_graph *g, lk_value x, lk_value weight)
{
    return normalize(g, x, weight, 0);
}

static lk_value pooling(lk_graph *g, lk_value x, lk_value weight)
{
    lk_window window = {2, {3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}, .groups = 1};
    lk_value largest = lk_pool(g, x, &window);
    window.average = true;
    return lk_mul(g, lk_pool(g, largest, &window), weight);
}

static lk_value embedding(lk_graph *g, lk_value x, lk_value weight)
{
    lk_value tokens = indices(g, LK_SHAPE(lk_dim(x, 0)), lk_dim(weight, 0));
    return lk_mul(g, lk_gather(g, weight, tokens), x);
}

static lk_value dense(lk_graph *g, lk_value x, lk_value weight)
{
    lk_value bias = lk_reshape(g, lk_slice(g, weight, 1, 0, 1), LK_SHAPE(lk_dim(weight, 0)));
    return lk_linear(g, x, weight, bias);
}

typedef struct test_cell {
    lk_value x, weight;
} test_cell;

static lk_value recur(lk_graph *g, lk_value *states, void *context)
{
    const test_cell *c = context;
    lk_value mixed = lk_scale(g, lk_linear(g, *states, c->weight, NULL), 0.25);
    return *states = lk_tanh(g, lk_add(g, mixed, lk_this_step(g, c->x)));
}

static lk_value recurrence(lk_graph *g, lk_value x, lk_value weight)
{
    lk_value start = lk_expand(g, lk_like(g, x, 0), LK_SHAPE(lk_dim(x, 1), lk_dim(x, 2)));
    return lk_scan(
        g, &(lk_recurrence){lk_dim(x, 0), false, &start, 1, recur, &(test_cell){x, weight}});
}

static lk_value convolution(lk_graph *g, lk_value x, lk_value weight)
{
    lk_window window = {2, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, .groups = 1};
    return lk_conv(g, x, weight, NULL, &window);
}

static lk_value attention(lk_graph *g, lk_value x, lk_value weight)
{
    enum { HEADS = 2 };
    lk_value qkv[3];
    lk_split(g, lk_cast(g, lk_autocast(g, lk_add(g, x, weight)), x->dtype), 2, 3, qkv);
    return lk_attention(g, qkv[0], qkv[1], qkv[2], NULL, HEADS, true);
}

/* Each comes after the families that it relies on. */
const lk_test_branch lk_test_branches[LK_TEST_BRANCHES] = {
    {"element-wise kernels", "no_ptx", {2, {33, 520}}, {1, {520}}, elementwise, false},
    {"reductions over rows", "no_ptx", {2, {24, 1000}}, {1, {1000}}, rows, false},
    {"reductions over columns", "no_ptx", {2, {2050, 24}}, {1, {24}}, columns, false},
    {"pooling", "no_ptx", {4, {2, 13, 12, 8}}, {1, {8}}, pooling, false},
    {"embeddings", "no_ptx", {2, {1100, 8}}, {2, {50, 8}}, embedding, false},
    {"matmuls", "no_cublas", {2, {96, 80}}, {2, {72, 80}}, dense, false},
    {"recurrent layers", "no_cublas", {3, {4, 8, 16}}, {2, {16, 16}}, recurrence, false},
    {"convolutions", "no_cudnn", {4, {4, 12, 12, 16}}, {4, {32, 16, 3, 3}}, convolution, true},
    {"attention", "no_flash", {3, {2, 96, 384}}, {2, {96, 384}}, attention, false},
};
