/* Predictions from the calling program's memory. They are collective only with sharded
 * parameters. */
#include "core/eager/eager.h"
#include "dist/api/trainer.h"
#include "dist/data/memory_loader.h"
#include "io/onnx/names.h"
#include "nn/model/names.h"

#include <stdlib.h>

typedef struct lk_applied_output applied_output;

lk_field_info lk_trainer_field(const lk_trainer *t, int index)
{
    if (!t || index < 0 || index >= t->job.field_count)
        return (lk_field_info){0};
    const lk_field *field = &t->job.fields[index];
    const lk_tree *spec = lk_tree_get(lk_job_split(&t->job, "train"), field->name);
    return (lk_field_info){field->name, field->shape, lk_get_flag(spec, "static"),
                           lk_field_subtract(lk_tree_get(t->job.tree, "data"), field->name)};
}

static void drop_output(applied_output *output)
{
    lk_pass_end(&output->labels.pass, LK_OK);
    lk_pass_end(&output->values.pass, LK_OK);
}

void lk_apply_api_clear(lk_apply_api *api)
{
    LK_EACH (output, api->outputs, api->output_count)
        drop_output(output);
}

static lk_status open_api(lk_apply_api *api, const lk_runtime *runtime, const lk_job *job)
{
    int count = lk_model_output_count(job->model);
    lk_batch_format format = lk_job_batch_format(job);
    if (!format.micro_batch_size)
        format.micro_batch_size = format.batch_size;
    lk_loader_close(api->loader); /* of an attempt that failed */
    LK_TRY(lk_loader_create(runtime, LK_LOADS_FROM_MEMORY, format, &api->loader));
    api->needed = lk_region_alloc(&api->loader->region, count, sizeof(bool));
    api->outputs = lk_region_alloc(&api->loader->region, count, sizeof *api->outputs);
    if (!api->needed || !api->outputs)
        return LK_NO_MEMORY;
    api->output_count = count;
    return LK_OK;
}

static lk_status open_output(lk_apply_api *api, const lk_train_state *state, lk_output_id id)
{
    applied_output *output = &api->outputs[id];
    LK_TRY(lk_label_check_open(&output->labels, state, api->loader, api->needed, false));
    LK_TRY(lk_output_pass_open(&output->values, state, api->loader, &id, 1));
    return lk_output_pass_add(&output->values, (lk_column){0});
}

/* Gives the loader the batch, and the output its passes. */
static lk_status take_batch(lk_apply_api *api, const lk_train_state *state, lk_workspace *w,
                            const lk_examples *batch, int count, lk_output_id id)
{
    for (int i = 0; i < api->output_count; i++)
        api->needed[i] = i == id;
    lk_model_needs(state->model, api->needed);
    bool has_moved = false;
    lk_status status = lk_loader_take(api->loader, w, batch, count, api->needed, &has_moved);
    if (has_moved)
        lk_apply_api_clear(api);
    if (status != LK_OK || api->outputs[id].values.pass.loader)
        return status;
    status = open_output(api, state, id);
    if (status != LK_OK)
        drop_output(&api->outputs[id]);
    return status;
}

static lk_status prepare(lk_trainer *t, lk_workspace *w, const lk_examples *batch, int count,
                         const char *layer, lk_output_id *id)
{
    LK_TRY(lk_trainer_check_unchanged(t, w && w->cpu));
    LK_TRY(lk_model_find_output(t->job.model, layer, id));
    if (count == 0)
        return lk_fail(LK_INVALID, "the batch has no fields");
    if (t->apply_api.output_count == 0)
        LK_TRY(open_api(&t->apply_api, &t->runtime, &t->job));
    return take_batch(&t->apply_api, &t->state, w, batch, count, *id);
}

static lk_status make_result(const lk_trainer *t, lk_workspace *w, lk_pass *pass, lk_tensor **y)
{
    if (t->mode == LK_TRAINS_FROM_MEMORY)
        LK_TRY(lk_state_check_statistics(&t->state, t->apply_api.needed));
    lk_shape shape = lk_shape_batch(pass->loader->batch.count, &pass->columns->shape);
    if (!(*y = lk_handle_allocate(w, pass->columns->dtype, shape)))
        return LK_NO_MEMORY;
    pass->columns->host = (*y)->data;
    return LK_OK;
}

static lk_status apply(lk_trainer *t, lk_workspace *w, const lk_examples *batch, int count,
                       const char *layer, lk_tensor **y)
{
    lk_output_id id = 0;
    lk_status status = prepare(t, w, batch, count, layer, &id);
    LK_TRY(lk_trainer_agree_if_sharded(t, "the layer to apply", layer, status));
    LK_TRY(status);
    applied_output *output = &t->apply_api.outputs[id];
    LK_TRY(lk_label_check_batch(&output->labels));
    LK_TRY(lk_state_agree_if_sharded(&t->state, make_result(t, w, &output->values.pass, y)));
    return lk_pass_run_batch(&output->values.pass);
}

lk_tensor *lk_trainer_apply(lk_trainer *trainer, lk_workspace *w, const lk_examples *batch,
                            int count, const char *layer)
{
    lk_tensor *y = NULL;
    lk_status status = apply(trainer, w, batch, count, layer, &y);
    return lk_workspace_note(w, __func__, status) == LK_OK ? y : NULL;
}
