/* Layers that normalise. */
#include "nn/layers/families.h"

#include <inttypes.h>

static lk_value gain(lk_call *c, lk_value x)
{
    return lk_layer_parameter(c, "weight", LK_WEIGHT, LK_SHAPE(lk_dim(x, -1)),
                              (lk_init){.constant = 1});
}

/* How many values of one channel are real, over `axes` of the mask. */
static lk_value real_values(lk_call *c, lk_value x, lk_axes axes)
{
    if (x->shape.rank < 3)
        return lk_graph_fail(c->g, "its masked input %s needs an axis of channels",
                             lk_example_text(x).text);
    int64_t per_step = lk_example_size(x) / lk_dim(x, 1) / lk_dim(x, -1);
    return lk_scale(c->g, lk_sum(c->g, c->mask, axes), (double)per_step);
}

static lk_value at_least_one(lk_graph *g, lk_value count)
{
    return lk_max(g, count, lk_like(g, count, 1));
}

/* Of the rows in the global batch, given those at hand. */
static lk_value global_count(lk_call *c, lk_value x, lk_value own)
{
    lk_graph *g = c->g;
    if (c->mask)
        return lk_all_reduce(g, own);
    int64_t per_example = c->copies * lk_example_size(x) / lk_dim(x, -1);
    lk_value examples = lk_input(g, c->forward->bindings.examples, LK_F64, LK_SCALAR);
    return lk_real(c->forward, lk_scale(g, examples, (double)per_example));
}

static lk_value batch_norm(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    int64_t width = lk_dim(x, -1), rows = lk_size(x) / width;
    bool is_affine = lk_get_flag(c->options, "affine");
    lk_normalization how = {.axes = lk_all_axes(x) & ~lk_last_axis(x),
                            .across_ranks = !c->forward->model->micro_batch_size,
                            .mask = c->mask ? lk_spread(g, c->mask, x) : NULL,
                            .eps = lk_get_real(c->options, "eps"),
                            .weight = is_affine ? gain(c, x) : lk_like(g, x, 1)};
    how.bias = is_affine ? lk_layer_parameter(c, "bias", LK_BIAS, LK_SHAPE(width), (lk_init){0})
                         : lk_like(g, x, 0);
    lk_value mean = lk_layer_statistic(c, "running_mean", width, 0);
    lk_value variance = lk_layer_statistic(c, "running_var", width, 1);
    if (!c->training) {
        lk_value factor = lk_div(g, how.weight, lk_sqrt(g, lk_add_scalar(g, variance, how.eps)));
        return lk_add(g, lk_mul(g, lk_sub(g, x, mean), factor), how.bias);
    }

    lk_value own = c->mask ? real_values(c, x, LK_FIRST_AXES(2)) : lk_like(g, x, (double)rows);
    how.count = at_least_one(g, how.across_ranks ? global_count(c, x, own) : own);
    lk_value y = lk_normalize(g, x, &how);
    lk_value correction = lk_div(g, how.count, at_least_one(g, lk_add_scalar(g, how.count, -1)));
    /* One value says nothing of the variance. */
    lk_value weight = lk_mul(g, own, lk_less(g, lk_like(g, x, 1), how.count));
    weight = lk_scale(g, weight, lk_get_real(c->options, "statistics_weight"));
    lk_layer_observe(c, "running_mean", how.mean, weight);
    lk_layer_observe(c, "running_var", lk_mul(g, how.variance, correction), weight);
    if (lk_forward_lints(c->forward) && rows == 1 && lk_layer_is_used(c))
        c->forward->draft->vector_norm = c->layer;
    return y;
}

static lk_value group_norm(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    int64_t groups = lk_get_integer(c->options, "groups"), width = lk_dim(x, -1);
    if (width % groups != 0)
        return lk_graph_fail(g, "%" PRId64 " groups do not divide the channels of its input %s",
                             groups, lk_example_text(x).text);
    int64_t members = width / groups, positions = lk_example_size(x) / width;
    int64_t steps = c->mask && x->shape.rank > 2 ? lk_dim(x, 1) : 1;
    lk_value grouped =
        lk_reshape(g, x, LK_SHAPE(lk_dim(x, 0), steps, positions / steps, groups, members));
    lk_value count = c->mask ? lk_spread(g, real_values(c, x, LK_AXIS(1)), grouped)
                             : lk_like(g, x, (double)positions);
    lk_normalization how = {.axes = LK_AXIS(1) | LK_AXIS(2) | LK_AXIS(4),
                            .count = at_least_one(g, lk_scale(g, count, (double)members)),
                            .mask = c->mask ? lk_spread(g, c->mask, grouped) : NULL,
                            .eps = lk_get_real(c->options, "eps"),
                            .weight = lk_reshape(g, gain(c, x), LK_SHAPE(groups, members))};
    lk_value bias = lk_layer_bias(c, width, 0);
    how.bias = bias ? lk_reshape(g, bias, LK_SHAPE(groups, members)) : NULL;
    return lk_reshape(g, lk_normalize(g, grouped, &how), x->shape);
}

static lk_value layer_norm(lk_call *c, lk_value x)
{
    lk_normalization how = {.axes = lk_last_axis(x),
                            .count = lk_like(c->g, x, (double)lk_dim(x, -1)),
                            .eps = lk_get_real(c->options, "eps"),
                            .weight = gain(c, x)};
    how.bias = lk_layer_bias(c, lk_dim(x, -1), 0);
    return lk_normalize(c->g, x, &how);
}

static lk_value rms_norm(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    lk_value power = lk_mean(g, lk_square(g, x), lk_last_axis(x));
    lk_value root = lk_sqrt(g, lk_add_scalar(g, power, lk_get_real(c->options, "eps")));
    return lk_mul(g, lk_div(g, x, root), gain(c, x));
}

static lk_value l2_normalize(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    const lk_tree *listed = lk_tree_get(c->options, "axes");
    lk_axes axes = listed ? lk_read_axes(g, listed, x, 1) : lk_all_axes(x) & ~LK_AXIS(0);
    return lk_div(g, x,
                  lk_clamp(g, lk_norm(g, x, axes, 2), lk_get_real(c->options, "eps"), INFINITY));
}

/* Those of its last axis, but for the pair of layers that a loss adds. A target may lack its
 * prediction's one channel, or have an axis of size 1 more. Its last axis is then no axis of
 * channels. Once the statistics exist, the shapes may be those of other data. */
static int64_t count_channels(const lk_call *c, lk_value x)
{
    const lk_forward *f = c->forward;
    const lk_layer *forward = c->layer - (c->layer->type == &lk_unstandardize_prediction);
    int64_t channels = lk_dim(x, -1);
    if (forward->type != &lk_standardize_target)
        return channels;
    if (forward->parameter_count)
        return f->model->parameters[*forward->parameters].shape.dims[0];
    lk_value prediction = f->outputs[*forward[1].inputs];
    return prediction->shape.rank > 1 && lk_dim(prediction, -1) == channels ? channels : 1;
}

static lk_value standardize(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    lk_forward *f = c->forward;
    lk_value mean, std;
    lk_layer_dataset_stats(c, count_channels(c, x), &mean, &std);
    lk_value y = x->dtype != f->model->dtype && lk_get_flag(c->options, "exact")
                     ? lk_real(f, lk_div(g, lk_centered(g, x, mean), std))
                     : lk_div(g, lk_sub(g, lk_real(f, x), lk_real(f, mean)), lk_real(f, std));
    if (!lk_tree_get(c->options, "fill"))
        return y;
    return lk_fill(g, y, lk_equal(g, y, y), lk_get_real(c->options, "fill"));
}

static lk_value unstandardize(lk_call *c, lk_value x)
{
    lk_value mean, std;
    lk_layer_dataset_stats(c, count_channels(c, x), &mean, &std);
    x = lk_mul(c->g, x, lk_real(c->forward, std));
    return lk_add(c->g, x, lk_real(c->forward, mean));
}

#define EPS(value) \
    "eps", LK_REAL, .fallback = (value), .above_min = true, .help = "keeps the divisor above 0"

static const lk_option batch_norm_options[] = {
    {"momentum", LK_REAL, .fallback = "0.1", .max = 1,
     .help = "how far the running statistics move in a step"},
    {"statistics_weight", LK_REAL, .fallback = "1",
     .help = "of each value, in the mean over the layers that share the running statistics"},
    {"affine", LK_FLAG, .fallback = "true", .help = "whether it has `weight` and `bias`"},
    {EPS("1e-5")},
    {0},
};
static const lk_option layer_norm_options[] = {{EPS("1e-5")}, {LK_BIAS_OPTION}, {0}};
static const lk_option rms_norm_options[] = {{EPS("1e-6")}, {0}};
static const lk_option group_norm_options[] = {
    {"groups", LK_INTEGER, .required = true, .min = 1,
     .help = "of channels that are normalised apart"},
    {EPS("1e-5")},
    {LK_BIAS_OPTION},
    {0},
};
static const lk_option standardize_options[] = {
    {"exact", LK_FLAG, .fallback = "true",
     .help = "subtract the mean before f64 and integers are rounded to the job's type"},
    {"ignore_nan", LK_FLAG, .help = "leave NaN out of the statistics; by default it is an error"},
    {"fill", LK_REAL, .min = -INFINITY, .help = "replaces NaN in its output"},
    {0},
};
static const lk_option unstandardize_options[] = {
    {"of", LK_TEXT, .required = true, .help = "the earlier standardize that it undoes"},
    {0},
};
static const lk_option l2_normalize_options[] = {
    {"axes", LK_INTEGERS, .min = -INFINITY, .help = "over which the norm is taken; by default all"},
    {EPS("1e-8")},
    {0},
};

static const char normalization[] = "y = (x - mean(x)) / sqrt(var(x) + eps) * weight + bias";

const lk_layer_type lk_standardize_target = {{"standardize", standardize_options},
                                             LK_BY_ELEMENT(standardize, NULL),
                                             .axes = 1,
                                             .exact = true,
                                             .changes_units = true};
const lk_layer_type lk_unstandardize_prediction = {{"unstandardize", unstandardize_options},
                                                   LK_BY_ELEMENT(unstandardize, NULL),
                                                   .axes = 1,
                                                   .changes_units = true,
                                                   .inverse_of = "standardize"};

const lk_layer_type lk_norm_layers[] = {
    {{"batch_norm", batch_norm_options},
     LK_BY_ELEMENT(batch_norm, normalization),
     .axes = 1,
     .help = "over the batch and all positions, for each channel: `weight` and `bias`. "
             "Evaluation uses `running_mean` and `running_var`"},
    {{"layer_norm", layer_norm_options},
     LK_BY_ELEMENT(layer_norm, normalization),
     .axes = 1,
     .help = "over the last axis; `weight` and `bias`"},
    {{"rms_norm", rms_norm_options},
     LK_BY_ELEMENT(rms_norm, "y = x / sqrt(mean(x^2) + eps) * weight"),
     .axes = 1,
     .help = "over the last axis; `weight`"},
    {{"group_norm", group_norm_options},
     .build = group_norm,
     .axes = 1,
     .help = "over all positions and a group of channels; `weight` and `bias`",
     .math = normalization},
    {{"standardize", standardize_options},
     LK_BY_ELEMENT(standardize, "y = (x - mean) / std"),
     .axes = 1,
     .exact = true,
     .changes_units = true,
     .help = "by each channel's `mean` and `std` in the training set"},
    {{"unstandardize", unstandardize_options},
     LK_BY_ELEMENT(unstandardize, "y = x * std + mean"),
     .axes = 1,
     .changes_units = true,
     .inverse_of = "standardize",
     .help = "back to the units of the data"},
    {{"l2_normalize", l2_normalize_options},
     LK_BY_ELEMENT(l2_normalize, "y = x / max(sqrt(sum(x^2)), eps)"),
     .axes = 1},
    {.kind = {0}},
};
