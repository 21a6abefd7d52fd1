/* The matmul. Kernels get operands that lie in rows or in columns, as BLAS wants them. */
#include "core/graph/ops.h"

/* `axis` is -1 for rows, and -2 for columns. */
static bool lies_along(lk_value matrix, int axis)
{
    const int64_t *end = matrix->strides + matrix->shape.rank;
    return lk_is_stored(matrix) && end[axis] == 1 && end[-3 - axis] >= lk_dim(matrix, axis);
}

static lk_value blas_operand(lk_graph *g, lk_value matrix)
{
    if (matrix->shape.rank < 2)
        return LK_NONE;
    return lies_along(matrix, -1) || lies_along(matrix, -2) ? matrix : lk_copy(g, matrix);
}

static lk_value matmul(lk_graph *g, lk_value a, lk_value b, lk_value bias, lk_dtype dtype)
{
    lk_value inputs[] = {blas_operand(g, a), blas_operand(g, b), bias};
    lk_shape shape = a->shape;
    shape.dims[lk_imax(shape.rank - 1, 0)] = lk_dim(b, -1);
    return lk_graph_add(g, (lk_node){.op = LK_OP_MATMUL,
                                     .dtype = dtype,
                                     .shape = shape,
                                     .inputs = inputs,
                                     .input_count = bias ? 3 : 2});
}

/* a x b, laid out as `like` is, so that a transposed weight's gradient needs no copy. */
static lk_value matmul_like(lk_graph *g, lk_value a, lk_value b, lk_value like)
{
    lk_dtype dtype = lk_gradient_type(like);
    if (lies_along(like, -1))
        return matmul(g, a, b, NULL, dtype);
    return lk_transpose(g, matmul(g, lk_transpose(g, b), lk_transpose(g, a), NULL, dtype));
}

void lk_matmul_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    lk_value a = y->inputs[0], b = y->inputs[1];
    if (y->input_count > 2) /* first, so that it fuses with whatever makes dy */
        dx[2] = lk_cast(g, lk_sum_rows(g, dy), lk_gradient_type(y->inputs[2]));
    dy = blas_operand(g, lk_cast(g, dy, a->dtype));
    dx[1] = matmul_like(g, lk_transpose(g, a), dy, b);
    dx[0] = matmul_like(g, dy, lk_transpose(g, b), a);
}

lk_value lk_matmul(lk_graph *g, lk_value a, lk_value b, lk_value bias)
{
    int rank = a->shape.rank;
    if ((rank != 2 && rank != 3) || b->shape.rank != rank || lk_dim(a, -1) != lk_dim(b, -2) ||
        lk_dim(a, -3) != lk_dim(b, -3))
        return lk_graph_fail(g, "cannot multiply %s by %s", lk_shape_text(a->shape).text,
                             lk_shape_text(b->shape).text);
    if (!lk_is_real(a->dtype) || b->dtype != a->dtype || (bias && bias->dtype != a->dtype))
        return lk_graph_fail(g, "a matmul's operands must be of one floating-point type");
    if (bias)
        bias = lk_contiguous(g, lk_autocast(g, lk_expand(g, bias, LK_SHAPE(lk_dim(b, -1)))));
    lk_value rounded = lk_autocast(g, a);
    return lk_cast(g, matmul(g, rounded, lk_autocast(g, b), bias, rounded->dtype), a->dtype);
}
