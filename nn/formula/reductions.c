/* The functions that combine values along axes. */
#include "nn/formula/builtin.h"

/* `y` has the array's axes, and the reduced ones have size 1. */
static lk_term reduced(lk_evaluation *e, lk_term y, lk_axes axes, lk_term keepdims)
{
    if (lk_as_whole_number(e, keepdims, "keepdims"))
        return y;
    lk_shape shape = {0};
    for (int axis = 1; axis <= lk_rank_of(y); axis++)
        if (!(axes & LK_AXIS(axis)))
            lk_append_axis(e, &shape, lk_dim(y.node, axis));
    return lk_with_shape(e, y, shape);
}

static LK_BUILTIN(reduce)
{
    lk_term x = lk_promoted(e, a[0], self->at_least);
    lk_axes axes = lk_as_axes(e, a[1], x);
    return reduced(e, lk_array_like(x, self->over_axes(e->g, x.node, axes)), axes, a[2]);
}

static int64_t count_over(lk_value x, lk_axes axes)
{
    lk_shape among = lk_shape_reduced(x->shape, ~axes);
    return lk_shape_size(&among);
}

static lk_value largest(lk_graph *g, lk_value x, lk_axes axes)
{
    if (count_over(x, axes) == 0)
        return lk_graph_fail(g, "there are no values to choose from");
    return lk_amax(g, x, axes);
}

static lk_value smallest(lk_graph *g, lk_value x, lk_axes axes)
{
    return lk_mirrored(g, largest(g, lk_mirrored(g, x), axes));
}

static lk_value euclidean_norm(lk_graph *g, lk_value x, lk_axes axes)
{
    return lk_norm(g, x, axes, 2);
}

/* Multiplies halves, so the gradient needs no division and is right at zeros. */
static lk_value product(lk_graph *g, lk_value x, lk_axes axes)
{
    if (count_over(x, axes) == 0)
        return lk_expand(g, lk_like(g, x, 1), lk_shape_reduced(x->shape, axes));
    for (int axis = 0; axis < x->shape.rank; axis++)
        while ((axes & LK_AXIS(axis)) && lk_dim(x, axis) > 1 && g->status == LK_OK) {
            int64_t half = lk_dim(x, axis) / 2;
            lk_value parts[] = {
                lk_mul(g, lk_slice(g, x, axis, 0, half), lk_slice(g, x, axis, half, half)),
                lk_slice(g, x, axis, 2 * half, lk_dim(x, axis) % 2)};
            x = lk_concat(g, parts, 1 + (int)(lk_dim(x, axis) % 2), axis);
        }
    return x;
}

static lk_value first_largest(lk_graph *g, lk_value x, lk_axes axes)
{
    return count_over(x, axes) ? lk_argmax(g, x, axes) : largest(g, x, axes);
}

static lk_value first_smallest(lk_graph *g, lk_value x, lk_axes axes)
{
    return first_largest(g, lk_mirrored(g, x), axes);
}

static LK_BUILTIN(position)
{
    lk_term x = lk_promoted(e, a[0], LK_KIND_INTEGER);
    lk_axes axes =
        a[1].type == LK_TERM_NONE ? lk_as_axes(e, a[1], x) : LK_AXIS(lk_as_axis(e, a[1], x));
    lk_value y = self->over_axes(e->g, lk_detach(e->g, x.node), axes);
    return reduced(e, lk_array(LK_KIND_INTEGER, x.per_example, y), axes, a[2]);
}

/* Counts the entries that come before each. The n^2 comparisons are fused, and never stored. */
static LK_BUILTIN(argsort)
{
    lk_graph *g = e->g;
    lk_term x = lk_promoted(e, a[0], LK_KIND_INTEGER);
    int axis = lk_as_axis(e, a[1], x);
    int64_t n = lk_dim(x.node, axis), before = lk_size_of_axes(x.node, 0, axis);
    int64_t after = lk_size_of_axes(x.node, axis + 1, LK_MAX_RANK);
    lk_value keys = lk_detach(g, x.node);
    if (lk_is_real(keys->dtype))
        keys = lk_select(g, lk_equal(g, keys, keys), keys, lk_like(g, keys, INFINITY));
    lk_shape down = LK_SHAPE(before, n, 1, after), across = LK_SHAPE(before, 1, n, after);
    lk_value own = lk_reshape(g, keys, down), other = lk_reshape(g, keys, across);
    lk_value i = lk_index(g, LK_SHAPE(n, 1, 1)), j = lk_index(g, LK_SHAPE(n, 1));
    lk_value precedes = lk_select(g, lk_cast(g, lk_equal(g, other, own), LK_I64), lk_less(g, j, i),
                                  lk_cast(g, lk_less(g, other, own), LK_I64));
    lk_value ranks = lk_sum(g, precedes, LK_AXIS(2));
    lk_value order = lk_sum(g, lk_mul(g, lk_equal(g, ranks, j), i), LK_AXIS(1));
    return lk_array(LK_KIND_INTEGER, x.per_example, lk_reshape(g, order, x.node->shape));
}

static LK_BUILTIN(variance)
{
    lk_graph *g = e->g;
    lk_term x = lk_promoted(e, a[0], LK_KIND_REAL);
    lk_axes axes = lk_as_axes(e, a[1], x);
    lk_value sum = lk_sum(g, lk_square(g, lk_sub(g, x.node, lk_mean(g, x.node, axes))), axes);
    double count = (double)count_over(x.node, axes) - lk_as_number(e, a[3], "ddof");
    return reduced(e, lk_array_like(x, lk_div(g, sum, lk_like(g, sum, fmax(count, 0)))), axes,
                   a[2]);
}

/* Zeros go round the root, so that equal values get a gradient of zero, as in PyTorch. */
static LK_BUILTIN(deviation)
{
    lk_graph *g = e->g;
    lk_term x = variance(e, self, a);
    lk_value root = lk_sqrt(g, lk_select(g, x.node, x.node, lk_like(g, x.node, 1)));
    return lk_array_like(x, lk_select(g, x.node, root, lk_like(g, x.node, 0)));
}

static LK_BUILTIN(normalized)
{
    lk_term x = lk_promoted(e, a[0], LK_KIND_REAL);
    return lk_array_like(x, self->over_axes(e->g, x.node, lk_as_axes(e, a[1], x)));
}

/* Each round doubles the run that an entry has summed. Unlike a triangular matmul, this is exact
 * for integers, and keeps a NaN from the entries before it. */
static LK_BUILTIN(cumsum)
{
    lk_graph *g = e->g;
    lk_term x = lk_promoted(e, a[0], LK_KIND_INTEGER);
    bool is_flat = a[1].type == LK_TERM_NONE;
    x = is_flat ? lk_flattened(e, x) : x;
    int axis = is_flat ? 1 : lk_as_axis(e, a[1], x);
    lk_value y = x.node;
    for (int64_t run = 1, length = lk_dim(y, axis); run < length; run *= 2) {
        lk_value later = lk_add(g, lk_slice(g, y, axis, run, length - run),
                                lk_slice(g, y, axis, 0, length - run));
        y = lk_concat(g, (lk_value[]){lk_slice(g, y, axis, 0, run), later}, 2, axis);
    }
    return lk_array_like(x, y);
}

#define AXES "x, axis=None, keepdims=False"
#define REDUCTION(function, kind) reduce, .over_axes = (function), .at_least = (kind)

const lk_builtin lk_reduction_builtins[] = {
    {"sum", AXES, "the sum", REDUCTION(lk_sum, LK_KIND_INTEGER)},
    {"mean", AXES, "the mean", REDUCTION(lk_mean, LK_KIND_REAL)},
    {"var", AXES ", ddof=0", "the sum of squared deviations over the count less `ddof`",
     .build = variance},
    {"std", AXES ", ddof=0", "the root of `var`", .build = deviation},
    {"min", AXES, "the smallest; ties share the gradient", REDUCTION(smallest, LK_KIND_BOOL)},
    {"max", AXES, "the largest; ties share the gradient", REDUCTION(largest, LK_KIND_BOOL)},
    {"prod", AXES, "the product", REDUCTION(product, LK_KIND_INTEGER)},
    {"argmin", AXES, "the index of the first smallest", position, .over_axes = first_smallest},
    {"argmax", AXES, "the index of the first largest", position, .over_axes = first_largest},
    {"argsort", "x, axis=-1",
     "the indices that sort it stably, with NaN as infinity; its time is quadratic in the length",
     .build = argsort},
    {"norm", AXES, "the root of the sum of squares; its gradient at 0 is 0",
     REDUCTION(euclidean_norm, LK_KIND_REAL)},
    {"logsumexp", AXES, "`log(sum(exp(x)))`, without overflow",
     REDUCTION(lk_log_sum_exp, LK_KIND_REAL)},
    {"softmax", "x, axis=-1", "`exp(x) / sum(exp(x))`", normalized, .over_axes = lk_softmax_over},
    {"log_softmax", "x, axis=-1", "`x - logsumexp(x)`", normalized,
     .over_axes = lk_log_softmax_over},
    {"cumsum", "x, axis=None", "the running sum; without an axis, of the flattened array",
     .build = cumsum},
    {0},
};
