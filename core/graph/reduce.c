/* Sums and maxima over axes, and the all-reduce. */
#include "core/graph/ops.h"

static lk_value reduce(lk_graph *g, lk_scalar_op op, lk_value x, lk_axes axes)
{
    if (axes & ~lk_all_axes(x))
        return lk_graph_fail(g, "%s lacks an axis to reduce", lk_shape_text(x->shape).text);
    x = lk_widen(g, x);
    lk_shape shape = lk_shape_reduced(x->shape, axes);
    if (lk_shape_equal(&shape, &x->shape))
        return x;
    return lk_graph_add(g, (lk_node){.op = LK_OP_REDUCE,
                                     .scalar = op,
                                     .axes = axes,
                                     .dtype = x->dtype,
                                     .shape = shape,
                                     LK_INPUTS(x)});
}

lk_value lk_sum(lk_graph *g, lk_value x, lk_axes axes)
{
    return reduce(g, LK_ADD, x, axes);
}

lk_value lk_mean(lk_graph *g, lk_value x, lk_axes axes)
{
    lk_shape reduced = lk_shape_reduced(x->shape, ~axes);
    return lk_div(g, lk_sum(g, x, axes), lk_like(g, x, (double)lk_shape_size(&reduced)));
}

lk_value lk_sum_all(lk_graph *g, lk_value x)
{
    return lk_reshape(g, lk_sum(g, x, lk_all_axes(x)), LK_SCALAR);
}

lk_value lk_sum_to(lk_graph *g, lk_value x, lk_shape shape)
{
    int added = x->shape.rank - shape.rank;
    lk_axes axes = 0;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (axis < added || shape.dims[axis - added] != x->shape.dims[axis])
            axes |= LK_AXIS(axis);
    return lk_reshape(g, lk_sum(g, x, axes), shape);
}

lk_value lk_sum_rows(lk_graph *g, lk_value x)
{
    /* Summing what `x` is a reshaped form of lets the sum join the program that makes it. */
    if (lk_is_reshaped_base(x) && lk_dim(x, -1) == lk_dim(x->base, -1))
        x = x->base;
    return lk_sum_to(g, x, LK_SHAPE(lk_dim(x, -1)));
}

/* Each element's index among those that are reduced with it. */
static lk_value indices(lk_graph *g, lk_value x, lk_axes axes)
{
    return lk_index(g, lk_shape_reduced(x->shape, ~axes));
}

static lk_value first_index_of(lk_graph *g, lk_value wanted, lk_value x, lk_axes axes)
{
    lk_value is_number = lk_equal(g, x, x); /* NaN wins, though it equals nothing */
    lk_value won = lk_select(g, is_number, lk_equal(g, x, wanted), lk_like(g, x, 1));
    lk_value candidates = lk_select(g, won, indices(g, x, axes), lk_integer(g, INT64_MAX));
    return reduce(g, LK_MIN, candidates, axes);
}

void lk_reduce_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    lk_value x = y->inputs[0];
    if (y->scalar == LK_ADD) {
        dx[0] = lk_expand(g, dy, x->shape);
        return;
    }
    lk_value won = lk_equal(g, indices(g, x, y->axes), first_index_of(g, y, x, y->axes));
    dx[0] = lk_select(g, won, dy, lk_like(g, dy, 0));
}

lk_value lk_reduce_max(lk_graph *g, lk_value x, lk_axes axes)
{
    return reduce(g, LK_MAX, x, axes);
}

static void amax_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    lk_value won = lk_equal(g, y->inputs[1], y);
    dx[1] = lk_mul(g, won, lk_div(g, dy, lk_sum(g, won, y->axes)));
}

lk_value lk_amax(lk_graph *g, lk_value x, lk_axes axes)
{
    lk_value y = lk_reduce_max(g, x, axes);
    return lk_with_gradient(g, (lk_node){.gradient = amax_gradient, .axes = axes, LK_INPUTS(y, x)});
}

lk_value lk_peak(lk_graph *g, lk_value x, lk_axes axes)
{
    lk_value top = lk_detach(g, lk_reduce_max(g, x, axes));
    return lk_select(g, lk_finite(g, top), top, lk_like(g, top, 0));
}

lk_value lk_log_sum_exp(lk_graph *g, lk_value x, lk_axes axes)
{
    lk_value top = lk_peak(g, x, axes);
    return lk_add(g, lk_log(g, lk_sum(g, lk_exp(g, lk_sub(g, x, top)), axes)), top);
}

lk_value lk_argmax(lk_graph *g, lk_value x, lk_axes axes)
{
    x = lk_widen(g, x);
    return first_index_of(g, lk_reduce_max(g, x, axes), x, axes);
}

void lk_all_reduce_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    (void)y;
    dx[0] = lk_all_reduce(g, dy);
}

lk_value lk_all_reduce(lk_graph *g, lk_value x)
{
    if (x->loop)
        return lk_graph_fail(g, "a scan cannot sum over the ranks");
    if (g->alone)
        return x;
    return lk_graph_add(
        g, (lk_node){.op = LK_OP_ALL_REDUCE, .dtype = x->dtype, .shape = x->shape, LK_INPUTS(x)});
}
