/* `conv`, for a weight that is computed. A stored one has the convolution layers. */
#include "nn/formula/builtin.h"

#include <inttypes.h>

static void read_each(lk_evaluation *e, lk_term given, const char *name, int64_t least, int rank,
                      int64_t *values)
{
    lk_term list = lk_as_list(&given);
    if (list.count != 1 && list.count != rank)
        lk_graph_fail(e->g, "'%s' needs one value, or one for each axis of the kernel", name);
    for (int i = 0; i < rank && !lk_has_failed(e); i++) {
        values[i] = lk_as_whole_number(e, list.items[i % list.count], name);
        if (values[i] < least || values[i] > INT32_MAX)
            lk_graph_fail(e->g, "'%s' must be from %" PRId64 " to 2^31 - 1", name, least);
    }
}

LK_BUILTIN(lk_convolve)
{
    lk_graph *g = e->g;
    lk_term x = lk_rounded(e, a[0], LK_KIND_REAL), weight = lk_rounded(e, a[1], LK_KIND_REAL);
    lk_window w = {.rank = lk_rank_of(weight) - 2};
    if (w.rank < 1 || w.rank > LK_WINDOW_RANK || lk_rank_of(x) <= w.rank)
        return lk_term_fail(e, "it needs [..., positions..., in] and a weight [out, in / groups, "
                               "kernel...], with 1 to 3 axes of positions");
    if (weight.per_example)
        return lk_term_fail(e, "the weight must be the same for all examples");
    read_each(e, a[2], "stride", 1, w.rank, w.stride);
    read_each(e, a[3], "padding", 0, w.rank, w.before);
    read_each(e, a[3], "padding", 0, w.rank, w.after);
    read_each(e, a[4], "dilation", 1, w.rank, w.dilation);
    read_each(e, a[5], "groups", 1, 1, &w.groups);
    lk_shape stored = lk_shape_example(&weight.node->shape);
    if (lk_has_failed(e) || lk_size(weight.node) == 0 || stored.dims[0] % w.groups != 0 ||
        stored.dims[1] * w.groups != lk_dim(x.node, -1))
        return lk_term_fail(e, "the weight does not fit the channels and the groups");

    /* The axes before the positions join the batch. */
    int first = lk_rank_of(x) - w.rank;
    lk_shape images = LK_SHAPE(lk_size_of_axes(x.node, 0, first)), shape = x.node->shape;
    for (int i = 0; i <= w.rank; i++)
        images.dims[images.rank++] = shape.dims[first + i];
    for (int i = 0; i < w.rank; i++)
        w.kernel[i] = stored.dims[2 + i];
    lk_value y =
        lk_conv(g, lk_reshape(g, x.node, images), lk_reshape(g, weight.node, stored), NULL, &w);
    for (int i = 0; i <= w.rank; i++)
        shape.dims[first + i] = lk_dim(y, 1 + i);
    lk_touch_axis(e, x, first);
    return lk_array_like(x, lk_reshape(g, y, shape));
}
