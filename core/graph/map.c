/* The scalar ops, applied element by element, and their derivatives. */
#include "core/graph/ops.h"

#include <math.h>

/* The rule of y = op(x), as a formula in x, y and dy. */
#define UNARY_RULE(name, formula)                                        \
    static void name(lk_graph *g, lk_value y, lk_value dy, lk_value *dx) \
    {                                                                    \
        __attribute__((unused)) lk_value x = y->inputs[0];               \
        dx[0] = formula;                                                 \
    }

UNARY_RULE(cast_gradient, lk_cast(g, dy, x->dtype))
UNARY_RULE(neg_gradient, lk_neg(g, dy))
UNARY_RULE(abs_gradient, lk_mul(g, dy, lk_sub(g, lk_positive(g, x), lk_positive(g, lk_neg(g, x)))))
UNARY_RULE(sqrt_gradient, lk_div(g, lk_scale(g, dy, 0.5), y))
UNARY_RULE(exp_gradient, lk_mul(g, dy, y))
UNARY_RULE(expm1_gradient, lk_mul(g, dy, lk_add_scalar(g, y, 1)))
UNARY_RULE(log_gradient, lk_div(g, dy, x))
UNARY_RULE(log1p_gradient, lk_div(g, dy, lk_add_scalar(g, x, 1)))
UNARY_RULE(tanh_gradient, lk_mul(g, dy, lk_sub(g, lk_like(g, y, 1), lk_square(g, y))))
UNARY_RULE(erf_gradient,
           lk_mul(g, lk_scale(g, dy, M_2_SQRTPI), lk_exp(g, lk_neg(g, lk_square(g, x)))))
UNARY_RULE(sin_gradient, lk_mul(g, dy, lk_cos(g, x)))
UNARY_RULE(cos_gradient, lk_neg(g, lk_mul(g, dy, lk_sin(g, x))))

static void add_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    (void)g, (void)y;
    dx[0] = dx[1] = dy;
}

static void sub_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    (void)y;
    dx[0] = dy;
    dx[1] = lk_neg(g, dy);
}

static void mul_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    dx[0] = lk_mul(g, dy, y->inputs[1]);
    dx[1] = lk_mul(g, dy, y->inputs[0]);
}

static void div_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    dx[0] = lk_div(g, dy, y->inputs[1]);
    dx[1] = lk_neg(g, lk_mul(g, dx[0], y));
}

/* Zero where the formulas would multiply 0 by infinity. */
static void pow_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    lk_value a = y->inputs[0], b = y->inputs[1], zero = lk_like(g, y, 0);
    /* The side that is not chosen stays finite too, or its own derivative would be 0 times inf. */
    lk_value lower = lk_pow(g, a, lk_select(g, b, lk_add_scalar(g, b, -1), zero));
    lk_value logarithm = lk_log(g, lk_select(g, a, a, lk_like(g, y, 1)));
    dx[0] = lk_select(g, b, lk_mul(g, lk_mul(g, dy, b), lower), zero);
    dx[1] = lk_select(g, a, lk_mul(g, lk_mul(g, dy, y), logarithm), zero);
}

static void atan2_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    lk_value a = y->inputs[0], b = y->inputs[1];
    lk_value scaled = lk_div(g, dy, lk_add(g, lk_square(g, a), lk_square(g, b)));
    dx[0] = lk_mul(g, scaled, b);
    dx[1] = lk_neg(g, lk_mul(g, scaled, a));
}

static void fmod_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    lk_value times = lk_div(g, lk_sub(g, y, y->inputs[0]), y->inputs[1]);
    dx[0] = dy;
    dx[1] = lk_mul(g, dy, lk_floor(g, lk_add_scalar(g, times, 0.5)));
}

/* The winner takes the gradient, and a tie splits it, as in PyTorch. */
static lk_value winners_share(lk_graph *g, lk_value dy, lk_value wins, lk_value ties)
{
    return lk_select(g, wins, dy, lk_select(g, ties, lk_scale(g, dy, 0.5), lk_like(g, dy, 0)));
}

static void extremum_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    lk_value a = y->inputs[0], b = y->inputs[1], ties = lk_equal(g, a, b);
    dx[y->scalar == LK_MAX] = winners_share(g, dy, lk_less(g, a, b), ties);
    dx[y->scalar == LK_MIN] = winners_share(g, dy, lk_less(g, b, a), ties);
}

static void select_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    dx[1] = lk_select(g, y->inputs[0], dy, lk_like(g, dy, 0));
    dx[2] = lk_select(g, y->inputs[0], lk_like(g, dy, 0), dy);
}

const lk_op_info lk_scalar_ops[LK_SCALAR_OP_COUNT] = {
    [LK_CAST] = {"cast", 1, 1, LK_ANY_TYPE, LK_CHEAP, cast_gradient},
    [LK_NEG] = {"neg", 1, 1, LK_ANY_TYPE, LK_CHEAP, neg_gradient},
    [LK_ABS] = {"abs", 1, 1, LK_ANY_TYPE, LK_CHEAP, abs_gradient},
    [LK_SQRT] = {"sqrt", 1, 1, LK_REAL_TYPES, 0, sqrt_gradient},
    [LK_EXP] = {"exp", 1, 1, LK_REAL_TYPES, 0, exp_gradient},
    [LK_EXPM1] = {"expm1", 1, 1, LK_REAL_TYPES, 0, expm1_gradient},
    [LK_LOG] = {"log", 1, 1, LK_REAL_TYPES, 0, log_gradient},
    [LK_LOG1P] = {"log1p", 1, 1, LK_REAL_TYPES, 0, log1p_gradient},
    [LK_TANH] = {"tanh", 1, 1, LK_REAL_TYPES, 0, tanh_gradient},
    [LK_ERF] = {"erf", 1, 1, LK_REAL_TYPES, 0, erf_gradient},
    [LK_SIN] = {"sin", 1, 1, LK_REAL_TYPES, 0, sin_gradient},
    [LK_COS] = {"cos", 1, 1, LK_REAL_TYPES, 0, cos_gradient},
    [LK_FLOOR] = {"floor", 1, 1, LK_REAL_TYPES, LK_STEPWISE, NULL},
    [LK_ADD] = {"add", 2, 2, LK_ANY_TYPE, LK_CHEAP, add_gradient},
    [LK_SUB] = {"sub", 2, 2, LK_ANY_TYPE, LK_CHEAP, sub_gradient},
    [LK_MUL] = {"mul", 2, 2, LK_ANY_TYPE, LK_CHEAP, mul_gradient},
    [LK_DIV] = {"div", 2, 2, LK_REAL_TYPES, 0, div_gradient},
    [LK_MAX] = {"max", 2, 2, LK_ANY_TYPE, LK_CHEAP, extremum_gradient},
    [LK_MIN] = {"min", 2, 2, LK_ANY_TYPE, LK_CHEAP, extremum_gradient},
    [LK_LESS] = {"less", 2, 2, LK_ANY_TYPE, LK_CHEAP | LK_COMPARISON, NULL},
    [LK_EQUAL] = {"equal", 2, 2, LK_ANY_TYPE, LK_CHEAP | LK_COMPARISON, NULL},
    [LK_SELECT] = {"select", 3, 3, LK_ANY_TYPE, LK_CHEAP, select_gradient},
    [LK_RANDOM] = {"random", 3, 3, LK_INTEGER_TYPES, 0, NULL},
    [LK_POW] = {"pow", 2, 2, LK_REAL_TYPES, 0, pow_gradient},
    [LK_ATAN2] = {"atan2", 2, 2, LK_REAL_TYPES, 0, atan2_gradient},
    [LK_FMOD] = {"fmod", 2, 2, LK_REAL_TYPES, 0, fmod_gradient},
    [LK_QUOTIENT] = {"quotient", 2, 2, LK_INTEGER_TYPES, 0, NULL},
    [LK_AND] = {"and", 2, 2, LK_INTEGER_TYPES, LK_CHEAP, NULL},
    [LK_XOR] = {"xor", 2, 2, LK_INTEGER_TYPES, LK_CHEAP, NULL},
    [LK_SHIFT] = {"shift", 2, 2, LK_INTEGER_TYPES, LK_CHEAP, NULL},
};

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
    node.detached = lk_scalar_ops[op].flags & (LK_COMPARISON | LK_STEPWISE);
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
    return lk_graph_add(g, (lk_node){.op = LK_OP_MAP,
                                     .scalar = LK_CAST,
                                     .dtype = dtype,
                                     .shape = x->shape,
                                     LK_INPUTS(x),
                                     .detached = !lk_is_real(x->dtype)});
}

lk_value lk_widen(lk_graph *g, lk_value x)
{
    return lk_cast(g, x, lk_dtypes[x->dtype].compute_type);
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
UNARY(lk_floor, LK_FLOOR)
BINARY(lk_add, LK_ADD)
BINARY(lk_sub, LK_SUB)
BINARY(lk_mul, LK_MUL)
BINARY(lk_div, LK_DIV)
BINARY(lk_max, LK_MAX)
BINARY(lk_min, LK_MIN)
BINARY(lk_less, LK_LESS)
BINARY(lk_equal, LK_EQUAL)
BINARY(lk_pow, LK_POW)
BINARY(lk_atan2, LK_ATAN2)
BINARY(lk_fmod, LK_FMOD)
BINARY(lk_quotient, LK_QUOTIENT)
BINARY(lk_and, LK_AND)
BINARY(lk_xor, LK_XOR)
BINARY(lk_shift_bits, LK_SHIFT)
