/* Matmuls of tensors of any rank, as batches of matrices. */
#include "core/eager/eager.h"

static lk_value factor(lk_graph *g, lk_value x)
{
    x = lk_eager_real(g, x);
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (x->strides[axis] < 0) /* which no kernel for matmuls takes */
            return lk_copy(g, x);
    return x;
}

static lk_value as_batch(lk_graph *g, lk_value x, lk_shape batch, int64_t rows, int64_t columns)
{
    lk_shape all = batch, own = x->shape;
    all.dims[all.rank++] = rows;
    all.dims[all.rank++] = columns;
    x = own.rank == 1 ? lk_reshape(g, x, LK_SHAPE(rows, columns)) : x;
    return lk_reshape(g, lk_expand(g, x, all), LK_SHAPE(lk_shape_size(&batch), rows, columns));
}

lk_tensor *lk_tensor_matmul(lk_workspace *w, const lk_tensor *a, const lk_tensor *b)
{
    lk_eager *e = LK_OP(w, a, b);
    lk_graph *g = e->g;
    lk_eager_alike(g, e->x[0], e->x[1]);
    lk_value left = factor(g, e->x[0]), right = factor(g, e->x[1]);
    int left_rank = left->shape.rank, right_rank = right->shape.rank;
    int64_t rows = lk_dim(left, -2), depth = lk_dim(left, -1),
            columns = right_rank > 1 ? lk_dim(right, -1) : 1;
    if (left_rank == 0 || right_rank == 0 || depth != lk_dim(right, right_rank > 1 ? -2 : 0))
        lk_graph_fail(g, "cannot multiply %s by %s", lk_shape_text(left->shape).text,
                      lk_shape_text(right->shape).text);

    lk_shape shape = {(int)lk_imax(lk_imax(left_rank, right_rank) - 2, 0), {0}};
    for (int axis = 0, back = -shape.rank - 2; axis < shape.rank; axis++, back++)
        shape.dims[axis] = lk_dim(lk_dim(left, back) == 1 ? right : left, back);
    lk_value y =
        right_rank <= 2
            ? lk_linear(g, left, lk_transpose(g, lk_reshape(g, right, LK_SHAPE(depth, columns))),
                        NULL)
            : lk_matmul(g, as_batch(g, left, shape, rows, depth),
                        as_batch(g, right, shape, depth, columns), NULL);
    if (left_rank > 1)
        shape.dims[shape.rank++] = rows;
    if (right_rank > 1)
        shape.dims[shape.rank++] = columns;
    return lk_eager_end(e, lk_cast(g, lk_reshape(g, y, shape), e->x[0]->dtype));
}

/* As a matrix [the other axes, those listed]. The others are added to `shape`. */
static lk_value contracted_last(lk_graph *g, lk_value x, lk_axes axes, const lk_axis_list *list,
                                lk_shape *shape)
{
    int order[LK_MAX_RANK] = {0}, count = 0;
    lk_shape matrix = LK_SHAPE(1, 1);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        matrix.dims[axes >> axis & 1] *= lk_dim(x, axis);
        if (!(axes & LK_AXIS(axis)))
            shape->dims[shape->rank++] = lk_dim(x, order[count++] = axis);
    }
    for (int i = 0; i < list->count; i++)
        order[count++] = list->axes[i];
    return lk_reshape(g, lk_permute(g, x, order), matrix);
}

lk_tensor *lk_tensor_tensordot(lk_workspace *w, const lk_tensor *a, const lk_tensor *b,
                               lk_axis_list axes_of_a, lk_axis_list axes_of_b)
{
    lk_eager *e = LK_OP(w, a, b);
    lk_graph *g = e->g;
    lk_eager_alike(g, e->x[0], e->x[1]);
    lk_value left = factor(g, e->x[0]), right = factor(g, e->x[1]);
    lk_axes left_axes = lk_eager_axes(g, left, &axes_of_a),
            right_axes = lk_eager_axes(g, right, &axes_of_b);
    bool fits = axes_of_a.count == axes_of_b.count;
    for (int i = 0; fits && i < axes_of_a.count; i++)
        fits = lk_dim(left, axes_of_a.axes[i]) == lk_dim(right, axes_of_b.axes[i]);
    if (!fits)
        lk_graph_fail(g, "the axes listed for %s and %s differ in number or size",
                      lk_shape_text(left->shape).text, lk_shape_text(right->shape).text);
    if (left->shape.rank + right->shape.rank - 2 * axes_of_a.count > LK_MAX_RANK)
        lk_graph_fail(g, "the result would have more than %d axes", LK_MAX_RANK);
    if (g->status != LK_OK)
        return lk_eager_end(e, LK_NONE);
    lk_shape shape = {0};
    left = contracted_last(g, left, left_axes, &axes_of_a, &shape);
    right = contracted_last(g, right, right_axes, &axes_of_b, &shape);
    lk_value y = lk_reshape(g, lk_matmul(g, left, lk_transpose(g, right), NULL), shape);
    return lk_eager_end(e, lk_cast(g, y, e->x[0]->dtype));
}
