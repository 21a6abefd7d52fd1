#include "dist/eval/pass_data.h"

#include "dist/data/file_loader.h"
#include "dist/runtime/consistency.h"
#include "io/dataset/patch.h"
#include "io/dataset/tiling.h"
#include "nn/builder/create.h"

/* A file may lack axes of size 1 that the training data had, or have more of them. */
static lk_shape shape_for(const lk_field *field, lk_shape stored)
{
    lk_shape shape = field->shape, sizes = lk_shape_without_ones(stored);
    lk_shape before = lk_shape_without_ones(shape);
    if (!lk_shape_equal(&sizes, &before) &&
        (stored.rank == shape.rank || sizes.rank != before.rank))
        return stored;
    for (int axis = 0, next = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] != 1)
            shape.dims[axis] = sizes.dims[next++];
    return shape;
}

static lk_status allocate_accumulators(lk_train_state *s)
{
    int64_t bytes = s->model->accumulator_capacity * (int64_t)sizeof(double);
    LK_TRY(lk_device_allocate(s->runtime->device, bytes, (void **)&s->buffers.accumulators));
    return lk_device_allocate(s->runtime->device, bytes, (void **)&s->buffers.shift_estimate);
}

static lk_status resize(lk_pass_data *d, const lk_field *fields, const bool *needed, bool is_scored)
{
    d->resized = *d->state;
    d->resized.buffers.accumulators = d->resized.buffers.shift_estimate = NULL;
    LK_TRY(lk_model_resize(d->state->model, fields, needed, is_scored, &d->model));
    d->resized.model = d->resized.layout.model = d->model;
    d->state = &d->resized;
    d->loader->format.fields = fields;
    d->loader->format.label_rules = d->model->class_rules;
    d->loader->format.label_rule_count = d->model->class_rule_count;
    return is_scored ? allocate_accumulators(&d->resized) : LK_OK;
}

static lk_status fit_to_data(lk_pass_data *d, const lk_job *job, const bool *needed, bool is_scored)
{
    const lk_model *model = d->state->model;
    lk_loader *l = d->loader;
    lk_field *fields =
        lk_region_copy(&l->region, model->fields, model->field_count, sizeof *fields);
    if (!fields)
        return LK_NO_MEMORY;
    int changed = -1;
    for (int f = model->field_count - 1; f >= 0; f--) {
        if (l->data.sources[f].table)
            fields[f].shape = shape_for(&fields[f], l->data.sources[f].shape);
        changed = lk_shape_equal(&fields[f].shape, &model->fields[f].shape) ? changed : f;
    }
    LK_TRY(lk_job_check_shapes(job, fields));
    lk_status status =
        changed < 0 && !model->is_changed ? LK_OK : resize(d, fields, needed, is_scored);
    if (status != LK_INVALID)
        return status;
    if (model->is_changed)
        return lk_fail(status, "after --set, the model does not fit its parameters or its data: %s",
                       lk_error_message());
    const lk_source *source = &l->data.sources[changed];
    if (l->data.tiling)
        return lk_fail(status, "the model does not fit tiles of %s: %s",
                       lk_shape_text(l->data.tiling->source->patch).text, lk_error_message());
    return lk_tree_fail(source->spec,
                        "field '%s': %s has examples of shape %s, but the model takes %s, and does "
                        "not fit the new shape: %s",
                        fields[changed].name, source->name, lk_shape_text(source->shape).text,
                        lk_shape_text(model->fields[changed].shape).text, lk_error_message());
}

lk_status lk_pass_data_open(lk_pass_data *d, const lk_train_state *state, lk_splits *splits,
                            lk_data data, const bool *needed, bool is_scored)
{
    lk_tree *split = NULL;
    lk_split_request request = {needed, data.tile, data.overlap, d->target};
    *d = (lk_pass_data){.state = state};
    LK_TRY(lk_data_flags_open(&d->flags, splits, data, needed, &split));
    LK_TRY(lk_splits_open_once(splits, split, request, &d->loader));
    if (!d->loader->data.tiling && lk_split_find_patched(&d->loader->data))
        lk_inform(state->runtime,
                  "taking the central patch of each example; --tile takes it whole");
    LK_TRY(fit_to_data(d, splits->job, needed, is_scored));
    return lk_loader_prepare(d->loader);
}

lk_status lk_pass_data_start(lk_pass_data *d)
{
    LK_TRY(lk_check_same_fields(d->state->runtime->world, d->state->model));
    return lk_loader_start(d->loader);
}

void lk_pass_data_close(lk_pass_data *d)
{
    lk_loader_close(d->loader);
    lk_data_flags_close(&d->flags);
    if (!d->model)
        return;
    lk_device_release(d->resized.runtime->device, d->resized.buffers.accumulators);
    lk_device_release(d->resized.runtime->device, d->resized.buffers.shift_estimate);
    lk_model_free(d->model);
}
