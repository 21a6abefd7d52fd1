/* Sums that a pass over a split adds up, and those of `standardize` in particular. */
#include "nn/model/layer.h"

#include <float.h>

/* The last are the squares of what rounding may have added to each value. */
enum { COUNTS, SUMS, SQUARES, ROUNDING };
_Static_assert(ROUNDING + 1 == LK_MOMENT_ROWS, "the model makes room for these");

static lk_value part(lk_graph *g, double *tally, int64_t offset, int64_t size)
{
    return lk_input(g, tally ? tally + offset : NULL, LK_F64, LK_SHAPE(size));
}

void lk_accumulate(lk_forward *t, int64_t offset, lk_value sums)
{
    lk_graph *g = t->g;
    lk_value old = part(g, t->memory->tally, offset, lk_size(sums));
    lk_assign(g, old, lk_add(g, old, lk_reshape(g, lk_cast(g, sums, LK_F64), old->shape)));
}

static lk_value mean_of(lk_graph *g, double *tally, int64_t weights, int64_t offset, int64_t width)
{
    lk_value weight = part(g, tally, weights, width);
    return lk_fill(g, lk_div(g, part(g, tally, offset, width), weight), lk_positive(g, weight), 0);
}

lk_value lk_accumulator_shift(lk_forward *t, int64_t weights, int64_t offset, int64_t width)
{
    return mean_of(t->g, t->memory->preview, weights, offset, width);
}

lk_value lk_centered(lk_graph *g, lk_value x, lk_value mean)
{
    lk_value rounded = lk_cast(g, x, LK_F64);
    if (x->dtype != LK_I64)
        return lk_sub(g, rounded, mean);
    rounded = lk_min(g, rounded, lk_like(g, rounded, nextafter(0x1p63, 0)));
    lk_value rest = lk_sub(g, x, lk_cast(g, rounded, LK_I64));
    return lk_add(g, lk_sub(g, rounded, mean), lk_cast(g, rest, LK_F64));
}

/* As a share of a value. f64 can spare some bits for the arithmetic that made the data. */
static double rounding_of(lk_dtype dtype)
{
    if (!lk_is_real(dtype))
        return 0;
    return dtype == LK_F64 ? 16 * DBL_EPSILON : FLT_EPSILON;
}

void lk_build_moments(lk_graph *g, lk_model *model, const lk_train_buffers *memory,
                      const lk_batch *batch, int index)
{
    lk_forward t = {.g = g, .model = model, .memory = memory};
    if (!lk_forward_run(&t, batch))
        return;
    const lk_layer *layer = model->parameters[index].layer;
    int64_t width = model->parameters[index].shape.dims[0];
    lk_value x = t.signals[layer->inputs[0]];
    x = lk_get_flag(layer->options, "exact") ? x : lk_real(&t, x);
    lk_value mask = lk_used_mask(&t, model->field_count + (int)(layer - model->layers));
    lk_value rest =
        lk_centered(g, x, lk_accumulator_shift(&t, COUNTS * width, SUMS * width, width));
    lk_value terms[] = {
        [COUNTS] = lk_expand(g, lk_like(g, rest, 1), x->shape),
        [SUMS] = rest,
        [SQUARES] = lk_square(g, rest),
        [ROUNDING] = lk_square(g, lk_scale(g, lk_cast(g, x, LK_F64), rounding_of(x->dtype)))};
    for (int row = 0; row < LK_COUNT(terms); row++)
        lk_accumulate(&t, row * width,
                      lk_sum_to(g, lk_fill(g, terms[row], mask, 0), LK_SHAPE(width)));
}

void lk_build_measured(lk_graph *g, const lk_model *model, const lk_train_buffers *memory,
                       int index)
{
    const lk_parameter *mean = &model->parameters[index], *std = mean + 1;
    int64_t width = mean->shape.dims[0], counts = COUNTS * width;
    lk_value pivot = mean_of(g, memory->preview, counts, SUMS * width, width);
    lk_value rest = mean_of(g, memory->tally, counts, SUMS * width, width);
    lk_value power = mean_of(g, memory->tally, counts, SQUARES * width, width);
    lk_value rounding = mean_of(g, memory->tally, counts, ROUNDING * width, width);
    lk_value variance = lk_sub(g, power, lk_square(g, rest));
    lk_value varies = lk_less(g, lk_max(g, lk_scale(g, power, LK_FLAT), rounding), variance);
    lk_assign(g, lk_parameter_value(g, model, memory, mean), lk_add(g, pivot, rest));
    lk_assign(g, lk_parameter_value(g, model, memory, std),
              lk_sqrt(g, lk_fill(g, variance, varies, 1)));
}
