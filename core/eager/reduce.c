/* The ops over axes. Each formula keeps those axes, with size 1, and works in its compute type. */
#include "core/eager/eager.h"

#include <math.h>

typedef lk_value axes_formula(lk_graph *g, lk_value x, lk_axes axes);

static lk_value sum(lk_graph *g, lk_value x, lk_axes axes)
{
    lk_dtype dtype = lk_is_real(x->dtype)                                   ? x->dtype
                     : x->dtype == LK_BOOL || lk_dtypes[x->dtype].is_signed ? LK_I64
                                                                            : LK_U64;
    return lk_cast(g, lk_sum(g, x, axes), dtype);
}

static lk_value candidates(lk_graph *g, lk_value x, lk_axes axes)
{
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (axes & LK_AXIS(axis) && lk_dim(x, axis) == 0)
            lk_graph_fail(g, "axis %d of %s is empty", axis, lk_shape_text(x->shape).text);
    return lk_eager_ordered(g, x, x->dtype);
}

static lk_value largest(lk_graph *g, lk_value x, lk_axes axes)
{
    return lk_cast(g, lk_eager_ordered(g, lk_reduce_max(g, candidates(g, x, axes), axes), x->dtype),
                   x->dtype);
}

static lk_value smallest(lk_graph *g, lk_value x, lk_axes axes)
{
    lk_value y = lk_mirrored(g, lk_reduce_max(g, lk_mirrored(g, candidates(g, x, axes)), axes));
    return lk_cast(g, lk_eager_ordered(g, y, x->dtype), x->dtype);
}

static lk_value argmax(lk_graph *g, lk_value x, lk_axes axes)
{
    return lk_argmax(g, candidates(g, x, axes), axes);
}

static lk_value centred(lk_graph *g, lk_value x, lk_axes axes)
{
    return lk_sub(g, x, lk_mean(g, x, axes));
}

static lk_value variance(lk_graph *g, lk_value x, lk_axes axes)
{
    return lk_mean(g, lk_square(g, centred(g, x, axes)), axes);
}

/* Of x over its largest size, so that no power overflows. */
static lk_value norm(lk_graph *g, lk_value x, lk_axes axes, double p)
{
    if (!(p > 0 && isfinite(p)))
        return lk_graph_fail(g, "p must be a finite number above 0, not %s", lk_real_text(p).text);
    if (p == 1)
        return lk_sum(g, lk_abs(g, x), axes);
    lk_value size = lk_peak(g, lk_abs(g, x), axes);
    size = lk_select(g, size, size, lk_like(g, size, 1));
    return lk_mul(g, lk_norm(g, lk_div(g, x, size), axes, p), size);
}

static lk_tensor *end(lk_eager *e, lk_value y, lk_axes axes, bool keep)
{
    lk_shape shape = {0};
    for (int axis = 0; axis < y->shape.rank; axis++)
        if (keep || !(axes & LK_AXIS(axis)))
            shape.dims[shape.rank++] = y->shape.dims[axis];
    return lk_eager_end(e, lk_reshape(e->g, y, shape));
}

static lk_tensor *end_real(lk_eager *e, lk_value y, lk_axes axes, bool keep)
{
    return end(e, lk_cast(e->g, y, e->x[0]->dtype), axes, keep);
}

static lk_tensor *reduce(lk_eager *e, axes_formula *formula, bool real, lk_axis_list list,
                         bool keep)
{
    lk_axes axes = lk_eager_axes(e->g, e->x[0], &list);
    lk_value y = formula(e->g, real ? lk_eager_real(e->g, e->x[0]) : e->x[0], axes);
    return (real ? end_real : end)(e, y, axes, keep);
}

#define REDUCTION(name, formula, real)                                                             \
    lk_tensor *lk_tensor_##name(lk_workspace *w, const lk_tensor *x, lk_axis_list axes, bool keep) \
    {                                                                                              \
        return reduce(LK_OP(w, x), formula, real, axes, keep);                                     \
    }

REDUCTION(sum, sum, false)
REDUCTION(min, smallest, false)
REDUCTION(max, largest, false)
REDUCTION(argmax, argmax, false)
REDUCTION(mean, lk_mean, true)
REDUCTION(variance, variance, true)
REDUCTION(log_sum_exp, lk_log_sum_exp, true)

lk_tensor *lk_tensor_norm(lk_workspace *w, const lk_tensor *x, lk_axis_list axes, bool keep,
                          double p)
{
    lk_eager *e = LK_OP(w, x);
    lk_axes over = lk_eager_axes(e->g, e->x[0], &axes);
    return end_real(e, norm(e->g, lk_eager_real(e->g, e->x[0]), over, p), over, keep);
}

static lk_value softmax(lk_graph *g, lk_value x, lk_axes axes)
{
    lk_value powers = lk_exp(g, lk_sub(g, x, lk_peak(g, x, axes)));
    return lk_div(g, powers, lk_sum(g, powers, axes));
}

lk_tensor *lk_tensor_softmax(lk_workspace *w, const lk_tensor *x, lk_axis_list axes)
{
    return reduce(LK_OP(w, x), softmax, true, axes, true);
}

static lk_value is_max(lk_graph *g, lk_value x, lk_axes axes)
{
    lk_shape among = lk_shape_reduced(x->shape, ~axes);
    lk_value first = lk_argmax(g, lk_eager_ordered(g, x, x->dtype), axes);
    return lk_cast(g, lk_equal(g, lk_index(g, among), first), LK_BOOL);
}

lk_tensor *lk_tensor_is_max(lk_workspace *w, const lk_tensor *x, lk_axis_list axes)
{
    return reduce(LK_OP(w, x), is_max, false, axes, true);
}

lk_tensor *lk_tensor_standardize(lk_workspace *w, const lk_tensor *x, lk_axis_list axes, double eps)
{
    lk_eager *e = LK_OP(w, x);
    lk_graph *g = e->g;
    lk_axes over = lk_eager_axes(g, e->x[0], &axes);
    lk_value y = centred(g, lk_eager_real(g, e->x[0]), over);
    if (!(eps >= 0))
        lk_graph_fail(g, "eps must not be below 0");
    lk_value deviation = lk_sqrt(g, lk_add_scalar(g, lk_mean(g, lk_square(g, y), over), eps));
    return end_real(e, lk_div(g, y, deviation), over, true);
}

lk_tensor *lk_tensor_clip_by_norm(lk_workspace *w, const lk_tensor *x, lk_axis_list axes,
                                  double limit)
{
    lk_eager *e = LK_OP(w, x);
    lk_graph *g = e->g;
    lk_axes over = lk_eager_axes(g, e->x[0], &axes);
    lk_value y = lk_eager_real(g, e->x[0]), bound = lk_like(g, y, limit);
    if (!(limit > 0 && isfinite(limit)))
        lk_graph_fail(g, "the limit must be a number above 0");
    return end_real(e, lk_mul(g, y, lk_div(g, bound, lk_max(g, norm(g, y, over, 2), bound))), over,
                    true);
}
