/* Runs a step that was not finite once more, to see where it went wrong. */
#include "dist/train/step.h"

#include <stdlib.h>

static bool build_flaws(lk_graph *g, const lk_batch *batch, int variant, void *context)
{
    lk_trainer *t = context;
    (void)variant;
    lk_build_nonfinite_check(g, &t->layout, &t->memory, batch, t->flaws);
    return true;
}

static lk_status run_pieces(lk_step_context *w)
{
    for (int64_t piece = 0; piece < lk_count_micro_batches(&w->share); piece++)
        LK_TRY(lk_step_run_micro_batch(w, build_flaws, 0, piece));
    return LK_OK;
}

static lk_status prepare(lk_step_context rehearsal, const double *found, int64_t bytes)
{
    lk_trainer *t = rehearsal.t;
    LK_TRY(t->flaws ? LK_OK : lk_device_allocate(t->device, bytes, (void **)&t->flaws));
    LK_TRY(found ? lk_device_upload(t->device, t->flaws, found, bytes) : LK_NO_MEMORY);
    LK_TRY(lk_step_read(&rehearsal, &t->progress));
    rehearsal.is_rehearsal = true;
    return run_pieces(&rehearsal);
}

static lk_status find_flaws(lk_trainer *t, double *found, int64_t count)
{
    int64_t bytes = count * (int64_t)sizeof *found;
    int64_t examples = lk_settings_next_batch(&t->job.settings, &t->progress);
    lk_step_context w = lk_step_context_from(t, &t->progress, examples, (lk_step_inputs){0});
    LK_TRY(lk_world_agree(t->world, prepare(w, found, bytes)));
    LK_TRY(lk_world_leave_on_failure(t->world, lk_step_count(&w)));
    LK_TRY(lk_world_leave_on_failure(t->world, run_pieces(&w)));
    LK_TRY(lk_world_agree(t->world, lk_device_download(t->device, found, t->flaws, bytes)));
    return lk_world_all_reduce(t->world, found, LK_F64, count);
}

lk_text lk_step_find_nonfinite(lk_trainer *t, bool loss_is_finite)
{
    const lk_model *model = t->job.model;
    int64_t count = model->field_count + model->layer_count + model->parameter_count;
    double *found = lk_alloc(count, sizeof *found);
    lk_text place = {""};
    if (find_flaws(t, found, count) == LK_OK)
        place = lk_model_first_nonfinite(model, found, loss_is_finite);
    free(found);
    return place;
}
