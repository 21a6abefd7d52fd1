#include "nn/model/values.h"

lk_value lk_spread(lk_graph *g, lk_value mask, lk_value x)
{
    lk_shape shape = mask->shape;
    while (shape.rank < x->shape.rank)
        shape.dims[shape.rank++] = 1;
    return lk_reshape(g, mask, shape);
}

/* Select, not multiply: NaN times zero is still NaN. */
lk_value lk_fill(lk_graph *g, lk_value x, lk_value mask, double value)
{
    return mask ? lk_select(g, lk_spread(g, mask, x), x, lk_like(g, x, value)) : x;
}

lk_value lk_joint_mask(lk_graph *g, const lk_value *masks, int count)
{
    lk_value joint = NULL;
    for (int i = 0; i < count; i++)
        if (masks[i] && masks[i] != joint)
            joint = joint ? lk_mul(g, joint, masks[i]) : masks[i];
    return joint;
}

/* Each line along the axis has its own rows of one table, so that one gather serves the batch. */
lk_value lk_take_along(lk_graph *g, lk_value x, int axis, lk_value from, lk_value inside)
{
    lk_shape table =
        LK_SHAPE(lk_size_of_axes(x, 0, axis + 1), lk_size_of_axes(x, axis + 1, LK_MAX_RANK));
    lk_value lines = lk_index(g, LK_SHAPE(lk_dim(x, 0), lk_size_of_axes(x, 1, axis), 1));
    from = lk_reshape(g, from, LK_SHAPE(lk_dim(from, 0), 1, lk_example_size(from)));
    lk_value rows = lk_add(g, lk_mul(g, lines, lk_integer(g, lk_dim(x, axis))), from);
    rows = lk_fill(g, rows, inside ? lk_reshape(g, inside, from->shape) : NULL, -1);
    lk_shape shape = x->shape;
    shape.dims[0] = lk_dim(rows, 0);
    shape.dims[axis] = lk_dim(rows, 2);
    return lk_reshape(g, lk_gather(g, lk_reshape(g, x, table), rows), shape);
}

lk_value lk_per_channel(lk_graph *g, const lk_tree *options, const char *key, lk_value x)
{
    const lk_tree *list = lk_tree_get(options, key);
    if (list->kind == LK_TREE_SCALAR)
        return lk_like(g, x, lk_as_real(list));
    if (x->shape.rank < 2 || list->count != lk_dim(x, -1))
        return lk_graph_fail(g, "'%s' has %d values, but must have one for each channel of %s", key,
                             list->count, lk_example_text(x).text);
    double *values = lk_graph_alloc(g, list->count, sizeof *values), *next = values;
    if (!values)
        return LK_NONE;
    LK_EACH_CHILD (item, list)
        *next++ = lk_as_real(item);
    return lk_table(g, x->dtype, values, list->count);
}

lk_axes lk_read_axes(lk_graph *g, const lk_tree *list, lk_value x, int first)
{
    lk_axes axes = 0;
    int rank = x->shape.rank - first;
    for (int i = 0; i < (list->kind == LK_TREE_LIST ? list->count : 1); i++) {
        const char *text = lk_tree_at(list, i)->text;
        int64_t axis = 0;
        if (!lk_parse_integer(text, &axis) || axis < -rank || axis >= rank) {
            lk_graph_fail(g, "'%s' names axis %s, which %s does not have", list->key, text,
                          (first ? lk_example_text(x) : lk_shape_text(x->shape)).text);
            return 0;
        }
        axes |= LK_AXIS(first + (axis < 0 ? axis + rank : axis));
    }
    return axes;
}

lk_value lk_centered(lk_graph *g, lk_value x, lk_value mean)
{
    lk_value rounded = lk_cast(g, x, LK_F64);
    if (x->dtype != LK_I64)
        return lk_sub(g, rounded, mean);
    rounded = lk_min(g, rounded, lk_like(g, rounded, nextafter(0x1p63, 0)));
    lk_value rest = lk_sub(g, x, lk_cast(g, rounded, LK_I64));
    return lk_add(g, lk_sub(g, rounded, mean), lk_cast(g, rest, LK_F64));
}
