/* Normalisation by mean and variance, over any axes and optionally over all ranks. Its gradient
 * takes two passes over memory and keeps only the input. */
#include "core/graph/ops.h"

enum { RESULT, X, MEAN, INVERSE_DEVIATION, COUNT, WEIGHT, BIAS };

/* Divides two sums by the count. Across ranks, both travel in one message. */
static void average_both(lk_graph *g, lk_value *sums, lk_value count, bool across_ranks)
{
    int64_t rows = lk_dim(sums[0], 0);
    lk_value both = across_ranks ? lk_all_reduce(g, lk_concat(g, sums, 2, 0)) : NULL;
    for (int i = 0; i < 2; i++)
        sums[i] = lk_div(g, both ? lk_slice(g, both, 0, i * rows, rows) : sums[i], count);
}

/* Built anew for each pass: computing it twice is cheaper than storing it once. */
static lk_value centred(lk_graph *g, const lk_value *in)
{
    return lk_sub(g, in[X], in[MEAN]);
}

static bool varies(lk_value x, lk_value y)
{
    for (int axis = 0; axis < y->shape.rank; axis++)
        if ((y->axes & LK_AXIS(axis)) && lk_dim(x, axis - y->shape.rank) > 1)
            return true;
    return false;
}

static void normalize_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    const lk_value *in = y->inputs;
    lk_value inverse = in[INVERSE_DEVIATION], weight = in[WEIGHT];
    lk_value product = lk_mul(g, dy, centred(g, in));

    /* A weight that is the same under one mean can wait until after the sums. */
    bool weight_varies = varies(weight, y) || (y->input_count > BIAS && varies(in[BIAS], y));
    lk_value scaled = weight_varies ? lk_mul(g, dy, weight) : dy;
    lk_value sums[] = {lk_sum(g, scaled, y->axes),
                       lk_sum(g, weight_varies ? lk_mul(g, product, weight) : product, y->axes)};
    dx[WEIGHT] = lk_sum_to(g, lk_mul(g, weight_varies ? product : sums[1], inverse), weight->shape);
    if (y->input_count > BIAS)
        dx[BIAS] = lk_sum_to(g, weight_varies ? dy : sums[0], in[BIAS]->shape);

    average_both(g, sums, in[COUNT], y->across_ranks);
    lk_value slope = lk_mul(g, sums[1], lk_square(g, inverse));
    lk_value gain = weight_varies ? inverse : lk_mul(g, inverse, weight);
    lk_value shifted = lk_sub(g, scaled, sums[0]);
    dx[X] = lk_mul(g, lk_sub(g, shifted, lk_mul(g, centred(g, in), slope)), gain);
}

static lk_value masked(lk_graph *g, lk_value x, const lk_normalization *how)
{
    return how->mask ? lk_select(g, how->mask, x, lk_like(g, x, 0)) : x;
}

static lk_value average(lk_graph *g, lk_value x, const lk_normalization *how)
{
    lk_value sum = lk_sum(g, x, how->axes);
    return lk_div(g, how->across_ranks ? lk_all_reduce(g, sum) : sum, how->count);
}

/* Sets in[MEAN], and returns the variance. Numbers that were rounded to 16 bits need only one pass:
 * what the difference of squares loses in f32 is about what that rounding has lost already. */
static lk_value measure(lk_graph *g, lk_value *in, const lk_normalization *how)
{
    if (!lk_is_half(in[X]->base->dtype)) {
        in[MEAN] = average(g, in[X], how);
        return average(g, lk_square(g, masked(g, centred(g, in), how)), how);
    }
    lk_value squares = lk_square(g, in[X]);
    lk_value sums[] = {lk_sum(g, in[X], how->axes), lk_sum(g, squares, how->axes)};
    average_both(g, sums, how->count, how->across_ranks);
    in[MEAN] = sums[0];
    return lk_max(g, lk_sub(g, sums[1], lk_square(g, sums[0])), lk_like(g, squares, 0));
}

/* The gradient needs no mask of its own: the selects around it clear dy and dx. */
lk_value lk_normalize(lk_graph *g, lk_value x, lk_normalization *how)
{
    x = masked(g, x, how);
    lk_value in[] = {[X] = x, [COUNT] = how->count, [WEIGHT] = how->weight, [BIAS] = how->bias};
    how->across_ranks &= !g->alone;
    lk_value variance = measure(g, in, how);
    in[INVERSE_DEVIATION] =
        lk_div(g, lk_like(g, x, 1), lk_sqrt(g, lk_add_scalar(g, variance, how->eps)));

    lk_value y = lk_mul(g, lk_mul(g, centred(g, in), in[INVERSE_DEVIATION]), how->weight);
    in[RESULT] = how->bias ? lk_add(g, y, how->bias) : y;
    how->mean = lk_detach(g, in[MEAN]);
    how->variance = lk_detach(g, variance);
    y = lk_with_gradient(g, (lk_node){.gradient = normalize_gradient,
                                      .inputs = in,
                                      .input_count = BIAS + (how->bias != NULL),
                                      .mark = how->axes & LK_AXIS(0) ? LK_BATCH_NORM : LK_UNMARKED,
                                      .axes = how->axes,
                                      .across_ranks = how->across_ranks});
    return masked(g, y, how);
}
