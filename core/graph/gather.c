/* Picking rows by index, and its gradient, which adds rows up by index. */
#include "core/graph/ops.h"

void lk_scatter_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    lk_value list = y->inputs[1];
    if (!y->attributes->maxima) {
        dx[0] = lk_gather(g, dy, list);
        return;
    }
    lk_value won = lk_equal(g, y->inputs[0], lk_gather(g, y, list));
    lk_value ties = lk_max(g, lk_scatter(g, won, list, lk_dim(y, 0)), lk_like(g, y, 1));
    dx[0] = lk_mul(g, won, lk_gather(g, lk_div(g, dy, ties), list));
}

static lk_value scatter(lk_graph *g, lk_value rows, lk_value list, int64_t count, bool maxima)
{
    return lk_graph_add(g, (lk_node){.op = LK_OP_SCATTER_ADD,
                                     .dtype = rows->dtype,
                                     .shape = LK_SHAPE(count, lk_dim(rows, 1)),
                                     .attributes = &(lk_op_attributes){.maxima = maxima},
                                     LK_INPUTS(lk_contiguous(g, rows), lk_contiguous(g, list))});
}

lk_value lk_scatter(lk_graph *g, lk_value rows, lk_value list, int64_t count)
{
    return scatter(g, rows, list, count, false);
}

lk_value lk_count_indices(lk_graph *g, lk_dtype dtype, lk_value list, int64_t count)
{
    lk_value ones = lk_expand(g, lk_constant(g, dtype, 1), LK_SHAPE(lk_size(list), 1));
    return lk_scatter(g, ones, list, count);
}

lk_value lk_scatter_max(lk_graph *g, lk_value rows, lk_value list, int64_t count)
{
    lk_value y = scatter(g, rows, list, count, true);
    return lk_select(g, lk_count_indices(g, y->dtype, list, count), y, lk_like(g, y, 0));
}

lk_value lk_histogram(lk_graph *g, lk_value x, lk_value bins, int64_t count)
{
    lk_value rows = lk_reshape(g, lk_contiguous(g, x), LK_SHAPE(lk_size(x), 1));
    lk_value list = lk_reshape(g, lk_contiguous(g, bins), LK_SHAPE(lk_size(x)));
    return lk_reshape(g, lk_scatter(g, rows, list, count), LK_SHAPE(count));
}

void lk_gather_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    dx[0] = lk_scatter(g, dy, y->inputs[1], lk_dim(y->inputs[0], 0));
}

lk_value lk_gather(lk_graph *g, lk_value table, lk_value indices)
{
    if (table->shape.rank != 2 || !(lk_is_real(table->dtype) || table->dtype == LK_I64) ||
        indices->dtype != LK_I64 || indices->shape.rank == LK_MAX_RANK)
        return lk_graph_fail(g, "cannot pick rows of %s %s by %s %s", lk_dtypes[table->dtype].name,
                             lk_shape_text(table->shape).text, lk_dtypes[indices->dtype].name,
                             lk_shape_text(indices->shape).text);
    lk_shape shape = indices->shape;
    shape.dims[shape.rank++] = lk_dim(table, 1);
    lk_value list = lk_reshape(g, lk_contiguous(g, indices), LK_SHAPE(lk_size(indices)));
    lk_node rows = {.op = LK_OP_GATHER,
                    .dtype = table->dtype,
                    .shape = LK_SHAPE(lk_size(list), lk_dim(table, 1)),
                    LK_INPUTS(lk_contiguous(g, table), list)};
    return lk_reshape(g, lk_graph_add(g, rows), shape);
}
