/* Sums that a pass over a split adds up, and those of `standardize` in particular. */
#include "nn/layer.h"

enum { COUNTS, SUMS, SQUARES };
_Static_assert(SQUARES + 1 == LK_MOMENT_ROWS, "the model makes room for these");

static lk_value part(lk_graph *g, double *tally, int64_t offset, int64_t size)
{
    return lk_input(g, tally ? tally + offset : NULL, LK_F64, LK_SHAPE(size));
}

void lk_tally_add(lk_trace *t, int64_t offset, lk_value sums)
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

lk_value lk_tally_pivot(lk_trace *t, int64_t weights, int64_t offset, int64_t width)
{
    return mean_of(t->g, t->memory->preview, weights, offset, width);
}

void lk_build_moments(lk_graph *g, lk_model *model, const lk_memory *memory, const lk_batch *batch,
                      int index)
{
    lk_trace t = {.g = g, .model = model, .memory = memory};
    if (!lk_trace_forward(&t, batch))
        return;
    lk_signal input = model->parameters[index].layer->inputs[0];
    int64_t width = model->parameters[index].shape.dims[0];
    lk_value x = lk_cast(g, lk_real(&t, t.signals[input]), LK_F64), mask = t.masks[input];
    lk_value ones = lk_fill(g, lk_expand(g, lk_like(g, x, 1), x->shape), mask, 0);
    x = lk_fill(g, lk_sub(g, x, lk_tally_pivot(&t, COUNTS * width, SUMS * width, width)), mask, 0);
    lk_tally_add(&t, COUNTS * width, lk_sum_to(g, ones, LK_SHAPE(width)));
    lk_tally_add(&t, SUMS * width, lk_sum_to(g, x, LK_SHAPE(width)));
    lk_tally_add(&t, SQUARES * width, lk_sum_to(g, lk_square(g, x), LK_SHAPE(width)));
}

void lk_build_measured(lk_graph *g, const lk_model *model, const lk_memory *memory, int index)
{
    const lk_parameter *mean = &model->parameters[index], *std = mean + 1;
    int64_t width = mean->shape.dims[0], counts = COUNTS * width;
    lk_value pivot = mean_of(g, memory->preview, counts, SUMS * width, width);
    lk_value rest = mean_of(g, memory->tally, counts, SUMS * width, width);
    lk_value power = mean_of(g, memory->tally, counts, SQUARES * width, width);
    lk_value variance = lk_sub(g, power, lk_square(g, rest));
    lk_value varies = lk_less(g, lk_scale(g, power, LK_FLAT), variance);
    lk_assign(g, lk_span(g, model, memory->parameters, mean->offset, mean->shape),
              lk_add(g, pivot, rest));
    lk_assign(g, lk_span(g, model, memory->parameters, std->offset, std->shape),
              lk_sqrt(g, lk_fill(g, variance, varies, 1)));
}
