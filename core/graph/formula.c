/* Ops made of other ops, so that back ends need not know them. One has a gradient rule of its own
 * where differentiating its formula would overflow, miss a convention or keep more in memory. */
#include "core/graph/ops.h"

#include <math.h>

lk_value lk_scale(lk_graph *g, lk_value x, double factor)
{
    return factor == 1 ? x : lk_mul(g, x, lk_like(g, x, factor));
}

lk_value lk_add_scalar(lk_graph *g, lk_value x, double offset)
{
    return offset == 0 ? x : lk_add(g, x, lk_like(g, x, offset));
}

lk_value lk_square(lk_graph *g, lk_value x)
{
    return lk_mul(g, x, x);
}

lk_value lk_positive(lk_graph *g, lk_value x)
{
    return lk_less(g, lk_like(g, x, 0), x);
}

lk_value lk_finite(lk_graph *g, lk_value x)
{
    return lk_less(g, lk_abs(g, x), lk_like(g, x, INFINITY));
}

lk_value lk_or(lk_graph *g, lk_value a, lk_value b)
{
    return lk_xor(g, lk_xor(g, a, b), lk_and(g, a, b));
}

lk_value lk_not_equal(lk_graph *g, lk_value a, lk_value b)
{
    return lk_equal(g, lk_equal(g, a, b), lk_like(g, a, 0));
}

/* The lowest integer has no negative. */
lk_value lk_mirrored(lk_graph *g, lk_value x)
{
    return lk_is_real(x->dtype) ? lk_neg(g, x) : lk_xor(g, x, lk_integer(g, -1));
}

/* Select, not min and max: at a bound the whole gradient passes. */
lk_value lk_clamp(lk_graph *g, lk_value x, double min, double max)
{
    lk_value low = lk_like(g, x, min), high = lk_like(g, x, max);
    x = lk_select(g, lk_less(g, x, low), low, x);
    return lk_select(g, lk_less(g, high, x), high, x);
}

/* Under these rules, input 0 is the formula's result and input 1 its argument. */
static lk_value differentiated_by(lk_graph *g, lk_gradient_rule *rule, lk_value y, lk_value x)
{
    return lk_with_gradient(g, (lk_node){.gradient = rule, LK_INPUTS(y, x)});
}

static void relu_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    lk_value passed = lk_select(g, y, dy, lk_like(g, dy, 0));
    dx[1] = lk_cast(g, lk_cast(g, passed, y->base->dtype), dy->dtype);
}

lk_value lk_relu(lk_graph *g, lk_value x)
{
    /* In the autocast type, so that the gradient and the next matmul keep one copy between them. */
    lk_value y = lk_autocast(g, lk_max(g, x, lk_like(g, x, 0)));
    y = lk_cast(g, y, x->dtype);
    return lk_with_gradient(g,
                            (lk_node){.gradient = relu_gradient, .mark = LK_RELU, LK_INPUTS(y, x)});
}

static void sigmoid_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    dx[1] = lk_mul(g, dy, lk_mul(g, y, lk_sub(g, lk_like(g, y, 1), y)));
}

lk_value lk_sigmoid(lk_graph *g, lk_value x)
{
    lk_value y = lk_div(g, lk_like(g, x, 1), lk_add_scalar(g, lk_exp(g, lk_neg(g, x)), 1));
    return differentiated_by(g, sigmoid_gradient, y, x);
}

static void softplus_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    dx[1] = lk_mul(g, dy, lk_sigmoid(g, y->inputs[1]));
}

lk_value lk_softplus(lk_graph *g, lk_value x)
{
    lk_value rest = lk_log1p(g, lk_exp(g, lk_neg(g, lk_abs(g, x))));
    return differentiated_by(g, softplus_gradient, lk_add(g, lk_max(g, x, lk_like(g, x, 0)), rest),
                             x);
}

static void softmax_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    dx[1] = lk_mul(g, y, lk_sub(g, dy, lk_sum(g, lk_mul(g, dy, y), y->axes)));
}

lk_value lk_softmax_over(lk_graph *g, lk_value x, lk_axes axes)
{
    lk_value powers = lk_exp(g, lk_sub(g, x, lk_reduce_max(g, x, axes)));
    lk_value y = lk_div(g, powers, lk_sum(g, powers, axes));
    return lk_with_gradient(g,
                            (lk_node){.gradient = softmax_gradient, .axes = axes, LK_INPUTS(y, x)});
}

lk_value lk_softmax(lk_graph *g, lk_value x)
{
    return lk_softmax_over(g, x, lk_last_axis(x));
}

static void log_softmax_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    lk_value total = lk_sum(g, dy, y->axes);
    dx[1] = lk_sub(g, dy, lk_mul(g, lk_exp(g, y), total));
}

lk_value lk_log_softmax_over(lk_graph *g, lk_value x, lk_axes axes)
{
    lk_value shifted = lk_sub(g, x, lk_reduce_max(g, x, axes));
    lk_value y = lk_sub(g, shifted, lk_log(g, lk_sum(g, lk_exp(g, shifted), axes)));
    return lk_with_gradient(
        g, (lk_node){.gradient = log_softmax_gradient, .axes = axes, LK_INPUTS(y, x)});
}

lk_value lk_log_softmax(lk_graph *g, lk_value x)
{
    return lk_log_softmax_over(g, x, lk_last_axis(x));
}

/* Box and Muller */
lk_value lk_normal(lk_graph *g, lk_dtype dtype, lk_value key, lk_value stream, lk_value index)
{
    lk_value u = lk_uniform(g, dtype, key, stream, index);
    lk_value v = lk_uniform(g, dtype, key, lk_add_scalar(g, stream, -1), index);
    lk_value radius = lk_sqrt(g, lk_scale(g, lk_log1p(g, lk_neg(g, u)), -2));
    return lk_mul(g, radius, lk_cos(g, lk_scale(g, v, 2 * M_PI)));
}

/* x^p for x >= 0. Zeros go round the logarithm, so that they get a gradient of zero, not NaN. */
static lk_value power(lk_graph *g, lk_value x, double p)
{
    lk_value zero = lk_like(g, x, 0), is_zero = lk_equal(g, x, zero);
    lk_value safe = lk_select(g, is_zero, lk_like(g, x, 1), x);
    lk_value y = p == 0.5 ? lk_sqrt(g, safe) : lk_exp(g, lk_scale(g, lk_log(g, safe), p));
    return lk_select(g, is_zero, zero, y);
}

lk_value lk_norm(lk_graph *g, lk_value x, lk_axes axes, double p)
{
    lk_value powers = p == 2 ? lk_square(g, x) : power(g, lk_abs(g, x), p);
    return power(g, lk_sum(g, powers, axes), 1 / p);
}
