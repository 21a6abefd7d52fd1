/* Convolutions and pools. An example is [places..., channels]. */
#include "nn/layer.h"

#include <inttypes.h>

static void read_each(lk_call *c, const char *key, int rank, int64_t *values)
{
    const lk_tree *option = lk_tree_get(c->options, key);
    if (option && option->kind == LK_TREE_LIST && option->count != rank)
        lk_graph_fail(c->g, "'%s' has %d values, but must have 1 or %d", key, option->count, rank);
    for (int i = 0; option && i < rank; i++)
        values[i] = lk_as_integer(lk_tree_at(option, i));
}

static lk_window read_window(lk_call *c, lk_value x, const char *default_stride)
{
    lk_window w = {.rank = c->layer->type->axes - 1, .dilation = {1, 1, 1}};
    if (x->shape.rank != w.rank + 2)
        lk_graph_fail(c->g, "%s needs an input of %d axes, channels last, not %s",
                      c->layer->type->kind.name, w.rank + 1, lk_example_text(x).text);
    read_each(c, "kernel", w.rank, w.kernel);
    read_each(c, lk_tree_get(c->options, "stride") ? "stride" : default_stride, w.rank, w.stride);
    read_each(c, "dilation", w.rank, w.dilation);
    read_each(c, "padding", w.rank, w.before);
    for (int i = 0; i < w.rank; i++) {
        int64_t reach = w.dilation[i] * (w.kernel[i] - 1);
        w.after[i] = w.before[i];
        if (lk_get_is(c->options, "padding", "same")) {
            w.before[i] = reach / 2;
            w.after[i] = reach - reach / 2;
        } else if (lk_get_is(c->options, "padding", "causal")) {
            w.before[i] = reach;
        }
    }
    return w;
}

static lk_value conv(lk_call *c, lk_value x)
{
    lk_window w = read_window(c, x, "stride");
    int64_t channels = lk_get_integer(c->options, "channels");
    w.groups = lk_get_integer(c->options, "groups");
    if (lk_dim(x, -1) % w.groups != 0 || channels % w.groups != 0)
        return lk_graph_fail(c->g,
                             "%" PRId64 " groups must divide both its %" PRId64
                             " channels and those of its input %s",
                             w.groups, channels, lk_example_text(x).text);
    lk_shape shape = {2 + w.rank, {channels, lk_dim(x, -1) / w.groups}};
    for (int i = 0; i < w.rank; i++)
        shape.dims[2 + i] = w.kernel[i];
    int64_t size = lk_shape_size(&shape), fan_in = size / channels;
    lk_value weight = lk_layer_weight(c, shape, fan_in, size / shape.dims[1]);
    return lk_conv(c->g, x, weight, lk_layer_bias(c, channels, fan_in), &w);
}

static lk_value pool(lk_call *c, lk_value x, bool average)
{
    lk_window w = read_window(c, x, "kernel");
    w.average = average;
    for (int i = 0; i < w.rank; i++)
        if (w.before[i] >= w.kernel[i])
            return lk_graph_fail(c->g, "'padding' must be smaller than 'kernel'");
    return lk_pool(c->g, x, &w);
}

static lk_value max_pool(lk_call *c, lk_value x)
{
    return pool(c, x, false);
}

static lk_value avg_pool(lk_call *c, lk_value x)
{
    return pool(c, x, true);
}

static lk_value global_pool(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    if (x->shape.rank < 3)
        return lk_graph_fail(g, "its input %s has no axis to pool over", lk_example_text(x).text);
    lk_axes places = lk_all_axes(x) & ~LK_AXIS(0) & ~lk_last_axis(x);
    lk_value mask = c->mask, y = NULL;
    lk_value steps = lk_sum(g, lk_spread(g, lk_mask_or_ones(c, mask, x), x), LK_AXIS(1));
    if (lk_get_is(c->options, "mode", "sum")) {
        y = lk_sum(g, x, places);
    } else if (lk_get_is(c->options, "mode", "pnorm")) {
        y = lk_norm(g, x, places, lk_get_real(c->options, "p"));
    } else if (lk_get_is(c->options, "mode", "max")) {
        y = lk_fill(g, lk_largest(g, lk_fill(g, x, mask, -INFINITY), places), mask ? steps : NULL,
                    0);
    } else {
        y = lk_mean(g, x, places);
        if (mask)
            y = lk_div(g, lk_scale(g, y, (double)lk_dim(x, 1)), lk_max(g, steps, lk_like(g, x, 1)));
    }
    c->mask = NULL;
    return lk_reshape(g, y, LK_SHAPE(lk_dim(x, 0), lk_dim(x, -1)));
}

#define KERNEL                                                                     \
    {                                                                              \
        "kernel", LK_INTEGERS, .required = true, .min = 1,                         \
                               .help = "the window's size, along all axes or each" \
    }
#define PADDING                                                       \
    {                                                                 \
        "padding", LK_INTEGERS, .fallback = "0", .choices = paddings, \
                                .help = "on both sides of an axis"    \
    }

static const char *const paddings[] = {"valid", "same", "causal", NULL};

static const lk_option conv_options[] = {
    {"channels", LK_INTEGER, .required = true, .min = 1, .help = "of its output"},
    KERNEL,
    {"stride", LK_INTEGERS, .fallback = "1", .min = 1, .help = "between windows"},
    PADDING,
    {"dilation", LK_INTEGERS, .fallback = "1", .min = 1, .help = "between a window's taps"},
    {"groups", LK_INTEGER, .fallback = "1", .min = 1,
     .help = "of channels that are convolved apart"},
    LK_BIAS_OPTION,
    {0},
};

static const lk_option pool_options[] = {
    KERNEL,
    {"stride", LK_INTEGERS, .min = 1, .help = "between windows; by default the kernel"},
    PADDING,
    {0},
};

static const lk_option global_pool_options[] = {
    {"mode", LK_WORD, .fallback = "avg", .choices = LK_CHOICES("avg", "max", "sum", "pnorm"),
     .help = "how places are combined"},
    {"p", LK_REAL, .fallback = "2", .above_min = true, .help = "of the p-norm"},
    {0},
};

const lk_layer_type lk_window_layers[] = {
    {{"conv1d", conv_options}, .build = conv, .axes = 2},
    {{"conv2d", conv_options}, .build = conv, .axes = 3},
    {{"conv3d", conv_options}, .build = conv, .axes = 4},
    {{"max_pool1d", pool_options}, .build = max_pool, .axes = 2},
    {{"max_pool2d", pool_options}, .build = max_pool, .axes = 3},
    {{"max_pool3d", pool_options}, .build = max_pool, .axes = 4},
    {{"avg_pool1d", pool_options}, .build = avg_pool, .axes = 2},
    {{"avg_pool2d", pool_options}, .build = avg_pool, .axes = 3},
    {{"avg_pool3d", pool_options}, .build = avg_pool, .axes = 4},
    {{"global_pool", global_pool_options}, .build = global_pool},
    {.kind = {0}},
};
