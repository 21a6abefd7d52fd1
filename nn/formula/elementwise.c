/* NumPy's broadcasting and promotion, and the element-wise functions that are not activations. */
#include "nn/formula/builtin.h"

static void check_broadcast(lk_evaluation *e, const lk_term *operands, int count, int rank)
{
    lk_shape sizes = {0};
    for (int back = 1; back <= rank; back++) {
        int64_t size = 1;
        LK_EACH (x, operands, count) {
            bool has_axis = x->type == LK_TERM_ARRAY && back <= lk_rank_of(*x);
            int64_t own = has_axis ? lk_dim(x->node, -back) : 1;
            if (own != 1 && size != 1 && own != size)
                lk_graph_fail(e->g, "the shapes do not broadcast");
            size = own == 1 ? size : own;
        }
        lk_append_axis(e, &sizes, size);
    }
}

/* Its new axes come between the batch's and its own. */
static lk_term with_rank(lk_evaluation *e, lk_term array, int rank)
{
    lk_shape shape = {rank, {0}};
    e->permutes |= array.per_example && lk_rank_of(array) > 1 && rank > lk_rank_of(array);
    for (int back = 1; back <= rank; back++)
        shape.dims[rank - back] = back <= lk_rank_of(array) ? lk_dim(array.node, -back) : 1;
    return lk_with_shape(e, array, shape);
}

lk_term lk_broadcast(lk_evaluation *e, const lk_term *operands, int count, lk_number_kind at_least,
                     lk_value *nodes)
{
    lk_term x[LK_MAX_ARGUMENTS] = {0}, like = {.type = LK_TERM_NUMBER, .kind = at_least};
    int rank = 0;
    for (int i = 0; i < count; i++) {
        x[i] = operands[i].type == LK_TERM_NUMBER ? operands[i] : lk_as_array(e, operands[i]);
        like.kind = (lk_number_kind)lk_imax(like.kind, x[i].kind);
        if (x[i].type == LK_TERM_NUMBER)
            continue;
        like.type = LK_TERM_ARRAY;
        like.per_example |= x[i].per_example;
        rank = (int)lk_imax(rank, lk_rank_of(x[i]));
    }
    check_broadcast(e, x, count, rank);
    lk_number_kind computed_as = lk_computed_as(like.kind, x, count);
    if (like.type == LK_TERM_NUMBER && like.kind == LK_KIND_REAL)
        computed_as = LK_KIND_POWER; /* for its f64 */
    if (like.type == LK_TERM_ARRAY && like.kind == LK_KIND_BOOL)
        computed_as = LK_KIND_REAL; /* which most comparisons give them in */
    for (int i = 0; i < count; i++) {
        nodes[i] = lk_node_as(e, x[i], computed_as);
        if (x[i].type == LK_TERM_ARRAY)
            nodes[i] = with_rank(e, lk_array_like(x[i], nodes[i]), rank).node;
    }
    return like;
}

lk_term lk_elementwise_result(lk_evaluation *e, lk_term like, lk_value y)
{
    if (like.type == LK_TERM_ARRAY || lk_has_failed(e))
        return lk_array_like(like, lk_recognize_normalization(e->g, y));
    like.number = lk_fold(e->g, like.kind <= LK_KIND_INTEGER ? lk_cast(e->g, y, LK_I64) : y);
    return like;
}

LK_BUILTIN(lk_apply_elementwise)
{
    lk_value x[2];
    lk_term like = lk_broadcast(e, a, self->binary ? 2 : 1, self->at_least, x);
    lk_value y = self->binary       ? self->binary(e->g, x[0], x[1])
                 : self->recomputed ? lk_recomputed(e->g, self->unary, x[0])
                                    : self->unary(e->g, x[0]);
    like.kind = self->compares ? LK_KIND_BOOL : like.kind;
    return lk_elementwise_result(e, like, y);
}

static lk_value rsqrt(lk_graph *g, lk_value x)
{
    return lk_div(g, lk_like(g, x, 1), lk_sqrt(g, x));
}

static lk_value tangent(lk_graph *g, lk_value x)
{
    return lk_div(g, lk_sin(g, x), lk_cos(g, x));
}

static lk_value hyperbolic_sine(lk_graph *g, lk_value x)
{
    return lk_scale(g, lk_sub(g, lk_expm1(g, x), lk_expm1(g, lk_neg(g, x))), 0.5);
}

static lk_value hyperbolic_cosine(lk_graph *g, lk_value x)
{
    return lk_scale(g, lk_add(g, lk_exp(g, x), lk_exp(g, lk_neg(g, x))), 0.5);
}

static lk_value rounded_down(lk_graph *g, lk_value x)
{
    return lk_is_real(x->dtype) ? lk_floor(g, x) : x;
}

static lk_value rounded_up(lk_graph *g, lk_value x)
{
    return lk_neg(g, rounded_down(g, lk_neg(g, x)));
}

static lk_value is_negative(lk_graph *g, lk_value x)
{
    return lk_less(g, x, lk_like(g, x, 0));
}

static lk_value truncated(lk_graph *g, lk_value x)
{
    return lk_select(g, is_negative(g, x), rounded_up(g, x), rounded_down(g, x));
}

/* A half goes to the even neighbor. */
static lk_value rounded(lk_graph *g, lk_value x)
{
    if (!lk_is_real(x->dtype))
        return x;
    lk_value low = lk_floor(g, x), rest = lk_sub(g, x, low), half = lk_like(g, x, 0.5);
    lk_value is_odd = lk_sub(g, low, lk_scale(g, lk_floor(g, lk_scale(g, low, 0.5)), 2));
    return lk_add(g, low, lk_select(g, lk_equal(g, rest, half), is_odd, lk_less(g, half, rest)));
}

/* sqrt(1 - x^2), without the cancellation near 1. */
static lk_value other_leg(lk_graph *g, lk_value x)
{
    return lk_sqrt(g, lk_mul(g, lk_add_scalar(g, x, 1), lk_add_scalar(g, lk_neg(g, x), 1)));
}

static lk_value arcsin(lk_graph *g, lk_value x)
{
    return lk_atan2(g, x, other_leg(g, x));
}

static lk_value arccos(lk_graph *g, lk_value x)
{
    return lk_atan2(g, other_leg(g, x), x);
}

static lk_value arctan(lk_graph *g, lk_value x)
{
    return lk_atan2(g, x, lk_like(g, x, 1));
}

/* Of the magnitude, where nothing cancels. The sign is 1 at 0, so that the slope there is too. */
static lk_value arcsinh(lk_graph *g, lk_value x)
{
    lk_value unit = lk_select(g, is_negative(g, x), lk_like(g, x, -1), lk_like(g, x, 1));
    lk_value size = lk_mul(g, unit, x);
    lk_value capped = lk_clamp(g, size, 0, 0x1p60); /* so that its square is finite */
    lk_value root = lk_sqrt(g, lk_add_scalar(g, lk_square(g, capped), 1));
    lk_value ratio = lk_div(g, capped, lk_add_scalar(g, root, 1));
    return lk_mul(g, unit, lk_log1p(g, lk_add(g, size, lk_mul(g, size, ratio))));
}

static lk_value arccosh(lk_graph *g, lk_value x)
{
    lk_value excess = lk_add_scalar(g, x, -1);
    lk_value root = lk_mul(g, lk_sqrt(g, excess), lk_sqrt(g, lk_add_scalar(g, x, 1)));
    return lk_log1p(g, lk_add(g, excess, root));
}

static lk_value arctanh(lk_graph *g, lk_value x)
{
    return lk_scale(g, lk_sub(g, lk_log1p(g, x), lk_log1p(g, lk_neg(g, x))), 0.5);
}

static lk_value binary_logarithm(lk_graph *g, lk_value x)
{
    return lk_div(g, lk_log(g, x), lk_like(g, x, M_LN2));
}

static lk_value decimal_logarithm(lk_graph *g, lk_value x)
{
    return lk_div(g, lk_log(g, x), lk_like(g, x, M_LN10));
}

static lk_value is_infinite(lk_graph *g, lk_value x)
{
    return lk_equal(g, lk_abs(g, x), lk_like(g, x, INFINITY));
}

static lk_value is_nan(lk_graph *g, lk_value x)
{
    return lk_not_equal(g, x, x);
}

static lk_value sign(lk_graph *g, lk_value x)
{
    lk_value y = lk_sub(g, lk_positive(g, x), lk_less(g, x, lk_like(g, x, 0)));
    return lk_select(g, lk_equal(g, x, x), y, x);
}

static LK_BUILTIN(leaky_relu)
{
    lk_value x[2];
    lk_term like = lk_broadcast(e, a, 2, LK_KIND_REAL, x);
    lk_value y = lk_select(e->g, lk_positive(e->g, x[0]), x[0], lk_mul(e->g, x[0], x[1]));
    return lk_elementwise_result(e, like, y);
}

/* Select, not min and max: at a bound the whole gradient passes. */
static lk_value at_least(lk_graph *g, lk_value x, lk_value low)
{
    return lk_select(g, lk_less(g, x, low), low, x);
}

static lk_value at_most(lk_graph *g, lk_value x, lk_value high)
{
    return lk_select(g, lk_less(g, high, x), high, x);
}

static LK_BUILTIN(clip)
{
    static const lk_builtin bounds[] = {{.binary = at_least}, {.binary = at_most}};
    lk_term x = a[0];
    for (int i = 0; i < 2; i++)
        if (a[1 + i].type != LK_TERM_NONE)
            x = lk_apply_elementwise(e, &bounds[i], (lk_term[]){x, a[1 + i]});
    return x;
}

lk_term lk_as_condition(lk_evaluation *e, lk_term x)
{
    static const lk_builtin differs = {.binary = lk_not_equal, .compares = true};
    bool is_one = x.kind == LK_KIND_BOOL && (x.type == LK_TERM_ARRAY || x.type == LK_TERM_NUMBER);
    return is_one ? x : lk_apply_elementwise(e, &differs, (lk_term[]){x, lk_whole_number(0)});
}

static LK_BUILTIN(where)
{
    lk_value x[3];
    lk_term like =
        lk_broadcast(e, (lk_term[]){lk_as_condition(e, a[0]), a[1], a[2]}, 3, LK_KIND_BOOL, x);
    return lk_elementwise_result(e, like, lk_select(e->g, x[0], x[1], x[2]));
}

#define REAL .at_least = LK_KIND_REAL

const lk_builtin lk_elementwise_builtins[] = {
    {"abs", "x", "the absolute value", lk_apply_elementwise, .unary = lk_abs},
    {"square", "x", "`x * x`", lk_apply_elementwise, .unary = lk_square},
    {"erf", "x", "the error function", lk_apply_elementwise, .unary = lk_erf, REAL},
    {"rsqrt", "x", "`1 / sqrt(x)`", lk_apply_elementwise, .unary = rsqrt, REAL},
    {"tan", "x", "the tangent", lk_apply_elementwise, .unary = tangent, REAL},
    {"sinh", "x", "the hyperbolic sine", lk_apply_elementwise, .unary = hyperbolic_sine, REAL},
    {"cosh", "x", "the hyperbolic cosine", lk_apply_elementwise, .unary = hyperbolic_cosine, REAL},
    {"floor", "x", "the largest whole number that is not above `x`", lk_apply_elementwise,
     .unary = rounded_down},
    {"ceil", "x", "the smallest whole number that is not below `x`", lk_apply_elementwise,
     .unary = rounded_up},
    {"trunc", "x", "rounded towards 0", lk_apply_elementwise, .unary = truncated},
    {"round", "x", "the nearest whole number, and of two the even one", lk_apply_elementwise,
     .unary = rounded},
    {"fmod", "a, b", "the remainder that has the sign of `a`", lk_apply_elementwise,
     .binary = lk_truncated_remainder, .at_least = LK_KIND_INTEGER},
    {"log2", "x", "the logarithm to the base 2", lk_apply_elementwise, .unary = binary_logarithm,
     REAL},
    {"log10", "x", "the logarithm to the base 10", lk_apply_elementwise, .unary = decimal_logarithm,
     REAL},
    {"arcsin", "x", "the inverse of `sin`", lk_apply_elementwise, .unary = arcsin, REAL},
    {"arccos", "x", "the inverse of `cos`", lk_apply_elementwise, .unary = arccos, REAL},
    {"arctan", "x", "the inverse of `tan`", lk_apply_elementwise, .unary = arctan, REAL},
    {"arcsinh", "x", "the inverse of `sinh`", lk_apply_elementwise, .unary = arcsinh, REAL},
    {"arccosh", "x", "the inverse of `cosh`", lk_apply_elementwise, .unary = arccosh, REAL},
    {"arctanh", "x", "the inverse of `tanh`", lk_apply_elementwise, .unary = arctanh, REAL},
    {"isinf", "x", "whether `x` is infinite", lk_apply_elementwise, .unary = is_infinite, REAL,
     .compares = true},
    {"sign", "x", "-1, 0 or 1", lk_apply_elementwise, .unary = sign},
    {"isnan", "x", "whether `x` is NaN", lk_apply_elementwise, .unary = is_nan, .compares = true},
    {"atan2", "y, x", "the angle of the point (x, y), from -pi to pi", lk_apply_elementwise,
     .binary = lk_atan2, REAL},
    {"minimum", "a, b", "the smaller; a tie splits the gradient", lk_apply_elementwise,
     .binary = lk_min},
    {"maximum", "a, b", "the larger; a tie splits the gradient", lk_apply_elementwise,
     .binary = lk_max},
    {"leaky_relu", "x, slope=0.01", "`x` if it is positive, else `slope * x`", .build = leaky_relu},
    {"clip", "x, min=None, max=None", "`x`, held within the bounds", .build = clip},
    {"where", "condition, a, b", "`a` where the condition is not 0, else `b`", .build = where},
    {0},
};
