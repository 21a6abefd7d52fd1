/* What any trainer does for the calling program: predictions from memory, and its parameters. */
#include "dist/data/memory_loader.h"

#include <string.h>

static bool build_output(lk_graph *g, const lk_batch *batch, int signal, void *context)
{
    lk_memory_loader *given = context;
    lk_trainer *t = given->feed.trainer;
    struct lk_output *output = &given->outputs[signal];
    lk_value y = LK_NONE;
    lk_build_outputs(g, &t->layout, &t->memory, batch, &signal, 1, &y);
    output->shape = lk_shape_example(&y->shape);
    if (g->status == LK_OK && !output->piece)
        g->status = lk_device_allocate(t->device,
                                       given->feed.largest_piece * lk_shape_size(&output->shape) *
                                           lk_dtypes[y->dtype].size,
                                       &output->piece);
    lk_assign(g, lk_input(g, output->piece, y->dtype, y->shape), y);
    return true;
}

lk_status lk_check_ready(const lk_trainer *trainer, bool has_arguments)
{
    if (!trainer)
        return lk_fail(LK_INVALID, "`trainer` is NULL: it was never opened, or opening it failed");
    if (!has_arguments)
        return lk_fail(LK_INVALID, "an argument is NULL, or a count is negative");
    return trainer->has_values
               ? LK_OK
               : lk_fail(LK_INVALID, "the trainer has no parameters yet; run it, or set one");
}

static lk_status apply(lk_trainer *t, lk_workspace *w, const lk_examples *batch, int count,
                       const char *layer, lk_tensor **y)
{
    lk_output_id signal = 0;
    LK_TRY(lk_check_ready(t, w && w->cpu));
    LK_TRY(lk_model_find_output(t->job.model, layer, &signal));
    LK_TRY(count != 0 ? LK_OK : lk_fail(LK_INVALID, "the batch has no fields"));
    LK_TRY(lk_memory_loader_take(t, w, batch, count, signal, &t->asked));
    LK_TRY(t->job.is_embedded ? lk_check_measured(t, t->asked->needed) : LK_OK);
    lk_loader *feed = &t->asked->feed;
    const struct lk_output *output = &t->asked->outputs[signal];
    for (int64_t piece = 0; piece < lk_count_micro_batches(&feed->share); piece++) {
        lk_plan *plan = NULL;
        int64_t rows = lk_local_batch_rows(&feed->share, piece);
        LK_TRY(lk_loader_plan(feed, build_output, signal, rows, t->asked, &plan));
        if (!*y && !(*y = lk_handle_allocate(w, t->job.model->dtype,
                                             lk_shape_batch(feed->share.count, &output->shape))))
            return LK_NO_MEMORY;
        int64_t size = lk_shape_size(&output->shape) * lk_dtypes[(*y)->dtype].size;
        LK_TRY(lk_memory_loader_upload(feed, piece));
        LK_TRY(lk_plan_run(plan));
        LK_TRY(lk_device_download(t->device, (char *)(*y)->data + piece * feed->share.piece * size,
                                  output->piece, rows * size));
    }
    return LK_OK;
}

lk_tensor *lk_trainer_apply(lk_trainer *trainer, lk_workspace *w, const lk_examples *batch,
                            int count, const char *layer)
{
    lk_tensor *y = NULL;
    return lk_workspace_note(w, __func__, apply(trainer, w, batch, count, layer, &y)) == LK_OK
               ? y
               : NULL;
}

const char *lk_trainer_parameter_name(const lk_trainer *t, int index)
{
    return t && index >= 0 && index < t->job.model->parameter_count
               ? t->job.model->parameters[index].name
               : NULL;
}

static lk_status find_parameter(const lk_trainer *t, const char *name, const lk_parameter **found)
{
    const lk_model *model = t->job.model;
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

static void *address_of(const lk_trainer *t, const lk_parameter *p)
{
    return lk_layout_parameter(&t->layout, t->memory.parameters, p).data;
}

static lk_status read_parameter(lk_trainer *t, lk_workspace *w, const char *name, lk_tensor **copy)
{
    const lk_parameter *p = NULL;
    LK_TRY(lk_check_ready(t, w && w->cpu));
    LK_TRY(find_parameter(t, name, &p));
    *copy = lk_handle_allocate(w, p->dtype, p->shape);
    return *copy ? lk_device_download(t->device, (*copy)->data, address_of(t, p),
                                      lk_tensor_bytes(*copy))
                 : LK_NO_MEMORY;
}

lk_tensor *lk_trainer_parameter(lk_trainer *trainer, lk_workspace *w, const char *name)
{
    lk_tensor *copy = NULL;
    return lk_workspace_note(w, __func__, read_parameter(trainer, w, name, &copy)) == LK_OK ? copy
                                                                                            : NULL;
}

static lk_status stage(lk_trainer *t, const char *name, const lk_tensor *values,
                       const lk_parameter **p, lk_tensor **staged)
{
    lk_workspace *w = t->workspace;
    LK_TRY(find_parameter(t, name, p));
    *staged = lk_handle_allocate(w, (*p)->dtype, (*p)->shape);
    if (!*staged)
        return LK_NO_MEMORY;
    if (t->is_root)
        lk_tensor_assign(w, *staged, values);
    if (lk_workspace_status(w) != LK_OK)
        return lk_fail(LK_INVALID, "parameter '%s': %s", name, lk_error_message());
    bool divides = (*p)->role == LK_DATASET_STAT && strcmp((*p)->key, "std") == 0;
    for (int64_t i = 0; t->is_root && i < lk_shape_size(&(*p)->shape); i++) {
        double value = lk_read_element((*staged)->data, (*staged)->dtype, i);
        if (!isfinite(value))
            return lk_fail(LK_INVALID, "parameter '%s' cannot take NaN or infinity", name);
        if (divides && value == 0)
            return lk_fail(LK_INVALID, "parameter '%s' cannot take 0; give 1 for a constant", name);
    }
    return LK_OK;
}

static lk_status set_parameter(lk_trainer *t, const char *name, const lk_tensor *values)
{
    const lk_parameter *p = NULL;
    lk_tensor *staged = NULL;
    LK_TRY(lk_check_alike(t->world, "the parameter to set", "%s", name ? name : ""));
    lk_status status = stage(t, name, values, &p, &staged);
    LK_TRY(lk_world_agree(t->world, status));
    LK_TRY(status);
    LK_TRY(t->has_values ? LK_OK : lk_state_begin(t));
    LK_TRY(lk_world_broadcast(t->world, staged->data, lk_tensor_bytes(staged)));
    t->fresh[p - t->job.model->parameters] = false;
    t->is_edited = true;
    return lk_world_agree(t->world, lk_device_upload(t->device, address_of(t, p), staged->data,
                                                     lk_tensor_bytes(staged)));
}

lk_status lk_trainer_set_parameter(lk_trainer *trainer, const char *name, const lk_tensor *values)
{
    LK_TRY(LK_REQUIRE(trainer));
    LK_TRY(lk_world_agree(trainer->world, lk_trainer_enter(trainer)));
    lk_status status = set_parameter(trainer, name, values);
    lk_workspace_leave(trainer->workspace);
    return status;
}
