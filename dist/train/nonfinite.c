#include "dist/train/nonfinite.h"

#include "dist/train/micro_batches.h"

#include <stdlib.h>

static bool build_check(lk_graph *g, const lk_batch *batch, int variant, void *stepper)
{
    const lk_stepper *s = stepper;
    (void)variant;
    lk_build_nonfinite_check(g, &s->state->layout, &s->state->buffers, batch, s->nonfinite);
    return true;
}

static lk_status run_checks(lk_step_context *step)
{
    for (int64_t i = 0; i < step->rounds; i++)
        LK_TRY(lk_step_run_micro_batch(step, build_check, 0, i));
    return LK_OK;
}

static lk_status prepare(lk_step_context dry_run, const double *zeros, int64_t bytes)
{
    lk_stepper *s = dry_run.stepper;
    lk_device *device = s->state->runtime->device;
    if (!zeros)
        return LK_NO_MEMORY;
    if (!s->nonfinite)
        LK_TRY(lk_device_allocate(device, bytes, (void **)&s->nonfinite));
    LK_TRY(lk_device_upload(device, s->nonfinite, zeros, bytes));
    LK_TRY(lk_step_read(&dry_run, &s->state->progress));
    dry_run.plan_only = true;
    return run_checks(&dry_run);
}

static lk_status rerun(lk_stepper *s, double *found, int64_t count)
{
    const lk_runtime *rt = s->state->runtime;
    const lk_progress *from = &s->state->progress;
    int64_t bytes = count * (int64_t)sizeof *found;
    lk_step_context step = lk_step_context_of(
        s, (lk_step_request){from, .examples = lk_settings_next_batch(s->settings, from)});
    LK_TRY(lk_world_agree(rt->world, prepare(step, found, bytes)));
    LK_TRY(lk_world_leave_on_failure(rt->world, lk_step_count(&step)));
    LK_TRY(lk_world_leave_on_failure(rt->world, run_checks(&step)));
    LK_TRY(lk_world_agree(rt->world, lk_device_download(rt->device, found, s->nonfinite, bytes)));
    return lk_world_all_reduce(rt->world, found, LK_F64, count);
}

lk_text lk_step_find_nonfinite(lk_stepper *s, bool loss_is_finite)
{
    const lk_model *model = s->state->model;
    int64_t count = lk_model_output_count(model) + model->parameter_count;
    double *found = lk_alloc(count, sizeof *found);
    lk_text cause = {""};
    if (rerun(s, found, count) == LK_OK)
        cause = lk_model_first_nonfinite(model, found, loss_is_finite);
    free(found);
    return cause;
}
