/* Convolutions and pools. An example is [positions..., channels]. */
#include "nn/layers/window.h"

#include "nn/layers/families.h"

#include <inttypes.h>
#include <string.h>

static const lk_tree *per_axis_option(lk_call *c, const char *key, int rank)
{
    const lk_tree *option = lk_tree_get(c->options, key);
    if (option && option->kind == LK_TREE_LIST && option->count != rank)
        lk_graph_fail(c->g, "'%s' has %d values, but must have 1 or %d", key, option->count, rank);
    return option;
}

void lk_read_each(lk_call *c, const char *key, int rank, int64_t *values)
{
    const lk_tree *option = per_axis_option(c, key, rank);
    for (int i = 0; option && i < rank; i++)
        values[i] = lk_as_integer(lk_tree_at(option, i));
}

int lk_spatial_rank(lk_call *c, lk_value x)
{
    int rank = (int)lk_imin(c->layer->type->axes - 1, LK_WINDOW_RANK);
    if (x->shape.rank != rank + 2)
        lk_graph_fail(c->g, "%s needs an input of %d axes, channels last, not %s",
                      c->layer->type->kind.name, rank + 1, lk_example_text(x).text);
    return rank;
}

static lk_window read_window(lk_call *c, lk_value x, const char *default_stride)
{
    lk_window w = {.rank = lk_spatial_rank(c, x), .dilation = {1, 1, 1}, .groups = 1};
    lk_read_each(c, "kernel", w.rank, w.kernel);
    lk_read_each(c, lk_tree_get(c->options, "stride") ? "stride" : default_stride, w.rank,
                 w.stride);
    lk_read_each(c, "dilation", w.rank, w.dilation);
    lk_read_each(c, "padding", w.rank, w.before);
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

/* The position that stands for each of `at`, which lie at most one length outside the axis. */
static lk_value fold_back(lk_graph *g, lk_value at, int64_t length, const char *mode)
{
    lk_value zero = lk_integer(g, 0), last = lk_integer(g, length - 1);
    if (strcmp(mode, "replicate") == 0)
        return lk_min(g, lk_max(g, at, zero), last);
    if (strcmp(mode, "reflect") == 0)
        return lk_sub(g, last, lk_abs(g, lk_sub(g, last, lk_abs(g, at))));
    lk_value turns = lk_sub(g, lk_less(g, at, zero), lk_less(g, last, at));
    return lk_add(g, at, lk_mul(g, turns, lk_integer(g, length)));
}

static lk_value pad(lk_graph *g, lk_value x, int axis, int64_t before, int64_t after,
                    const char *mode)
{
    int64_t length = lk_dim(x, axis), most = length - (strcmp(mode, "reflect") == 0);
    if (lk_imax(before, after) > most && strcmp(mode, "replicate") != 0)
        return lk_graph_fail(g,
                             "'%s' can pad axis %d of its input by at most %" PRId64
                             ", since its size is %" PRId64 ", but the padding is %" PRId64,
                             mode, axis - 1, most, length, lk_imax(before, after));
    lk_value at =
        lk_add_scalar(g, lk_index(g, LK_SHAPE(1, before + length + after)), (double)-before);
    return lk_take_along(g, x, axis, fold_back(g, at, length, mode), NULL);
}

/* Kernels pad only with zeros, so any other padding moves from the window into its input. */
static lk_value pad_by_mode(lk_call *c, lk_value x, lk_window *w)
{
    const lk_tree *modes = per_axis_option(c, "padding_mode", w->rank);
    const char *padding = lk_get_string(c->options, "padding");
    for (int i = 0; modes && i < w->rank; i++) {
        const char *mode = lk_tree_at(modes, i)->text;
        if (strcmp(mode, "zeros") == 0)
            continue;
        if (lk_forward_lints(c->forward) && (!strcmp(padding, "0") || !strcmp(padding, "valid")))
            return lk_graph_fail(c->g, "'padding_mode' has no effect without 'padding'");
        if (w->before[i] + w->after[i] > 0)
            x = pad(c->g, x, 1 + i, w->before[i], w->after[i], mode);
        w->before[i] = w->after[i] = 0;
    }
    return x;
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
    lk_value bias = lk_layer_bias(c, channels, fan_in);
    lk_window rest = w;
    x = pad_by_mode(c, x, &rest);
    return with_mask(c, &w, lk_conv(c->g, x, weight, bias, &rest));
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
    lk_read_each(c, "output_padding", w.rank, extra);
    bool causal = lk_get_is(c->options, "padding", "causal");
    if (!lk_tree_get(c->options, "output_padding") &&
        (causal || lk_get_is(c->options, "padding", "same")))
        multiply_by_stride(&w, causal, extra);
    lk_shape shape = LK_SHAPE(lk_dim(x, -1), channels);
    for (int i = 0; i < w.rank; i++) {
        if (extra[i] >= w.stride[i])
            return lk_graph_fail(c->g, "'output_padding' must be smaller than 'stride'");
        shape.dims[shape.rank++] = w.kernel[i];
    }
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

/* Each position becomes `factor`, which lie between it and one of its neighbors. */
static lk_value interpolate(lk_graph *g, lk_value x, int axis, int64_t factor)
{
    lk_shape shape = x->shape;
    int64_t length = shape.dims[axis];
    shape.dims[axis] *= factor;
    x = lk_reshape(g, x,
                   LK_SHAPE(lk_size_of_axes(x, 0, axis), length, 1,
                            lk_size_of_axes(x, axis + 1, LK_MAX_RANK)));
    lk_value padded = pad(g, x, 1, 1, 1, "replicate");
    lk_value part = lk_cast(g, lk_index(g, LK_SHAPE(factor, 1)), x->dtype);
    lk_value offset = lk_div(g, lk_add_scalar(g, part, 0.5 - 0.5 * (double)factor),
                             lk_like(g, x, (double)factor));
    lk_value neighbor =
        lk_select(g, lk_less(g, offset, lk_like(g, x, 0)), lk_slice(g, padded, 1, 0, length),
                  lk_slice(g, padded, 1, 2, length));
    lk_value y = lk_add(g, x, lk_mul(g, lk_abs(g, offset), lk_sub(g, neighbor, x)));
    return lk_reshape(g, y, shape);
}

static lk_value upsample(lk_call *c, lk_value x)
{
    int rank = x->shape.rank - 2;
    int64_t factors[LK_WINDOW_RANK] = {0};
    if (rank > LK_WINDOW_RANK)
        return lk_graph_fail(c->g, "its input %s has more than %d spatial axes",
                             lk_example_text(x).text, LK_WINDOW_RANK);
    lk_read_each(c, "factor", rank, factors);
    c->mask = NULL;
    if (lk_get_is(c->options, "mode", "linear")) {
        x = lk_real(c->forward, x);
        for (int i = rank - 1; i >= 0; i--)
            x = factors[i] > 1 ? interpolate(c->g, x, 1 + i, factors[i]) : x;
        return x;
    }
    lk_shape once = {2 * rank + 2, {lk_dim(x, 0)}}, shape = x->shape;
    once.dims[once.rank - 1] = lk_dim(x, -1);
    lk_shape repeated = once;
    for (int i = 0; i < rank; i++) {
        once.dims[1 + 2 * i] = repeated.dims[1 + 2 * i] = shape.dims[1 + i];
        once.dims[2 + 2 * i] = 1;
        repeated.dims[2 + 2 * i] = factors[i];
        shape.dims[1 + i] *= factors[i];
    }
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
    {"padding_mode", LK_TEXTS, .choices = LK_CHOICES("zeros", "circular", "reflect", "replicate"),
     .help = "what the padding holds, along all axes or each; by default zeros"},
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
     .help = "multiplies the size, along all axes or each"},
    {"mode", LK_TEXT, .choices = LK_CHOICES("nearest", "linear"),
     .help = "`nearest` by default; `linear` is PyTorch's without `align_corners`"},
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
#define CONV_TRANSPOSE                                                                             \
    .build = conv_transpose, .features = LK_SLIDING_WINDOW,                                        \
    .help = "`weight [in, out, kernel...]` and `bias`",                                            \
    .math = "y = bias, then y[p * stride + k - padding, o] += weight[i, o, k] * x[p, i]",          \
    .shapes = "[n..., in] -> [m..., channels], "                                                   \
              "m = (n - 1) * stride + kernel - 2 * padding + output_padding"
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
    {{"conv_transpose1d", transpose_options}, CONV_TRANSPOSE, .axes = 2},
    {{"conv_transpose2d", transpose_options}, CONV_TRANSPOSE, .axes = 3},
    {{"conv_transpose3d", transpose_options}, CONV_TRANSPOSE, .axes = 4},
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
     .math = "y[p] = x[floor(p / factor)], or x interpolated at (p + 0.5) / factor - 0.5",
     .shapes = "[n..., channels] -> [n * factor..., channels]"},
    {.kind = {0}},
};
