/* A run's parameters and moments: on the device, and on their way to and from files and other
 * ranks. Each flat buffer passes through the host whole. */
#include "dist/trainer.h"

#include <stdlib.h>
#include <string.h>

enum { PARAMETERS = -1 }; /* beside the moments, which count from 0 */

/* One flat buffer, and the part of the model's parameters that it has an array for. */
typedef struct buffer {
    void *memory;
    const char *moment;
    int64_t bytes;
} buffer;

static buffer buffer_at(const lk_trainer *t, int index)
{
    const lk_model *model = t->job.model;
    int64_t size = lk_dtypes[model->dtype].size;
    if (index == PARAMETERS)
        return (buffer){t->memory.parameters, NULL, model->parameters_size * size};
    return (buffer){t->memory.moments[index], model->moments[index], model->trained_size * size};
}

static bool holds(const buffer *b, const lk_parameter *p)
{
    return !b->moment || p->role == LK_TRAINED;
}

static lk_tensor staged_array(const lk_trainer *t, const lk_parameter *p)
{
    lk_dtype dtype = t->job.model->dtype;
    return (lk_tensor){.data = (char *)t->staging + p->offset * lk_dtypes[dtype].size,
                       .dtype = dtype,
                       .shape = p->shape};
}

#define EACH_PARAMETER(p, model)                        \
    for (const lk_parameter *(p) = (model)->parameters; \
         (p) != (model)->parameters + (model)->parameter_count; (p)++)

lk_status lk_state_allocate(lk_trainer *t, bool for_training)
{
    const lk_model *model = t->job.model;
    lk_memory *memory = &t->memory;
    int64_t tally_bytes = model->tally_room * (int64_t)sizeof(double);
    t->device->tf32 = lk_get_flag(model->train, "tf32");
    LK_TRY(lk_device_allocate(t->device, buffer_at(t, PARAMETERS).bytes, &memory->parameters));
    LK_TRY(lk_device_allocate(t->device, sizeof(lk_registers), (void **)&memory->registers));
    LK_TRY(lk_device_allocate(t->device, tally_bytes, (void **)&memory->tally));
    LK_TRY(lk_device_allocate(t->device, tally_bytes, (void **)&memory->preview));
    t->staging = lk_alloc(buffer_at(t, PARAMETERS).bytes, 1);
    t->tally = lk_region_alloc(&t->region, tally_bytes, 1);
    t->scores = lk_region_alloc(&t->region, 1 + model->metric_count, sizeof(lk_score));
    t->scored = lk_region_alloc(&t->region, model->field_count + model->layer_count, sizeof(bool));
    t->fresh = lk_region_alloc(&t->region, model->parameter_count, sizeof(bool));
    if (!t->staging || !t->tally || !t->scores || !t->scored || !t->fresh)
        return LK_NO_MEMORY;
    lk_model_mark_measured(model, t->scored);
    lk_model_needs(model, t->scored);
    if (!for_training)
        return LK_OK;
    for (int i = 0; i < model->moment_count; i++)
        LK_TRY(lk_device_allocate(t->device, buffer_at(t, i).bytes, &memory->moments[i]));
    LK_TRY(lk_device_allocate(t->device, model->loss_count * (int64_t)sizeof(double),
                              (void **)&memory->counts));
    return lk_device_allocate(t->device, model->sums_size * lk_dtypes[model->dtype].size,
                              &memory->sums);
}

void lk_state_release(lk_trainer *t)
{
    const lk_memory *memory = &t->memory;
    void *const blocks[] = {memory->parameters, memory->sums,  memory->registers,
                            memory->counts,     memory->tally, memory->preview};
    for (int i = 0; i < LK_COUNT(blocks); i++)
        lk_device_release(t->device, blocks[i]);
    for (int i = 0; i < LK_MAX_MOMENTS; i++)
        lk_device_release(t->device, memory->moments[i]);
    free(t->staging);
    lk_region_free(&t->score_arrays);
}

lk_status lk_state_draw(lk_trainer *t)
{
    lk_graph g = {0};
    lk_build_start(&g, t->job.model, &t->memory);
    LK_TRY(lk_graph_run_once(t->device, &g));
    memset(t->fresh, true, t->job.model->parameter_count * sizeof(bool));
    memset(t->staging, 0, buffer_at(t, PARAMETERS).bytes);
    for (int i = 0; i < t->job.model->moment_count; i++)
        LK_TRY(
            lk_device_upload(t->device, t->memory.moments[i], t->staging, buffer_at(t, i).bytes));
    return LK_OK;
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
    buffer b = buffer_at(t, PARAMETERS);
    name_list missing = {0}, unused = {.model = model};
    LK_TRY(lk_device_download(t->device, t->staging, b.memory, b.bytes));
    EACH_PARAMETER (p, model) {
        lk_tensor array = staged_array(t, p);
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
    return lk_device_upload(t->device, b.memory, t->staging, b.bytes);
}

lk_status lk_state_load_init(lk_trainer *t, const char *path, bool partial)
{
    lk_checkpoint *file = NULL;
    LK_TRY(lk_checkpoint_open(path, &file));
    lk_status status = read_init(t, file, path, partial);
    lk_checkpoint_close(file);
    return status;
}

/* Without a checkpoint it is all zeros. */
static lk_status load_buffer(lk_trainer *t, lk_checkpoint *checkpoint, buffer b)
{
    memset(t->staging, 0, b.bytes);
    EACH_PARAMETER (p, t->job.model) {
        lk_tensor array = staged_array(t, p);
        if (checkpoint && holds(&b, p))
            LK_TRY(lk_checkpoint_read(checkpoint, b.moment, p->name, &array));
    }
    return lk_device_upload(t->device, b.memory, t->staging, b.bytes);
}

lk_status lk_state_load_parameters(lk_trainer *t, lk_checkpoint *checkpoint)
{
    return load_buffer(t, checkpoint, buffer_at(t, PARAMETERS));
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
    for (int i = 0; i < t->job.model->moment_count; i++)
        LK_TRY(load_buffer(t, lacking ? NULL : checkpoint, buffer_at(t, i)));
    return LK_OK;
}

lk_status lk_state_share(lk_trainer *t)
{
    LK_TRY(lk_world_broadcast(t->world, &t->progress, sizeof t->progress));
    double updates = (double)t->progress.updates;
    lk_status status =
        lk_device_upload(t->device, &t->memory.registers->updates, &updates, sizeof updates);
    for (int i = PARAMETERS; lk_world_size(t->world) > 1 && i < t->job.model->moment_count; i++) {
        buffer b = buffer_at(t, i);
        if (!b.memory)
            continue;
        if (t->is_root && status == LK_OK)
            status = lk_device_download(t->device, t->staging, b.memory, b.bytes);
        LK_TRY(lk_world_broadcast(t->world, t->staging, b.bytes));
        if (!t->is_root && status == LK_OK)
            status = lk_device_upload(t->device, b.memory, t->staging, b.bytes);
    }
    return lk_world_agree(t->world, status);
}

static lk_status fill_checkpoint(lk_trainer *t, lk_checkpoint *checkpoint)
{
    for (int f = 0; f < t->job.field_count; f++)
        LK_TRY(
            lk_checkpoint_write_shape(checkpoint, t->job.fields[f].name, &t->job.fields[f].shape));
    for (int i = PARAMETERS; i < t->job.model->moment_count; i++) {
        buffer b = buffer_at(t, i);
        LK_TRY(lk_device_download(t->device, t->staging, b.memory, b.bytes));
        EACH_PARAMETER (p, t->job.model) {
            lk_tensor array = staged_array(t, p);
            if (!b.moment && !is_finite(&array))
                return lk_fail(
                    LK_FAILED,
                    "an update has overflowed %s, which is not saved; try a lower learning rate",
                    p->name);
            LK_TRY(holds(&b, p) ? lk_checkpoint_write(checkpoint, b.moment, p->name, &array)
                                : LK_OK);
        }
    }
    return LK_OK;
}

lk_status lk_state_save(lk_trainer *t, const char *path)
{
    lk_checkpoint *checkpoint = NULL;
    lk_status status = lk_checkpoint_create(t->job.text, &t->progress, &checkpoint);
    if (status == LK_OK)
        status = fill_checkpoint(t, checkpoint);
    if (status == LK_OK)
        status = lk_checkpoint_publish(checkpoint, path);
    lk_checkpoint_close(checkpoint);
    return status;
}
