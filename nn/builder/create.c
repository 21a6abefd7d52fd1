#include "nn/builder/create.h"

#include "nn/builder/criteria.h"
#include "nn/builder/expand.h"
#include "nn/builder/independence.h"
#include "nn/builder/lint.h"
#include "nn/layers/rollout.h"
#include "nn/loss/loss.h"
#include "nn/metrics/accumulators.h"
#include "nn/metrics/score.h"
#include "nn/optim/constraint.h"
#include "nn/optim/optimizer.h"
#include "nn/optim/schedule.h"

#include <stdlib.h>

static void note_gradient(void *context, int index, lk_value gradient)
{
    lk_parameter *p = &((lk_model *)context)->parameters[index];
    (void)gradient;
    if (p->role == LK_FIXED && !lk_get_flag(p->layer->options, "frozen"))
        p->role = LK_TRAINED;
}

static void check_update(lk_graph *g, lk_model *model)
{
    bool trains = false;
    LK_EACH (p, model->parameters, model->parameter_count)
        trains |= p->role == LK_TRAINED;
    if (trains && model->optimizer->next_weight)
        lk_optimizer_find_moments(g, model);
    LK_EACH (p, model->parameters, model->parameter_count)
        if (lk_constraint_of(p))
            lk_constrain(g, p, lk_input(g, NULL, p->dtype, p->shape));
}

/* With one example. It finds every error of shape, the parameters and the class rules, and gives
 * the loss. */
static lk_value run_first_pass(lk_forward *f)
{
    lk_model *model = f->draft;
    if (!lk_forward_run(f, &(lk_batch){.rows = 1}))
        return LK_NONE;
    lk_choose_unrolled_rollouts(f);
    model->layer_check_count = model->class_check_count;
    lk_value loss = model->loss_count ? lk_forward_all_losses(f) : LK_NONE;
    lk_lay_out_scores(f);
    return loss;
}

/* Also finds the parameters that a loss depends on. */
static lk_status complete(lk_model *model)
{
    lk_scoped_graph g = {0};
    lk_forward f = {&g, model, model, .training = true};
    lk_value loss = run_first_pass(&f);
    LK_TRY(g.status);
    model->accumulator_capacity = model->accumulator_size;
    LK_EACH (p, model->parameters, model->parameter_count)
        if (p->kind == LK_DATASET_MEAN)
            model->accumulator_capacity =
                lk_imax(model->accumulator_capacity, LK_DATASET_STAT_ROWS * p->shape.dims[0]);
    lk_backward(&g, loss, f.parameters, model->parameter_count, note_gradient, model);
    LK_TRY(g.status);
    check_update(&g, model);
    return g.status;
}

static lk_status build(lk_model *model, lk_tree *job)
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
    LK_TRY(complete(model));
    if (model->optimizer->configure)
        LK_TRY(model->optimizer->configure(model, job));
    if (!model->lint)
        return LK_OK;
    LK_TRY(lk_model_lint(model));
    return lk_model_check_independence(model);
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
                      .ema = lk_get_real(train, "ema"),
                      .train = train,
                      .init = lk_tree_get(job, "init"),
                      .fields = fields,
                      .field_count = field_count};
    lk_status status = build(new, job);
    if (status == LK_OK)
        *model = new;
    else
        lk_model_free(new);
    return status;
}

/* Gives a shallow copy its own arrays of all that the first pass writes to. */
static lk_status detach_copy(lk_model *copy, const lk_model *model)
{
    lk_region *region = &copy->region;
    copy->class_rules = copy->class_checks = NULL;
    copy->class_rule_count = copy->class_check_count = 0;
    copy->record_size = 0;
    copy->layers = lk_region_copy(region, model->layers, model->layer_count, sizeof(lk_layer));
    copy->parameters =
        lk_region_copy(region, model->parameters, model->parameter_count, sizeof(lk_parameter));
    copy->losses = lk_region_copy(region, model->losses, copy->loss_count, sizeof(lk_criterion));
    copy->metrics =
        lk_region_copy(region, model->metrics, copy->metric_count, sizeof(lk_criterion));
    if (!copy->layers || !copy->parameters || !copy->losses || !copy->metrics)
        return LK_NO_MEMORY;
    LK_EACH (p, copy->parameters, copy->parameter_count)
        p->layer = copy->layers + (p->layer - model->layers);
    return LK_OK;
}

lk_status lk_model_resize(const lk_model *model, const lk_field *fields, const bool *needed,
                          bool is_scored, lk_model **resized)
{
    lk_model *copy = *resized = lk_alloc(1, sizeof *copy);
    if (!copy)
        return LK_NO_MEMORY;
    *copy = *model;
    copy->region = (lk_region){0};
    copy->fields = fields;
    copy->resized_for = needed;
    if (!is_scored)
        copy->loss_count = copy->metric_count = 0;
    LK_TRY(detach_copy(copy, model));
    lk_scoped_graph g = {0};
    lk_forward f = {&g, copy, copy, .training = false};
    run_first_pass(&f);
    LK_EACH (p, copy->parameters, copy->is_changed ? copy->parameter_count : 0)
        if (g.status == LK_OK && lk_model_runs(copy, p->layer) &&
            !f.parameters[p - copy->parameters])
            lk_graph_fail(&g, "the parameter '%s' would go unused", p->name);
    copy->accumulator_capacity = copy->accumulator_size;
    return g.status;
}

void lk_model_free(lk_model *model)
{
    if (model)
        lk_region_free(&model->region);
    free(model);
}
