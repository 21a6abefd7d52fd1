/* Convolution and pooling. Kernels see contiguous operands and always three spatial axes:
 * x is [batch, depth, height, width, channels] and a weight is [out, depth, height, width, in]. */
#include "core/graph/ops.h"

#include <inttypes.h>
#include <math.h>

/* Puts axes of size 1 in front until there are three. */
static lk_window with_three_axes(const lk_window *given)
{
    lk_window window = {.rank = LK_WINDOW_RANK,
                        .kernel = {1, 1, 1},
                        .stride = {1, 1, 1},
                        .dilation = {1, 1, 1},
                        .groups = given->groups,
                        .average = given->average};
    for (int from = 0, to = LK_WINDOW_RANK - given->rank; from < given->rank; from++, to++) {
        window.kernel[to] = given->kernel[from];
        window.stride[to] = given->stride[from];
        window.dilation[to] = given->dilation[from];
        window.before[to] = given->before[from];
        window.after[to] = given->after[from];
    }
    return window;
}

static lk_shape three_spatial_axes(lk_shape given)
{
    lk_shape shape = LK_SHAPE(given.dims[0], 1, 1, 1, 1);
    for (int back = 1; back < given.rank; back++)
        shape.dims[shape.rank - back] = given.dims[given.rank - back];
    return shape;
}

static lk_value with_three_spatial_axes(lk_graph *g, lk_value x)
{
    return lk_reshape(g, lk_contiguous(g, x), three_spatial_axes(x->shape));
}

lk_shape lk_window_shape(lk_graph *g, lk_value x, const lk_window *window, int64_t channels)
{
    lk_shape shape = x->shape;
    for (int i = 0; i < window->rank; i++) {
        int64_t padded = lk_dim(x, 1 + i) + window->before[i] + window->after[i];
        int64_t reach = window->dilation[i] * (window->kernel[i] - 1) + 1;
        if (reach > padded)
            lk_graph_fail(g,
                          "its window spans %" PRId64 " along axis %d, but its input %s has "
                          "only %" PRId64 " there, padding included",
                          reach, i, lk_shape_text(lk_shape_example(&x->shape)).text, padded);
        else
            shape.dims[1 + i] = (padded - reach) / window->stride[i] + 1;
    }
    shape.dims[1 + window->rank] = channels;
    return shape;
}

/* Adds `node`, whose first input is slid over, and gives its result `shape` and x's type. */
static lk_value slide(lk_graph *g, lk_node node, lk_value x, const lk_window *window,
                      lk_shape shape)
{
    node.dtype = node.inputs[0]->dtype;
    node.shape = three_spatial_axes(shape);
    node.attributes = &(lk_op_attributes){.window = with_three_axes(window)};
    return lk_cast(g, lk_reshape(g, lk_graph_add(g, node), shape), x->dtype);
}

static bool can_slide(lk_graph *g, lk_value x, const lk_window *window)
{
    if (window->rank < 1 || window->rank > LK_WINDOW_RANK || x->shape.rank != window->rank + 2 ||
        !lk_is_real(x->dtype))
        lk_graph_fail(g, "a window of %d axes cannot slide over %s of %s", window->rank,
                      lk_shape_text(x->shape).text, lk_dtypes[x->dtype].name);
    return g->status == LK_OK;
}

/* A convolution and its two gradients are each other's gradients. */
static lk_value gradient_kernel(lk_graph *g, lk_op op, lk_value y, lk_value of, lk_value a,
                                lk_value b)
{
    return lk_graph_add(g, (lk_node){.op = op,
                                     .dtype = y->dtype,
                                     .shape = of->shape,
                                     LK_INPUTS(a, b),
                                     .attributes = y->attributes});
}

void lk_conv_dw_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    lk_value x = y->inputs[0], output = y->inputs[1], weight = lk_contiguous(g, dy);
    dx[0] = gradient_kernel(g, LK_OP_CONV_INPUT_GRADIENT, y, x, output, weight);
    dx[1] = gradient_kernel(g, LK_OP_CONV, y, output, x, weight);
}

void lk_conv_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    lk_value x = y->inputs[0], weight = y->inputs[1];
    dy = lk_contiguous(g, dy);
    dx[1] = gradient_kernel(g, LK_OP_CONV_WEIGHT_GRADIENT, y, weight, x, dy);
    dx[0] = gradient_kernel(g, LK_OP_CONV_INPUT_GRADIENT, y, x, dy, weight);
}

static lk_value kernel_weight(lk_graph *g, lk_value weight)
{
    int order[LK_MAX_RANK] = {0};
    for (int axis = 1; axis < weight->shape.rank; axis++)
        order[axis] = axis + 1 < weight->shape.rank ? axis + 1 : 1;
    weight = lk_permute(g, weight, order);
    if (!lk_is_contiguous(weight)) /* in the same program as the cast that follows */
        weight = lk_copy(g, weight);
    return with_three_spatial_axes(g, lk_autocast(g, weight));
}

lk_value lk_conv(lk_graph *g, lk_value x, lk_value weight, lk_value bias, const lk_window *window)
{
    if (!can_slide(g, x, window))
        return LK_NONE;
    int64_t channels = lk_dim(weight, 0);
    bool fits = weight->shape.rank == x->shape.rank && weight->dtype == x->dtype &&
                (!bias || bias->dtype == x->dtype) && window->groups > 0 &&
                channels % window->groups == 0 &&
                lk_dim(weight, 1) * window->groups == lk_dim(x, -1);
    for (int i = 0; i < window->rank; i++)
        fits &= lk_dim(weight, 2 + i) == window->kernel[i];
    if (!fits)
        return lk_graph_fail(g, "cannot convolve %s with a weight of %s",
                             lk_shape_text(x->shape).text, lk_shape_text(weight->shape).text);
    lk_node node = {
        .op = LK_OP_CONV,
        LK_INPUTS(with_three_spatial_axes(g, lk_autocast(g, x)), kernel_weight(g, weight))};
    lk_value y = slide(g, node, x, window, lk_window_shape(g, x, window, channels));
    return bias ? lk_add(g, y, bias) : y; /* where an activation follows, this costs nothing */
}

void lk_conv_dx_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    lk_value x = y->inputs[0], weight = y->inputs[1];
    dy = lk_contiguous(g, dy);
    dx[1] = gradient_kernel(g, LK_OP_CONV_WEIGHT_GRADIENT, y, weight, dy, x);
    dx[0] = gradient_kernel(g, LK_OP_CONV, y, x, dy, weight);
}

lk_value lk_conv_transpose(lk_graph *g, lk_value x, lk_value weight, const lk_window *window,
                           const int64_t *extra)
{
    if (!can_slide(g, x, window))
        return LK_NONE;
    lk_shape shape = x->shape;
    bool fits = weight->shape.rank == shape.rank && weight->dtype == x->dtype &&
                window->groups == 1 && lk_dim(weight, 0) == lk_dim(x, -1);
    for (int i = 0; i < window->rank; i++) {
        int64_t *dim = &shape.dims[1 + i];
        *dim = (*dim - 1) * window->stride[i] + window->dilation[i] * (window->kernel[i] - 1) + 1 +
               extra[i] - window->before[i] - window->after[i];
        fits &= lk_dim(weight, 2 + i) == window->kernel[i] && extra[i] < window->stride[i];
        if (*dim < 1)
            return lk_graph_fail(g, "its padding leaves nothing of its input %s along axis %d",
                                 lk_shape_text(lk_shape_example(&x->shape)).text, i);
    }
    if (!fits)
        return lk_graph_fail(g, "cannot spread %s by a weight of %s", lk_shape_text(x->shape).text,
                             lk_shape_text(weight->shape).text);
    shape.dims[shape.rank - 1] = lk_dim(weight, 1);
    lk_node node = {
        .op = LK_OP_CONV_INPUT_GRADIENT,
        LK_INPUTS(with_three_spatial_axes(g, lk_autocast(g, x)), kernel_weight(g, weight))};
    return slide(g, node, x, window, shape);
}

lk_value lk_window_taps(lk_graph *g, lk_value x, const lk_window *w, lk_shape output)
{
    lk_value none = lk_integer(g, -1), position = lk_integer(g, 0);
    for (int i = 0; i < w->rank; i++) {
        lk_shape starts = {2 * w->rank, {1, 1, 1, 1, 1, 1}}, offsets = starts;
        starts.dims[i] = output.dims[1 + i];
        offsets.dims[w->rank + i] = w->kernel[i];
        lk_value length = lk_integer(g, lk_dim(x, 1 + i));
        lk_value at = lk_add(g, lk_scale(g, lk_index(g, starts), (double)w->stride[i]),
                             lk_add_scalar(g, lk_index(g, offsets), (double)-w->before[i]));
        lk_value inside =
            lk_mul(g, lk_less(g, none, lk_min(g, at, position)), lk_less(g, at, length));
        position = lk_select(g, inside, lk_add(g, lk_mul(g, position, length), at), none);
    }
    return position;
}

/* [windows, taps, batch, channels] of `x`, given the taps as [windows, taps]. */
static lk_value unfolded(lk_graph *g, lk_value x, lk_value taps)
{
    int64_t rows = lk_dim(x, 0), width = lk_dim(x, -1);
    int64_t positions = lk_size_of_axes(x, 1, 1 + LK_WINDOW_RANK);
    x = lk_reshape(g, lk_widen(g, x), LK_SHAPE(rows, positions, width));
    x = lk_reshape(g, lk_permute(g, x, (int[]){1, 0, 2}), LK_SHAPE(positions, rows * width));
    return lk_reshape(g, lk_gather(g, x, taps),
                      LK_SHAPE(lk_dim(taps, 0), lk_dim(taps, 1), rows, width));
}

/* [windows, taps] */
static lk_value pool_taps(lk_graph *g, lk_value x, const lk_window *w, lk_value pooled)
{
    int64_t count = w->kernel[0] * w->kernel[1] * w->kernel[2];
    lk_value taps = lk_window_taps(g, x, w, pooled->shape);
    return lk_reshape(g, taps, LK_SHAPE(lk_size(taps) / count, count));
}

/* Unfolded: 1 at the tap where each window's maximum is. */
static lk_value winning_taps(lk_graph *g, lk_value x, lk_value taps)
{
    int64_t count = lk_dim(taps, 1);
    lk_value values = unfolded(g, x, taps), column = lk_index(g, LK_SHAPE(count, 1, 1));
    lk_value padding =
        lk_less(g, lk_reshape(g, taps, LK_SHAPE(lk_dim(taps, 0), count, 1, 1)), lk_integer(g, 0));
    values = lk_select(g, padding, lk_like(g, values, -INFINITY), values);
    return lk_equal(g, column, lk_argmax(g, values, LK_AXIS(1)));
}

static lk_value scattered_pool_gradient(lk_graph *g, lk_value x, const lk_window *w, lk_value dy)
{
    lk_value taps = pool_taps(g, x, w, dy);
    int64_t rows = lk_dim(x, 0), width = lk_dim(x, -1), windows = lk_dim(taps, 0),
            count = lk_dim(taps, 1);
    int64_t positions = lk_size_of_axes(x, 1, 1 + LK_WINDOW_RANK);
    dy = lk_permute(g, lk_reshape(g, dy, LK_SHAPE(rows, windows, 1, width)), (int[]){1, 2, 0, 3});
    dy = w->average ? lk_expand(g, lk_scale(g, dy, 1 / (double)count),
                                LK_SHAPE(windows, count, rows, width))
                    : lk_select(g, winning_taps(g, x, taps), dy, lk_like(g, dy, 0));
    lk_value sums = lk_scatter(g, lk_reshape(g, dy, LK_SHAPE(lk_size(taps), rows * width)),
                               lk_reshape(g, taps, LK_SHAPE(lk_size(taps))), positions);
    sums = lk_permute(g, lk_reshape(g, sums, LK_SHAPE(positions, rows, width)), (int[]){1, 0, 2});
    return lk_reshape(g, sums, x->shape);
}

void lk_pool_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    lk_value x = y->inputs[0];
    dx[0] = g->for_export ? scattered_pool_gradient(g, x, &y->attributes->window, dy)
                          : gradient_kernel(g, LK_OP_POOL_GRADIENT, y, x, x, lk_contiguous(g, dy));
}

/* The gradient of a pool is linear in the pool's dy, and piecewise constant in x. Its own gradient
 * takes from each window the mean, or the value where x is largest. */
void lk_pool_dx_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    const lk_window *w = &y->attributes->window;
    lk_value x = y->inputs[0], pooled = y->inputs[1];
    if (w->average) {
        dx[1] = lk_pool(g, dy, w);
        return;
    }
    lk_value taps = pool_taps(g, x, w, pooled), values = unfolded(g, dy, taps);
    lk_value picked = lk_select(g, winning_taps(g, x, taps), values, lk_like(g, values, 0));
    picked = lk_permute(g, lk_sum(g, picked, LK_AXIS(1)), (int[]){2, 0, 1, 3});
    dx[1] = lk_cast(g, lk_reshape(g, picked, pooled->shape), pooled->dtype);
}

/* NULL unless `x` is something plus one number for each channel. */
static lk_value bias_in(lk_value x)
{
    lk_value bias = x->op == LK_OP_MAP && x->scalar == LK_ADD ? lk_unexpanded(x->inputs[1]) : NULL;
    return bias && bias->shape.rank == 1 ? bias : NULL;
}

/* A bias and a ReLU change no order, so they can follow a maximum, where there is less to do. */
static lk_value pool_first(lk_graph *g, lk_value x, const lk_window *window)
{
    for (int i = 0; i < window->rank; i++)
        if (window->average || lk_imax(window->before[i], window->after[i]) >= window->kernel[i])
            return NULL;
    if (x->mark == LK_RELU)
        return lk_relu(g, lk_pool(g, x->inputs[1], window));
    return bias_in(x) ? lk_add(g, lk_pool(g, x->inputs[0], window), bias_in(x)) : NULL;
}

lk_value lk_pool(lk_graph *g, lk_value x, const lk_window *window)
{
    if (!can_slide(g, x, window))
        return LK_NONE;
    for (int i = 0; i < window->rank; i++)
        if (window->dilation[i] != 1)
            return lk_graph_fail(g, "a pool cannot be dilated");
    lk_value reordered = pool_first(g, x, window);
    if (reordered)
        return reordered;
    lk_value stored = lk_is_half(x->base->dtype) ? lk_cast(g, x, x->base->dtype) : x;
    lk_node node = {.op = LK_OP_POOL, LK_INPUTS(with_three_spatial_axes(g, stored))};
    return slide(g, node, x, window, lk_window_shape(g, x, window, lk_dim(x, -1)));
}
