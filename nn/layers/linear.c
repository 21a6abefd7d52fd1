/* Layers that map the last axis linearly, or keep it within bounds. */
#include "nn/layers/families.h"

static lk_value dense(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    int64_t units = lk_get_integer(c->options, "units"), width = lk_dim(x, -1);
    lk_value weight =
        lk_get_flag(c->options, "transpose")
            ? lk_transpose(g, lk_layer_weight(c, LK_SHAPE(width, units), width, units))
            : lk_layer_weight(c, LK_SHAPE(units, width), width, units);
    return lk_linear(g, x, weight, lk_layer_bias(c, units, width));
}

static lk_value scale(lk_call *c, lk_value x)
{
    lk_value weight = lk_layer_parameter(c, "weight", LK_WEIGHT, LK_SHAPE(lk_dim(x, -1)),
                                         (lk_init){.constant = 1});
    lk_value bias = lk_layer_bias(c, lk_dim(x, -1), 0), y = lk_mul(c->g, x, weight);
    return bias ? lk_add(c->g, y, bias) : y;
}

static lk_value prelu(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    const lk_tree *listed = lk_tree_get(c->options, "shared_axes");
    lk_axes shared = listed ? lk_read_axes(g, listed, x, 1) : ~lk_last_axis(x);
    lk_shape stored = {0, {1}}, spread = lk_shape_example(&x->shape);
    for (int axis = 0; axis < spread.rank; axis++)
        if (shared & LK_AXIS(1 + axis))
            spread.dims[axis] = 1;
        else
            stored.dims[stored.rank++] = spread.dims[axis];
    stored.rank = (int)lk_imax(stored.rank, 1);
    lk_value slope =
        lk_layer_parameter(c, "weight", LK_WEIGHT, stored, (lk_init){.constant = 0.25});
    return lk_select(g, lk_positive(g, x), x, lk_mul(g, x, lk_reshape(g, slope, spread)));
}

static lk_value rescale(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    lk_value y = lk_mul(g, x, lk_per_channel(g, c->options, "scale", x));
    return lk_add(g, y, lk_per_channel(g, c->options, "offset", x));
}

static lk_value clamp(lk_call *c, lk_value x)
{
    double min = lk_get_real_or(c->options, "min", -INFINITY),
           max = lk_get_real_or(c->options, "max", INFINITY);
    if (min > max)
        return lk_graph_fail(c->g, "'min' is above 'max'");
    double largest = nextafter(0x1p63, 0);
    if (x->dtype == LK_I64 && min == floor(min) && max == floor(max) && min < largest &&
        max > -largest)
        return lk_clamp(c->g, x, fmax(min, -0x1p63), fmin(max, largest));
    return lk_clamp(c->g, lk_exact_real(c->g, x), min, max);
}

static const lk_option dense_options[] = {
    {"units", LK_INTEGER, .required = true, .min = 1, .help = "the width of its output"},
    {LK_BIAS_OPTION},
    {"transpose", LK_FLAG, .fallback = "false", .help = "store the weight as [in, units]"},
    {0},
};

static const lk_option scale_options[] = {{LK_BIAS_OPTION}, {0}};

static const lk_option prelu_options[] = {
    {"shared_axes", LK_LIST,
     .help = "along which the slope is the same; by default all but the last"},
    {0},
};

static const lk_option rescale_options[] = {
    {"scale", LK_REALS, .fallback = "1", .min = -INFINITY,
     .help = "a factor, for all channels or each"},
    {"offset", LK_REALS, .fallback = "0", .min = -INFINITY, .help = "added after it"},
    {0},
};

static const lk_option clamp_options[] = {
    {"min", LK_REAL, .min = -INFINITY, .help = "the smallest output"},
    {"max", LK_REAL, .min = -INFINITY, .help = "the largest output"},
    {0},
};

const lk_layer_type lk_linear_layers[] = {
    {{"dense", dense_options},
     .build = dense,
     .axes = 1,
     .features = LK_FULLY_CONNECTED,
     .help = "`weight [units, in]` and `bias`, over the last axis",
     .math = "y = x @ weight.T + bias",
     .shapes = "[..., in] -> [..., units]"},
    {{"scale", scale_options},
     LK_BY_ELEMENT(scale, "y = x * weight + bias"),
     .axes = 1,
     .help = "a `weight` and a `bias` for each channel"},
    {{"prelu", prelu_options},
     LK_BY_ELEMENT(prelu, "y = x if x > 0, else weight * x"),
     .axes = 1,
     .help = "a learned slope below zero, `weight`"},
    {{"rescale", rescale_options},
     LK_BY_ELEMENT(rescale, "y = x * scale + offset"),
     .changes_units = true,
     .help = "a fixed factor and offset"},
    {{"clamp", clamp_options},
     LK_BY_ELEMENT(clamp, "y = min if x < min, max if x > max, else x"),
     .exact = true,
     .keeps_units = true,
     .clips = true},
    {.kind = {0}},
};
