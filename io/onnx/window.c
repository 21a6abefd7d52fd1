/* Convolutions and pools. A node has three spatial axes and its channels last, in its weight too.
 * ONNX has the channels second, and runs fastest without the axes that the graph has added. */
#include "io/onnx/translation.h"

enum { CHANNELS = 1 + LK_WINDOW_RANK }; /* their axis in a node */

static bool is_transposed(lk_value x)
{
    return x->op == LK_OP_CONV_INPUT_GRADIENT;
}

/* The leading spatial axes along which nothing happens. One always stays. */
static int count_idle_axes(lk_value x)
{
    const lk_window *w = &x->attributes->window;
    int idle = 0;
    while (idle < LK_WINDOW_RANK - 1 && w->kernel[idle] == 1 && w->before[idle] == 0 &&
           lk_dim(x, 1 + idle) == 1 && lk_dim(x->inputs[0], 1 + idle) == 1)
        idle++;
    return idle;
}

static lk_symbolic_shape shape_without(const lk_translation *t, lk_value x, int idle)
{
    lk_symbolic_shape shape = lk_symbolic_shape_of(t->graph, x);
    shape.rank -= idle;
    for (int axis = 1; axis < shape.rank; axis++)
        shape.dims[axis] = shape.dims[axis + idle];
    return shape;
}

/* Turns all axes but the first so many steps towards the front. */
static lk_onnx_value rotate(lk_onnx *o, lk_onnx_value x, int rank, int steps)
{
    int64_t order[LK_MAX_RANK] = {0};
    for (int axis = 1; axis < rank; axis++)
        order[axis] = 1 + (axis - 1 + steps) % (rank - 1);
    return lk_onnx_op(o, "Transpose", LK_ONNX_VALUES(x),
                      LK_ATTRIBUTES({"perm", .list = order, .count = rank}));
}

static lk_held with_one_op(lk_translation *t, lk_value x)
{
    const lk_window *w = &x->attributes->window;
    int idle = count_idle_axes(x), spatial = LK_WINDOW_RANK - idle;
    int64_t pads[2 * LK_WINDOW_RANK] = {0}, extra[LK_WINDOW_RANK] = {0};
    for (int i = 0, at = idle; i < spatial; i++, at++) {
        pads[i] = w->before[at];
        pads[spatial + i] = w->after[at];
        extra[i] = (lk_dim(x, 1 + at) + w->before[at] + w->after[at] -
                    w->dilation[at] * (w->kernel[at] - 1) - 1) %
                   w->stride[at];
    }
    lk_attribute attributes[] = {{"kernel_shape", .list = w->kernel + idle, .count = spatial},
                                 {"strides", .list = w->stride + idle, .count = spatial},
                                 {"pads", .list = pads, .count = 2 * spatial},
                                 {"dilations", .list = w->dilation + idle, .count = spatial},
                                 {0},
                                 {0},
                                 {0}};
    const char *op = "MaxPool";
    if (is_transposed(x)) {
        op = "ConvTranspose";
        attributes[4] = (lk_attribute){"output_padding", .list = extra, .count = spatial};
        attributes[5] = (lk_attribute){"group", .number = w->groups};
    } else if (x->op == LK_OP_CONV) {
        op = "Conv";
        attributes[4] = (lk_attribute){"group", .number = w->groups};
    } else if (w->average) {
        op = "AveragePool";
        attributes[3] = (lk_attribute){"count_include_pad", .number = true}; /* it cannot dilate */
    }
    lk_onnx_value in[3] = {0};
    for (int i = 0; i < x->input_count; i++) {
        lk_symbolic_shape shape = shape_without(t, x->inputs[i], idle);
        in[i] = rotate(t->o, lk_fetch_as(t, x->inputs[i], lk_compute_type(x), shape), shape.rank,
                       spatial);
    }
    lk_onnx_value result = lk_onnx_op(t->o, op, in, attributes);
    if (x->op == LK_OP_POOL && !w->average) {
        lk_onnx_value marks =
            lk_onnx_op(t->o, op, LK_ONNX_VALUES(lk_nan_marks(t->o, in[0])), attributes);
        result = lk_restore_nan(t->o, result, marks, lk_compute_type(x));
    }
    lk_held y = lk_result_for(t, x, rotate(t->o, result, spatial + 2, 1));
    y.shape = shape_without(t, x, idle);
    return y;
}

/* [outputs, kernel] along one axis: the input's position under each tap, or else the one after its
 * end.
 */
static lk_onnx_value taps(lk_onnx *o, lk_value x, int at)
{
    const lk_window *w = &x->attributes->window;
    int64_t length = lk_dim(x->inputs[0], 1 + at), count = lk_dim(x, 1 + at) * w->kernel[at];
    int64_t *table = lk_onnx_alloc(o, count, sizeof *table);
    if (!table)
        return "";
    for (int64_t i = 0; i < count; i++) {
        int64_t position = i / w->kernel[at], stride = w->stride[at];
        int64_t shift = i % w->kernel[at] * w->dilation[at] - w->before[at];
        int64_t from = !is_transposed(x)                  ? position * stride + shift
                       : (position - shift) % stride == 0 ? (position - shift) / stride
                                                          : -1;
        table[i] = from >= 0 && from < length ? from : length;
    }
    return lk_onnx_constant(o, LK_I64, LK_SHAPE(lk_dim(x, 1 + at), w->kernel[at]), table);
}

/* With one axis cut in two, of which the first counts groups. */
static lk_symbolic_shape grouped(const lk_translation *t, lk_value x, int axis, int64_t groups)
{
    lk_symbolic_shape shape = lk_symbolic_shape_of(t->graph, x);
    for (int later = shape.rank++; later > axis; later--)
        shape.dims[later] = shape.dims[later - 1];
    shape.dims[axis].fixed = groups;
    shape.dims[axis + 1].fixed /= groups;
    return shape;
}

/* Gathers every window, as [n, d, a, h, b, w, c, groups, channels] for a kernel [a, b, c]. */
static lk_held by_definition(lk_translation *t, lk_value x)
{
    lk_onnx *o = t->o;
    int64_t groups = x->op == LK_OP_POOL ? 1 : x->attributes->window.groups;
    lk_onnx_value y =
        lk_fetch_as(t, x->inputs[0], LK_F64, grouped(t, x->inputs[0], CHANNELS, groups));
    y = LK_ONNX(o, "Pad", y, LK_ONNX_LIST(o, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 0, 0));
    for (int at = LK_WINDOW_RANK - 1; at >= 0; at--)
        y = lk_onnx_op(o, "Gather", LK_ONNX_VALUES(y, taps(o, x, at)),
                       LK_ATTRIBUTES({"axis", .number = 1 + at}));
    if (x->op == LK_OP_POOL) {
        y = lk_onnx_op(o, "ReduceMean", LK_ONNX_VALUES(y, LK_ONNX_LIST(o, 2, 4, 6)),
                       LK_ATTRIBUTES({"keepdims", .number = false}));
    } else {
        lk_onnx_value weight =
            lk_fetch_as(t, x->inputs[1], LK_F64, grouped(t, x->inputs[1], 0, groups));
        const char *sum =
            is_transposed(x) ? "ndahbwcgi,giabco->ndhwgo" : "ndahbwcgi,goabci->ndhwgo";
        y = lk_onnx_op(o, "Einsum", LK_ONNX_VALUES(y, weight),
                       LK_ATTRIBUTES({"equation", .text = sum}));
    }
    return (lk_held){y, LK_F64, grouped(t, x, CHANNELS, groups)};
}

/* Of these ops, ONNX Runtime has only MaxPool in f64. */
lk_held lk_translate_window(lk_translation *t, lk_value x)
{
    bool takes_maxima = x->op == LK_OP_POOL && !x->attributes->window.average;
    return x->dtype == LK_F64 && !takes_maxima ? by_definition(t, x) : with_one_op(t, x);
}
