/* The mean and standard deviation of a `standardize`, over the training set. */
#include "nn/loss/comparison.h"
#include "nn/metrics/accumulators.h"
#include "nn/model/layer.h"
#include "nn/train/graphs.h"

#include <float.h>

/* The last are the squares of what rounding may have added to each value. */
enum { COUNTS, SUMS, SQUARES, ROUNDING };
_Static_assert(ROUNDING + 1 == LK_DATASET_STAT_ROWS, "the model makes room for these");

/* What the readers of an output need of it: nothing, what a mask marks, or all. */
typedef struct stat_demand {
    lk_value mask;
    bool all;
} stat_demand;

static void add_demand(lk_graph *g, stat_demand *d, lk_value x, lk_value mask)
{
    lk_shape shape = x->shape;
    d->all |= !mask;
    for (int axis = 0; !d->all && axis < LK_MAX_RANK; axis++) {
        shape.dims[axis] = lk_dim(mask, axis);
        d->all |= lk_dim(mask, axis) != 1 && lk_dim(mask, axis) != lk_dim(x, axis);
    }
    if (d->all) {
        d->mask = NULL;
        return;
    }
    mask = lk_reshape(g, mask, shape);
    d->mask = d->mask ? lk_max(g, d->mask, mask) : mask;
}

/* Where an output's values matter, as a mask that has its leading axes, or NULL for everywhere.
 * The masks of later layers and of losses count too. */
static lk_value used_mask(lk_forward *f, lk_output_id id)
{
    lk_graph *g = f->g;
    const lk_model *model = f->model;
    int count = lk_model_output_count(model);
    stat_demand *demands = lk_graph_alloc(g, count, sizeof *demands);
    if (!demands)
        return NULL;
    LK_EACH (loss, model->losses, model->loss_count) {
        lk_comparison c;
        demands[loss->input] = (stat_demand){.all = true};
        if (loss->target >= 0 && lk_compare(f, loss, &c))
            add_demand(g, &demands[loss->target], f->outputs[loss->target], c.real);
    }
    for (lk_output_id s = count - 1; s >= model->field_count; s--) {
        const lk_layer *layer = lk_model_layer(model, s);
        lk_value mask = layer->type->rearranges ? NULL : demands[s].mask;
        if (layer->type->masks)
            mask = f->masks[s];
        for (int i = 0; (demands[s].all || demands[s].mask) && i < layer->input_count; i++)
            add_demand(g, &demands[layer->inputs[i]], f->outputs[layer->inputs[i]], mask);
    }
    /* A standardize that only lends its statistics follows the readers of its input. */
    const lk_layer *layer = lk_model_layer(model, id);
    bool is_read = demands[id].all || demands[id].mask;
    lk_value later = demands[is_read || !layer ? id : layer->inputs[0]].mask;
    if (!later || !f->masks[id])
        return later ? later : f->masks[id];
    return lk_mul(g, later, lk_spread(g, f->masks[id], later));
}

/* As a fraction of a value. f64 can spare some bits for the arithmetic that made the data. */
static double rounding_of(lk_dtype dtype)
{
    if (!lk_is_real(dtype))
        return 0;
    return dtype == LK_F64 ? 16 * DBL_EPSILON : FLT_EPSILON;
}

void lk_build_moments(lk_graph *g, const lk_buffer_layout *layout, const lk_train_buffers *buffers,
                      const lk_batch *batch, int index)
{
    const lk_model *model = layout->model;
    lk_forward f = lk_forward_over(g, layout, buffers, false);
    const lk_layer *layer = f.measured = model->parameters[index].layer;
    lk_forward_needs_only(&f, layer->inputs[0]);
    if (!lk_forward_run(&f, batch))
        return;
    int64_t width = model->parameters[index].shape.dims[0];
    lk_value x = f.outputs[layer->inputs[0]];
    x = lk_get_flag(layer->options, "exact") ? x : lk_real(&f, x);
    lk_value mask = used_mask(&f, lk_model_output_of(model, layer));
    if (lk_get_flag(layer->options, "ignore_nan") && lk_is_real(x->dtype)) {
        x = lk_widen(g, x);
        mask = lk_fill(g, lk_equal(g, x, x), mask, 0);
    }
    lk_value rest = lk_centered(
        g, x, lk_accumulated_mean(g, buffers->shift_estimate, COUNTS * width, SUMS * width, width));
    lk_value terms[] = {
        [COUNTS] = lk_expand(g, lk_like(g, rest, 1), x->shape),
        [SUMS] = rest,
        [SQUARES] = lk_square(g, rest),
        [ROUNDING] = lk_square(g, lk_scale(g, lk_cast(g, x, LK_F64), rounding_of(x->dtype)))};
    for (int row = 0; row < LK_COUNT(terms); row++)
        lk_accumulate(&f, row * width,
                      lk_sum_to(g, lk_fill(g, terms[row], mask, 0), LK_SHAPE(width)));
}

void lk_build_dataset_stats(lk_graph *g, const lk_buffer_layout *layout,
                            const lk_train_buffers *buffers, int index)
{
    const lk_parameter *mean = &layout->model->parameters[index], *std = mean + 1;
    if (buffers->only_reads)
        return;
    int64_t width = mean->shape.dims[0], counts = COUNTS * width;
    lk_value shift = lk_accumulated_mean(g, buffers->shift_estimate, counts, SUMS * width, width);
    lk_value rest = lk_accumulated_mean(g, buffers->accumulators, counts, SUMS * width, width);
    lk_value power = lk_accumulated_mean(g, buffers->accumulators, counts, SQUARES * width, width);
    lk_value rounding =
        lk_accumulated_mean(g, buffers->accumulators, counts, ROUNDING * width, width);
    lk_value variance = lk_sub(g, power, lk_square(g, rest));
    lk_value varies = lk_less(g, lk_max(g, lk_scale(g, power, LK_FLAT), rounding), variance);
    lk_assign(g, lk_parameter_value(g, layout, buffers, mean), lk_add(g, shift, rest));
    lk_assign(g, lk_parameter_value(g, layout, buffers, std),
              lk_sqrt(g, lk_fill(g, variance, varies, 1)));
}
