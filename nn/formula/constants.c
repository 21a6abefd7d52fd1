/* The functions that make arrays from nothing: constants, and random draws. */
#include "nn/formula/builtin.h"
#include "nn/model/noise.h"

static LK_BUILTIN(array)
{
    lk_term x = lk_as_array(e, a[0]);
    return lk_array_like(x, x.node);
}

static lk_term filled(lk_evaluation *e, lk_term shape, double value)
{
    lk_shape example = lk_as_example_shape(e, shape);
    lk_value number = lk_constant(e->g, e->call->forward->model->dtype, value);
    e->touches_axes |= lk_shape_size(&example) > 1;
    return lk_array(LK_KIND_REAL, false, lk_expand(e->g, number, lk_shape_batch(1, &example)));
}

static LK_BUILTIN(zeros)
{
    return filled(e, a[0], 0);
}

static LK_BUILTIN(ones)
{
    return filled(e, a[0], 1);
}

/* start + i * step, in i64 or f64. */
static lk_value progression(lk_evaluation *e, lk_value start, lk_value step, double count)
{
    lk_shape example = {0};
    lk_append_axis(e, &example, (int64_t)fmin(fmax(count, 0), 0x1p62));
    lk_value i = lk_cast(e->g, lk_index(e->g, lk_shape_batch(1, &example)), start->dtype);
    e->touches_axes = true;
    return lk_add(e->g, lk_mul(e->g, i, step), start);
}

static LK_BUILTIN(arange)
{
    bool has_start = a[1].type != LK_TERM_NONE;
    lk_term start = has_start ? a[0] : lk_whole_number(0), stop = a[has_start], step = a[2];
    double first = lk_as_number(e, start, "start"), stride = lk_as_number(e, step, "step");
    double count = ceil((lk_as_number(e, stop, "stop") - first) / stride);
    if (!isfinite(count))
        return lk_term_fail(e, "it needs finite bounds, and a step that is not 0");
    bool is_whole =
        lk_is_whole_number(start) && lk_is_whole_number(stop) && lk_is_whole_number(step);
    lk_number_kind exact = is_whole ? LK_KIND_INTEGER : LK_KIND_POWER;
    return lk_array(is_whole ? LK_KIND_INTEGER : LK_KIND_REAL, false,
                    progression(e, lk_node_as(e, start, exact), lk_node_as(e, step, exact), count));
}

static LK_BUILTIN(linspace)
{
    lk_graph *g = e->g;
    double start = lk_as_number(e, a[0], "start"), stop = lk_as_number(e, a[1], "stop");
    double count = (double)lk_as_size(e, a[2], "num");
    double steps = fmax(count - (lk_as_whole_number(e, a[3], "endpoint") != 0), 1);
    lk_value x = progression(e, lk_constant(g, LK_F64, start),
                             lk_constant(g, LK_F64, (stop - start) / steps), count);
    lk_value is_stop = lk_equal(g, lk_index(g, x->shape), lk_integer(g, (int64_t)steps));
    return lk_array(LK_KIND_REAL, false, lk_select(g, is_stop, lk_like(g, x, stop), x));
}

static lk_term drawn(lk_evaluation *e, lk_distribution *from, lk_dtype dtype, lk_term shape)
{
    lk_shape example = lk_as_example_shape(e, shape);
    return lk_array(
        LK_KIND_REAL, true,
        lk_formula_draw(e->call, from, dtype, e->draws++, lk_shape_batch(e->rows, &example)));
}

static LK_BUILTIN(normal)
{
    return drawn(e, lk_normal, e->call->forward->model->dtype, a[0]);
}

static LK_BUILTIN(uniform)
{
    return drawn(e, lk_uniform, e->call->forward->model->dtype, a[0]);
}

static LK_BUILTIN(randint)
{
    double high = (double)lk_as_whole_number(e, a[0], "high");
    if (high < 1 || high > 0x1p53)
        return lk_term_fail(e, "'high' must be from 1 to 2^53");
    lk_value fraction = drawn(e, lk_uniform, LK_F64, a[1]).node;
    return lk_array(LK_KIND_INTEGER, true, lk_cast(e->g, lk_scale(e->g, fraction, high), LK_I64));
}

const lk_builtin lk_constant_builtins[] = {
    {"array", "values", "an array of nested lists", .build = array},
    {"zeros", "shape", "an array of zeros", .build = zeros},
    {"ones", "shape", "an array of ones", .build = ones},
    {"arange", "start, stop=None, step=1",
     "evenly spaced numbers below `stop`; with one argument, from 0", .build = arange},
    {"linspace", "start, stop, num=50, endpoint=True", "`num` evenly spaced numbers",
     .build = linspace},
    {"normal", "shape=()", "draws with mean 0 and standard deviation 1", normal, .draws = true},
    {"uniform", "shape=()", "draws from 0 up to 1", uniform, .draws = true},
    {"randint", "high, shape=()", "draws whole numbers from 0 to `high - 1`", randint,
     .draws = true},
    {0},
};
