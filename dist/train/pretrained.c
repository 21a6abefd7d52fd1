#include "dist/train/pretrained.h"

#include "dist/data/sampler.h"
#include "dist/train/state_checkpoint.h"
#include "io/weights/parameter_file.h"
#include "nn/model/feature_order.h"
#include "nn/model/layer.h"
#include "nn/model/pytorch.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

typedef struct loading {
    lk_train_state *state;
    const char *path;
    lk_names may_be_unused;
    bool is_the_jobs; /* the file is its `init`, which comes before any other */
    lk_region region;
    lk_parameter_file file;
    lk_feature_order order; /* zeros unless the file has PyTorch's */
    lk_parameter_use *uses;
    int use_count;
    bool *taken; /* for each use: whether the model gets the values under its name */
    const lk_parameter_use **first_uses; /* for each parameter: that gives it its values */
    lk_buffer rooms[2];
} loading;

static bool is_reinitialized(const lk_layer *layer)
{
    return lk_get_flag(layer->options, "reinit");
}

static lk_status read_use(const loading *l, const lk_parameter_use *use, lk_buffer *room,
                          lk_tensor *array)
{
    const lk_parameter *p = use->parameter;
    *array = (lk_tensor){.dtype = p->dtype, .shape = p->shape};
    LK_TRY(lk_buffer_reserve(room, lk_imax(lk_tensor_bytes(array), 1)));
    array->data = room->bytes;
    lk_status status = lk_parameter_file_read(&l->file, use->name, array);
    if (status == LK_INVALID)
        return lk_fail(status, "%s; with reinit: true, layer '%s' would be reinitialized",
                       lk_error_message(), use->layer->name);
    if (status != LK_OK || !l->order.permutations)
        return status;
    return lk_permute_parameter(&l->order.permutations[p - l->state->model->parameters],
                                LK_FROM_PYTORCH, array);
}

static lk_status take(loading *l, const lk_parameter_use *use, bool is_dry_run)
{
    const lk_model *model = l->state->model;
    const lk_parameter_use **first = &l->first_uses[use->parameter - model->parameters];
    lk_tensor array, shared;
    *first = *first ? *first : use;
    LK_TRY(read_use(l, use, &l->rooms[0], &array));
    if (use != *first) { /* a second name counts as used only if the file shares the values too */
        LK_TRY(read_use(l, *first, &l->rooms[1], &shared));
        l->taken[use - l->uses] = memcmp(array.data, shared.data, lk_tensor_bytes(&array)) == 0;
        return LK_OK;
    }
    if (!lk_array_is_finite(&array))
        return lk_fail(LK_INVALID, "%s: %s holds NaN, or values beyond %s", l->path, use->name,
                       lk_dtypes[model->dtype].name);
    return is_dry_run ? LK_OK : lk_state_put(l->state, LK_STATE_VALUE, use->parameter, array.data);
}

static lk_status list_missing(loading *l, lk_names *missing)
{
    LK_EACH (p, l->state->model->parameters, l->state->model->parameter_count) {
        bool lacks = !is_reinitialized(p->layer) && p->role != LK_DATASET_STAT;
        lacks &= !p->is_transient || l->is_the_jobs || !l->state->model->init;
        for (int i = 0; lacks && i < l->use_count; i++)
            lacks = !l->taken[i] || l->uses[i].parameter != p;
        if (lacks)
            LK_TRY(lk_names_add(&l->region, missing, p->name));
    }
    return LK_OK;
}

static bool is_used(const loading *l, const char *name)
{
    for (int i = 0; i < l->use_count; i++)
        if (l->taken[i] && strcmp(l->uses[i].name, name) == 0)
            return true;
    return false;
}

static lk_status list_unused(loading *l, lk_names *unused)
{
    LK_EACH (name, l->file.names.items, l->file.names.count)
        if (!is_used(l, *name))
            LK_TRY(lk_names_add(&l->region, unused, *name));
    return LK_OK;
}

/* Whether --init-unused or `reinit` says that the model does without this tensor. */
static bool is_waived(const loading *l, const char *name)
{
    LK_EACH (pattern, l->may_be_unused.items, l->may_be_unused.count) {
        size_t length = strlen(*pattern);
        if (fnmatch(*pattern, name, 0) == 0 ||
            (strncmp(*pattern, name, length) == 0 && name[length] == '.'))
            return true;
    }
    LK_EACH (use, l->uses, l->use_count) {
        size_t length = strlen(use->layer->name);
        if (is_reinitialized(use->parameter->layer) && strcmp(use->name, name) == 0)
            return true;
        if (is_reinitialized(use->layer) && strncmp(use->layer->name, name, length) == 0 &&
            name[length] == '.')
            return true;
    }
    return false;
}

/* Without them the model would compute something else than the one that was trained. */
static lk_status check_unused(loading *l)
{
    lk_names trained = {0}, unused = {0};
    LK_TRY(list_unused(l, &unused));
    LK_EACH (name, unused.items, unused.count) {
        bool is_trained = false;
        if (!is_waived(l, *name))
            LK_TRY(lk_parameter_file_is_trained(&l->file, *name, &is_trained));
        if (is_trained)
            LK_TRY(lk_names_add(&l->region, &trained, *name));
    }
    if (trained.count && l->is_the_jobs)
        return lk_fail(LK_INVALID,
                       "%s has %d trained tensors that the model does not use: %s. To do without "
                       "them, remove `init`, and give the file to --init with --init-unused",
                       l->path, trained.count, lk_names_text(&trained).text);
    if (trained.count)
        return lk_fail(LK_INVALID,
                       "%s has %d trained tensors that the model does not use: %s. Add their "
                       "layers to the job, or name them with --init-unused, which takes a tensor, "
                       "a module or a wildcard",
                       l->path, trained.count, lk_names_text(&trained).text);
    if (unused.count)
        lk_inform(l->state->runtime, "%d parameters of %s are not used: %s", unused.count, l->path,
                  lk_names_text(&unused).text);
    return LK_OK;
}

static lk_status find_feature_order(loading *l)
{
    if (!l->file.is_from_pytorch || l->file.shards->is_channels_last)
        return LK_OK;
    LK_TRY(lk_model_find_feature_order(l->state->model, &l->region, &l->order));
    const lk_layer *layer = l->order.ambiguous;
    for (int i = 0; layer && i < l->use_count; i++)
        if (l->taken[i] && l->uses[i].layer > layer)
            return lk_fail(LK_INVALID,
                           "%s: the order of the features in %s depends on where PyTorch had the "
                           "channels at layer '%s' (%s), which the job does not tell; %s",
                           l->path, l->uses[i].name, layer->name, layer->type->kind.name,
                           layer->type->features == LK_FLATTENING
                               ? "give that layer channels_first: true or false"
                               : "put a `permute` between it and the convolution or image, with "
                                 "the axes in the module's order");
    return LK_OK;
}

/* This comes before any shape is looked at, as names that have slipped by a layer spoil those too.
 */
static lk_status check_missing(loading *l, bool partial)
{
    lk_names missing = {0}, unused = {0};
    LK_TRY(list_missing(l, &missing));
    LK_TRY(list_unused(l, &unused));
    bool takes_any = memchr(l->taken, true, l->use_count);
    if (missing.count == 0)
        return LK_OK;
    if (!takes_any && unused.count == 0)
        return lk_fail(LK_INVALID, "%s has no parameters%s", l->path, l->file.location);
    if (takes_any && partial) {
        lk_warn(l->state->runtime, "%s lacks %d parameters, which %s: %s", l->path, missing.count,
                l->state->model->init ? "come from the job's `init`" : "are initialized anew",
                lk_names_text(&missing).text);
        return LK_OK;
    }
    lk_set_message("%s lacks %d of the model's parameters%s: %s", l->path, missing.count,
                   l->file.location, lk_names_text(&missing).text);
    if (unused.count)
        lk_set_message("%s. It has %d others: %s. If those are meant, give each layer the file's "
                       "`name:`",
                       lk_error_message(), unused.count, lk_names_text(&unused).text);
    if (takes_any)
        lk_set_message("%s. To reinitialize their layers, set reinit: true%s", lk_error_message(),
                       l->is_the_jobs ? "" : ", or use --init-partial");
    return LK_INVALID;
}

static lk_status load(loading *l, bool partial)
{
    const lk_model *model = l->state->model;
    LK_TRY(lk_parameter_file_open(l->path, &l->file));
    LK_TRY(lk_model_list_uses(model, &l->region, &l->uses, &l->use_count));
    l->taken = lk_region_alloc(&l->region, l->use_count, sizeof(bool));
    l->first_uses = lk_region_alloc(&l->region, model->parameter_count, sizeof(lk_parameter_use *));
    if (!l->taken || !l->first_uses)
        return LK_NO_MEMORY;
    LK_EACH (use, l->uses, l->use_count)
        l->taken[use - l->uses] = !is_reinitialized(use->layer) &&
                                  !is_reinitialized(use->parameter->layer) &&
                                  lk_parameter_file_has(&l->file, use->name);
    if (l->file.unreadable.count)
        lk_inform(l->state->runtime, "%d tensors of %s have other types, and are skipped: %s",
                  l->file.unreadable.count, l->path, lk_names_text(&l->file.unreadable).text);
    LK_TRY(check_missing(l, partial));
    LK_TRY(find_feature_order(l));
    bool checks_first = l->state->has_values;
    for (int i = 0; i < l->use_count; i++)
        if (l->taken[i])
            LK_TRY(take(l, &l->uses[i], checks_first));
    LK_TRY(check_unused(l));
    for (int i = 0; i < model->parameter_count; i++)
        if (l->first_uses[i]) {
            LK_TRY(checks_first ? take(l, l->first_uses[i], false) : LK_OK);
            l->state->needs_init[i] = false;
        }
    return LK_OK;
}

static lk_status load_and_close(loading l, bool partial)
{
    lk_status status = load(&l, partial);
    lk_parameter_file_close(&l.file);
    lk_region_free(&l.region);
    LK_EACH (room, &l.rooms[0], LK_COUNT(l.rooms))
        free(room->bytes);
    return status;
}

lk_status lk_state_load_pretrained(lk_train_state *state, const char *path, bool partial,
                                   lk_names unused)
{
    if (unused.count > 0)
        LK_TRY(LK_REQUIRE(unused.items));
    for (int i = 0; i < unused.count; i++)
        LK_TRY(LK_REQUIRE(unused.items[i]));
    unused.count = (int)lk_imax(unused.count, 0);
    return load_and_close((loading){state, path, .may_be_unused = unused}, partial);
}

lk_status lk_state_load_job_init(lk_train_state *state)
{
    const lk_tree *init = state->model->init;
    if (!init || state->is_edited)
        return LK_OK;
    lk_status status = load_and_close((loading){state, init->text, .is_the_jobs = true}, false);
    if (status == LK_INVALID)
        lk_tree_blame(init);
    return status;
}

static lk_status start_at_step_0(lk_train_state *state)
{
    state->progress = (lk_progress){.examples = 1,
                                    .shuffle_version = LK_SHUFFLE_VERSION,
                                    .loss_scale = LK_FIRST_LOSS_SCALE,
                                    .job_version = LK_JOB_VERSION};
    LK_TRY(lk_state_initialize(state));
    return lk_state_load_job_init(state);
}

lk_status lk_state_ensure_values(lk_train_state *state)
{
    if (state->has_values)
        return LK_OK;
    return lk_state_serve_loading(state, state->runtime->is_root ? start_at_step_0(state) : LK_OK);
}
