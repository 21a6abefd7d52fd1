/* Fills rank 0's snapshot with initial values or from a file, and writes it as a checkpoint. */
#include "dist/trainer.h"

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
    lk_dtype dtype = t->job.model->dtype;
    return (lk_tensor){.data = t->snapshot[buffer] + p->offset * lk_dtypes[dtype].size,
                       .dtype = dtype,
                       .shape = p->shape};
}

static lk_status start_from_zeros(lk_trainer *t)
{
    lk_snapshot_free(t);
    return lk_snapshot_allocate(t);
}

#define EACH_PARAMETER(p, model)                        \
    for (const lk_parameter *(p) = (model)->parameters; \
         (p) != (model)->parameters + (model)->parameter_count; (p)++)

lk_status lk_state_draw(lk_trainer *t)
{
    const lk_model *model = t->job.model;
    lk_graph g = {0};
    LK_TRY(start_from_zeros(t));
    if (!t->is_edited) {
        lk_build_start(&g, model, &t->memory);
        LK_TRY(lk_graph_run_once(t->device, &g));
        memset(t->fresh, true, model->parameter_count * sizeof(bool));
    }
    return lk_device_download(t->device, t->snapshot[0], t->memory.parameters,
                              model->parameters_size * lk_dtypes[model->dtype].size);
}

/* Names for a message: the first few, and how many there are. */
typedef struct name_list {
    const lk_model *model;
    lk_guess names;
    int count;
} name_list;

static void add_name(name_list *list, const char *name)
{
    list->names.word = "";
    lk_guess_offer(&list->names, name);
    list->count++;
}

static bool is_finite(const lk_tensor *array)
{
    bool finite = true;
    for (int64_t i = 0, count = lk_shape_size(&array->shape); i < count; i++)
        finite &= isfinite(array->dtype == LK_F64 ? ((double *)array->data)[i]
                                                  : ((float *)array->data)[i]) != 0;
    return finite;
}

static bool starts_afresh(const lk_parameter *p)
{
    return lk_get_flag(p->layer->options, "reinit");
}

static lk_status note_if_unused(void *context, const char *name)
{
    name_list *unused = context;
    EACH_PARAMETER (p, unused->model)
        if (strcmp(p->name, name) == 0 && !starts_afresh(p))
            return LK_OK;
    add_name(unused, name);
    return LK_OK;
}

static lk_status read_init(lk_trainer *t, lk_checkpoint *file, const char *path, bool partial)
{
    const lk_model *model = t->job.model;
    name_list missing = {0}, unused = {.model = model};
    EACH_PARAMETER (p, model) {
        lk_tensor array = array_in(t, 0, p);
        if (starts_afresh(p))
            continue;
        bool found = lk_checkpoint_has(file, NULL, p->name);
        t->fresh[p - model->parameters] = !found;
        if (found)
            LK_TRY(lk_checkpoint_read(file, NULL, p->name, &array));
        else if (p->role != LK_MEASURED)
            add_name(&missing, p->name);
        if (!is_finite(&array))
            return lk_fail(LK_INVALID, "%s: %s holds NaN, or values beyond %s", path, p->name,
                           lk_dtypes[model->dtype].name);
    }
    LK_TRY(lk_checkpoint_list(file, note_if_unused, &unused));
    if (missing.count && !partial)
        return lk_fail(LK_INVALID,
                       "%s lacks %d of the model's parameters under /parameters: %s. Set reinit: "
                       "true on their layers, or use --init-partial",
                       path, missing.count, missing.names.all.text);
    if (missing.count)
        lk_notify(t, "%s lacks %d parameters, which start afresh: %s", path, missing.count,
                  missing.names.all.text);
    if (unused.count)
        lk_notify(t, "%d parameters of %s are not used: %s", unused.count, path,
                  unused.names.all.text);
    return LK_OK;
}

lk_status lk_state_load_init(lk_trainer *t, const char *path, bool partial)
{
    lk_checkpoint *file = NULL;
    LK_TRY(lk_checkpoint_open(path, &file));
    lk_status status = read_init(t, file, path, partial);
    lk_checkpoint_close(file);
    return status;
}

static lk_status load_buffer(lk_trainer *t, lk_checkpoint *checkpoint, int buffer)
{
    EACH_PARAMETER (p, t->job.model)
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
    EACH_PARAMETER (p, model)
        for (int i = 0; p->role == LK_TRAINED && i < model->moment_count; i++)
            if (!lk_checkpoint_has(checkpoint, model->moments[i], p->name))
                return p->name;
    return NULL;
}

lk_status lk_state_load_moments(lk_trainer *t, lk_checkpoint *checkpoint, bool lenient)
{
    /* All or none, because Adam corrects the bias of all by one count of updates. */
    const char *lacking = lenient ? first_without_moments(t->job.model, checkpoint) : NULL;
    if (lacking) {
        lk_notify(t,
                  "the checkpoint holds no state of this optimizer for %s, so the optimizer starts "
                  "afresh",
                  lacking);
        t->progress.updates = 0;
    }
    for (int i = 0; !lacking && i < t->job.model->moment_count; i++)
        LK_TRY(load_buffer(t, checkpoint, 1 + i));
    return LK_OK;
}

static lk_status fill_checkpoint(const lk_trainer *t, lk_checkpoint *checkpoint)
{
    for (int f = 0; f < t->job.field_count; f++)
        LK_TRY(
            lk_checkpoint_write_shape(checkpoint, t->job.fields[f].name, &t->job.fields[f].shape));
    for (int buffer = 0; buffer <= t->job.model->moment_count; buffer++)
        EACH_PARAMETER (p, t->job.model) {
            if (!holds(buffer, p))
                continue;
            lk_tensor array = array_in(t, buffer, p);
            if (buffer == 0 && !is_finite(&array))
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
    lk_status status = lk_checkpoint_create(t->job.text, progress, &checkpoint);
    if (status == LK_OK)
        status = fill_checkpoint(t, checkpoint);
    if (status == LK_OK)
        status = lk_checkpoint_publish(checkpoint, path);
    lk_checkpoint_close(checkpoint);
    return status;
}
