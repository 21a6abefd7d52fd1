/* A trainer whose batches the calling program supplies, one step at a time. */
#include "lockstep/steps.h"

#include "core/eager/eager.h"
#include "dist/api/trainer.h"
#include "dist/data/memory_loader.h"
#include "dist/train/state_checkpoint.h"
#include "nn/optim/schedule.h"

#include <inttypes.h>

static lk_status check_mode(const lk_trainer *trainer)
{
    LK_TRY(LK_REQUIRE(trainer));
    if (trainer->mode != LK_TRAINS_FROM_MEMORY)
        return lk_fail(LK_INVALID, "this needs a trainer that was made from a job whose fields "
                                   "have a `shape` instead of a source");
    return LK_OK;
}

static lk_status take_batch(lk_trainer *t, const lk_examples *batch, int count)
{
    lk_loader *loader = t->step_api.loader;
    lk_label_check *labels = &t->step_api.labels;
    bool has_moved = false;
    LK_TRY(lk_state_check_statistics(&t->state, NULL));
    lk_status status =
        lk_loader_take(loader, t->workspace, batch, count, t->job.scored, &has_moved);
    if (has_moved) {
        lk_stepper_set_loader(&t->stepper, loader);
        lk_pass_end(&labels->pass, LK_OK);
    }
    LK_TRY(status);
    if (!labels->pass.loader)
        status = lk_label_check_open(labels, &t->state, loader, t->job.scored, true);
    return status == LK_OK ? LK_OK : lk_pass_end(&labels->pass, status);
}

/* What a rank tells the others of its batch: its rows, and then the type of each field. */
static int64_t *header_of(const lk_step_api *api, int rank)
{
    return api->headers + rank * (1L + api->loader->format.field_count);
}

static lk_status all_gather_headers(const lk_step_api *api)
{
    const lk_loader *l = api->loader;
    int64_t *own = header_of(api, l->runtime->ranks);
    own[0] = l->batch.count;
    for (int f = 0; f < l->format.field_count; f++)
        own[1 + f] = l->values[f].is_present ? l->fields[f].dtype : LK_F32;
    return lk_world_all_gather(l->runtime->world, own,
                               (1 + l->format.field_count) * (int)sizeof *own, api->headers);
}

static lk_status take_empty_batch(lk_trainer *t, const int64_t *types)
{
    lk_examples *batch =
        lk_workspace_alloc(t->workspace, t->job.field_count * (int64_t)sizeof *batch);
    for (int f = 0; batch && f < t->job.field_count; f++) {
        const lk_field *field = &t->job.fields[f];
        batch[f] = (lk_examples){field->name, lk_handle_allocate(t->workspace, (lk_dtype)types[f],
                                                                 lk_shape_batch(0, &field->shape))};
    }
    LK_TRY(lk_workspace_status(t->workspace));
    return take_batch(t, batch, t->job.field_count);
}

/* Types decide which collectives a graph has, so a rank without examples takes the others'. */
static lk_status match_types(lk_trainer *t)
{
    const int64_t *first = NULL;
    for (int rank = 0; rank < t->runtime.ranks; rank++) {
        const int64_t *header = header_of(&t->step_api, rank);
        if (header[0] == 0)
            continue;
        first = first ? first : header;
        for (int f = 0; f < t->job.field_count; f++)
            if (header[1 + f] != first[1 + f])
                return lk_fail(LK_INVALID, "rank %d gives field '%s' as %s, but another as %s",
                               rank, t->job.fields[f].name, lk_dtypes[header[1 + f]].name,
                               lk_dtypes[first[1 + f]].name);
    }
    return first && t->step_api.loader->batch.count == 0 ? take_empty_batch(t, first + 1) : LK_OK;
}

static lk_status check_bitwise(const lk_step_api *api, int64_t examples)
{
    for (int rank = 0; rank < api->loader->runtime->ranks; rank++) {
        int64_t due = lk_loader_local_batch(api->loader, examples, rank).count;
        if (*header_of(api, rank) != due)
            return lk_fail(LK_INVALID,
                           "train.bitwise assigns whole micro-batches, so of %" PRId64
                           " examples rank %d must give %" PRId64 ", not %" PRId64,
                           examples, rank, due, *header_of(api, rank));
    }
    if (examples > api->loader->format.batch_size)
        return lk_fail(LK_INVALID,
                       "train.bitwise needs a train.batch_size of at least the %" PRId64
                       " examples given",
                       examples);
    return LK_OK;
}

/* Gives the local batch its position in the global one, and makes the plans for it. */
static lk_status prepare(lk_trainer *t, int64_t *examples)
{
    const lk_step_api *api = &t->step_api;
    LK_TRY(lk_state_agree_if_sharded(&t->state, match_types(t)));
    LK_TRY(lk_label_check_batch(&t->step_api.labels));
    for (int rank = 0; rank < t->runtime.ranks; *examples += *header_of(api, rank++))
        if (rank == t->runtime.rank)
            api->loader->batch.first = *examples;
    t->stepper.largest_local_batch = 0;
    for (int rank = 0; rank < t->runtime.ranks; rank++)
        t->stepper.largest_local_batch =
            lk_imax(t->stepper.largest_local_batch, *header_of(api, rank));
    if (*examples == 0)
        return LK_OK;
    if (t->job.model->bitwise)
        LK_TRY(check_bitwise(api, *examples));
    return lk_stepper_plan_batch(&t->stepper, *examples);
}

typedef struct pending_step {
    lk_stepper *stepper;
    lk_step_request request;
} pending_step;

static lk_status attempt_step(void *context, lk_outcome *outcome)
{
    const pending_step *step = context;
    LK_TRY(lk_step_launch(step->stepper, step->request, &(lk_status){LK_OK}));
    return lk_step_wait(step->stepper, outcome);
}

static lk_status refuse_step(void *context, bool loss_is_finite)
{
    const pending_step *step = context;
    return lk_fail(LK_FAILED, "step %" PRId64 ": %s not finite, so nothing has changed",
                   step->request.from->step + 1, loss_is_finite ? "a gradient is" : "the loss is");
}

static lk_status take_step(lk_trainer *t, const lk_examples *batch, int count, lk_status entered,
                           lk_outcome *outcome)
{
    lk_world *world = t->runtime.world;
    lk_progress *progress = &t->state.progress;
    pending_step step = {
        &t->stepper,
        {progress, .inputs.rate = lk_model_rate(t->job.model, &progress->plateau, progress->step,
                                                t->job.settings.steps)}};
    LK_TRY(lk_world_agree(world, entered == LK_OK ? take_batch(t, batch, count) : entered));
    LK_TRY(all_gather_headers(&t->step_api));
    LK_TRY(lk_world_agree(world, prepare(t, &step.request.examples)));
    if (step.request.examples == 0)
        return LK_OK;
    LK_TRY(
        lk_step_drive(&t->stepper, (lk_step_callbacks){attempt_step, refuse_step, &step}, outcome));
    lk_settings_count_step(&t->job.settings, progress);
    return LK_OK;
}

lk_status lk_trainer_step(lk_trainer *t, const lk_examples *batch, int count, double *loss)
{
    lk_outcome outcome = {.loss = NAN};
    LK_TRY(check_mode(t));
    lk_status entered = lk_trainer_enter(t);
    lk_status status = take_step(t, batch, count, entered, &outcome);
    if (entered == LK_OK)
        lk_workspace_leave(t->workspace);
    if (loss)
        *loss = outcome.loss;
    return status;
}

int64_t lk_trainer_steps_done(const lk_trainer *trainer)
{
    return trainer ? trainer->state.progress.step : 0;
}

lk_status lk_trainer_save(lk_trainer *t, const char *path)
{
    LK_TRY(check_mode(t));
    lk_train_state *state = &t->state;
    lk_world *world = t->runtime.world;
    LK_TRY(lk_world_agree(world, path ? lk_state_check_statistics(state, NULL) : LK_REQUIRE(path)));
    lk_checkpoint_writer *writer = NULL;
    lk_status status = LK_OK;
    if (t->runtime.is_root) {
        status = lk_state_save(state, &t->job, path, &writer);
        status = lk_checkpoint_finish(writer, status);
    }
    return lk_state_serve(state, status);
}

static lk_status load(lk_train_state *state, const char *path)
{
    lk_scoped_checkpoint *checkpoint = NULL;
    lk_scoped_region region = {0};
    lk_header header;
    LK_TRY(LK_REQUIRE(path));
    LK_TRY(lk_checkpoint_open(path, &checkpoint));
    LK_TRY(lk_checkpoint_read_header(checkpoint, &region, &header));
    state->progress = header.progress;
    LK_TRY(lk_state_adopt(state, checkpoint, header.job));
    lk_state_set_needs_init(state, false);
    return LK_OK;
}

lk_status lk_trainer_resume(lk_trainer *t, const char *path)
{
    LK_TRY(check_mode(t));
    lk_train_state *state = &t->state;
    lk_progress before = state->progress;
    lk_status status =
        lk_state_serve_loading(state, t->runtime.is_root ? load(state, path) : LK_OK);
    if (status != LK_OK)
        state->progress = before;
    return status;
}
