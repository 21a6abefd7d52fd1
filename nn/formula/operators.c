/* The functions behind the element-wise operators, under NumPy's names. */
#include "nn/formula/builtin.h"

/* Two lists are joined, as in Python. The sum of two booleans is their `or`, as in NumPy. */
static LK_BUILTIN(add)
{
    if (lk_is_sequence(a[0]) && lk_is_sequence(a[1])) {
        lk_term both = {a[0].type, .count = a[0].count + a[1].count};
        lk_count_values(e, both.count);
        lk_term *items = lk_graph_alloc(e->g, both.count, sizeof *items);
        for (int i = 0; items && i < both.count; i++)
            items[i] = i < a[0].count ? a[0].items[i] : a[1].items[i - a[0].count];
        both.items = items;
        return both;
    }
    lk_value x[2];
    lk_term like = lk_broadcast(e, a, 2, LK_KIND_BOOL, x);
    if (like.kind == LK_KIND_BOOL && like.type == LK_TERM_ARRAY)
        return lk_elementwise_result(e, like, lk_max(e->g, x[0], x[1]));
    like.kind = (lk_number_kind)lk_imax(like.kind, LK_KIND_INTEGER);
    return lk_elementwise_result(e, like, lk_add(e->g, x[0], x[1]));
}

static LK_BUILTIN(multiply)
{
    for (int i = 0; i < 2; i++)
        if (lk_is_sequence(a[i]) && lk_is_whole_number(a[!i]))
            return lk_term_fail(e,
                                "Python would repeat the list; write it out, or scale array(...)");
    return lk_apply_elementwise(e, self, a);
}

lk_value lk_truncated_remainder(lk_graph *g, lk_value a, lk_value b)
{
    if (lk_is_real(a->dtype))
        return lk_fmod(g, a, b);
    lk_value rest = lk_sub(g, a, lk_mul(g, lk_quotient(g, a, b), b));
    return lk_select(g, b, rest, b); /* 0 for a divisor of 0, as in NumPy */
}

static lk_value have_opposite_signs(lk_graph *g, lk_value a, lk_value b)
{
    lk_value zero = lk_like(g, a, 0);
    return lk_select(g, lk_less(g, b, zero), lk_less(g, zero, a), lk_less(g, a, zero));
}

lk_value lk_remainder(lk_graph *g, lk_value a, lk_value b)
{
    lk_value rest = lk_truncated_remainder(g, a, b);
    return lk_select(g, have_opposite_signs(g, rest, b), lk_add(g, rest, b), rest);
}

/* floor(a / b) would disagree with the remainder where the division rounds up, as 1 / 0.1 does. */
static lk_value floor_divide(lk_graph *g, lk_value a, lk_value b)
{
    lk_value rest = lk_truncated_remainder(g, a, b), is_above = have_opposite_signs(g, rest, b);
    if (!lk_is_real(a->dtype))
        return lk_sub(g, lk_quotient(g, a, b), is_above);
    lk_value nearly_whole = lk_div(g, lk_select(g, b, lk_sub(g, a, rest), a), b);
    lk_value whole = lk_floor(g, nearly_whole);
    lk_value is_below = lk_less(g, lk_like(g, a, 0.5), lk_sub(g, nearly_whole, whole));
    return lk_sub(g, lk_add(g, whole, is_below), is_above);
}

static lk_value by_squaring(lk_graph *g, lk_value x, int64_t exponent)
{
    if (exponent <= 1)
        return exponent ? x : lk_select(g, lk_equal(g, x, x), lk_like(g, x, 1), lk_like(g, x, 1));
    lk_value even = lk_square(g, by_squaring(g, x, exponent / 2));
    return exponent % 2 ? lk_mul(g, even, x) : even;
}

/* pow() is slow, so the exponents that models use go without. */
static lk_value constant_power(lk_graph *g, lk_value x, double exponent)
{
    enum { MAX_MULTIPLIED = 16 };
    double size = fabs(exponent);
    if (size != 0.5 && !(size == floor(size) && size <= MAX_MULTIPLIED))
        return lk_pow(g, x, lk_like(g, x, exponent));
    lk_value y = size == 0.5 ? lk_sqrt(g, x) : by_squaring(g, x, (int64_t)size);
    return exponent < 0 ? lk_div(g, lk_like(g, x, 1), y) : y;
}

static LK_BUILTIN(power)
{
    lk_value x[2];
    bool is_constant = a[1].type == LK_TERM_NUMBER;
    bool is_natural = lk_is_whole_number(a[1]) && a[1].number.integer >= 0;
    lk_term like = lk_broadcast(e, a, 2,
                                is_natural    ? LK_KIND_INTEGER
                                : is_constant ? LK_KIND_REAL
                                              : LK_KIND_POWER,
                                x);
    lk_value y = like.kind == LK_KIND_INTEGER ? by_squaring(e->g, x[0], a[1].number.integer)
                 : is_constant ? constant_power(e->g, x[0], lk_as_number(e, a[1], "b"))
                               : lk_pow(e->g, x[0], x[1]);
    return lk_elementwise_result(e, like, y);
}

static lk_value unchanged(lk_graph *g, lk_value x)
{
    (void)g;
    return x;
}

static lk_value greater(lk_graph *g, lk_value a, lk_value b)
{
    return lk_less(g, b, a);
}

static lk_value less_equal(lk_graph *g, lk_value a, lk_value b)
{
    return lk_add(g, lk_less(g, a, b), lk_equal(g, a, b));
}

static lk_value greater_equal(lk_graph *g, lk_value a, lk_value b)
{
    return less_equal(g, b, a);
}

/* The type of a field is known only with its data, so reals cannot be refused: they count as true
 * unless they are 0. */
static LK_BUILTIN(bitwise)
{
    lk_value x[2];
    lk_term like = lk_broadcast(e, a, 2, LK_KIND_BOOL, x);
    if (like.kind == LK_KIND_INTEGER || like.kind == LK_KIND_POWER) {
        like.kind = LK_KIND_INTEGER;
        lk_value y = self->binary(e->g, lk_cast(e->g, x[0], LK_I64), lk_cast(e->g, x[1], LK_I64));
        return lk_elementwise_result(e, like, y);
    }
    lk_builtin logical = {.binary = self->binary == lk_and ? lk_min : lk_max};
    return lk_apply_elementwise(e, &logical,
                                (lk_term[]){lk_as_condition(e, a[0]), lk_as_condition(e, a[1])});
}

/* Files store bools as bytes, so an array of integers may be one of conditions. */
static LK_BUILTIN(invert)
{
    lk_value x;
    lk_term like = lk_broadcast(e, a, 1, LK_KIND_BOOL, &x);
    if (like.kind == LK_KIND_INTEGER && like.type == LK_TERM_NUMBER)
        return lk_elementwise_result(e, like, lk_mirrored(e->g, x));
    like.kind = LK_KIND_BOOL;
    return lk_elementwise_result(e, like, lk_equal(e->g, x, lk_like(e->g, x, 0)));
}

#define ARITHMETIC(function) lk_apply_elementwise, .binary = (function), .at_least = LK_KIND_INTEGER
#define COMPARISON(function) lk_apply_elementwise, .binary = (function), .compares = true

const lk_builtin lk_operator_builtins[] = {
    {"add", "a, b", "`a + b`", .build = add},
    {"subtract", "a, b", "`a - b`", ARITHMETIC(lk_sub)},
    {"multiply", "a, b", "`a * b`", multiply, .binary = lk_mul},
    {"divide", "a, b", "`a / b`", lk_apply_elementwise, .binary = lk_div, .at_least = LK_KIND_REAL},
    {"floor_divide", "a, b", "`a // b`, rounded down", ARITHMETIC(floor_divide)},
    {"remainder", "a, b", "`a % b`, which has the sign of `b`", ARITHMETIC(lk_remainder)},
    {"power", "a, b", "`a ** b`", .build = power},
    {"negative", "x", "`-x`", lk_apply_elementwise, .unary = lk_neg, .at_least = LK_KIND_INTEGER},
    {"positive", "x", "`+x`", lk_apply_elementwise, .unary = unchanged},
    {"equal", "a, b", "`a == b`", COMPARISON(lk_equal)},
    {"not_equal", "a, b", "`a != b`", COMPARISON(lk_not_equal)},
    {"less", "a, b", "`a < b`", COMPARISON(lk_less)},
    {"less_equal", "a, b", "`a <= b`", COMPARISON(less_equal)},
    {"greater", "a, b", "`a > b`", COMPARISON(greater)},
    {"greater_equal", "a, b", "`a >= b`", COMPARISON(greater_equal)},
    {"bitwise_and", "a, b", "`a & b`", bitwise, .binary = lk_and},
    {"bitwise_or", "a, b", "`a | b`", bitwise, .binary = lk_or},
    {"invert", "x", "`~x`, which for an array is `x == 0`", .build = invert},
    {0},
};
