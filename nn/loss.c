/* The losses. Each is a sum over the batch at hand, and the count that the global sum is divided
 * by. */
#include "nn/layer.h"

typedef struct loss_type {
    lk_kind kind;
    /* Either a score for each output, or all of it. */
    lk_value (*score)(lk_graph *g, const lk_tree *options, lk_value y, lk_value target);
    lk_ratio (*build)(lk_trace *t, const lk_measure *loss, lk_value y);
    bool logits;
} loss_type;

static lk_ratio counted_by_shape(lk_trace *t, lk_value scores, int64_t per_example)
{
    return (lk_ratio){lk_total(t->g, scores),
                      lk_constant(t->g, LK_F64, (double)(t->rows * per_example)),
                      (double)per_example};
}

static lk_value mse(lk_graph *g, const lk_tree *options, lk_value y, lk_value target)
{
    (void)options;
    return lk_square(g, lk_sub(g, y, target));
}

static lk_value mae(lk_graph *g, const lk_tree *options, lk_value y, lk_value target)
{
    (void)options;
    return lk_abs(g, lk_sub(g, y, target));
}

static lk_value huber(lk_graph *g, const lk_tree *options, lk_value y, lk_value target)
{
    lk_value error = mae(g, options, y, target);
    lk_value inner = lk_min(g, error, lk_like(g, y, lk_get_real(options, "delta")));
    return lk_mul(g, inner, lk_sub(g, error, lk_scale(g, inner, 0.5)));
}

static lk_value binary_cross_entropy(lk_graph *g, const lk_tree *options, lk_value y,
                                     lk_value target)
{
    lk_value positive = lk_mul(g, target, lk_per_channel(g, options, "pos_weight", y));
    lk_value negative = lk_sub(g, lk_like(g, y, 1), target);
    return lk_add(g, lk_mul(g, positive, lk_softplus(g, lk_neg(g, y))),
                  lk_mul(g, negative, lk_softplus(g, y)));
}

/* Select, not multiply: a logit of minus infinity is harmless for a class that is not the target.
 */
static lk_value surprise(lk_graph *g, const lk_tree *options, lk_value y, lk_value chances)
{
    double smoothing = lk_get_real(options, "label_smoothing");
    chances = lk_shift(g, lk_scale(g, chances, 1 - smoothing), smoothing / (double)lk_dim(y, -1));
    if (lk_tree_get(options, "class_weights"))
        chances = lk_mul(g, chances, lk_per_channel(g, options, "class_weights", y));
    lk_value logs = lk_log_softmax(g, y), zero = lk_like(g, y, 0);
    lk_value ruled_out =
        lk_mul(g, lk_equal(g, chances, zero), lk_equal(g, logs, lk_like(g, y, -INFINITY)));
    return lk_neg(g, lk_mul(g, chances, lk_select(g, ruled_out, zero, logs)));
}

static lk_ratio cross_entropy(lk_trace *t, const lk_measure *loss, lk_value y)
{
    lk_graph *g = t->g;
    const lk_tree *options = loss->options;
    int64_t classes = lk_dim(y, -1), rows = lk_example_size(y) / classes;
    if (y->shape.rank < 2 || classes < 2)
        lk_graph_fail(
            g,
            "it needs a logit for each of two or more classes, but the output has shape %s; "
            "for one logit, use binary_cross_entropy",
            lk_example_text(y).text);
    if (!lk_target_has_classes(t, loss, y))
        return counted_by_shape(t, surprise(g, options, y, lk_target_values(t, loss, y)), rows);

    int64_t ignored = lk_get_integer(options, "ignore_index");
    lk_value target = lk_target_classes(t, loss, y, ignored);
    lk_value hot = lk_real(t, lk_equal(g, lk_index(g, LK_SHAPE(classes)), target));
    lk_value scores = surprise(g, options, y, hot);
    bool weighted = lk_tree_get(options, "class_weights");
    if (!weighted && ignored < 0 && !lk_dtypes[t->signals[loss->target]->dtype].is_signed)
        return counted_by_shape(t, scores, rows);

    lk_value skipped = lk_real(t, lk_equal(g, target, lk_integer(g, ignored))),
             zero = lk_like(g, y, 0);
    lk_value counts = lk_like(g, y, 1);
    if (weighted)
        counts = lk_mul(g, hot, lk_per_channel(g, options, "class_weights", y));
    return (lk_ratio){lk_total(g, lk_select(g, skipped, zero, scores)),
                      lk_total(g, lk_cast(g, lk_select(g, skipped, zero, counts), LK_F64)), 0};
}

static const lk_option huber_options[] = {
    {"delta", LK_REAL, .fallback = "1", .above_min = true,
     .help = "where the square gives way to a line"},
    {0},
};

static const lk_option binary_options[] = {
    {"pos_weight", LK_REALS, .fallback = "1",
     .help = "of the positive class, for all outputs or each"},
    {0},
};

static const lk_option cross_entropy_options[] = {
    {"class_weights", LK_REALS, .help = "one for each class"},
    {"label_smoothing", LK_REAL, .fallback = "0", .max = 1,
     .help = "share of the target spread over all classes"},
    {"ignore_index", LK_INTEGER, .fallback = "-100", .min = -INFINITY,
     .help = "a class that does not count"},
    {0},
};

static const loss_type types[] = {
    {{"mse", NULL}, .score = mse},
    {{"mae", NULL}, .score = mae},
    {{"huber", huber_options}, .score = huber},
    {{"binary_cross_entropy", binary_options}, .score = binary_cross_entropy, .logits = true},
    {{"cross_entropy", cross_entropy_options}, .build = cross_entropy, .logits = true},
    {.kind = {0}},
};

static const lk_option common_options[] = {
    {"type", LK_WORD, .required = true, .help = "which loss"},
    {"input", LK_WORD, .help = "a layer; by default the last"},
    {"target", LK_WORD, .required = true, .help = "a field, a layer or a number"},
    {"weight", LK_REAL, .fallback = "1", .min = -INFINITY, .help = "its factor in the total"},
    {"detach", LK_FLAG, .fallback = "false", .help = "no gradient flows into the target"},
    {0},
};

const lk_catalog lk_losses = {"loss", types, sizeof *types, common_options};

bool lk_loss_takes_logits(const lk_measure *loss)
{
    return ((const loss_type *)loss->type)->logits;
}

lk_ratio lk_trace_loss(lk_trace *t, const lk_measure *loss)
{
    const loss_type *type = loss->type;
    lk_graph *g = t->g;
    if (g->status != LK_OK)
        return (lk_ratio){LK_NONE, LK_NONE, 0};
    lk_value y = lk_real(t, t->signals[loss->input]);
    lk_ratio ratio =
        type->build
            ? type->build(t, loss, y)
            : counted_by_shape(t, type->score(g, loss->options, y, lk_target_values(t, loss, y)),
                               lk_example_size(y));
    if (g->status == LK_INVALID)
        lk_trace_blame(loss->options, "loss", loss->name);
    return ratio;
}
