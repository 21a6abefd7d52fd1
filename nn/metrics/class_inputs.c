#include "nn/metrics/class_inputs.h"

#include "nn/loss/loss.h"
#include "nn/model/label_check.h"
#include "nn/model/layer.h"

/* What the losses say of a metric's target. */
typedef struct target_use {
    bool binary, multi_label; /* of a loss whose input leads to the metric's */
    bool competing;           /* it holds classes or distributions */
    bool regressed;           /* some loss takes it, and each as quantities */
    int64_t ignored;
} target_use;

static target_use find_use(lk_comparison *c)
{
    const lk_model *model = c->forward->model;
    const bool *origins = lk_forward_origins(c->forward, c->criterion->input);
    target_use use = {.ignored = LK_IGNORE_INDEX};
    bool labelled = false;
    LK_EACH (loss, model->losses, origins ? model->loss_count : 0) {
        if (loss->target != c->criterion->target)
            continue;
        const lk_tree *options = loss->options;
        lk_class_kind classes = lk_loss_type_of(loss)->classes;
        use.binary |= origins[loss->input] && classes == LK_BINARY;
        use.multi_label |= origins[loss->input] && classes == LK_RANKED_LABELS;
        if (!use.competing && lk_tree_get(options, "ignore_index"))
            use.ignored = lk_get_integer(options, "ignore_index");
        use.competing |= classes == LK_ONE_OF_MANY;
        labelled |= !lk_loss_is_regression(loss);
        use.regressed = !labelled && loss->target >= 0;
    }
    return use;
}

static const lk_layer *probabilities(const lk_comparison *c)
{
    return lk_model_probabilities(c->forward->model, c->criterion->input);
}

/* Where it can, it takes the logits from before the layer, as probabilities round to 0 and 1. */
static lk_value logits_of(lk_comparison *c, const lk_layer *layer, bool independent)
{
    lk_graph *g = c->g;
    if (layer == lk_model_layer(c->forward->model, c->criterion->input)) {
        lk_value x = lk_reshape(g, c->forward->outputs[layer->inputs[0]], c->y->shape);
        x = lk_cast(g, x, LK_F64);
        if (!layer->type->competing)
            return independent ? x : lk_neg(g, lk_softplus(g, lk_neg(g, x)));
        if (!independent)
            return x;
    }
    lk_value p = lk_cast(g, c->y, LK_F64);
    return independent ? lk_sub(g, lk_log(g, p), lk_log1p(g, lk_neg(g, p))) : lk_log(g, p);
}

double lk_logit_threshold(const lk_comparison *c)
{
    double threshold = lk_get_real(c->options, "threshold"), p = fmin(fmax(threshold, 0), 1);
    return probabilities(c) ? log(p / (1 - p)) : threshold;
}

static void lint_threshold(lk_comparison *c, const target_use *use, bool independent)
{
    const lk_criterion *m = c->criterion;
    double threshold = lk_get_real(c->options, "threshold");
    if (m->names_threshold && !independent && threshold != 0)
        lk_graph_fail(c->g,
                      "'threshold' has no effect, as the largest of %s outputs is the prediction",
                      lk_real_text((double)lk_dim(c->y, -1)).text);
    if (m->names_threshold && independent && !isfinite(lk_logit_threshold(c)))
        lk_graph_fail(c->g, "its input is a probability, so 'threshold' must lie between 0 and 1");
    if (!use->regressed || probabilities(c))
        return;
    if (independent && lk_tree_get(c->options, "threshold") && !m->names_threshold)
        lk_graph_fail(c->g, "its target is that of a regression, which mae, rmse or r2 measure; if "
                            "it holds labels, say by 'threshold' which outputs are positive");
    if (lk_metric_type_of(m)->compares == LK_PROBABILITIES)
        lk_graph_fail(c->g, "it needs logits or probabilities, which a regression does not give");
}

/* For each prediction, whether the target holds labels there. Those lie from -1 to 1. A
 * regression's must be whole unless the job sets a threshold, and only one of competing labels can
 * be positive. */
static lk_value holds_labels(lk_comparison *c, lk_value target, const target_use *use,
                             bool independent)
{
    lk_graph *g = c->g;
    lk_value size = lk_abs(g, target), one = lk_like(g, target, 1);
    lk_value valid = use->competing ? lk_finite(g, target)
                                    : lk_less(g, size, lk_like(g, target, 1 + LK_LABEL_SLACK));
    if (use->regressed && !c->criterion->names_threshold && !probabilities(c))
        valid = lk_max(g, lk_equal(g, size, one), lk_equal(g, size, lk_like(g, target, 0)));
    if (independent)
        return valid;
    lk_axes last = lk_last_axis(target);
    valid = lk_sub(g, one, lk_reduce_max(g, lk_sub(g, one, valid), last));
    lk_value positives =
        lk_sum(g, lk_less(g, lk_like(g, target, 0.5 + LK_LABEL_SLACK), target), last);
    return use->competing ? valid : lk_mul(g, valid, lk_less(g, positives, lk_like(g, target, 2)));
}

lk_metric_labels lk_metric_labels_of(lk_comparison *c)
{
    lk_graph *g = c->g;
    target_use use = find_use(c);
    bool independent = lk_dim(c->y, -1) == 1 || use.binary || (use.multi_label && !use.competing);
    lk_metric_labels labels = {.real = c->real, .independent = independent};
    if (lk_forward_lints(c->forward))
        lint_threshold(c, &use, independent);
    const lk_layer *link = probabilities(c);
    if (link)
        c->y = lk_fill(g, logits_of(c, link, independent), c->real, 0);
    if (!independent)
        lk_require_whole_rows(c);

    /* NaN predicts nothing, so it makes the sums NaN and does not count as class 0. */
    lk_axes last = lk_last_axis(c->y);
    lk_value one = lk_like(g, c->y, 1), invalid = lk_sub(g, one, lk_equal(g, c->y, c->y));
    invalid = independent ? invalid : lk_reduce_max(g, invalid, last);
    if (!independent && lk_target_has_classes(c)) {
        labels.truth = lk_target_classes(c, use.ignored);
        lk_value skipped = lk_equal(g, labels.truth, lk_integer(g, use.ignored));
        labels.real = lk_fill(g, lk_sub(g, lk_integer(g, 1), skipped), c->real, 0);
    } else {
        lk_value target = lk_target_in(c, c->y->dtype);
        labels.truth = independent ? lk_cast(g, lk_less(g, lk_like(g, target, 0.5), target), LK_I64)
                                   : lk_argmax(g, target, last);
        invalid = lk_select(g, holds_labels(c, target, &use, independent), invalid, one);
    }
    labels.weight = lk_metric_weights(c, labels.real, labels.truth->shape);
    labels.weight = lk_select(g, lk_fill(g, invalid, labels.real, 0),
                              lk_like(g, labels.weight, NAN), labels.weight);
    return labels;
}
