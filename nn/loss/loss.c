#include "nn/loss/loss.h"

/* `counts`, which may be NULL for ones, is broadcast to `counted`. */
static lk_ratio ratio_of(lk_comparison *c, lk_value scores, lk_value counts, lk_shape counted)
{
    lk_graph *g = c->g;
    scores = c->weight ? lk_mul(g, scores, c->weight) : scores;
    if (counts)
        return (lk_ratio){scores, lk_expand(g, lk_cast(g, counts, LK_F64), counted), 0};
    counted.dims[0] = lk_model_copies(c->forward->model, c->criterion->input);
    return (lk_ratio){scores, NULL, (double)lk_shape_size(&counted)};
}

static lk_value mse(lk_comparison *c, lk_value y, lk_value target)
{
    return lk_square(c->g, lk_sub(c->g, y, target));
}

static lk_value mae(lk_comparison *c, lk_value y, lk_value target)
{
    return lk_abs(c->g, lk_sub(c->g, y, target));
}

static lk_value huber(lk_comparison *c, lk_value y, lk_value target)
{
    lk_graph *g = c->g;
    lk_value error = mae(c, y, target);
    lk_value inner = lk_min(g, error, lk_like(g, y, lk_get_real(c->options, "delta")));
    return lk_mul(g, inner, lk_sub(g, error, lk_scale(g, inner, 0.5)));
}

static lk_value binary_cross_entropy(lk_comparison *c, lk_value y, lk_value target)
{
    lk_graph *g = c->g;
    lk_value positive = lk_mul(g, target, lk_per_channel(g, c->options, "pos_weight", y));
    lk_value negative = lk_sub(g, lk_like(g, y, 1), target);
    return lk_add(g, lk_mul(g, positive, lk_softplus(g, lk_neg(g, y))),
                  lk_mul(g, negative, lk_softplus(g, y)));
}

static lk_value poisson(lk_comparison *c, lk_value y, lk_value target)
{
    return lk_sub(c->g, lk_exp(c->g, y), lk_mul(c->g, target, y));
}

static lk_value mean(lk_comparison *c, lk_value y, lk_value target)
{
    (void)target;
    return lk_tree_get(c->options, "target") ? lk_graph_fail(c->g, "it takes no 'target'") : y;
}

/* As in Keras, a label of 0 means -1. Taken as it is, it would teach nothing. */
static lk_value hinge(lk_comparison *c, lk_value y, lk_value target)
{
    lk_graph *g = c->g;
    lk_value sign = lk_sub(g, target, lk_equal(g, target, lk_like(g, y, 0)));
    return lk_relu(g, lk_sub(g, lk_like(g, y, 1), lk_mul(g, y, sign)));
}

static lk_value squared_hinge(lk_comparison *c, lk_value y, lk_value target)
{
    return lk_square(c->g, hinge(c, y, target));
}

static lk_value length(lk_graph *g, lk_value x)
{
    return lk_clamp(g, lk_norm(g, x, lk_last_axis(x), 2), 1e-8, INFINITY);
}

static lk_value cosine_proximity(lk_comparison *c, lk_value y, lk_value target)
{
    lk_graph *g = c->g;
    lk_require_whole_rows(c);
    lk_value dot = lk_sum(g, lk_mul(g, y, target), lk_last_axis(y));
    return lk_neg(g, lk_div(g, dot, lk_mul(g, length(g, y), length(g, target))));
}

static lk_value mean_power(lk_graph *g, lk_value x, lk_value members)
{
    lk_value powers = lk_exp(g, lk_fill(g, x, members, -INFINITY));
    lk_value count = lk_max(g, lk_sum(g, members, lk_last_axis(x)), lk_like(g, x, 1));
    return lk_div(g, lk_sum(g, powers, lk_last_axis(x)), count);
}

/* The mean of exp(y[j] - y[i]) over the pairs of a label i and a non-label j, which factorises. The
 * peak cancels; it keeps either factor from overflowing alone. */
static lk_value multi_label(lk_comparison *c, lk_value y, lk_value target)
{
    lk_graph *g = c->g;
    lk_require_one_per_row(c, "sample_weight", c->weight);
    lk_value absent = lk_equal(g, target, lk_like(g, y, 0));
    lk_value labels = lk_fill(g, lk_sub(g, lk_like(g, y, 1), absent), c->real, 0);
    lk_value others = lk_fill(g, absent, c->real, 0);
    lk_value peak =
        lk_detach(g, lk_reduce_max(g, lk_fill(g, y, others, -INFINITY), lk_last_axis(y)));
    return lk_mul(g, mean_power(g, lk_sub(g, y, peak), others),
                  mean_power(g, lk_sub(g, peak, y), labels));
}

/* Select, not multiply: a logit of -infinity is harmless for a class that is not the target. */
static lk_value cross_entropy_terms(lk_graph *g, lk_value y, lk_value probabilities)
{
    lk_value logs = lk_log_softmax(g, y), zero = lk_like(g, y, 0);
    lk_value ruled_out =
        lk_mul(g, lk_equal(g, probabilities, zero), lk_equal(g, logs, lk_like(g, y, -INFINITY)));
    return lk_neg(g, lk_mul(g, probabilities, lk_select(g, ruled_out, zero, logs)));
}

static lk_value kl_divergence(lk_comparison *c, lk_value y, lk_value target)
{
    lk_graph *g = c->g;
    lk_require_one_per_row(c, "mask", c->real);
    lk_value logs =
        lk_log(g, lk_select(g, lk_equal(g, target, lk_like(g, y, 0)), lk_like(g, y, 1), target));
    return lk_add(g, cross_entropy_terms(g, y, target), lk_mul(g, target, logs));
}

static lk_value weighted_by_class(lk_comparison *c, lk_value probabilities)
{
    if (!lk_tree_get(c->options, "class_weights"))
        return probabilities;
    return lk_mul(c->g, probabilities,
                  lk_per_channel(c->g, c->options, "class_weights", probabilities));
}

static lk_value smoothed_terms(lk_comparison *c, lk_value y, lk_value probabilities, lk_value real)
{
    lk_graph *g = c->g;
    double smoothing = lk_get_real(c->options, "label_smoothing");
    probabilities = lk_add_scalar(g, lk_scale(g, probabilities, 1 - smoothing),
                                  smoothing / (double)lk_dim(y, -1));
    return lk_fill(g, cross_entropy_terms(g, y, weighted_by_class(c, probabilities)), real, 0);
}

/* The truth for rows of competing logits. */
typedef struct class_target {
    lk_value classes;       /* NULL if the target holds distributions */
    lk_value probabilities; /* one-hot for classes */
    lk_value real;          /* without the rows of `ignore_index` */
} class_target;

static class_target read_classes(lk_comparison *c)
{
    lk_graph *g = c->g;
    lk_forward *f = c->forward;
    lk_value y = c->y, real = c->real;
    if (lk_dim(y, -1) < 2)
        lk_graph_fail(
            g,
            "it needs a logit for each of two or more classes, but the output has shape %s; "
            "for one logit, use binary_cross_entropy",
            lk_example_text(y).text);
    if (c->criterion->target < 0)
        lk_graph_fail(g, "it needs a 'target': a field or a layer%s",
                      lk_tree_get(c->options, "target") ? ", not a number" : "");
    lk_require_whole_rows(c);
    int64_t ignored = lk_get_integer(c->options, "ignore_index");
    if (!lk_target_has_classes(c)) {
        if (lk_forward_lints(f) && ignored != LK_IGNORE_INDEX)
            lk_graph_fail(g, "'ignore_index' has no effect on distributions; use a 'mask'");
        return (class_target){NULL, lk_target_within(c, 0, LK_UNBOUNDED), real};
    }

    lk_value target = lk_target_classes(c, ignored);
    lk_value hot = lk_real(f, lk_equal(g, lk_index(g, LK_SHAPE(lk_dim(y, -1))), target));
    if (ignored >= 0 || lk_dtypes[f->outputs[c->criterion->target]->dtype].is_signed) {
        lk_value skipped = lk_real(f, lk_equal(g, target, lk_integer(g, ignored)));
        real = lk_fill(g, lk_sub(g, lk_like(g, y, 1), skipped), real, 0);
    }
    return (class_target){target, hot, real};
}

static lk_ratio cross_entropy(lk_comparison *c, lk_value y)
{
    lk_graph *g = c->g;
    class_target t = read_classes(c);
    lk_value counts = t.real;
    if (t.classes && lk_tree_get(c->options, "class_weights"))
        counts = lk_fill(g, lk_sum(g, weighted_by_class(c, t.probabilities), lk_last_axis(y)),
                         t.real, 0);
    if (!t.classes || lk_get_real(c->options, "label_smoothing") != 0)
        return ratio_of(c, smoothed_terms(c, y, t.probabilities, t.real), counts, lk_row_shape(y));
    lk_value scores = lk_fill(g, lk_cross_entropy(g, y, t.classes), t.real, 0);
    return ratio_of(c, counts ? lk_mul(g, scores, counts) : scores, counts, lk_row_shape(y));
}

static lk_ratio dice(lk_comparison *c, lk_value y)
{
    const double smoothing = 1e-5;
    lk_graph *g = c->g;
    if (y->shape.rank < 3)
        lk_graph_fail(
            g, "it needs an axis of positions before the classes, but the output has shape %s",
            lk_example_text(y).text);
    class_target t = read_classes(c);
    c->real = t.real;
    lk_value examples = lk_real_examples(c);
    lk_value said = lk_fill(g, lk_softmax(g, y), t.real, 0);
    lk_value truth = lk_fill(g, t.probabilities, t.real, 0);
    lk_axes positions = lk_example_axes(y) & ~lk_last_axis(y);
    lk_value overlap = lk_scale(g, lk_sum(g, lk_mul(g, said, truth), positions), 2);
    lk_value sizes = lk_sum(g, lk_add(g, said, truth), positions);
    lk_value similarity =
        lk_div(g, lk_add_scalar(g, overlap, smoothing), lk_add_scalar(g, sizes, smoothing));
    lk_value scores = lk_mean(g, lk_sub(g, lk_like(g, y, 1), similarity), lk_last_axis(y));
    return ratio_of(c, scores, examples, scores->shape);
}

static lk_ratio relative_l2(lk_comparison *c, lk_value y)
{
    lk_value examples = lk_real_examples(c), scores = lk_relative_errors(c, y->dtype, examples);
    return ratio_of(c, scores, examples, scores->shape);
}

static lk_value read_target(lk_comparison *c, lk_target_kind kind)
{
    switch (kind) {
    case LK_NO_TARGET: return NULL;
    case LK_COUNTS: return lk_target_within(c, 0, LK_UNBOUNDED);
    case LK_LABELS: return lk_target_within(c, 0, 1);
    case LK_SIGNS: return lk_target_within(c, -1, 1);
    default: return lk_target_values(c);
    }
}

static lk_ratio from_scores(lk_comparison *c, const lk_loss_type *type)
{
    lk_graph *g = c->g;
    lk_value y = c->y, scores = type->score(c, y, read_target(c, type->target));
    if (lk_tree_get(c->options, "output_weights"))
        scores = lk_mul(g, scores, lk_per_channel(g, c->options, "output_weights", y));
    scores = lk_fill(g, scores, lk_dim(scores, -1) == 1 ? c->real_rows : c->real, 0);
    return type->per_row ? ratio_of(c, scores, c->real_rows, lk_row_shape(y))
                         : ratio_of(c, scores, c->real, y->shape);
}

#define OUTPUT_WEIGHTS "output_weights", LK_REALS, .help = "a factor for each output"
#define IGNORE_NAN \
    "ignore_nan", LK_FLAG, .fallback = "false", .help = "outputs whose target is NaN do not count"
#define STANDARDIZE          \
    "standardize", LK_FLAG,  \
        .fallback = "false", \
        .help = "it trains on the standardized target; all else has the target's units"
#define IGNORE_INDEX                                                  \
    "ignore_index", LK_INTEGER, .fallback = "-100", .min = -INFINITY, \
                                .help = "a class that does not count"

static const lk_option output_options[] = {{OUTPUT_WEIGHTS}, {IGNORE_NAN}, {0}};
static const lk_option quantity_options[] = {{OUTPUT_WEIGHTS}, {IGNORE_NAN}, {STANDARDIZE}, {0}};
static const lk_option mean_options[] = {{OUTPUT_WEIGHTS}, {0}};
static const lk_option relative_options[] = {{IGNORE_NAN}, {0}};
static const lk_option dice_options[] = {{IGNORE_INDEX}, {0}};

static const lk_option huber_options[] = {
    {"delta", LK_REAL, .fallback = "1", .above_min = true,
     .help = "where the square gives way to a line"},
    {OUTPUT_WEIGHTS},
    {IGNORE_NAN},
    {STANDARDIZE},
    {0},
};

static const lk_option binary_options[] = {
    {"pos_weight", LK_REALS, .fallback = "1",
     .help = "of the positive class, for all outputs or each"},
    {OUTPUT_WEIGHTS},
    {IGNORE_NAN},
    {0},
};

static const lk_option cross_entropy_options[] = {
    {"class_weights", LK_REALS, .help = "one for each class"},
    {"label_smoothing", LK_REAL, .fallback = "0", .max = 1,
     .help = "fraction of the target spread over all classes"},
    {IGNORE_INDEX},
    {0},
};

const lk_loss_type lk_loss_types[] = {
    {{"mse", quantity_options}, mse, .target = LK_QUANTITIES, .math = "(y - t)^2"},
    {{"mae", quantity_options}, mae, .target = LK_QUANTITIES, .math = "abs(y - t)"},
    {{"huber", huber_options},
     huber,
     .target = LK_QUANTITIES,
     .math = "e^2 / 2 if e <= delta, else delta * (e - delta / 2); e = abs(y - t)"},
    {{"binary_cross_entropy", binary_options},
     binary_cross_entropy,
     .input = LK_LOGITS,
     .target = LK_LABELS,
     .classes = LK_BINARY,
     .help = "of logits",
     .math = "-pos_weight * t * log(sigmoid(y)) - (1 - t) * log(1 - sigmoid(y))"},
    {{"poisson", output_options},
     poisson,
     .input = LK_LOG_RATES,
     .target = LK_COUNTS,
     .help = "of log rates",
     .math = "exp(y) - t * y"},
    {{"mean", mean_options},
     mean,
     .target = LK_NO_TARGET,
     .math = "y",
     .shapes = "y [...], and no target"},
    {{"l1", quantity_options},
     mae,
     .per_row = true,
     .target = LK_QUANTITIES,
     .math = "sum(abs(y - t))"},
    {{"l2", quantity_options},
     mse,
     .per_row = true,
     .target = LK_QUANTITIES,
     .math = "sum((y - t)^2)"},
    {{"hinge", output_options},
     hinge,
     .per_row = true,
     .target = LK_SIGNS,
     .help = "for targets of 1 and -1; a 0 counts as -1",
     .math = "sum(max(1 - t * y, 0))"},
    {{"squared_hinge", output_options},
     squared_hinge,
     .per_row = true,
     .target = LK_SIGNS,
     .help = "for targets of 1 and -1; a 0 counts as -1",
     .math = "sum(max(1 - t * y, 0)^2)"},
    {{"cosine_proximity", NULL},
     cosine_proximity,
     .per_row = true,
     .math = "-sum(y * t) / (max(norm(y), 1e-8) * max(norm(t), 1e-8))"},
    {{"multi_label", NULL},
     multi_label,
     .per_row = true,
     .classes = LK_RANKED_LABELS,
     .math = "mean of exp(y[j] - y[i]) over the pairs with t[i] != 0 and t[j] == 0"},
    {{"kl_divergence", NULL},
     kl_divergence,
     .per_row = true,
     .input = LK_LOGITS,
     .target = LK_LABELS,
     .help = "of logits from a distribution",
     .math = "sum(t * (log(t) - log_softmax(y)))"},
    {{"cross_entropy", cross_entropy_options},
     .build = cross_entropy,
     .per_row = true,
     .input = LK_LOGITS,
     .classes = LK_ONE_OF_MANY,
     .help = "of logits against classes or distributions, as in PyTorch. "
             "A row with a class counts as that class's weight in the mean",
     .math = "-sum(class_weights * p * log_softmax(y)); "
             "p = (1 - label_smoothing) * (one_hot(t) or t) + label_smoothing / classes",
     .shapes = "y [..., classes], and t [...] or [..., classes]"},
    {{"dice", dice_options},
     .build = dice,
     .per_example = true,
     .input = LK_LOGITS,
     .classes = LK_ONE_OF_MANY,
     .help = "of logits against classes or distributions, for segmentation",
     .math = "mean over classes of 1 - (2 * sum(p * t) + 1e-5) / (sum(p + t) + 1e-5), "
             "summed over positions; p = softmax(y)",
     .shapes = "y [positions..., classes], and t [positions...] or [positions..., classes]"},
    {{"relative_l2", relative_options},
     .build = relative_l2,
     .per_example = true,
     .target = LK_QUANTITIES,
     .math = "norm(y - t) / norm(t)"},
    {.kind = {0}},
};

const lk_option lk_loss_options[] = {
    {"type", LK_TEXT, .required = true, .help = "which loss"},
    {"name", LK_TEXT, .help = "one of several is logged as loss/NAME; by default its type"},
    {"input", LK_TEXT, .help = "a layer; by default the last"},
    {"target", LK_TEXT, .help = "a field, a layer or a number; all but mean need one"},
    {"mask", LK_TEXT, .help = "a field with a 0 or 1 for each example, row or output"},
    {"sample_weight", LK_TEXT, .help = "a field with a factor for each example, row or output"},
    {"weight", LK_REAL, .fallback = "1", .min = -INFINITY, .help = "its factor in the total"},
    {"detach", LK_FLAG, .fallback = "false", .help = "no gradient flows into the target"},
    {0},
};

lk_ratio lk_forward_loss(lk_forward *f, const lk_criterion *loss)
{
    const lk_loss_type *type = loss->type;
    lk_ratio ratio = {LK_NONE, LK_NONE, 0};
    lk_comparison c;
    if (f->g->status != LK_OK)
        return ratio;
    if (lk_compare(f, loss, &c))
        ratio = type->build ? type->build(&c, c.y) : from_scores(&c, type);
    if (f->g->status == LK_INVALID)
        lk_forward_blame(loss->options, "loss", loss->name);
    return ratio;
}

lk_value lk_forward_all_losses(lk_forward *f)
{
    lk_value total = lk_constant(f->g, f->model->dtype, 0);
    LK_EACH (loss, f->model->losses, f->model->loss_count)
        total = lk_add(f->g, total, lk_sum_all(f->g, lk_forward_loss(f, loss).scores));
    return total;
}
