/* The calling program reads, sets and loads parameters by name. */
#include "core/eager/eager.h"
#include "dist/api/trainer.h"
#include "dist/runtime/consistency.h"
#include "dist/train/pretrained.h"
#include "dist/train/state_transfer.h"
#include "lockstep/steps.h"
#include "lockstep/weights.h"

#include <string.h>

const char *lk_trainer_parameter_name(const lk_trainer *t, int index)
{
    return t && index >= 0 && index < t->job.model->parameter_count
               ? t->job.model->parameters[index].name
               : NULL;
}

static lk_status find_parameter(const lk_model *model, const char *name, const lk_parameter **found)
{
    LK_TRY(LK_REQUIRE(name));
    lk_suggestion guess = {.word = name};
    LK_EACH (p, model->parameters, model->parameter_count) {
        *found = p;
        if (strcmp(p->name, name) == 0)
            return LK_OK;
        lk_suggestion_offer(&guess, p->name);
    }
    return lk_fail(LK_INVALID, "the model has no parameter '%s'; %s", name,
                   lk_suggestion_hint(&guess).text);
}

static lk_status make_room(lk_trainer *t, lk_workspace *w, const char *name, const lk_parameter **p,
                           lk_tensor **copy)
{
    LK_TRY(lk_trainer_check_ready(t, w && w->cpu));
    LK_TRY(find_parameter(t->job.model, name, p));
    return (*copy = lk_handle_allocate(w, (*p)->dtype, (*p)->shape)) ? LK_OK : LK_NO_MEMORY;
}

static lk_status read_parameter(lk_trainer *t, lk_workspace *w, const char *name, lk_tensor **copy)
{
    const lk_parameter *p = NULL;
    lk_status status = make_room(t, w, name, &p, copy);
    LK_TRY(lk_trainer_agree_if_sharded(t, "the parameter to read", name, status));
    LK_TRY(status);
    lk_train_state *s = &t->state;
    if (!s->layout.shards_parameters)
        return lk_device_download(t->runtime.device, (*copy)->data,
                                  lk_layout_parameter(&s->layout, s->buffers.parameters, p).data,
                                  lk_tensor_bytes(*copy));
    LK_TRY(lk_state_serve(s, t->runtime.is_root ? lk_state_get(s, LK_STATE_VALUE, p, (*copy)->data)
                                                : LK_OK));
    return lk_world_broadcast(t->runtime.world, (*copy)->data, lk_tensor_bytes(*copy));
}

lk_tensor *lk_trainer_parameter(lk_trainer *trainer, lk_workspace *w, const char *name)
{
    lk_tensor *copy = NULL;
    lk_status status = read_parameter(trainer, w, name, &copy);
    return lk_workspace_note(w, __func__, status) == LK_OK ? copy : NULL;
}

/* Only rank 0 converts and checks the values. */
static lk_status stage(const lk_train_state *state, lk_workspace *w, const char *name,
                       const lk_tensor *values, const lk_parameter **p, lk_tensor **staged)
{
    LK_TRY(find_parameter(state->model, name, p));
    if (!state->runtime->is_root)
        return LK_OK;
    if (!(*staged = lk_handle_allocate(w, (*p)->dtype, (*p)->shape)))
        return LK_NO_MEMORY;
    lk_tensor_assign(w, *staged, values);
    if (lk_workspace_status(w) != LK_OK)
        return lk_fail(LK_INVALID, "parameter '%s': %s", name, lk_error_message());
    for (int64_t i = 0; i < lk_shape_size(&(*p)->shape); i++) {
        double value = lk_read_element((*staged)->data, (*staged)->dtype, i);
        if (!isfinite(value))
            return lk_fail(LK_INVALID, "parameter '%s' cannot take NaN or infinity", name);
        if ((*p)->kind == LK_DATASET_STD && value == 0)
            return lk_fail(LK_INVALID, "parameter '%s' cannot take 0; give 1 for a constant", name);
    }
    return LK_OK;
}

static lk_status set_parameter(lk_train_state *state, lk_workspace *w, const char *name,
                               const lk_tensor *values)
{
    const lk_runtime *rt = state->runtime;
    const lk_parameter *p = NULL;
    lk_tensor *staged = NULL;
    LK_TRY(lk_check_same(rt->world, "the parameter to set", "%s", name ? name : ""));
    lk_status status = stage(state, w, name, values, &p, &staged);
    LK_TRY(lk_world_agree(rt->world, status));
    LK_TRY(status);
    LK_TRY(lk_state_ensure_values(state));
    state->needs_init[p - state->model->parameters] = false;
    state->is_edited = true;
    state->has_gradient = false;
    return lk_state_serve(state,
                          staged ? lk_state_put(state, LK_STATE_VALUE, p, staged->data) : LK_OK);
}

lk_status lk_trainer_set_parameter(lk_trainer *trainer, const char *name, const lk_tensor *values)
{
    LK_TRY(LK_REQUIRE(trainer));
    LK_TRY(lk_world_agree(trainer->runtime.world, lk_trainer_enter(trainer)));
    lk_status status = set_parameter(&trainer->state, trainer->workspace, name, values);
    lk_workspace_leave(trainer->workspace);
    return status;
}

lk_status lk_trainer_load_parameter_subset(lk_trainer *trainer, const char *path, bool partial,
                                           lk_names unused)
{
    LK_TRY(LK_REQUIRE(trainer));
    lk_train_state *state = &trainer->state;
    LK_TRY(lk_world_agree(trainer->runtime.world, LK_REQUIRE(path)));
    LK_TRY(lk_state_ensure_values(state));
    LK_TRY(lk_state_serve_loading(
        state,
        trainer->runtime.is_root ? lk_state_load_pretrained(state, path, partial, unused) : LK_OK));
    state->is_edited = true;
    return LK_OK;
}

lk_status lk_trainer_load_parameters(lk_trainer *trainer, const char *path, bool partial)
{
    return lk_trainer_load_parameter_subset(trainer, path, partial, (lk_names){0});
}
