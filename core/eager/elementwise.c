/* The ops that go element by element. Each is worked out in its compute type, and rounded once. */
#include "core/eager/eager.h"

#include <math.h>

static lk_value xor_with(lk_graph *g, lk_value x, int64_t bits)
{
    return lk_xor(g, x, lk_integer(g, bits));
}

lk_value lk_eager_ordered(lk_graph *g, lk_value x, lk_dtype dtype)
{
    return dtype == LK_U64 ? xor_with(g, lk_widen(g, x), INT64_MIN) : lk_widen(g, x);
}

lk_value lk_eager_cast(lk_graph *g, lk_value x, lk_dtype dtype)
{
    if (x->dtype == LK_U64 &&
        lk_is_real(dtype)) { /* half of it, rounded to odd, rounds as it does */
        lk_value bits = lk_widen(g, x), one = lk_integer(g, 1);
        lk_value half = lk_cast(
            g, lk_or(g, lk_shift_bits(g, bits, lk_neg(g, one)), lk_and(g, bits, one)), dtype);
        return lk_select(g, lk_less(g, bits, lk_integer(g, 0)), lk_add(g, half, half),
                         lk_cast(g, bits, dtype));
    }
    if (dtype == LK_U64 && lk_is_real(x->dtype)) {
        x = lk_widen(g, x);
        lk_value beyond = xor_with(g, lk_cast(g, lk_add_scalar(g, x, -0x1p63), LK_I64), INT64_MIN);
        x = lk_select(g, lk_less(g, x, lk_like(g, x, 0x1p63)), lk_cast(g, x, LK_I64), beyond);
    }
    return lk_cast(g, x, dtype);
}

lk_tensor *lk_tensor_cast(lk_workspace *w, const lk_tensor *x, lk_dtype dtype)
{
    lk_eager *e = LK_OP(w, x);
    if ((unsigned)dtype >= LK_UTF8)
        return lk_eager_end(e, lk_graph_fail(e->g, "%d is not a type of numbers", (int)dtype));
    return lk_eager_end(e, lk_eager_cast(e->g, e->x[0], dtype));
}

/* Adding a number whose last bit is worth 1 rounds. */
static lk_value nearest_whole(lk_graph *g, lk_value x)
{
    double coarse = x->dtype == LK_F64 ? 0x1p52 : 0x1p23;
    lk_value size = lk_abs(g, x = lk_detach(g, x)),
             whole = lk_add_scalar(g, lk_add_scalar(g, size, coarse), -coarse);
    whole = lk_select(g, lk_less(g, x, lk_like(g, x, 0)), lk_neg(g, whole), whole);
    return lk_select(g, lk_less(g, size, lk_like(g, x, coarse)), whole, x);
}

static lk_value absolute(lk_graph *g, lk_value x)
{
    return lk_dtypes[x->dtype].is_signed ? lk_abs(g, x) : x;
}

static lk_value as_it_is(lk_graph *g, lk_value x)
{
    (void)g;
    return x;
}

#define UNARY(name, take, formula)                                                                 \
    lk_tensor *lk_tensor_##name(lk_workspace *w, const lk_tensor *x)                               \
    {                                                                                              \
        lk_eager *e = LK_OP(w, x);                                                                 \
        return lk_eager_end(e, lk_cast(e->g, formula(e->g, take(e->g, e->x[0])), e->x[0]->dtype)); \
    }

UNARY(negate, as_it_is, lk_neg)
UNARY(abs, as_it_is, absolute)
UNARY(detach, as_it_is, lk_detach)
UNARY(round, lk_eager_real, nearest_whole)
UNARY(sqrt, lk_eager_real, lk_sqrt)
UNARY(exp, lk_eager_real, lk_exp)
UNARY(log, lk_eager_real, lk_log)
UNARY(sin, lk_eager_real, lk_sin)
UNARY(cos, lk_eager_real, lk_cos)
UNARY(tanh, lk_eager_real, lk_tanh)
UNARY(erf, lk_eager_real, lk_erf)
UNARY(sigmoid, lk_eager_real, lk_sigmoid)

typedef lk_value binary_formula(lk_graph *g, lk_value a, lk_value b);

static lk_value by_order(lk_graph *g, binary_formula *formula, lk_value a, lk_value b)
{
    return formula(g, lk_eager_ordered(g, a, a->dtype), lk_eager_ordered(g, b, b->dtype));
}

static lk_value minimum(lk_graph *g, lk_value a, lk_value b)
{
    return lk_eager_ordered(g, by_order(g, lk_min, a, b), a->dtype);
}

static lk_value maximum(lk_graph *g, lk_value a, lk_value b)
{
    return lk_eager_ordered(g, by_order(g, lk_max, a, b), a->dtype);
}

static lk_value less(lk_graph *g, lk_value a, lk_value b)
{
    return by_order(g, lk_less, a, b);
}

static lk_value less_equal(lk_graph *g, lk_value a, lk_value b)
{
    return lk_add(g, less(g, a, b), by_order(g, lk_equal, a, b));
}

static int64_t bits_in(lk_value x)
{
    return 8 * lk_dtypes[x->dtype].size;
}

/* A count below 0, or of 2^63 and more, shifts all bits out, as one that is too large does. */
static lk_value shift_count(lk_graph *g, lk_value count)
{
    lk_value all = lk_integer(g, 64), wide = lk_widen(g, count);
    if (count->dtype == LK_BOOL || lk_is_real(count->dtype))
        lk_graph_fail(g, "it needs integers, not %s", lk_dtypes[count->dtype].name);
    return lk_select(g, lk_less(g, wide, lk_integer(g, 0)), all, wide);
}

static lk_value shift_left(lk_graph *g, lk_value a, lk_value b)
{
    lk_value count = shift_count(g, b);
    return lk_shift_bits(g, lk_widen(g, a), count);
}

static lk_value shift_right(lk_graph *g, lk_value a, lk_value b)
{
    lk_value count = shift_count(g, b), x = lk_widen(g, a), zero = lk_integer(g, 0);
    lk_value sign = lk_dtypes[a->dtype].is_signed ? lk_neg(g, lk_less(g, x, zero)) : zero;
    return lk_xor(g, lk_shift_bits(g, lk_xor(g, x, sign), lk_neg(g, count)), sign);
}

static lk_value rotate_left(lk_graph *g, lk_value a, lk_value b)
{
    shift_count(g, b);
    lk_value x =
        lk_and(g, lk_widen(g, a), lk_integer(g, (int64_t)(UINT64_MAX >> (64 - bits_in(a)))));
    lk_value count = lk_and(g, lk_widen(g, b), lk_integer(g, bits_in(a) - 1));
    lk_value back = lk_sub(g, count, lk_integer(g, bits_in(a)));
    return lk_xor(g, lk_shift_bits(g, x, count), lk_shift_bits(g, x, back));
}

static lk_value rotate_right(lk_graph *g, lk_value a, lk_value b)
{
    return rotate_left(g, a, lk_neg(g, b));
}

static lk_tensor *binary(lk_eager *e, binary_formula *formula, int first, bool compares)
{
    lk_eager_alike(e->g, e->x[0], e->x[1]);
    lk_value y = formula(e->g, e->x[first], e->x[!first]);
    return lk_eager_end(e, lk_cast(e->g, y, compares ? LK_BOOL : e->x[0]->dtype));
}

#define DEFINE(name, ...)                                                                \
    lk_tensor *lk_tensor_##name(lk_workspace *w, const lk_tensor *a, const lk_tensor *b) \
    {                                                                                    \
        return binary(LK_OP(w, a, b), __VA_ARGS__);                                      \
    }
#define BINARY(name, formula) DEFINE(name, formula, 0, false)
#define COMPARISON(name, formula, first) DEFINE(name, formula, first, true)

BINARY(add, lk_add)
BINARY(subtract, lk_sub)
BINARY(multiply, lk_mul)
BINARY(divide, lk_div)
BINARY(power, lk_pow)
BINARY(minimum, minimum)
BINARY(maximum, maximum)
BINARY(and, lk_and)
BINARY(or, lk_or)
BINARY(xor, lk_xor)
BINARY(shift_left, shift_left)
BINARY(shift_right, shift_right)
BINARY(rotate_left, rotate_left)
BINARY(rotate_right, rotate_right)
COMPARISON(equal, lk_equal, 0)
COMPARISON(not_equal, lk_not_equal, 0)
COMPARISON(less, less, 0)
COMPARISON(less_equal, less_equal, 0)
COMPARISON(greater, less, 1)
COMPARISON(greater_equal, less_equal, 1)

lk_tensor *lk_tensor_where(lk_workspace *w, const lk_tensor *condition, const lk_tensor *then,
                           const lk_tensor *otherwise)
{
    lk_eager *e = LK_OP(w, condition, then, otherwise);
    lk_eager_alike(e->g, e->x[1], e->x[2]);
    return lk_eager_end(e, lk_select(e->g, lk_cast(e->g, e->x[0], LK_BOOL), e->x[1], e->x[2]));
}

/* An integer is compared as f64, so that a bound may lie beyond its type. */
lk_tensor *lk_tensor_clip(lk_workspace *w, const lk_tensor *x, double min, double max)
{
    lk_eager *e = LK_OP(w, x);
    lk_graph *g = e->g;
    lk_value y = e->x[0];
    if (!(min <= max))
        lk_graph_fail(g, "the bound %s is not below %s", lk_real_text(min).text,
                      lk_real_text(max).text);
    if (lk_is_real(y->dtype))
        return lk_eager_end(e, lk_cast(g, lk_clamp(g, lk_widen(g, y), min, max), y->dtype));
    lk_value real = lk_eager_cast(g, y, LK_F64), within = lk_clamp(g, real, ceil(min), floor(max));
    return lk_eager_end(
        e, lk_select(g, lk_equal(g, real, within), y, lk_eager_cast(g, within, y->dtype)));
}
