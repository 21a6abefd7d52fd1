/* What a loss or a metric compares: its input, and the target, masks and weights fitted to it. */
#ifndef LK_NN_LOSS_COMPARISON_H
#define LK_NN_LOSS_COMPARISON_H

#include "nn/model/forward.h"
#include "nn/model/values.h"

/* All values have one rank. The last axis of `y` holds the outputs of a row. */
typedef struct lk_comparison {
    lk_graph *g;
    lk_forward *forward;
    const lk_criterion *criterion;
    const lk_tree *options;
    lk_value y;         /* zero where it is not real */
    lk_value real;      /* all masks in one, or NULL */
    lk_value data_mask; /* the same without a crop's or NaN's, for checks of the data */
    lk_value real_rows; /* those with a real output, or NULL */
    lk_value weight;    /* the sample weight, or NULL */
} lk_comparison;

/* False if the graph has failed. */
bool lk_compare(lk_forward *f, const lk_criterion *criterion, lk_comparison *c);

/* Fails the graph unless `x`, which may be NULL, is the same along each row. */
void lk_require_one_per_row(lk_comparison *c, const char *key, lk_value x);

/* Requires that of both the mask and the sample weight. */
void lk_require_whole_rows(lk_comparison *c);

/* For what scores whole examples: those with a real output, or NULL for all. It leaves c->weight
 * with one value for each. */
lk_value lk_real_examples(lk_comparison *c);

/* For each example, norm(y - t) / norm(t) over its real outputs. */
lk_value lk_relative_errors(lk_comparison *c, lk_dtype dtype, lk_value real_examples);

/* The target, with a value for each of y's. */
lk_value lk_target_in(lk_comparison *c, lk_dtype dtype);
lk_value lk_target_values(lk_comparison *c); /* in the model's type */

/* The target's values, which the data must keep from `low` to `high`. */
lk_value lk_target_within(lk_comparison *c, int64_t low, int64_t high);
#define LK_UNBOUNDED (INT64_MAX - 1)

/* The target, with a class for each of y's rows. */
lk_value lk_target_classes(lk_comparison *c, int64_t ignored);
bool lk_target_has_classes(const lk_comparison *c);

static inline lk_axes lk_example_axes(lk_value y)
{
    return lk_all_axes(y) & ~LK_AXIS(0);
}

static inline lk_shape lk_row_shape(lk_value y)
{
    return lk_shape_reduced(y->shape, lk_last_axis(y));
}

#endif
