#include "dist/eval/dataset_statistics.h"

#include "dist/data/example_check.h"
#include "dist/eval/pass.h"
#include "nn/metrics/accumulators.h"

#include <inttypes.h>

typedef struct measurement {
    lk_pass pass;
    int parameter; /* the mean; the deviation follows it */
    bool *origins; /* of the layer's input */
    bool ignores_nan;
} measurement;

static void build_moments(lk_graph *g, const lk_batch *batch, const lk_pass *pass)
{
    const measurement *m = (const measurement *)pass;
    lk_build_moments(g, &pass->state->layout, &pass->state->buffers, batch, m->parameter);
}

static lk_status refuse_nonfinite(lk_pass *pass)
{
    const measurement *m = (const measurement *)pass;
    for (int64_t row = 0; row < m->pass.loader->batch.count; row++)
        LK_TRY(lk_check_finite(m->pass.loader, m->origins, row, m->ignores_nan));
    return LK_OK;
}

/* A second pass looks for the cause among the fields that the layer's input comes from. */
static lk_status refuse_channel(measurement *m, int64_t channel)
{
    const lk_train_state *state = m->pass.state;
    const lk_layer *layer = state->model->parameters[m->parameter].layer;
    m->ignores_nan = lk_get_flag(layer->options, "ignore_nan");
    m->origins =
        lk_region_alloc(&m->pass.region, lk_model_output_count(state->model), sizeof(bool));
    if (m->origins)
        lk_model_mark_origins(state->model, *layer->inputs, m->origins);
    LK_TRY(lk_world_agree(state->runtime->world, m->origins ? LK_OK : LK_NO_MEMORY));
    m->pass.inspect = refuse_nonfinite;
    lk_status status = lk_pass_run(&m->pass);
    if (status == LK_OK)
        lk_set_message("%s", "");
    else if (status == LK_INVALID)
        lk_set_message("; %s. Fix the data; `lockstep import csv` can, with --fill or "
                       "--drop-missing",
                       lk_error_message());
    else
        return status;
    return lk_tree_fail(layer->options,
                        "layer '%s': channel %" PRId64
                        " of its input is %sinfinite somewhere in the training set%s",
                        layer->name, channel, m->ignores_nan ? "" : "NaN or ", lk_error_message());
}

static lk_status measure(measurement *m)
{
    const lk_train_state *state = m->pass.state;
    int64_t channels = state->model->parameters[m->parameter].shape.dims[0];
    LK_TRY(lk_pass_accumulate(&m->pass, LK_DATASET_STAT_ROWS * channels, true));
    for (int64_t i = 0; i < m->pass.total_count; i++)
        if (!isfinite(m->pass.totals[i]))
            return refuse_channel(m, i % channels);
    lk_graph g = {0};
    lk_build_dataset_stats(&g, &state->layout, &state->buffers, m->parameter);
    return lk_world_agree(state->runtime->world, lk_graph_run_once(state->runtime->device, &g));
}

/* One layer at a time, since what it sees may have passed through an earlier one. */
lk_status lk_measure_dataset_statistics(lk_train_state *state, lk_loader *train)
{
    const lk_model *model = state->model;
    LK_TRY(lk_world_broadcast(state->runtime->world, state->needs_init,
                              model->parameter_count * (int64_t)sizeof(bool)));
    for (int i = 0; i < model->parameter_count; i++) {
        if (model->parameters[i].role != LK_DATASET_STAT)
            continue;
        measurement m = {lk_pass_over(state, train, build_moments), .parameter = i++};
        if (state->needs_init[m.parameter] || state->needs_init[m.parameter + 1])
            LK_TRY(lk_pass_end(&m.pass, measure(&m)));
    }
    return LK_OK;
}
