/* Layers that normalise. */
#include "nn/layer.h"

static lk_value gain(lk_call *c, lk_value x)
{
    return lk_layer_parameter(c, "weight", LK_SHAPE(lk_dim(x, -1)), (lk_start){.constant = 1});
}

static lk_value batch_norm(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    int64_t width = lk_dim(x, -1), rows = lk_size(x) / width;
    lk_normalization how = {.axes = lk_all_axes(x) & ~lk_last_axis(x),
                            .across_ranks = !c->trace->model->micro_batches,
                            .eps = lk_get_real(c->options, "eps"),
                            .weight = gain(c, x)};
    how.bias = lk_layer_parameter(c, "bias", LK_SHAPE(width), (lk_start){0});
    lk_value mean = lk_layer_statistic(c, "running_mean", width, 0);
    lk_value variance = lk_layer_statistic(c, "running_var", width, 1);
    if (!c->training) {
        lk_value factor = lk_div(g, how.weight, lk_sqrt(g, lk_shift(g, variance, how.eps)));
        return lk_add(g, lk_mul(g, lk_sub(g, x, mean), factor), how.bias);
    }

    how.count = lk_like(g, x, (double)lk_most(rows, 1));
    if (how.across_ranks) {
        lk_value examples = LK_REGISTER(g, c->trace->memory, clock.examples, LK_F64);
        how.count =
            lk_real(c->trace, lk_scale(g, examples, (double)lk_example_size(x) / (double)width));
    }
    lk_value y = lk_normalize(g, x, &how);
    lk_value freedom = lk_max(g, lk_shift(g, how.count, -1), lk_like(g, x, 1));
    lk_layer_observe(c, "running_mean", how.mean, lk_like(g, x, (double)rows));
    lk_layer_observe(c, "running_var", lk_mul(g, how.variance, lk_div(g, how.count, freedom)),
                     lk_like(g, x, (double)rows));
    return y;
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
    lk_value root = lk_sqrt(g, lk_shift(g, power, lk_get_real(c->options, "eps")));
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

#define EPS(value)                                              \
    {                                                           \
        "eps", LK_REAL, .fallback = (value), .above_min = true, \
                        .help = "keeps the divisor above 0"     \
    }

static const lk_option batch_norm_options[] = {
    {"momentum", LK_REAL, .fallback = "0.1", .max = 1,
     .help = "how far the running statistics move in a step"},
    EPS("1e-5"),
    {0},
};
static const lk_option layer_norm_options[] = {EPS("1e-5"), LK_BIAS_OPTION, {0}};
static const lk_option rms_norm_options[] = {EPS("1e-6"), {0}};
static const lk_option l2_normalize_options[] = {
    {"axes", LK_INTEGERS, .min = -INFINITY, .help = "over which the norm is taken; by default all"},
    EPS("1e-8"),
    {0},
};

const lk_layer_type lk_norm_layers[] = {
    {{"batch_norm", batch_norm_options}, .build = batch_norm, .axes = 1},
    {{"layer_norm", layer_norm_options}, .build = layer_norm, .axes = 1},
    {{"rms_norm", rms_norm_options}, .build = rms_norm, .axes = 1},
    {{"l2_normalize", l2_normalize_options}, .build = l2_normalize, .axes = 1},
    {.kind = {0}},
};
