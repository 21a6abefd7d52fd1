/* Fills rank 0's snapshot with initial values or a checkpoint's, and writes it as one. */
#include "dist/train/train_state.h"

#include "io/job/yaml.h"

#include <string.h>

/* The snapshot's buffer 0 has the parameters, and each of the others a moment. */
static const char *moment_in(const lk_trainer *t, int buffer)
{
    return buffer ? t->job.model->moments[buffer - 1] : NULL;
}

static bool holds(int buffer, const lk_parameter *p)
{
    return buffer == 0 || p->role == LK_TRAINED;
}

static lk_tensor array_in(const lk_trainer *t, int buffer, const lk_parameter *p)
{
    return lk_layout_parameter(&t->layout, t->snapshot[buffer], p);
}

static lk_status start_from_zeros(lk_trainer *t)
{
    lk_snapshot_free(t);
    return lk_snapshot_allocate(t);
}

lk_status lk_state_draw(lk_trainer *t)
{
    const lk_model *model = t->job.model;
    lk_graph g = {0};
    LK_TRY(start_from_zeros(t));
    if (!t->is_edited) {
        lk_build_init(&g, &t->layout, &t->memory);
        LK_TRY(lk_graph_run_once(t->device, &g));
        memset(t->fresh, true, model->parameter_count * sizeof(bool));
    }
    return lk_device_download(t->device, t->snapshot[0], t->memory.parameters,
                              t->layout.parameters_size * lk_dtypes[model->dtype].size);
}

bool lk_array_is_finite(const lk_tensor *array)
{
    bool finite = true;
    for (int64_t i = 0, count = lk_shape_size(&array->shape); i < count; i++)
        finite &= isfinite(array->dtype == LK_F64 ? ((double *)array->data)[i]
                                                  : ((float *)array->data)[i]) != 0;
    return finite;
}

static lk_status load_buffer(lk_trainer *t, lk_checkpoint *checkpoint, int buffer)
{
    LK_EACH_PARAMETER (p, t->job.model)
        if (holds(buffer, p)) {
            lk_tensor array = array_in(t, buffer, p);
            LK_TRY(lk_checkpoint_read(checkpoint, moment_in(t, buffer), p->name, &array));
        }
    return LK_OK;
}

lk_status lk_state_load_parameters(lk_trainer *t, lk_checkpoint *checkpoint)
{
    LK_TRY(start_from_zeros(t));
    return load_buffer(t, checkpoint, 0);
}

static const char *first_without_moments(const lk_model *model, lk_checkpoint *checkpoint)
{
    LK_EACH_PARAMETER (p, model)
        for (int i = 0; p->role == LK_TRAINED && i < model->moment_count; i++)
            if (!lk_checkpoint_has(checkpoint, model->moments[i], p->name))
                return p->name;
    return NULL;
}

lk_status lk_state_load_moments(lk_trainer *t, lk_checkpoint *checkpoint)
{
    for (int i = 0; i < t->job.model->moment_count; i++)
        LK_TRY(load_buffer(t, checkpoint, 1 + i));
    return LK_OK;
}

static const char *optimizer_of(const lk_tree *job)
{
    const lk_tree *optimizer = lk_tree_get(lk_tree_get(job, "train"), "optimizer");
    return optimizer && optimizer->kind == LK_TREE_SCALAR ? optimizer->text
                                                          : lk_get_string(optimizer, "type");
}

/* Optimizers share names such as momentum_buffer, but not the units. And it is all or none, because
 * Adam corrects the bias of all by one count of updates. */
static bool can_take_moments(const lk_trainer *t, lk_checkpoint *checkpoint, const lk_tree *job)
{
    const char *own = optimizer_of(t->job.tree), *theirs = optimizer_of(job);
    const char *lacking = first_without_moments(t->job.model, checkpoint);
    bool is_other = strcmp(own, theirs) != 0;
    if (is_other)
        lk_warn(t, "the checkpoint's optimizer is %s, so %s starts afresh", theirs, own);
    else if (lacking)
        lk_warn(t,
                "the checkpoint holds no state of this optimizer for %s, so the optimizer starts "
                "afresh",
                lacking);
    return !is_other && !lacking;
}

lk_status lk_state_resume_moments(lk_trainer *t, lk_checkpoint *checkpoint, const char *job)
{
    lk_region region = {0};
    lk_tree *tree = NULL;
    lk_status status = lk_yaml_parse(&region, job, strlen(job), "the checkpoint", false, &tree);
    if (status == LK_OK && can_take_moments(t, checkpoint, tree))
        status = lk_state_load_moments(t, checkpoint);
    else
        t->progress.updates = 0;
    lk_region_free(&region);
    return status;
}

static lk_status fill_checkpoint(const lk_trainer *t, lk_checkpoint *checkpoint)
{
    for (int f = 0; f < t->job.field_count; f++)
        LK_TRY(lk_checkpoint_write_shape(checkpoint, t->job.fields[f].name, &t->job.fields[f].shape,
                                         t->job.fields[f].is_wide));
    for (int buffer = 0; buffer <= t->job.model->moment_count; buffer++)
        LK_EACH_PARAMETER (p, t->job.model) {
            if (!holds(buffer, p))
                continue;
            lk_tensor array = array_in(t, buffer, p);
            if (buffer == 0 && !lk_array_is_finite(&array))
                return lk_fail(
                    LK_FAILED,
                    "an update has overflowed %s, which is not saved; try a lower learning rate",
                    p->name);
            LK_TRY(lk_checkpoint_write(checkpoint, moment_in(t, buffer), p->name, &array));
        }
    return LK_OK;
}

lk_status lk_state_save(const lk_trainer *t, const lk_progress *progress, const char *path)
{
    lk_checkpoint *checkpoint = NULL;
    lk_status status =
        lk_checkpoint_create(&(lk_header){t->job.text, *progress, t->job.provenance}, &checkpoint);
    if (status == LK_OK)
        status = fill_checkpoint(t, checkpoint);
    if (status == LK_OK)
        status = lk_checkpoint_publish(checkpoint, path);
    lk_checkpoint_close(checkpoint);
    return status;
}
