/* The scalar ops, applied element by element, and their derivatives. */
#include "core/graph/ops.h"

#include <math.h>

static lk_value no_rule(lk_graph *g, lk_value y)
{
    return lk_graph_fail(g, "scalar op %d has no gradient rule", (int)y->scalar);
}

static lk_value unary_gradient(lk_graph *g, lk_value y, lk_value dy)
{
    lk_value x = y->inputs[0];
    switch (y->scalar) {
    case LK_CAST: return lk_cast(g, dy, x->dtype);
    case LK_NEG: return lk_neg(g, dy);
    case LK_ABS: return lk_mul(g, dy, lk_sub(g, lk_positive(g, x), lk_positive(g, lk_neg(g, x))));
    case LK_SQRT: return lk_div(g, lk_scale(g, dy, 0.5), y);
    case LK_EXP: return lk_mul(g, dy, y);
    case LK_EXPM1: return lk_mul(g, dy, lk_add_scalar(g, y, 1));
    case LK_LOG: return lk_div(g, dy, x);
    case LK_LOG1P: return lk_div(g, dy, lk_add_scalar(g, x, 1));
    case LK_TANH: return lk_mul(g, dy, lk_sub(g, lk_like(g, y, 1), lk_square(g, y)));
    case LK_ERF:
        return lk_mul(g, lk_scale(g, dy, M_2_SQRTPI), lk_exp(g, lk_neg(g, lk_square(g, x))));
    case LK_SIN: return lk_mul(g, dy, lk_cos(g, x));
    case LK_COS: return lk_neg(g, lk_mul(g, dy, lk_sin(g, x)));
    default: return no_rule(g, y);
    }
}

/* The winner takes the gradient, and a tie splits it, as in PyTorch. */
static lk_value winners_share(lk_graph *g, lk_value dy, lk_value wins, lk_value ties)
{
    return lk_select(g, wins, dy, lk_select(g, ties, lk_scale(g, dy, 0.5), lk_like(g, dy, 0)));
}

static void map_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    if (y->input_count == 1) {
        dx[0] = unary_gradient(g, y, dy);
        return;
    }
    lk_value a = y->inputs[0], b = y->inputs[1];
    switch (y->scalar) {
    case LK_ADD: dx[0] = dx[1] = dy; break;
    case LK_SUB:
        dx[0] = dy;
        dx[1] = lk_neg(g, dy);
        break;
    case LK_MUL:
        dx[0] = lk_mul(g, dy, b);
        dx[1] = lk_mul(g, dy, a);
        break;
    case LK_DIV:
        dx[0] = lk_div(g, dy, b);
        dx[1] = lk_neg(g, lk_mul(g, dx[0], y));
        break;
    case LK_POW: { /* where the formulas would multiply 0 by infinity, nothing changes */
        lk_value zero = lk_like(g, y, 0);
        dx[0] = lk_select(g, b, lk_mul(g, lk_mul(g, dy, b), lk_pow(g, a, lk_add_scalar(g, b, -1))),
                          zero);
        dx[1] = lk_select(g, a, lk_mul(g, lk_mul(g, dy, y), lk_log(g, a)), zero);
        break;
    }
    case LK_MAX:
    case LK_MIN: {
        lk_value ties = lk_equal(g, a, b);
        dx[y->scalar == LK_MAX] = winners_share(g, dy, lk_less(g, a, b), ties);
        dx[y->scalar == LK_MIN] = winners_share(g, dy, lk_less(g, b, a), ties);
        break;
    }
    case LK_SELECT:
        dx[1] = lk_select(g, a, dy, lk_like(g, dy, 0));
        dx[2] = lk_select(g, a, lk_like(g, dy, 0), dy);
        break;
    default: no_rule(g, y);
    }
}

static lk_shape broadcast_shape(const lk_value *operands, int count)
{
    lk_shape shape = {0};
    for (int i = 0; i < count; i++)
        shape.rank = (int)lk_imax(shape.rank, operands[i]->shape.rank);
    for (int back = 1; back <= shape.rank; back++) {
        int64_t *dim = &shape.dims[shape.rank - back];
        *dim = 1;
        for (int i = 0; i < count && *dim == 1; i++)
            *dim = lk_dim(operands[i], -back);
    }
    return shape;
}

static lk_value map(lk_graph *g, lk_scalar_op op, lk_value a, lk_value b, lk_value c)
{
    lk_value operands[] = {a, b, c};
    int count = 1 + (b != NULL) + (c != NULL);
    bool needs_reals = (op >= LK_SQRT && op <= LK_COS) || op == LK_DIV || op == LK_POW;
    if (op >= LK_AND && lk_is_real(a->dtype))
        return lk_graph_fail(g, "this op needs integers, not %s", lk_dtypes[a->dtype].name);
    if (needs_reals && !lk_is_real(a->dtype))
        return lk_graph_fail(g, "this op needs floating point, not %s", lk_dtypes[a->dtype].name);
    lk_node node = {.op = LK_OP_MAP,
                    .scalar = op,
                    .dtype = a->dtype,
                    .inputs = operands,
                    .input_count = count,
                    .shape = broadcast_shape(operands, count)};
    for (int i = 0; i < count; i++) {
        if (operands[i]->dtype != node.dtype)
            return lk_graph_fail(g, "cannot combine %s with %s", lk_dtypes[node.dtype].name,
                                 lk_dtypes[operands[i]->dtype].name);
        operands[i] = lk_expand(g, operands[i], node.shape);
    }
    node.detached = op == LK_LESS || op == LK_EQUAL;
    if (lk_is_real(node.dtype) && !node.detached)
        node.gradient = map_gradient;
    return lk_graph_add(g, node);
}

lk_value lk_copy(lk_graph *g, lk_value x)
{
    return map(g, LK_CAST, x, NULL, NULL);
}

lk_value lk_cast(lk_graph *g, lk_value x, lk_dtype dtype)
{
    if (x->dtype == dtype)
        return x;
    lk_value viewed = lk_cast_view(g, x, dtype);
    if (viewed)
        return viewed;
    bool smooth = lk_is_real(x->dtype) && lk_is_real(dtype);
    return lk_graph_add(g, (lk_node){.op = LK_OP_MAP,
                                     .scalar = LK_CAST,
                                     .dtype = dtype,
                                     .shape = x->shape,
                                     LK_INPUTS(x),
                                     .gradient = smooth ? map_gradient : NULL});
}

lk_value lk_autocast(lk_graph *g, lk_value x)
{
    return x->dtype == LK_F32 ? lk_cast(g, x, g->autocast) : x;
}

lk_value lk_select(lk_graph *g, lk_value condition, lk_value then, lk_value otherwise)
{
    return map(g, LK_SELECT, lk_cast(g, condition, then->dtype), then, otherwise);
}

lk_value lk_uniform(lk_graph *g, lk_dtype dtype, lk_value key, lk_value stream, lk_value index)
{
    if (key->dtype != LK_I64)
        return lk_graph_fail(g, "random numbers need i64 counters");
    lk_value bits = lk_cast(g, map(g, LK_RANDOM, key, stream, index), dtype);
    /* In f32 the largest draws round up to 1. */
    double below_one = dtype == LK_F64 ? 1 : 1 - 0x1p-24;
    return lk_min(g, lk_scale(g, bits, 0x1p-53), lk_like(g, bits, below_one));
}

#define UNARY(name, op)                    \
    lk_value name(lk_graph *g, lk_value x) \
    {                                      \
        return map(g, op, x, NULL, NULL);  \
    }
#define BINARY(name, op)                               \
    lk_value name(lk_graph *g, lk_value a, lk_value b) \
    {                                                  \
        return map(g, op, a, b, NULL);                 \
    }

UNARY(lk_neg, LK_NEG)
UNARY(lk_abs, LK_ABS)
UNARY(lk_sqrt, LK_SQRT)
UNARY(lk_exp, LK_EXP)
UNARY(lk_expm1, LK_EXPM1)
UNARY(lk_log, LK_LOG)
UNARY(lk_log1p, LK_LOG1P)
UNARY(lk_tanh, LK_TANH)
UNARY(lk_erf, LK_ERF)
UNARY(lk_sin, LK_SIN)
UNARY(lk_cos, LK_COS)
BINARY(lk_add, LK_ADD)
BINARY(lk_sub, LK_SUB)
BINARY(lk_mul, LK_MUL)
BINARY(lk_div, LK_DIV)
BINARY(lk_max, LK_MAX)
BINARY(lk_min, LK_MIN)
BINARY(lk_less, LK_LESS)
BINARY(lk_equal, LK_EQUAL)
BINARY(lk_pow, LK_POW)
BINARY(lk_and, LK_AND)
BINARY(lk_xor, LK_XOR)
BINARY(lk_shift_bits, LK_SHIFT)
