/* Fits the target of a loss or metric to the output that it is compared with. */
#include "nn/layer.h"

/* Whether the target is y's shape, less its last `dropped` axes, but for axes of size 1. */
static bool matches(lk_value target, lk_value y, int dropped)
{
    lk_shape ours = lk_shape_example(&y->shape);
    lk_shape theirs = lk_shape_without_ones(lk_shape_example(&target->shape));
    ours.rank -= dropped;
    ours = lk_shape_without_ones(ours);
    return lk_shape_equal(&theirs, &ours);
}

bool lk_target_has_classes(const lk_trace *t, const lk_measure *measure, lk_value y)
{
    return measure->target >= 0 && !matches(t->signals[measure->target], y, 0);
}

static lk_value mismatch(lk_trace *t, const lk_measure *measure, lk_value y, const char *or_else)
{
    return lk_graph_fail(
        t->g, "its target '%s' has shape %s, but must have the output's shape %s%s",
        lk_get_word(measure->options, "target"), lk_example_text(t->signals[measure->target]).text,
        lk_example_text(y).text, or_else);
}

lk_value lk_target_values(lk_trace *t, const lk_measure *measure, lk_value y)
{
    lk_graph *g = t->g;
    if (measure->target < 0)
        return lk_expand(g, lk_like(g, y, lk_get_real(measure->options, "target")), y->shape);
    lk_value target = t->signals[measure->target];
    if (!matches(target, y, 0))
        return mismatch(t, measure, y, "");
    target = lk_real(t, lk_reshape(g, target, y->shape));
    return lk_get_flag(measure->options, "detach") ? lk_detach(g, target) : target;
}

lk_value lk_target_classes(lk_trace *t, const lk_measure *measure, lk_value y, int64_t ignored)
{
    lk_value target = t->signals[measure->target];
    if (y->shape.rank < 2 || !matches(target, y, 1))
        return mismatch(t, measure, y, ", or hold a class in place of its last axis");
    lk_shape rows = y->shape;
    rows.dims[rows.rank - 1] = 1;
    return lk_as_classes(t, (lk_class_use){measure->name, measure->target, lk_dim(y, -1), ignored},
                         lk_reshape(t->g, target, rows), NULL);
}
