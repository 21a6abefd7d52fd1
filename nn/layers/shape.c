/* Layers that rearrange one input. */
#include "nn/layers/families.h"

#include <inttypes.h>

static lk_value flatten(lk_call *c, lk_value x)
{
    c->mask = NULL;
    if (lk_get_flag(c->options, "channels_first")) {
        int order[LK_MAX_RANK] = {0, x->shape.rank - 1};
        for (int axis = 2; axis < x->shape.rank; axis++)
            order[axis] = axis - 1;
        x = lk_permute(c->g, x, order);
    }
    return lk_reshape(c->g, x, LK_SHAPE(lk_dim(x, 0), lk_example_size(x)));
}

static lk_value reshape(lk_call *c, lk_value x)
{
    const lk_tree *list = lk_tree_get(c->options, "shape");
    lk_shape wanted = {(int)lk_imax(list->count, 1), {0}};
    if (wanted.rank >= LK_MAX_RANK)
        return lk_graph_fail(c->g, "an example can have at most %d axes", LK_MAX_RANK - 1);
    for (int axis = 0; axis < wanted.rank; axis++)
        wanted.dims[axis] = lk_as_integer(lk_tree_at(list, axis));

    lk_shape shape = wanted;
    int64_t *open = NULL;
    bool valid = true;
    for (int64_t *dim = shape.dims; dim < shape.dims + shape.rank; dim++)
        if (*dim < 1) {
            valid &= *dim == -1 && !open;
            open = dim;
            *dim = 1;
        }
    if (open)
        *open = lk_example_size(x) / lk_shape_size(&shape);
    if (!valid || lk_shape_size(&shape) != lk_example_size(x))
        return lk_graph_fail(c->g, "cannot reshape %s to %s", lk_example_text(x).text,
                             lk_shape_text(wanted).text);
    c->mask = NULL;
    return lk_reshape(c->g, x, lk_shape_batch(lk_dim(x, 0), &shape));
}

static lk_value permute(lk_call *c, lk_value x)
{
    const lk_tree *list = lk_tree_get(c->options, "axes");
    int rank = x->shape.rank - 1, order[LK_MAX_RANK] = {0};
    if (lk_imax(list->count, 1) != rank ||
        (lk_read_axes(c->g, list, x, 1) | LK_AXIS(0)) != lk_all_axes(x))
        return lk_graph_fail(c->g, "'axes' must name each axis of %s once",
                             lk_example_text(x).text);
    for (int axis = 0; axis < rank; axis++)
        order[1 + axis] = 1 + (int)((lk_as_integer(lk_tree_at(list, axis)) + rank) % rank);
    c->mask = NULL;
    return lk_permute(c->g, x, order);
}

static lk_value subset(lk_call *c, lk_value x)
{
    int axis = lk_layer_axis(c, "axis", x);
    int64_t length = lk_dim(x, axis), start = lk_slice_bound(c->options, "start", length, 0),
            stop = lk_slice_bound(c->options, "stop", length, length);
    if (start >= stop)
        return lk_graph_fail(c->g, "%" PRId64 ":%" PRId64 " leaves nothing of %s", start, stop,
                             lk_example_text(x).text);
    if (c->mask && axis == 1)
        c->mask = lk_slice(c->g, c->mask, 1, start, stop - start);
    return lk_slice(c->g, x, axis, start, stop - start);
}

static const lk_option flatten_options[] = {
    {"channels_first", LK_FLAG,
     .help = "PyTorch's order after a convolution; by default they stay last"},
    {0},
};

static const lk_option reshape_options[] = {
    {"shape", LK_INTEGERS, .required = true, .min = -1,
     .help = "of an example; one size may be -1"},
    {0},
};

static const lk_option permute_options[] = {
    {"axes", LK_INTEGERS, .required = true, .min = -INFINITY,
     .help = "the input's axes in their new order"},
    {0},
};

static const lk_option subset_options[] = {
    {"axis", LK_INTEGER, .fallback = "-1", .min = -INFINITY, .help = "that is cut"},
    {"start", LK_INTEGER, .min = -INFINITY, .help = "as in a Python slice"},
    {"stop", LK_INTEGER, .min = -INFINITY, .help = "as in a Python slice"},
    {0},
};

#define REORDERS(map)                                                          \
    .features = (map), .exact = true, .rearranges = true, .keeps_units = true, \
    .help = "reads masked steps as zeros, and ends the mask"

const lk_layer_type lk_shape_layers[] = {
    {{"flatten", flatten_options},
     .build = flatten,
     REORDERS(LK_FLATTENING),
     .axes = 1,
     .math = "y = the elements of x in row-major order",
     .shapes = "[d1, ..., dn] -> [d1 * ... * dn]"},
    {{"reshape", reshape_options},
     .build = reshape,
     REORDERS(LK_RESHAPING),
     .math = "y = the elements of x in row-major order",
     .shapes = "[...] -> shape"},
    {{"permute", permute_options},
     .build = permute,
     REORDERS(LK_AXIS_BOUND),
     .permutes = true,
     .axes = 1,
     .math = "y = transpose(x, axes)",
     .shapes = "d -> [d[axes[0]], d[axes[1]], ...]"},
    {{"subset", subset_options},
     .build = subset,
     .axes = 1,
     .exact = true,
     .slices = true,
     .keeps_units = true,
     .math = "y = x[..., start:stop, ...]",
     .shapes = "[..., n, ...] -> [..., stop - start, ...]"},
    {.kind = {0}},
};
