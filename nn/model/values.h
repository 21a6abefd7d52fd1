/* Small formulas over a batch, which layers, losses and metrics share.
 *
 * A mask is [rows, time] in the model's type: 1 at real steps and 0 at padding. NULL stands for
 * all ones. Axes that `x` has beyond the mask's come last. */
#ifndef LK_NN_MODEL_VALUES_H
#define LK_NN_MODEL_VALUES_H

#include "core/config/options.h"
#include "core/graph/ops.h"

/* The mask in a shape that broadcasts to x's. */
lk_value lk_spread(lk_graph *g, lk_value mask, lk_value x);

/* `value` where the mask is 0, and `x` elsewhere. */
lk_value lk_fill(lk_graph *g, lk_value x, lk_value mask, double value);
lk_value lk_joint_mask(lk_graph *g, const lk_value *masks, int count);

/* The entries of `axis` at the i64 positions `from`, which has a row for each of x's or one for
 * all. They are zeros where the optional `inside`, of from's shape, is 0. */
lk_value lk_take_along(lk_graph *g, lk_value x, int axis, lk_value from, lk_value inside);

/* A number for each entry of x's last axis, from an option that is one number or a list. */
lk_value lk_per_channel(lk_graph *g, const lk_tree *options, const char *key, lk_value x);

/* Reads an option that lists axes of `x` from `first` on; negative ones count from the end. */
lk_axes lk_read_axes(lk_graph *g, const lk_tree *list, lk_value x, int first);

/* x - mean in f64, where x keeps all of its bits, even as i64. */
lk_value lk_centered(lk_graph *g, lk_value x, lk_value mean);

/* 0 if all of `x` is finite, and otherwise NaN. */
static inline lk_value lk_nan_if_nonfinite(lk_graph *g, lk_value x)
{
    return lk_sum_all(g, lk_sub(g, x, x));
}

/* For an exact layer that needs floating point. */
static inline lk_value lk_exact_real(lk_graph *g, lk_value x)
{
    return lk_is_real(x->dtype) ? x : lk_cast(g, x, LK_F64);
}

static inline lk_text lk_example_text(lk_value x)
{
    return lk_shape_text(lk_shape_example(&x->shape));
}

static inline int64_t lk_example_size(lk_value x)
{
    lk_shape example = lk_shape_example(&x->shape);
    return lk_shape_size(&example);
}

#endif
