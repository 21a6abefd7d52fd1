/* Element-wise ops, reductions, products, and rows by index. */
#include "io/onnx/translation.h"

#include <math.h>

static const char *const same_in_onnx[LK_SCALAR_OP_COUNT] = {
    [LK_NEG] = "Neg",      [LK_ABS] = "Abs",     [LK_SQRT] = "Sqrt",      [LK_EXP] = "Exp",
    [LK_LOG] = "Log",      [LK_TANH] = "Tanh",   [LK_ERF] = "Erf",        [LK_SIN] = "Sin",
    [LK_COS] = "Cos",      [LK_ADD] = "Add",     [LK_SUB] = "Sub",        [LK_MUL] = "Mul",
    [LK_DIV] = "Div",      [LK_MAX] = "Max",     [LK_MIN] = "Min",        [LK_POW] = "Pow",
    [LK_LESS] = "Less",    [LK_EQUAL] = "Equal", [LK_AND] = "BitwiseAnd", [LK_XOR] = "BitwiseXor",
    [LK_SELECT] = "Where", [LK_FLOOR] = "Floor"};

/* tanh(x / 2) (e^x + 1), in which nothing cancels. */
static lk_onnx_value exp_minus_one(lk_onnx *o, lk_onnx_value x, lk_dtype compute_type)
{
    lk_onnx_value half = LK_ONNX(o, "Mul", x, lk_onnx_number(o, compute_type, 0.5));
    lk_onnx_value sum = LK_ONNX(o, "Add", LK_ONNX(o, "Exp", x), lk_onnx_number(o, compute_type, 1));
    return LK_ONNX(o, "Mul", LK_ONNX(o, "Tanh", half), sum);
}

/* Near zero, what rounding has added to 1 + x is taken off again. */
static lk_onnx_value log_of_one_plus(lk_onnx *o, lk_onnx_value x, lk_dtype compute_type)
{
    lk_onnx_value one = lk_onnx_number(o, compute_type, 1), sum = LK_ONNX(o, "Add", x, one);
    lk_onnx_value rough = LK_ONNX(o, "Log", sum);
    lk_onnx_value added = LK_ONNX(o, "Sub", LK_ONNX(o, "Sub", sum, one), x);
    lk_onnx_value fine = LK_ONNX(o, "Sub", rough, LK_ONNX(o, "Div", added, sum));
    return LK_ONNX(o, "Where", LK_ONNX(o, "Less", LK_ONNX(o, "Abs", x), one), fine, rough);
}

/* ONNX Runtime has Erf only in f32. erf(x) is 2 / pi times the integral of exp(-u^2) sin(2xu) / u
 * from 0 on, which the midpoint rule gives to the last bits for all x at which erf is not 1. */
static lk_onnx_value erf_in_f64(lk_onnx *o, lk_onnx_value x)
{
    enum { TERMS = 24, FLAT = 6 };
    const double spacing = 0.25;
    double frequencies[TERMS], weights[TERMS];
    for (int i = 0; i < TERMS; i++) {
        double u = (i + 0.5) * spacing;
        frequencies[i] = 2 * u;
        weights[i] = M_2_PI * spacing * exp(-u * u) / u;
    }
    x = LK_ONNX(o, "Clip", x, lk_onnx_number(o, LK_F64, -FLAT), lk_onnx_number(o, LK_F64, FLAT));
    lk_onnx_value angles = LK_ONNX(o, "Mul", LK_ONNX(o, "Unsqueeze", x, LK_ONNX_LIST(o, -1)),
                                   lk_onnx_constant(o, LK_F64, LK_SHAPE(TERMS), frequencies));
    return LK_ONNX(o, "MatMul", LK_ONNX(o, "Sin", angles),
                   lk_onnx_constant(o, LK_F64, LK_SHAPE(TERMS), weights));
}

/* ONNX has only Atan, and ONNX Runtime has that only in f32. So this is the angle in f32, plus the
 * tangent of what is left when (b, a) is turned back by it. */
static lk_onnx_value angle_of(lk_onnx *o, lk_onnx_value a, lk_onnx_value b, lk_dtype compute_type)
{
    lk_onnx_value zero = lk_onnx_number(o, compute_type, 0),
                  one = lk_onnx_number(o, compute_type, 1);
    lk_onnx_value is_origin =
        LK_ONNX(o, "And", LK_ONNX(o, "Equal", a, zero), LK_ONNX(o, "Equal", b, zero));
    b = LK_ONNX(o, "Where", is_origin, one, b);
    lk_onnx_value slope = lk_onnx_cast(o, LK_ONNX(o, "Div", a, LK_ONNX(o, "Abs", b)), LK_F32);
    lk_onnx_value angle = lk_onnx_cast(o, LK_ONNX(o, "Atan", slope), compute_type);
    lk_onnx_value half_turn =
        LK_ONNX(o, "Where", LK_ONNX(o, "Less", LK_ONNX(o, "Div", one, a), zero),
                lk_onnx_number(o, compute_type, -M_PI), lk_onnx_number(o, compute_type, M_PI));
    angle = LK_ONNX(o, "Where", LK_ONNX(o, "Less", b, zero), LK_ONNX(o, "Sub", half_turn, angle),
                    angle);
    if (compute_type == LK_F32)
        return angle;
    lk_onnx_value sine = LK_ONNX(o, "Sin", angle), cosine = LK_ONNX(o, "Cos", angle);
    lk_onnx_value across =
        LK_ONNX(o, "Sub", LK_ONNX(o, "Mul", a, cosine), LK_ONNX(o, "Mul", b, sine));
    lk_onnx_value along =
        LK_ONNX(o, "Add", LK_ONNX(o, "Mul", b, cosine), LK_ONNX(o, "Mul", a, sine));
    return LK_ONNX(o, "Add", angle, LK_ONNX(o, "Div", across, along));
}

/* A runtime may crash on a division by zero. */
static lk_onnx_value quotient(lk_onnx *o, lk_onnx_value a, lk_onnx_value b)
{
    lk_onnx_value is_zero = LK_ONNX(o, "Equal", b, lk_onnx_number(o, LK_I64, 0));
    lk_onnx_value divisor = LK_ONNX(o, "Where", is_zero, lk_onnx_number(o, LK_I64, 1), b);
    return LK_ONNX(o, "Where", is_zero, b, LK_ONNX(o, "Div", a, divisor));
}

static lk_onnx_value shift_one_way(lk_onnx *o, lk_onnx_value bits, lk_onnx_value amount,
                                   const char *direction)
{
    lk_onnx_value y = lk_onnx_op(o, "BitShift", LK_ONNX_VALUES(bits, amount),
                                 LK_ATTRIBUTES({"direction", .text = direction}));
    return lk_onnx_cast(o, y, LK_I64);
}

static lk_onnx_value shift_bits(lk_onnx *o, lk_onnx_value a, lk_onnx_value b)
{
    lk_onnx_value zero = lk_onnx_number(o, LK_I64, 0), bits = lk_onnx_cast(o, a, LK_U64);
    lk_onnx_value amount = lk_onnx_cast(o, LK_ONNX(o, "Abs", b), LK_U64);
    lk_onnx_value y =
        LK_ONNX(o, "Where", LK_ONNX(o, "Less", b, zero), shift_one_way(o, bits, amount, "RIGHT"),
                shift_one_way(o, bits, amount, "LEFT"));
    lk_onnx_value width = lk_onnx_constant(o, LK_U64, LK_SCALAR, &(uint64_t){64});
    return LK_ONNX(o, "Where", LK_ONNX(o, "Less", amount, width), y, zero);
}

static lk_onnx_value apply(lk_onnx *o, lk_scalar_op op, const lk_onnx_value *in,
                           lk_dtype compute_type)
{
    if (op == LK_ERF && compute_type == LK_F64)
        return erf_in_f64(o, in[0]);
    switch (op) {
    case LK_EXPM1: return exp_minus_one(o, in[0], compute_type);
    case LK_LOG1P: return log_of_one_plus(o, in[0], compute_type);
    case LK_ATAN2: return angle_of(o, in[0], in[1], compute_type);
    case LK_FMOD: return lk_onnx_op(o, "Mod", in, LK_ATTRIBUTES({"fmod", .number = true}));
    case LK_QUOTIENT: return quotient(o, in[0], in[1]);
    case LK_SHIFT: return shift_bits(o, in[0], in[1]);
    case LK_RANDOM: return lk_onnx_fail(o, "a layer draws random numbers when it predicts");
    default:
        return same_in_onnx[op] ? lk_onnx_op(o, same_in_onnx[op], in, NULL)
                                : lk_onnx_fail(o, "it has no op for %s", lk_scalar_ops[op].name);
    }
}

static lk_held translate_cast(lk_translation *t, lk_value x)
{
    lk_value input = x->inputs[0];
    lk_held held = lk_held_of(t, input);
    if (held.dtype == LK_BOOL || held.dtype == x->dtype)
        return held;
    if (x->dtype == LK_BOOL)
        return (lk_held){lk_fetch_as(t, input, LK_BOOL, held.shape), LK_BOOL, held.shape};
    lk_onnx_value value = lk_fetch(t, input);
    bool changes_lane = lk_compute_type(x) != lk_compute_type(input);
    return lk_result_for(t, x,
                         changes_lane ? lk_onnx_cast(t->o, value, lk_compute_type(x)) : value);
}

/* Whether the operands give x's shape also before they are expanded. */
static bool broadcast_suffices(lk_value x)
{
    for (int back = 1; back <= x->shape.rank; back++) {
        bool given = false;
        for (int i = 0; i < x->input_count; i++) {
            lk_value operand = lk_unexpanded(x->inputs[i]);
            given |= operand->shape.rank >= back && lk_dim(operand, -back) == lk_dim(x, -back);
        }
        if (!given)
            return false;
    }
    return true;
}

/* Runtimes fuse Relu with a product, and not Max. */
static bool is_relu(lk_value x)
{
    lk_value floor = x->scalar == LK_MAX ? lk_unexpanded(x->inputs[1]) : NULL;
    return floor && lk_is_real(x->dtype) && floor->op == LK_OP_CONSTANT && floor->number.real == 0;
}

lk_held lk_translate_map(lk_translation *t, lk_value x)
{
    if (x->scalar == LK_CAST)
        return translate_cast(t, x);
    if (is_relu(x))
        return lk_result_for(t, x, LK_ONNX(t->o, "Relu", lk_fetch(t, x->inputs[0])));
    lk_onnx_value in[4] = {0};
    for (int i = 0; i < x->input_count; i++) {
        lk_value operand = broadcast_suffices(x) ? lk_unexpanded(x->inputs[i]) : x->inputs[i];
        lk_dtype dtype = x->scalar == LK_SELECT && i == 0 ? LK_BOOL : lk_compute_type(x);
        in[i] = lk_fetch_as(t, operand, dtype, lk_symbolic_shape_of(t->graph, operand));
    }
    lk_onnx_value y = apply(t->o, x->scalar, in, lk_compute_type(x));
    bool compares = lk_scalar_ops[x->scalar].flags & LK_COMPARISON;
    return compares ? (lk_held){y, LK_BOOL, lk_symbolic_shape_of(t->graph, x)}
                    : lk_result_for(t, x, y);
}

lk_onnx_value lk_nan_marks(lk_onnx *o, lk_onnx_value x)
{
    return lk_onnx_cast(o, LK_ONNX(o, "IsNaN", x), LK_F32);
}

lk_onnx_value lk_restore_nan(lk_onnx *o, lk_onnx_value y, lk_onnx_value marks,
                             lk_dtype compute_type)
{
    return LK_ONNX(o, "Where", lk_onnx_cast(o, marks, LK_BOOL),
                   lk_onnx_number(o, compute_type, NAN), y);
}

lk_held lk_translate_reduction(lk_translation *t, lk_value x)
{
    int64_t axes[LK_MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (x->axes & LK_AXIS(axis))
            axes[count++] = axis;
    const char *op = x->scalar == LK_ADD   ? "ReduceSum"
                     : x->scalar == LK_MAX ? "ReduceMax"
                                           : "ReduceMin";
    lk_onnx *o = t->o;
    lk_onnx_value in = lk_fetch(t, x->inputs[0]), list = lk_onnx_list(o, axes, count);
    lk_onnx_value y = LK_ONNX(o, op, in, list);
    if (x->scalar != LK_ADD && lk_is_real(x->dtype))
        y = lk_restore_nan(o, y, LK_ONNX(o, "ReduceMax", lk_nan_marks(o, in), list),
                           lk_compute_type(x));
    return lk_result_for(t, x, y);
}

lk_held lk_translate_matmul(lk_translation *t, lk_value x)
{
    lk_onnx_value a = lk_fetch(t, x->inputs[0]), b = lk_fetch(t, x->inputs[1]);
    lk_onnx_value y = LK_ONNX(t->o, "MatMul", a, b);
    return lk_result_for(
        t, x, x->input_count > 2 ? LK_ONNX(t->o, "Add", y, lk_fetch(t, x->inputs[2])) : y);
}

/* ONNX fails on an index that is out of range, where the graph leaves that row out. */
typedef struct picks {
    lk_onnx_value list;   /* with zeros in the place of those */
    lk_onnx_value counts; /* a column of bool */
} picks;

static picks read_picks(lk_translation *t, lk_value list, lk_value table)
{
    lk_onnx *o = t->o;
    lk_onnx_value given = lk_fetch(t, list), zero = lk_onnx_number(o, LK_I64, 0);
    lk_onnx_value end = lk_extent_scalar(t, lk_symbolic_shape_of(t->graph, table).dims[0]);
    lk_onnx_value inside =
        LK_ONNX(o, "And", LK_ONNX(o, "LessOrEqual", zero, given), LK_ONNX(o, "Less", given, end));
    return (picks){LK_ONNX(o, "Where", inside, given, zero),
                   LK_ONNX(o, "Unsqueeze", inside, LK_ONNX_LIST(o, 1))};
}

lk_held lk_translate_gather(lk_translation *t, lk_value x)
{
    lk_onnx *o = t->o;
    picks p = read_picks(t, x->inputs[1], x->inputs[0]);
    lk_onnx_value rows = LK_ONNX(o, "Gather", lk_fetch(t, x->inputs[0]), p.list);
    return lk_result_for(
        t, x, LK_ONNX(o, "Where", p.counts, rows, lk_onnx_number(o, lk_compute_type(x), 0)));
}

/* Rows that do not count hold the number that the result starts from. */
static lk_onnx_value scatter(lk_translation *t, lk_value x, picks p, lk_onnx_value rows,
                             lk_onnx_value start, const char *reduction)
{
    lk_onnx *o = t->o;
    rows = LK_ONNX(o, "Where", p.counts, rows, start);
    lk_onnx_value column = LK_ONNX(o, "Unsqueeze", p.list, LK_ONNX_LIST(o, 1));
    lk_onnx_value indices = LK_ONNX(o, "Expand", column, LK_ONNX(o, "Shape", rows));
    lk_symbolic_shape shape = lk_symbolic_shape_of(t->graph, x);
    lk_onnx_value table = LK_ONNX(o, "Expand", start, lk_extents(t, shape.dims, shape.rank));
    return lk_onnx_op(o, "ScatterElements", LK_ONNX_VALUES(table, indices, rows),
                      LK_ATTRIBUTES({"reduction", .text = reduction}));
}

lk_held lk_translate_scatter(lk_translation *t, lk_value x)
{
    lk_onnx *o = t->o;
    lk_dtype dtype = lk_compute_type(x);
    picks p = read_picks(t, x->inputs[1], x);
    lk_onnx_value rows = lk_fetch(t, x->inputs[0]);
    if (!x->attributes->maxima)
        return lk_result_for(t, x, scatter(t, x, p, rows, lk_onnx_number(o, dtype, 0), "add"));
    lk_onnx_value y = scatter(t, x, p, rows, lk_onnx_number(o, dtype, -INFINITY), "max");
    lk_onnx_value marks =
        scatter(t, x, p, lk_nan_marks(o, rows), lk_onnx_number(o, LK_F32, 0), "add");
    return lk_result_for(t, x, lk_restore_nan(o, y, marks, dtype));
}
