/* Makes a model: reads its parts from the job, then traces one example through them, which finds
 * every fault of shape, the parameters, and which of them a loss depends on. */
#include "nn/metrics/metric.h"
#include "nn/builder/extension.h"

#include <stdlib.h>

static lk_status read_parts(lk_model *model, const lk_tree *job)
{
    LK_TRY(lk_model_expand(model, job));
    LK_TRY(lk_model_read_criteria(model, job));

    const void *optimizer = NULL, *schedule = NULL;
    LK_TRY(lk_options_choose(&model->region, lk_tree_get(model->train, "optimizer"), &lk_optimizers,
                             &optimizer));
    LK_TRY(lk_options_choose(&model->region, lk_tree_get(model->train, "schedule"), &lk_schedules,
                             &schedule));
    model->optimizer = optimizer;
    model->schedule = schedule;
    return LK_OK;
}

static void note_gradient(void *context, int index, lk_value gradient)
{
    lk_parameter *p = &((lk_model *)context)->parameters[index];
    (void)gradient;
    if (p->role == LK_FIXED && !lk_get_flag(p->layer->options, "frozen"))
        p->role = LK_TRAINED;
}

/* Gives places to the trained parameters, or to the others. */
static void lay_out(lk_model *model, bool trained)
{
    LK_EACH (p, model->parameters, model->parameter_count) {
        if ((p->role == LK_TRAINED) != trained)
            continue;
        p->offset = model->parameters_size;
        int64_t width = lk_dtypes[p->dtype].size / lk_dtypes[model->dtype].size;
        model->parameters_size += lk_round_up(lk_shape_size(&p->shape) * width, LK_BLOCK);
        p->sum_offset = model->sums_size;
        if (p->role == LK_STATISTIC)
            model->sums_size += lk_shape_size(&p->shape) + 1;
    }
}

void lk_model_divide(lk_model *model, lk_division wanted)
{
    enum { MOST_BUCKETS = 32, SMALLEST_SLICE = 1 << 14 }; /* that is worth a message */
    model->parameters_size = 0;
    lay_out(model, true);
    model->trained_size = model->parameters_size;

    lk_division *d = &model->division;
    *d = wanted;
    int64_t hint = lk_imax(wanted.bucket_size, (int64_t)d->ranks * SMALLEST_SLICE);
    d->buckets = lk_imin(lk_ceil_div(model->trained_size, hint), MOST_BUCKETS);
    int64_t slice =
        lk_round_up(lk_ceil_div(model->trained_size, lk_imax(d->buckets, 1) * d->ranks), LK_BLOCK);
    d->bucket_size = slice * d->ranks;
    d->shard_start = d->sharded ? slice * d->rank : 0;
    d->shard_size = d->sharded ? slice : d->bucket_size;

    model->parameters_size = model->sums_size = lk_model_bucketed_size(model);
    lay_out(model, false);
    model->sums_size = lk_round_up(model->sums_size + 1 + LK_ASK_COUNT, d->ranks);
}

int64_t lk_model_count_rows(const lk_model *model)
{
    return model->bitwise
               ? lk_ceil_div(lk_get_integer(model->train, "batch_size"), model->micro_batch_size)
               : 1;
}

static lk_status discover(lk_model *model, lk_graph *g)
{
    lk_train_buffers nowhere = {0};
    lk_tensor *fields = lk_graph_alloc(g, model->field_count, sizeof *fields);
    lk_forward t = {.g = g, .model = model, .memory = &nowhere, .training = true};
    if (!fields || !lk_forward_run(&t, &(lk_batch){1, fields}))
        return g->status;
    model->layer_check_count = model->class_check_count;
    lk_value objective = lk_forward_objective(&t);
    lk_lay_out_scores(&t);
    lk_backward(g, objective, t.parameters, model->parameter_count, note_gradient, model);
    LK_TRY(g->status);
    lk_model_divide(model, (lk_division){.ranks = 1, .bucket_size = LK_MAX_ELEMENTS});
    lk_build_update(g, model, &nowhere);
    lk_build_constraints(g, model, &nowhere);
    model->complete = true;
    return g->status;
}

lk_status lk_model_create(lk_tree *job, const lk_field *fields, int field_count, lk_model **model)
{
    lk_model *new = lk_alloc(1, sizeof *new);
    if (!new)
        return LK_NO_MEMORY;
    const lk_tree *train = lk_tree_get(job, "train");
    *new = (lk_model){.dtype = lk_get_is(train, "dtype", "f64") ? LK_F64 : LK_F32,
                      .autocast = lk_get_is(train, "dtype", "f16")    ? LK_F16
                                  : lk_get_is(train, "dtype", "bf16") ? LK_BF16
                                                                      : LK_F32,
                      .seed = lk_get_integer(train, "seed"),
                      .micro_batch_size = lk_get_integer(train, "micro_batch_size"),
                      .bitwise = lk_get_flag(train, "bitwise"),
                      .lint = lk_get_flag(train, "lint"),
                      .train = train,
                      .fields = fields,
                      .field_count = field_count};
    lk_graph g = {0};
    lk_status status = read_parts(new, job);
    if (status == LK_OK)
        status = discover(new, &g);
    lk_graph_free(&g);
    if (status == LK_OK)
        status = lk_model_lint(new);
    if (status == LK_OK && new->lint)
        status = lk_model_check_independence(new);
    if (status == LK_OK)
        *model = new;
    else
        lk_model_free(new);
    return status;
}

void lk_model_free(lk_model *model)
{
    if (model)
        lk_region_free(&model->region);
    free(model);
}

void lk_model_needs(const lk_model *model, bool *needed)
{
    for (int i = model->layer_count - 1; i >= 0; i--)
        for (int input = 0; needed[model->field_count + i] && input < model->layers[i].input_count;
             input++)
            needed[model->layers[i].inputs[input]] = true;
}

void lk_model_mark_origins(const lk_model *model, lk_output_id signal, bool *origins)
{
    origins[signal] = true;
    for (int i = signal - model->field_count; i >= 0; i--) {
        const lk_layer *layer = &model->layers[i];
        int count = lk_layer_is(layer, "mask") ? 1 : layer->input_count;
        for (int input = 0; origins[model->field_count + i] && input < count; input++)
            origins[layer->inputs[input]] = true;
    }
}

static void mark_operands(const lk_criterion *measures, int count, bool *needed)
{
    for (int i = 0; i < count; i++) {
        const lk_criterion *m = &measures[i];
        const lk_output_id operands[] = {m->input, m->target, m->mask, m->sample_weight};
        for (int o = 0; o < LK_COUNT(operands); o++)
            if (operands[o] >= 0)
                needed[operands[o]] = true;
    }
}

void lk_model_mark_criterion_inputs(const lk_model *model, bool *needed)
{
    mark_operands(model->losses, model->loss_count, needed);
    mark_operands(model->metrics, model->metric_count, needed);
}
