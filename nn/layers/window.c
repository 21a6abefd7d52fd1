/* Convolutions and pools. An example is [positions..., channels]. */
#include "nn/layers/families.h"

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
    int axes = c->layer->type->axes;
    lk_window w = {.rank = axes <= LK_WINDOW_RANK ? axes - 1 : LK_WINDOW_RANK,
                   .dilation = {1, 1, 1},
                   .groups = 1};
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

/* An output step is real if the last input step that it would see without padding is. */
static lk_value with_mask(lk_call *c, const lk_window *w, lk_value y)
{
    lk_graph *g = c->g;
    if (!c->mask)
        return y;
    int64_t last = w->dilation[0] * (w->kernel[0] - 1) - w->before[0] - w->after[0];
    lk_value steps = lk_scale(g, lk_index(g, LK_SHAPE(lk_dim(y, 1))), (double)w->stride[0]);
    steps = lk_max(g, lk_add_scalar(g, steps, (double)last), lk_integer(g, 0));
    c->mask = lk_transpose(g, lk_gather(g, lk_transpose(g, c->mask), steps));
    return y;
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
    return with_mask(c, &w, lk_conv(c->g, x, weight, lk_layer_bias(c, channels, fan_in), &w));
}

/* Makes the output `stride` times as long. Where the windows overlap, `same` crops both ends, as
 * Keras and ONNX do, and `causal` only the last. */
static void multiply_by_stride(lk_window *w, bool causal, int64_t *extra)
{
    for (int i = 0; i < w->rank; i++) {
        int64_t overlap = lk_imax(w->kernel[i] - w->stride[i], 0);
        w->before[i] = causal ? 0 : overlap / 2;
        w->after[i] = overlap - w->before[i];
        extra[i] = lk_imax(w->stride[i] - w->kernel[i], 0);
    }
}

static lk_value conv_transpose(lk_call *c, lk_value x)
{
    lk_window w = read_window(c, x, "stride");
    int64_t channels = lk_get_integer(c->options, "channels"), extra[LK_WINDOW_RANK] = {0};
    read_each(c, "output_padding", w.rank, extra);
    bool causal = lk_get_is(c->options, "padding", "causal");
    if (!lk_tree_get(c->options, "output_padding") &&
        (causal || lk_get_is(c->options, "padding", "same")))
        multiply_by_stride(&w, causal, extra);
    if (extra[0] >= w.stride[0] || extra[1] >= w.stride[1])
        return lk_graph_fail(c->g, "'output_padding' must be smaller than 'stride'");
    lk_shape shape = LK_SHAPE(lk_dim(x, -1), channels, w.kernel[0], w.kernel[1]);
    int64_t size = lk_shape_size(&shape), fan_in = size / lk_dim(x, -1); /* as PyTorch counts */
    lk_value weight = lk_layer_weight(c, shape, fan_in, size / channels);
    lk_value bias = lk_layer_bias(c, channels, fan_in);
    lk_value y = lk_conv_transpose(c->g, x, weight, &w, extra);
    c->mask = NULL;
    return bias ? lk_add(c->g, y, bias) : y;
}

/* [positions, batch, channels * taps] */
static lk_value patches(lk_graph *g, lk_value x, lk_value taps, int64_t positions)
{
    int64_t rows = lk_dim(x, 0), width = lk_dim(x, -1), given = lk_example_size(x) / width;
    int64_t count = lk_size(taps) / positions;
    x = lk_permute(g, lk_reshape(g, x, LK_SHAPE(rows, given, width)), (int[]){1, 0, 2});
    x = lk_gather(g, lk_reshape(g, x, LK_SHAPE(given, rows * width)), taps);
    x = lk_permute(g, lk_reshape(g, x, LK_SHAPE(positions, count, rows, width)),
                   (int[]){0, 2, 3, 1});
    return lk_reshape(g, x, LK_SHAPE(positions, rows, width * count));
}

static lk_value locally_connected(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    lk_window w = read_window(c, x, "stride");
    int64_t channels = lk_get_integer(c->options, "channels");
    lk_shape output = lk_window_shape(g, x, &w, channels);
    lk_shape example = lk_shape_example(&output), shape = example;
    if (g->status != LK_OK)
        return LK_NONE;
    shape.dims[shape.rank++] = lk_dim(x, -1);
    for (int i = 0; i < w.rank; i++)
        shape.dims[shape.rank++] = w.kernel[i];
    int64_t positions = lk_shape_size(&example) / channels;
    int64_t fan_in = lk_shape_size(&shape) / lk_shape_size(&example);
    lk_value weight = lk_layer_weight(c, shape, fan_in, fan_in / lk_dim(x, -1) * channels);
    weight = lk_transpose(g, lk_reshape(g, weight, LK_SHAPE(positions, channels, fan_in)));
    lk_value y =
        lk_matmul(g, patches(g, x, lk_window_taps(g, x, &w, output), positions), weight, NULL);
    y = lk_reshape(g, lk_permute(g, y, (int[]){1, 0, 2}), output);
    if (lk_get_flag(c->options, "bias"))
        y = lk_add(g, y,
                   lk_layer_parameter(c, "bias", LK_BIAS, example,
                                      (lk_init){.bound = 1 / sqrt((double)fan_in)}));
    return with_mask(c, &w, y);
}

static lk_value pool(lk_call *c, lk_value x, bool average)
{
    lk_window w = read_window(c, x, "kernel");
    w.average = average;
    for (int i = 0; i < w.rank; i++)
        if (w.before[i] >= w.kernel[i])
            return lk_graph_fail(c->g, "'padding' must be smaller than 'kernel'");
    return with_mask(c, &w, lk_pool(c->g, average ? x : lk_fill(c->g, x, c->mask, -INFINITY), &w));
}

static lk_value max_pool(lk_call *c, lk_value x)
{
    return pool(c, lk_exact_real(c->g, x), false);
}

static lk_value avg_pool(lk_call *c, lk_value x)
{
    return pool(c, x, true);
}

static lk_value upsample(lk_call *c, lk_value x)
{
    int rank = x->shape.rank - 2;
    int64_t factors[LK_WINDOW_RANK] = {0};
    if (rank > LK_WINDOW_RANK)
        return lk_graph_fail(c->g, "its input %s has more than %d spatial axes",
                             lk_example_text(x).text, LK_WINDOW_RANK);
    read_each(c, "factor", rank, factors);
    lk_shape once = {2 * rank + 2, {lk_dim(x, 0)}}, shape = x->shape;
    once.dims[once.rank - 1] = lk_dim(x, -1);
    lk_shape repeated = once;
    for (int i = 0; i < rank; i++) {
        once.dims[1 + 2 * i] = repeated.dims[1 + 2 * i] = shape.dims[1 + i];
        once.dims[2 + 2 * i] = 1;
        repeated.dims[2 + 2 * i] = factors[i];
        shape.dims[1 + i] *= factors[i];
    }
    c->mask = NULL;
    return lk_reshape(c->g, lk_expand(c->g, lk_reshape(c->g, x, once), repeated), shape);
}

static lk_value global_pool(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    if (x->shape.rank < 3)
        return lk_graph_fail(g, "its input %s has no axis to pool over", lk_example_text(x).text);
    lk_axes positions = lk_all_axes(x) & ~LK_AXIS(0) & ~lk_last_axis(x);
    lk_value mask = c->mask, y = NULL;
    x = lk_get_is(c->options, "mode", "max") ? lk_exact_real(g, x) : lk_real(c->forward, x);
    if (lk_forward_lints(c->forward) && lk_get_real(c->options, "p") != 2 &&
        !lk_get_is(c->options, "mode", "pnorm"))
        return lk_graph_fail(g, "'p' has no effect without 'mode: pnorm'");
    lk_value steps = lk_sum(g, lk_spread(g, lk_mask_or_ones(c, mask, x), x), LK_AXIS(1));
    if (lk_get_is(c->options, "mode", "sum")) {
        y = lk_sum(g, x, positions);
    } else if (lk_get_is(c->options, "mode", "pnorm")) {
        y = lk_norm(g, x, positions, lk_get_real(c->options, "p"));
    } else if (lk_get_is(c->options, "mode", "max")) {
        y = lk_fill(g, lk_reduce_max(g, lk_fill(g, x, mask, -INFINITY), positions),
                    mask ? steps : NULL, 0);
    } else {
        y = lk_mean(g, x, positions);
        if (mask)
            y = lk_div(g, lk_scale(g, y, (double)lk_dim(x, 1)), lk_max(g, steps, lk_like(g, x, 1)));
    }
    c->mask = NULL;
    return lk_reshape(g, y, LK_SHAPE(lk_dim(x, 0), lk_dim(x, -1)));
}

#define KERNEL                                         \
    "kernel", LK_INTEGERS, .required = true, .min = 1, \
                           .help = "the window's size, along all axes or each"
#define CHANNELS "channels", LK_INTEGER, .required = true, .min = 1, .help = "of its output"
#define STRIDE "stride", LK_INTEGERS, .fallback = "1", .min = 1, .help = "between windows"
#define PADDING \
    "padding", LK_INTEGERS, .fallback = "0", .choices = paddings, .help = "on both sides of an axis"

static const char *const paddings[] = {"valid", "same", "causal", NULL};

static const lk_option conv_options[] = {
    {CHANNELS},
    {KERNEL},
    {STRIDE},
    {PADDING},
    {"dilation", LK_INTEGERS, .fallback = "1", .min = 1, .help = "between a window's taps"},
    {"groups", LK_INTEGER, .fallback = "1", .min = 1,
     .help = "of channels that are convolved apart"},
    {LK_BIAS_OPTION},
    {0},
};

static const lk_option transpose_options[] = {
    {CHANNELS},
    {KERNEL},
    {STRIDE},
    {PADDING},
    {"output_padding", LK_INTEGERS,
     .help = "added to the end of each axis; without it, `same` and `causal` multiply the size by "
             "the stride"},
    {LK_BIAS_OPTION},
    {0},
};

static const lk_option local_options[] = {{CHANNELS}, {KERNEL},         {STRIDE},
                                          {PADDING},  {LK_BIAS_OPTION}, {0}};

static const lk_option upsample_options[] = {
    {"factor", LK_INTEGERS, .fallback = "2", .min = 1,
     .help = "copies of a position, along all axes or each"},
    {0},
};

static const lk_option pool_options[] = {
    {KERNEL},
    {"stride", LK_INTEGERS, .min = 1, .help = "between windows; by default the kernel"},
    {PADDING},
    {0},
};

static const lk_option global_pool_options[] = {
    {"mode", LK_TEXT, .fallback = "avg", .choices = LK_CHOICES("avg", "max", "sum", "pnorm"),
     .help = "how positions are combined"},
    {"p", LK_REAL, .fallback = "2", .above_min = true, .help = "of the p-norm"},
    {0},
};

/* clang-format off */
#define CONV                                                                                       \
    .build = conv, .features = LK_SLIDING_WINDOW,                                                  \
    .help = "`weight [out, in / groups, kernel...]` and `bias`",                                   \
    .math = "y[p, o] = bias[o] + sum over k and the i of o's group of "                            \
            "weight[o, i, k] * x[p * stride + k * dilation - padding, i]",                         \
    .shapes = "[n..., in] -> [m..., channels], "                                                   \
              "m = floor((n + 2 * padding - dilation * (kernel - 1) - 1) / stride) + 1"
#define POSITIONS "m = floor((n + 2 * padding - kernel) / stride) + 1"
#define LOCALLY_CONNECTED                                                                          \
    .build = locally_connected, .features = LK_SLIDING_WINDOW,                                     \
    .help = "`weight [m..., out, in, kernel...]` and `bias [m..., out]`",                          \
    .math = "y[p, o] = bias[p, o] + sum over k and i of "                                          \
            "weight[p, o, i, k] * x[p * stride + k - padding, i]",                                 \
    .shapes = "[n..., in] -> [m..., channels], " POSITIONS
#define POOL(function, reduction)                                                                  \
    .build = (function), .features = LK_SLIDING_WINDOW, .keeps_units = true,                       \
    .math = "y[p] = " reduction " over k of x[p * stride + k - padding]",                          \
    .shapes = "[n..., channels] -> [m..., channels], " POSITIONS
#define MAX_POOL POOL(max_pool, "max"), .exact = true, .help = "padding is left out"
#define AVG_POOL POOL(avg_pool, "mean"), .help = "padding counts as zeros"
/* clang-format on */

const lk_layer_type lk_window_layers[] = {
    {{"conv1d", conv_options}, CONV, .axes = 2},
    {{"conv2d", conv_options}, CONV, .axes = 3},
    {{"conv3d", conv_options}, CONV, .axes = 4},
    {{"conv_transpose2d", transpose_options},
     .build = conv_transpose,
     .axes = 3,
     .features = LK_SLIDING_WINDOW,
     .help = "`weight [in, out, kernel...]` and `bias`",
     .math = "y = bias, then y[p * stride + k - padding, o] += weight[i, o, k] * x[p, i]",
     .shapes = "[n..., in] -> [m..., channels], "
               "m = (n - 1) * stride + kernel - 2 * padding + output_padding"},
    {{"locally_connected1d", local_options}, LOCALLY_CONNECTED, .axes = 2},
    {{"locally_connected2d", local_options}, LOCALLY_CONNECTED, .axes = 3},
    {{"max_pool1d", pool_options}, MAX_POOL, .axes = 2},
    {{"max_pool2d", pool_options}, MAX_POOL, .axes = 3},
    {{"max_pool3d", pool_options}, MAX_POOL, .axes = 4},
    {{"avg_pool1d", pool_options}, AVG_POOL, .axes = 2},
    {{"avg_pool2d", pool_options}, AVG_POOL, .axes = 3},
    {{"avg_pool3d", pool_options}, AVG_POOL, .axes = 4},
    {{"global_pool", global_pool_options},
     .build = global_pool,
     .exact = true,
     .rearranges = true,
     .keeps_units = true,
     .help = "over all axes but the last",
     .math = "y = mean(x), max(x), sum(x) or sum(abs(x)^p)^(1/p)",
     .shapes = "[n..., channels] -> [channels]"},
    {{"upsample", upsample_options},
     .build = upsample,
     .axes = 2,
     .exact = true,
     .features = LK_SLIDING_WINDOW,
     .keeps_units = true,
     .math = "y[p] = x[floor(p / factor)]",
     .shapes = "[n..., channels] -> [n * factor..., channels]"},
    {.kind = {0}},
};
