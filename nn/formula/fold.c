/* Arithmetic on plain numbers, in f64 and i64. The graph's builders define it, as they do for
 * arrays, and the host evaluates their nodes. So its results can be shapes, and cost no kernel. */
#include "nn/formula/builtin.h"

static double (*const unary_functions[LK_SCALAR_OP_COUNT])(double) = {
    [LK_ABS] = fabs, [LK_SQRT] = sqrt,   [LK_EXP] = exp,    [LK_EXPM1] = expm1,
    [LK_LOG] = log,  [LK_LOG1P] = log1p, [LK_TANH] = tanh,  [LK_ERF] = erf,
    [LK_SIN] = sin,  [LK_COS] = cos,     [LK_FLOOR] = floor};

static double (*const binary_functions[LK_SCALAR_OP_COUNT])(double, double) = {
    [LK_POW] = pow, [LK_ATAN2] = atan2, [LK_FMOD] = fmod};

static double of_reals(lk_graph *g, lk_scalar_op op, double a, double b, double c)
{
    switch (op) {
    case LK_NEG: return -a;
    case LK_ADD: return a + b;
    case LK_SUB: return a - b;
    case LK_MUL: return a * b;
    case LK_DIV: return a / b;
    case LK_MAX: return a > b || isnan(a) ? a : b;
    case LK_MIN: return a < b || isnan(a) ? a : b;
    case LK_LESS: return a < b;
    case LK_EQUAL: return a == b;
    case LK_SELECT: return a != 0 ? b : c;
    default: break;
    }
    if (unary_functions[op])
        return unary_functions[op](a);
    if (binary_functions[op])
        return binary_functions[op](a, b);
    lk_graph_fail(g, "%s needs an array", lk_scalar_ops[op].name);
    return 0;
}

static int64_t of_integers(lk_graph *g, lk_scalar_op op, int64_t a, int64_t b, int64_t c)
{
    int64_t y = 0;
    bool overflows = false;
    switch (op) {
    case LK_NEG: overflows = __builtin_sub_overflow(0, a, &y); break;
    case LK_ABS: overflows = __builtin_mul_overflow(a, a < 0 ? -1 : 1, &y); break;
    case LK_ADD: overflows = __builtin_add_overflow(a, b, &y); break;
    case LK_SUB: overflows = __builtin_sub_overflow(a, b, &y); break;
    case LK_MUL: overflows = __builtin_mul_overflow(a, b, &y); break;
    case LK_MAX: return lk_imax(a, b);
    case LK_MIN: return lk_imin(a, b);
    case LK_LESS: return a < b;
    case LK_EQUAL: return a == b;
    case LK_SELECT: return a ? b : c;
    case LK_AND: return a & b;
    case LK_XOR: return a ^ b;
    case LK_QUOTIENT:
        if (b != 0)
            return b == -1 ? of_integers(g, LK_NEG, a, 0, 0) : a / b;
        lk_graph_fail(g, "division by zero");
        break;
    default: lk_graph_fail(g, "%s needs an array", lk_scalar_ops[op].name);
    }
    if (overflows)
        lk_graph_fail(g, "the result does not fit in a 64-bit integer; write a number as 10.0");
    return y;
}

static lk_number cast(lk_number x, lk_dtype from, lk_dtype to)
{
    if (lk_is_real(from) == lk_is_real(to))
        return x;
    if (lk_is_real(to))
        return (lk_number){.real = (double)x.integer};
    return (lk_number){.integer = fabs(x.real) < 0x1p63 ? (int64_t)x.real : 0};
}

lk_number lk_fold(lk_graph *g, lk_value x)
{
    if (x->op == LK_OP_CONSTANT)
        return x->number;
    if (x->op == LK_OP_VIEW)
        return lk_fold(g, x->inputs[0]);
    lk_number in[3] = {0};
    for (int i = 0; i < x->input_count; i++) /* a square's operand is evaluated once */
        in[i] = i > 0 && x->inputs[i] == x->inputs[0] ? in[0] : lk_fold(g, x->inputs[i]);
    if (x->scalar == LK_CAST)
        return cast(in[0], x->inputs[0]->dtype, x->dtype);
    if (lk_is_real(x->dtype))
        return (lk_number){.real = of_reals(g, x->scalar, in[0].real, in[1].real, in[2].real)};
    return (lk_number){.integer =
                           of_integers(g, x->scalar, in[0].integer, in[1].integer, in[2].integer)};
}
