#include "dist/train/state_checkpoint.h"

#include "dist/train/snapshot.h"
#include "io/job/yaml.h"

#include <string.h>

/* The snapshot's buffer 0 has the parameters, and each of the others a moment. */
static const char *moment_in(const lk_model *model, int buffer)
{
    return buffer ? model->moments[buffer - 1] : NULL;
}

static bool holds(int buffer, const lk_parameter *p)
{
    return buffer == 0 || p->role == LK_TRAINED;
}

bool lk_array_is_finite(const lk_tensor *array)
{
    bool finite = true;
    for (int64_t i = 0, count = lk_shape_size(&array->shape); i < count; i++)
        finite &= isfinite(array->dtype == LK_F64 ? ((double *)array->data)[i]
                                                  : ((float *)array->data)[i]) != 0;
    return finite;
}

static lk_status load_buffer(lk_train_state *s, lk_checkpoint *checkpoint, int buffer)
{
    LK_EACH (p, s->model->parameters, s->model->parameter_count)
        if (holds(buffer, p)) {
            lk_tensor array = lk_layout_parameter(&s->layout, s->snapshot.buffers[buffer], p);
            LK_TRY(lk_checkpoint_read(checkpoint, moment_in(s->model, buffer), p->name, &array));
        }
    return LK_OK;
}

lk_status lk_state_load_parameters(lk_train_state *s, lk_checkpoint *checkpoint)
{
    LK_TRY(lk_snapshot_reset(s));
    return load_buffer(s, checkpoint, 0);
}

lk_status lk_state_load_moments(lk_train_state *s, lk_checkpoint *checkpoint)
{
    for (int i = 0; i < s->moment_count; i++)
        LK_TRY(load_buffer(s, checkpoint, 1 + i));
    return LK_OK;
}

static const char *first_without_moments(const lk_model *model, lk_checkpoint *checkpoint)
{
    LK_EACH (p, model->parameters, model->parameter_count)
        for (int i = 0; p->role == LK_TRAINED && i < model->moment_count; i++)
            if (!lk_checkpoint_has(checkpoint, model->moments[i], p->name))
                return p->name;
    return NULL;
}

static const char *optimizer_of(const lk_tree *train)
{
    const lk_tree *optimizer = lk_tree_get(train, "optimizer");
    return optimizer && optimizer->kind == LK_TREE_SCALAR ? optimizer->text
                                                          : lk_get_string(optimizer, "type");
}

/* Optimizers share names such as momentum_buffer, but not the units. And it is all or none, because
 * Adam corrects the bias of all by one count of updates. */
static bool can_adopt_moments(const lk_train_state *s, lk_checkpoint *checkpoint,
                              const lk_tree *job)
{
    const char *own = optimizer_of(s->model->train),
               *theirs = optimizer_of(lk_tree_get(job, "train"));
    const char *lacking = first_without_moments(s->model, checkpoint);
    bool is_other = strcmp(own, theirs) != 0;
    if (is_other)
        lk_warn(s->runtime, "the checkpoint's optimizer is %s, so %s starts afresh", theirs, own);
    else if (lacking)
        lk_warn(s->runtime,
                "the checkpoint holds no state of this optimizer for %s, so the optimizer starts "
                "afresh",
                lacking);
    return !is_other && !lacking;
}

lk_status lk_state_adopt_moments(lk_train_state *s, lk_checkpoint *checkpoint, const char *job)
{
    lk_region region = {0};
    lk_tree *tree = NULL;
    lk_status status = lk_yaml_parse(&region, job, strlen(job), "the checkpoint", false, &tree);
    if (status == LK_OK && can_adopt_moments(s, checkpoint, tree))
        status = lk_state_load_moments(s, checkpoint);
    else
        s->progress.updates = 0;
    lk_region_free(&region);
    return status;
}

static lk_status write_arrays(const lk_snapshot *snapshot, const lk_buffer_layout *layout,
                              lk_checkpoint *checkpoint)
{
    const lk_model *model = layout->model;
    LK_EACH (field, model->fields, model->field_count)
        LK_TRY(lk_checkpoint_write_shape(checkpoint, field->name, &field->shape, field->is_wide));
    for (int buffer = 0; buffer <= model->moment_count; buffer++)
        LK_EACH (p, model->parameters, model->parameter_count) {
            if (!holds(buffer, p))
                continue;
            lk_tensor array = lk_layout_parameter(layout, snapshot->buffers[buffer], p);
            if (buffer == 0 && !lk_array_is_finite(&array))
                return lk_fail(
                    LK_FAILED,
                    "an update has overflowed %s, which is not saved; try a lower learning rate",
                    p->name);
            LK_TRY(lk_checkpoint_write(checkpoint, moment_in(model, buffer), p->name, &array));
        }
    return LK_OK;
}

lk_status lk_snapshot_save(const lk_snapshot *snapshot, const lk_buffer_layout *layout,
                           const lk_job *job, const lk_progress *progress, const char *path)
{
    lk_checkpoint *checkpoint = NULL;
    lk_status status =
        lk_checkpoint_create(&(lk_header){job->text, *progress, job->provenance}, &checkpoint);
    if (status == LK_OK)
        status = write_arrays(snapshot, layout, checkpoint);
    if (status == LK_OK)
        status = lk_checkpoint_publish(checkpoint, path);
    lk_checkpoint_close(checkpoint);
    return status;
}
