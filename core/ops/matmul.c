/* The matrix product. Kernels get operands that lie in rows or in columns, as BLAS wants them. */
#include "core/ops.h"

static bool lies_along(lk_value matrix, int axis)
{
    lk_op source = matrix->base->op;
    return source != LK_OP_CONSTANT && source != LK_OP_INDEX && matrix->strides[axis] == 1 &&
           matrix->strides[1 - axis] >= matrix->shape.dims[axis];
}

static lk_value blas_operand(lk_graph *g, lk_value matrix)
{
    return lies_along(matrix, 1) || lies_along(matrix, 0) ? matrix : lk_copy(g, matrix);
}

/* a x b, laid out as `like` is, so that a transposed weight's gradient needs no copy. */
static lk_value product_like(lk_graph *g, lk_value a, lk_value b, lk_value like)
{
    if (lies_along(like, 1))
        return lk_matmul(g, a, b, NULL);
    return lk_transpose(g, lk_matmul(g, lk_transpose(g, b), lk_transpose(g, a), NULL));
}

static void matmul_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    lk_value a = y->inputs[0], b = y->inputs[1];
    if (y->input_count > 2) /* first, so that it fuses with whatever makes dy */
        dx[2] = lk_sum_rows(g, dy);
    dy = blas_operand(g, dy);
    dx[1] = product_like(g, lk_transpose(g, a), dy, b);
    dx[0] = product_like(g, dy, lk_transpose(g, b), a);
}

lk_value lk_matmul(lk_graph *g, lk_value a, lk_value b, lk_value bias)
{
    if (a->shape.rank != 2 || b->shape.rank != 2 || lk_dim(a, 1) != lk_dim(b, 0))
        return lk_graph_fail(g, "cannot multiply %s by %s", lk_shape_text(a->shape).text,
                             lk_shape_text(b->shape).text);
    if (!lk_is_real(a->dtype) || b->dtype != a->dtype || (bias && bias->dtype != a->dtype))
        return lk_graph_fail(g, "a product's operands must be of one floating-point type");
    lk_value inputs[] = {blas_operand(g, a), blas_operand(g, b), NULL};
    if (bias)
        inputs[2] = lk_dense(g, lk_expand(g, bias, LK_SHAPE(lk_dim(b, 1))));
    return lk_graph_add(g, (lk_node){.op = LK_OP_MATMUL,
                                     .dtype = a->dtype,
                                     .shape = LK_SHAPE(lk_dim(a, 0), lk_dim(b, 1)),
                                     .inputs = inputs,
                                     .input_count = bias ? 3 : 2,
                                     .gradient = matmul_gradient});
}
