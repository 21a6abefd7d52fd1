#include "dist/train/state_checkpoint.h"

#include "dist/train/snapshot.h"
#include "io/job/yaml.h"
#include "nn/optim/optimizer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Of one of the snapshot's buffers. */
static lk_text group_of(const lk_model *model, int buffer)
{
    if (buffer == 0)
        return (lk_text){"parameters"};
    if (buffer == LK_SNAPSHOT_AVERAGE)
        return (lk_text){"ema"};
    return lk_text_format("optimizer/%s",
                          buffer == LK_SNAPSHOT_HISTORY ? "history" : model->moments[buffer - 1]);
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

/* A parameter's part of each row of the history, which the file has as one array. */
typedef struct history_array {
    lk_tensor array; /* [pairs, 2, elements] */
    char *first;     /* in the snapshot */
    int64_t stride, bytes;
} history_array;

/* The caller frees the array's data, which is NULL without memory. */
static history_array history_of(const lk_snapshot *snapshot, const lk_buffer_layout *layout,
                                const lk_parameter *p, int64_t pairs)
{
    lk_tensor first = lk_layout_parameter(layout, snapshot->buffers[LK_SNAPSHOT_HISTORY], p);
    int64_t bytes = lk_tensor_bytes(&first);
    return (history_array){{.data = lk_alloc(2 * pairs, bytes),
                            .dtype = p->dtype,
                            .shape = LK_SHAPE(pairs, 2, lk_shape_size(&p->shape))},
                           first.data,
                           lk_layout_bytes(layout, layout->trained_size),
                           bytes};
}

static lk_status load_history(lk_train_state *s, lk_checkpoint *checkpoint, const lk_parameter *p,
                              int64_t pairs)
{
    history_array h = history_of(&s->snapshot, &s->layout, p, pairs);
    if (!h.array.data)
        return LK_NO_MEMORY;
    lk_text group = group_of(s->model, LK_SNAPSHOT_HISTORY);
    lk_status status = lk_checkpoint_read(checkpoint, group.text, p->name, &h.array);
    for (int64_t row = 0; row < 2 * pairs; row++)
        memcpy(h.first + row * h.stride, (char *)h.array.data + row * h.bytes, h.bytes);
    free(h.array.data);
    return status;
}

static lk_status load_array(lk_train_state *s, lk_checkpoint *checkpoint, int buffer,
                            const lk_parameter *p)
{
    /* In a state for inference, the average has no buffer of its own. */
    char *values = s->snapshot.buffers[s->snapshot.buffers[buffer] ? buffer : 0];
    lk_tensor array = lk_layout_parameter(&s->layout, values, p);
    return lk_checkpoint_read(checkpoint, group_of(s->model, buffer).text, p->name, &array);
}

static lk_status load_buffer(lk_train_state *s, lk_checkpoint *checkpoint, int buffer)
{
    LK_EACH (p, s->model->parameters, s->model->parameter_count)
        if (holds(buffer, p))
            LK_TRY(load_array(s, checkpoint, buffer, p));
    return LK_OK;
}

lk_status lk_state_load_parameters(lk_train_state *s, lk_checkpoint *checkpoint)
{
    LK_TRY(lk_snapshot_reset(s));
    LK_TRY(load_buffer(s, checkpoint, 0));
    LK_EACH (p, s->model->parameters, s->model->parameter_count)
        lk_snapshot_restart_average(s, p);
    return LK_OK;
}

static bool has_array(const lk_train_state *s, lk_checkpoint *checkpoint, int buffer,
                      const lk_parameter *p)
{
    return lk_checkpoint_has(checkpoint, group_of(s->model, buffer).text, p->name);
}

/* A job that was changed for inference may train fewer parameters than were averaged. */
lk_status lk_state_load_average(lk_train_state *s, lk_checkpoint *checkpoint)
{
    LK_EACH (p, s->model->parameters, s->model->ema ? s->model->parameter_count : 0)
        if (p->role == LK_TRAINED ||
            (!s->buffers.gradients && has_array(s, checkpoint, LK_SNAPSHOT_AVERAGE, p)))
            LK_TRY(load_array(s, checkpoint, LK_SNAPSHOT_AVERAGE, p));
    return LK_OK;
}

static lk_status load_moments_and_history(lk_train_state *s, lk_checkpoint *checkpoint)
{
    int64_t pairs = lk_lbfgs_stored_pairs(s->model, &s->progress.lbfgs);
    for (int i = 0; i < s->moment_count; i++)
        LK_TRY(load_buffer(s, checkpoint, 1 + i));
    LK_EACH (p, s->model->parameters, pairs ? s->model->parameter_count : 0)
        if (p->role == LK_TRAINED)
            LK_TRY(load_history(s, checkpoint, p, pairs));
    return LK_OK;
}

lk_status lk_state_load_optimizer(lk_train_state *s, lk_checkpoint *checkpoint)
{
    LK_TRY(lk_state_load_average(s, checkpoint));
    return load_moments_and_history(s, checkpoint);
}

static const char *first_without_state(const lk_train_state *s, lk_checkpoint *checkpoint)
{
    bool has_history = lk_lbfgs_stored_pairs(s->model, &s->progress.lbfgs) > 0;
    LK_EACH (p, s->model->parameters, s->model->parameter_count) {
        bool has_all = !has_history || has_array(s, checkpoint, LK_SNAPSHOT_HISTORY, p);
        for (int i = 0; i < s->moment_count; i++)
            has_all &= has_array(s, checkpoint, 1 + i, p);
        if (p->role == LK_TRAINED && !has_all)
            return p->name;
    }
    return NULL;
}

/* Optimizers share names such as momentum_buffer, but not the units. And it is all or none, because
 * Adam corrects the bias of all by one count of updates. */
static bool can_adopt(const lk_train_state *s, lk_checkpoint *checkpoint, const lk_tree *optimizer)
{
    const lk_tree *own = lk_tree_get(s->model->train, "optimizer");
    const char *type = lk_get_string(own, "type"), *theirs = lk_get_string(optimizer, "type");
    const char *lacking = first_without_state(s, checkpoint);
    if (strcmp(type, theirs) != 0)
        lk_warn(s->runtime, "the checkpoint's optimizer is %s, so %s is reset", theirs, type);
    else if (lk_get_integer(own, "history_size") != lk_get_integer(optimizer, "history_size"))
        lk_warn(s->runtime, "the checkpoint has another history_size, so %s is reset", type);
    else if (lacking)
        lk_warn(s->runtime,
                "the checkpoint holds no state of this optimizer for %s, so the optimizer is reset",
                lacking);
    else
        return true;
    return false;
}

/* With its defaults. */
static lk_status read_optimizer(lk_region *region, const char *job, lk_tree **optimizer)
{
    lk_tree *tree = NULL;
    LK_TRY(lk_yaml_parse(region, job, strlen(job), "the checkpoint", false, &tree));
    *optimizer = lk_tree_get(lk_tree_get(tree, "train"), "optimizer");
    return *optimizer ? lk_options_choose(region, *optimizer, &lk_optimizers, &(const void *){NULL})
                      : LK_OK;
}

lk_status lk_state_adopt_optimizer(lk_train_state *s, lk_checkpoint *checkpoint, const char *job)
{
    lk_scoped_region region = {0};
    lk_progress *progress = &s->progress;
    lk_tree *optimizer = NULL;
    LK_TRY(read_optimizer(&region, job, &optimizer));
    LK_EACH (p, s->model->parameters, s->buffers.average ? s->model->parameter_count : 0)
        if (p->role == LK_TRAINED && has_array(s, checkpoint, LK_SNAPSHOT_AVERAGE, p))
            LK_TRY(load_array(s, checkpoint, LK_SNAPSHOT_AVERAGE, p));
    if (!lk_get_is(lk_tree_get(s->model->train, "schedule"), "type", "plateau"))
        progress->plateau = (lk_plateau){0};
    progress->lbfgs.converged = LK_NOT_CONVERGED;
    if (can_adopt(s, checkpoint, optimizer))
        return load_moments_and_history(s, checkpoint);
    progress->updates = 0;
    progress->lbfgs = (lk_lbfgs_progress){0};
    return LK_OK;
}

static lk_status write_history(const lk_snapshot *snapshot, const lk_buffer_layout *layout,
                               const lk_parameter *p, int64_t pairs, lk_checkpoint *checkpoint)
{
    history_array h = history_of(snapshot, layout, p, pairs);
    if (!h.array.data)
        return LK_NO_MEMORY;
    for (int64_t row = 0; row < 2 * pairs; row++)
        memcpy((char *)h.array.data + row * h.bytes, h.first + row * h.stride, h.bytes);
    lk_text group = group_of(layout->model, LK_SNAPSHOT_HISTORY);
    lk_status status = lk_checkpoint_write(checkpoint, group.text, p->name, &h.array);
    free(h.array.data);
    return status;
}

static lk_status write_arrays(const lk_snapshot *snapshot, const lk_buffer_layout *layout,
                              const lk_progress *progress, lk_checkpoint *checkpoint)
{
    const lk_model *model = layout->model;
    int64_t pairs = lk_lbfgs_stored_pairs(model, &progress->lbfgs);
    LK_EACH (field, model->fields, model->field_count)
        LK_TRY(lk_checkpoint_write_shape(checkpoint, field));
    LK_EACH (p, model->parameters, pairs ? model->parameter_count : 0)
        if (p->role == LK_TRAINED)
            LK_TRY(write_history(snapshot, layout, p, pairs, checkpoint));
    for (int buffer = 0; buffer < LK_SNAPSHOT_HISTORY; buffer++)
        LK_EACH (p, model->parameters, model->parameter_count) {
            if (!snapshot->buffers[buffer] || !holds(buffer, p))
                continue;
            lk_tensor array = lk_layout_parameter(layout, snapshot->buffers[buffer], p);
            if (buffer == 0 && !lk_array_is_finite(&array))
                return lk_fail(
                    LK_FAILED,
                    "an update has overflowed %s, which is not saved; try a lower learning rate",
                    p->name);
            LK_TRY(lk_checkpoint_write(checkpoint, group_of(model, buffer).text, p->name, &array));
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
        status = write_arrays(snapshot, layout, progress, checkpoint);
    if (status == LK_OK)
        status = lk_checkpoint_publish(checkpoint, path);
    lk_checkpoint_close(checkpoint);
    return status;
}
