#include "nn/loss/comparison.h"

#include "nn/loss/target_augmentation.h"
#include "nn/model/label_check.h"
#include "nn/model/layer.h"

/* Whether an example of `x` has the first `axes` of y's, but for axes of size 1. */
static bool matches(lk_value x, lk_value y, int axes)
{
    lk_shape ours = lk_shape_example(&y->shape);
    lk_shape theirs = lk_shape_without_ones(lk_shape_example(&x->shape));
    ours.rank = axes;
    ours = lk_shape_without_ones(ours);
    return lk_shape_equal(&theirs, &ours);
}

static bool broadcasts(lk_value x, lk_value y)
{
    bool fits = x->shape.rank <= y->shape.rank;
    for (int axis = 1; axis < x->shape.rank; axis++)
        fits &= lk_dim(x, axis) == 1 || lk_dim(x, axis) == lk_dim(y, axis);
    return fits;
}

/* Gives y's rank to what has a value for each example, row or output. */
static lk_value fitted(lk_comparison *c, const char *key, lk_output_id id, lk_value x)
{
    lk_value y = c->y;
    if (broadcasts(x, y))
        return lk_move_like_output(c, id, lk_spread(c->g, x, y));
    for (lk_shape leading = y->shape; leading.rank > 0; leading.rank--)
        if (matches(x, y, leading.rank - 1))
            return lk_move_like_output(c, id, lk_spread(c->g, lk_reshape(c->g, x, leading), y));
    return lk_graph_fail(c->g,
                         "its %s '%s' has shape %s, but must have a value for each example, row or "
                         "output of %s",
                         key, lk_get_string(c->options, key), lk_example_text(x).text,
                         lk_example_text(y).text);
}

static void check_copies(lk_comparison *c, const char *key, lk_output_id id)
{
    const lk_model *model = c->forward->model;
    if (id >= 0 && lk_model_copies(model, id) != lk_model_copies(model, c->criterion->input))
        lk_graph_fail(c->g, "its input and its %s '%s' are not stacked alike; unstack first", key,
                      lk_get_string(c->options, key));
}

static lk_value joint_mask(lk_comparison *c)
{
    lk_forward *f = c->forward;
    const lk_criterion *m = c->criterion;
    lk_value masks[] = {f->masks[m->input], m->target >= 0 ? f->masks[m->target] : NULL};
    masks[0] = masks[0] ? lk_spread(c->g, masks[0], c->y) : NULL;
    masks[1] = masks[1] ? fitted(c, "target", m->target, masks[1]) : NULL;
    lk_value real = lk_joint_mask(c->g, masks, LK_COUNT(masks));
    if (m->mask < 0)
        return real;
    lk_value given = fitted(c, "mask", m->mask, f->outputs[m->mask]);
    given =
        lk_real(f, lk_as_classes(f, (lk_class_rule){m->name, m->mask, .classes = 2}, given, real));
    return real ? lk_mul(c->g, real, given) : given;
}

/* 0 where the target is NaN, or NULL if that is not to be ignored. */
static lk_value known_targets(lk_comparison *c)
{
    const lk_criterion *m = c->criterion;
    if (!m->ignores_nan || m->target < 0)
        return NULL;
    lk_value target = lk_real(c->forward, c->forward->outputs[m->target]);
    return fitted(c, "target", m->target, lk_equal(c->g, target, target));
}

static lk_value given_weight(lk_comparison *c)
{
    lk_output_id id = c->criterion->sample_weight;
    return id < 0 ? NULL
                  : fitted(c, "sample_weight", id, lk_real(c->forward, c->forward->outputs[id]));
}

bool lk_compare(lk_forward *f, const lk_criterion *criterion, lk_comparison *c)
{
    lk_graph *g = f->g;
    lk_value y = lk_real(f, f->outputs[criterion->input]);
    if (y->shape.rank < 2)
        y = lk_reshape(g, y, LK_SHAPE(lk_dim(y, 0), 1));
    *c = (lk_comparison){
        .g = g, .forward = f, .criterion = criterion, .options = criterion->options, .y = y};
    check_copies(c, "target", criterion->target);
    check_copies(c, "mask", criterion->mask);
    check_copies(c, "sample_weight", criterion->sample_weight);
    c->data_mask = joint_mask(c);
    lk_value uncropped = lk_uncropped_mask(c);
    c->real = lk_joint_mask(g, (lk_value[]){c->data_mask, uncropped, known_targets(c)}, 3);
    c->real_rows = c->real ? lk_reduce_max(g, c->real, lk_last_axis(y)) : NULL;
    c->y = lk_fill(g, y, c->real, 0);
    lk_value weight = given_weight(c);
    if (weight)
        c->weight = lk_fill(g, weight, lk_dim(weight, -1) == 1 ? c->real_rows : c->real, 0);
    return g->status == LK_OK;
}

void lk_require_one_per_row(lk_comparison *c, const char *key, lk_value x)
{
    if (x && lk_dim(x, -1) > 1)
        lk_graph_fail(c->g,
                      "it scores whole rows of %s, so its %s cannot have a value for each output",
                      lk_example_text(c->y).text, key);
}

void lk_require_whole_rows(lk_comparison *c)
{
    lk_require_one_per_row(c, "mask", c->real);
    lk_require_one_per_row(c, "sample_weight", c->weight);
}

lk_value lk_real_examples(lk_comparison *c)
{
    lk_value weight = given_weight(c);
    lk_value examples = c->real ? lk_reduce_max(c->g, c->real, lk_example_axes(c->y)) : NULL;
    if (weight && lk_example_size(weight) > 1)
        lk_graph_fail(c->g, "it scores whole examples, so its sample_weight must have one value "
                            "for each");
    c->weight = weight ? lk_fill(c->g, weight, examples, 0) : NULL;
    return examples;
}

lk_value lk_relative_errors(lk_comparison *c, lk_dtype dtype, lk_value real_examples)
{
    lk_graph *g = c->g;
    lk_value target = lk_target_in(c, dtype), y = lk_cast(g, c->y, dtype);
    if (c->criterion->target < 0 && lk_get_real(c->options, "target") == 0 && g->status == LK_OK)
        return lk_graph_fail(g, "it divides by the norm of its target, which cannot be 0");
    target = lk_fill(g, target, c->real, 0);
    lk_value size = lk_fill(g, lk_norm(g, target, lk_example_axes(y), 2), real_examples, 1);
    return lk_div(g, lk_norm(g, lk_sub(g, y, target), lk_example_axes(y), 2), size);
}

bool lk_target_has_classes(const lk_comparison *c)
{
    lk_output_id target = c->criterion->target;
    return target >= 0 && !matches(c->forward->outputs[target], c->y, c->y->shape.rank - 1);
}

static lk_value mismatch(lk_comparison *c, const char *or_else)
{
    return lk_graph_fail(c->g,
                         "its target '%s' has shape %s, but must have the output's shape %s%s",
                         lk_get_string(c->options, "target"),
                         lk_example_text(c->forward->outputs[c->criterion->target]).text,
                         lk_example_text(c->y).text, or_else);
}

lk_value lk_target_in(lk_comparison *c, lk_dtype dtype)
{
    lk_graph *g = c->g;
    lk_value y = c->y;
    if (!lk_tree_get(c->options, "target"))
        return lk_graph_fail(g, "it needs a 'target': a field, a layer or a number");
    if (c->criterion->target < 0)
        return lk_expand(g, lk_constant(g, dtype, lk_get_real(c->options, "target")), y->shape);
    if (lk_target_has_classes(c))
        return mismatch(c, "");
    lk_value target = lk_reshape(g, c->forward->outputs[c->criterion->target], y->shape);
    target = lk_move_like_output(c, c->criterion->target, lk_cast(g, target, dtype));
    target = lk_fill(g, target, c->real, 0);
    return lk_get_flag(c->options, "detach") ? lk_detach(g, target) : target;
}

lk_value lk_target_values(lk_comparison *c)
{
    return lk_target_in(c, c->forward->model->dtype);
}

/* What a teacher says is no data, and would take a pass through the teacher to check. */
static bool is_learned(lk_forward *f, lk_output_id id)
{
    const lk_model *model = f->model;
    const bool *origins = lk_forward_origins(f, id);
    for (int i = 0; origins && i < model->layer_count; i++)
        if (origins[model->field_count + i] && model->layers[i].parameter_count > 0)
            return true;
    return false;
}

static void lint_bounded_target(lk_comparison *c, int64_t low, int64_t high)
{
    const lk_layer *layer = lk_model_layer(c->forward->model, c->criterion->target);
    lk_class_rule rule = {.classes = high + 1, .ignored = low, .soft = true};
    if (c->criterion->target < 0 && !lk_is_class(&rule, lk_get_real(c->options, "target")))
        lk_graph_fail(c->g, "its 'target' is %s, but must hold %s",
                      lk_get_string(c->options, "target"), lk_class_rule_text(&rule).text);
    if (layer && layer->parameter_count > 0 && !layer->type->takes_indices &&
        !layer->type->inverse_of && !layer->type->uses)
        lk_graph_fail(c->g,
                      "its target '%s' is the output of %s, which has no bounds; give it labels, "
                      "or a teacher an `activation` such as sigmoid or softmax",
                      layer->name, layer->type->kind.name);
}

lk_value lk_target_within(lk_comparison *c, int64_t low, int64_t high)
{
    const lk_criterion *m = c->criterion;
    lk_value values = lk_target_values(c);
    if (lk_forward_lints(c->forward))
        lint_bounded_target(c, low, high);
    if (m->target >= 0 && !is_learned(c->forward, m->target))
        lk_as_classes(c->forward, (lk_class_rule){m->name, m->target, high + 1, low, .soft = true},
                      values, c->data_mask);
    return values;
}

lk_value lk_target_classes(lk_comparison *c, int64_t ignored)
{
    const lk_criterion *m = c->criterion;
    lk_value y = c->y, target = c->forward->outputs[m->target];
    if (!matches(target, y, y->shape.rank - 2))
        return mismatch(c, ", or hold a class in place of its last axis");
    target = lk_move_like_output(c, m->target, lk_reshape(c->g, target, lk_row_shape(y)));
    return lk_as_classes(c->forward,
                         (lk_class_rule){m->name, m->target, lk_dim(y, -1), .ignored = ignored},
                         target, c->data_mask);
}
