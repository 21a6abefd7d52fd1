/* Parameters by name, from other programs' files and for them. */
#include "lockstep/weights.h"

#include "dist/given.h"
#include "dist/state.h"
#include "io/file.h"
#include "io/parameter_file.h"
#include "nn/pytorch.h"

#include <stdlib.h>
#include <string.h>

/* Names for a message: the first few, and how many there are. */
typedef struct name_list {
    lk_guess names;
    int count;
} name_list;

static void add_name(name_list *list, const char *name)
{
    list->names.word = "";
    lk_guess_offer(&list->names, name);
    list->count++;
}

static lk_status warn_of_flatten(const lk_trainer *t)
{
    const lk_layer *flatten = NULL;
    LK_TRY(lk_model_find_unlike_flatten(t->job.model, &flatten));
    if (flatten)
        lk_notify(
            t,
            "layer '%s' (flatten) puts the channels last, but after a convolution PyTorch has "
            "them first, which orders the next weights differently. A job for PyTorch's order "
            "says channels_first: true, and false silences this",
            flatten->name);
    return LK_OK;
}

typedef struct loading {
    lk_trainer *t;
    const char *path;
    lk_region region;
    lk_parameter_file file;
    lk_parameter_use *uses;
    int use_count;
    bool *taken; /* for each use: whether the model now has the values under its name */
    bool *found; /* for each parameter */
    name_list missing, unused;
} loading;

static bool starts_afresh(const lk_parameter *p)
{
    return lk_get_flag(p->layer->options, "reinit");
}

/* A second name of a shared parameter counts as used only if the file shares it too. */
static lk_status compare(const loading *l, const char *name, const lk_tensor *array, bool *same)
{
    lk_tensor other = *array;
    if (!(other.data = lk_alloc(lk_tensor_bytes(array), 1)))
        return LK_NO_MEMORY;
    lk_status status = lk_parameter_file_read(&l->file, name, &other);
    *same = memcmp(other.data, array->data, lk_tensor_bytes(array)) == 0;
    free(other.data);
    return status;
}

static lk_status take(const loading *l, const lk_parameter_use *use, bool *taken)
{
    const lk_model *model = l->t->job.model;
    if (starts_afresh(use->parameter) || !lk_parameter_file_has(&l->file, use->name))
        return LK_OK;
    lk_tensor array = lk_parameter_in(model, l->t->snapshot[0], use->parameter);
    bool *found = &l->found[use->parameter - model->parameters];
    if (*found)
        return compare(l, use->name, &array, taken);
    *found = *taken = true;
    LK_TRY(lk_parameter_file_read(&l->file, use->name, &array));
    return lk_array_is_finite(&array) ? LK_OK
                                      : lk_fail(LK_INVALID, "%s: %s holds NaN, or values beyond %s",
                                                l->path, use->name, lk_dtypes[model->dtype].name);
}

static lk_status note_if_unused(void *context, const char *name)
{
    loading *l = context;
    for (int i = 0; i < l->use_count; i++)
        if (l->taken[i] && strcmp(l->uses[i].name, name) == 0)
            return LK_OK;
    add_name(&l->unused, name);
    return LK_OK;
}

static void tell_of_other_types(const loading *l)
{
    name_list others = {0};
    for (int i = 0; i < l->file.safetensors.count; i++) {
        const lk_safetensor *stored = &l->file.safetensors.tensors[i];
        lk_text both;
        snprintf(both.text, sizeof both.text, "%s (%s)", stored->name, stored->type);
        if (!stored->is_readable)
            add_name(&others, both.text);
    }
    if (others.count)
        lk_notify(l->t, "%d tensors of %s have other types, and are passed over: %s", others.count,
                  l->path, others.names.all.text);
}

static lk_status tell_outcome(const loading *l, bool partial)
{
    const name_list *missing = &l->missing, *unused = &l->unused;
    tell_of_other_types(l);
    if (missing->count && !partial)
        return lk_fail(LK_INVALID,
                       "%s lacks %d of the model's parameters%s: %s. %s%s%sSet reinit: true on "
                       "their layers, or use --init-partial",
                       l->path, missing->count, l->file.is_safetensors ? "" : " under /parameters",
                       missing->names.all.text, unused->count ? "It has others: " : "",
                       unused->names.all.text, unused->count ? ". " : "");
    if (missing->count)
        lk_notify(l->t, "%s lacks %d parameters, which start afresh: %s", l->path, missing->count,
                  missing->names.all.text);
    if (unused->count)
        lk_notify(l->t, "%d parameters of %s are not used: %s", unused->count, l->path,
                  unused->names.all.text);
    return l->file.is_safetensors ? warn_of_flatten(l->t) : LK_OK;
}

static lk_status load(loading *l, bool partial)
{
    const lk_model *model = l->t->job.model;
    LK_TRY(lk_parameter_file_open(l->path, &l->file));
    LK_TRY(lk_model_list_uses(model, &l->region, &l->uses, &l->use_count));
    l->taken = lk_region_alloc(&l->region, l->use_count, sizeof(bool));
    l->found = lk_region_alloc(&l->region, model->parameter_count, sizeof(bool));
    if (!l->taken || !l->found)
        return LK_NO_MEMORY;
    for (int i = 0; i < l->use_count; i++)
        LK_TRY(take(l, &l->uses[i], &l->taken[i]));
    LK_EACH_PARAMETER (p, model)
        if (!l->found[p - model->parameters] && !starts_afresh(p) && p->role != LK_MEASURED)
            add_name(&l->missing, p->name);
    LK_TRY(lk_parameter_file_list(&l->file, note_if_unused, l));
    LK_TRY(tell_outcome(l, partial));
    for (int i = 0; i < model->parameter_count; i++)
        l->t->fresh[i] &= !l->found[i];
    return LK_OK;
}

lk_status lk_state_load_init(lk_trainer *t, const char *path, bool partial)
{
    loading l = {.t = t, .path = path};
    lk_status status = load(&l, partial);
    lk_parameter_file_close(&l.file);
    lk_region_free(&l.region);
    return status;
}

lk_status lk_trainer_load_parameters(lk_trainer *trainer, const char *path, bool partial)
{
    LK_TRY(LK_GIVEN(trainer));
    lk_trainer *t = trainer;
    LK_TRY(lk_world_agree(t->world, LK_GIVEN(path)));
    LK_TRY(t->has_values ? LK_OK : lk_state_begin(t));
    lk_status status = lk_snapshot_take(t);
    if (status == LK_OK)
        status =
            lk_world_agree(t->world, t->is_root ? lk_state_load_init(t, path, partial) : LK_OK);
    if (status == LK_OK)
        status = lk_world_broadcast(t->world, t->fresh, t->job.model->parameter_count);
    if (status != LK_OK) {
        lk_snapshot_free(t);
        return status;
    }
    t->is_edited = true;
    return lk_snapshot_spread(t);
}

static lk_status export_to(const lk_trainer *t, lk_region *region, const char *path)
{
    const lk_model *model = t->job.model;
    if (t->checkpoint_path && lk_same_file(path, t->checkpoint_path))
        return lk_fail(LK_INVALID, "%s would replace the checkpoint; choose another file", path);
    lk_parameter_use *uses = NULL;
    int use_count = 0, count = 0;
    LK_TRY(lk_model_list_uses(model, region, &uses, &use_count));
    int64_t bytes = model->parameters_size * lk_dtypes[model->dtype].size;
    char *values = lk_region_alloc(region, bytes, 1);
    lk_named_array *arrays = lk_region_alloc(region, use_count, sizeof *arrays);
    if (!values || !arrays)
        return LK_NO_MEMORY;
    LK_TRY(lk_device_download(t->device, values, t->memory.parameters, bytes));
    for (const lk_parameter_use *use = uses; use < uses + use_count; use++)
        if (use->in_state_dict)
            arrays[count++] =
                (lk_named_array){use->name, lk_parameter_in(model, values, use->parameter)};
    LK_TRY(warn_of_flatten(t));
    return lk_safetensors_save(path, arrays, count);
}

lk_status lk_trainer_export_safetensors(lk_trainer *trainer, const char *path)
{
    LK_TRY(LK_GIVEN(trainer));
    lk_region region = {0};
    lk_status status = lk_check_ready(trainer, path);
    if (status == LK_OK && trainer->job.is_fed)
        status = lk_check_measured(trainer, NULL);
    if (status == LK_OK && trainer->is_root)
        status = export_to(trainer, &region, path);
    lk_region_free(&region);
    return lk_world_agree(trainer->world, status);
}
