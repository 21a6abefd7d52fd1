/* A trainer that the calling program feeds and steps. */
#include "dist/data/memory_loader.h"

#include <inttypes.h>
#include <string.h>

lk_status lk_trainer_enter(lk_trainer *t)
{
    LK_TRY(t->workspace ? LK_OK : lk_workspace_create(1, &t->workspace));
    t->workspace->status = LK_OK;
    return lk_workspace_enter(t->workspace);
}

lk_status lk_state_begin(lk_trainer *t)
{
    t->progress = (lk_progress){.examples = 1,
                                .shuffle_version = LK_SHUFFLE_VERSION,
                                .loss_scale = LK_FIRST_LOSS_SCALE,
                                .job_version = LK_JOB_VERSION};
    LK_TRY(lk_world_agree(t->world, t->is_root ? lk_state_draw(t) : LK_OK));
    memset(t->fresh, true, t->job.model->parameter_count * sizeof(bool));
    return lk_snapshot_spread(t);
}

static lk_status check_fed(const lk_trainer *trainer)
{
    LK_TRY(LK_REQUIRE(trainer));
    if (!trainer->job.is_embedded || !trainer->memory.gradients)
        return lk_fail(LK_INVALID, "this needs a trainer that was made from a job whose fields "
                                   "have a `shape` instead of a source");
    return LK_OK;
}

/* What a rank tells the others of its batch: its rows, and then the type of each field. */
static int64_t *offer_of(const lk_trainer *t, int rank)
{
    return t->offers + rank * (1L + t->job.field_count);
}

static lk_status share_offers(lk_trainer *t)
{
    const lk_memory_loader *given = (const lk_memory_loader *)t->train;
    int64_t *own = offer_of(t, lk_world_size(t->world));
    own[0] = given->feed.share.count;
    for (int f = 0; f < t->job.field_count; f++)
        own[1 + f] = given->values[f] ? given->values[f]->dtype : LK_F32;
    return lk_world_all_gather(t->world, own, (1 + t->job.field_count) * (int)sizeof *own,
                               t->offers);
}

static lk_status take_batch(lk_trainer *t, const lk_examples *batch, int count)
{
    lk_memory_loader *given = (lk_memory_loader *)t->train;
    LK_TRY(lk_check_measured(t, NULL));
    lk_status status = lk_memory_loader_take(t, t->workspace, batch, count, -1, &given);
    t->train = (lk_loader *)given;
    return status;
}

static lk_status take_nothing(lk_trainer *t, const int64_t *types)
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

/* Types decide which sums a graph has, so a rank without examples takes those of the others. */
static lk_status match_types(lk_trainer *t)
{
    const int64_t *first = NULL;
    for (int rank = 0; rank < lk_world_size(t->world); rank++) {
        const int64_t *offer = offer_of(t, rank);
        first = first || offer[0] == 0 ? first : offer;
        for (int f = 0; offer[0] > 0 && f < t->job.field_count; f++)
            if (offer[1 + f] != first[1 + f])
                return lk_fail(LK_INVALID, "rank %d gives field '%s' as %s, but another as %s",
                               rank, t->job.fields[f].name, lk_dtypes[offer[1 + f]].name,
                               lk_dtypes[first[1 + f]].name);
    }
    return first && t->train->share.count == 0 ? take_nothing(t, first + 1) : LK_OK;
}

static lk_status check_bitwise(const lk_trainer *t, int64_t examples)
{
    for (int rank = 0; rank < lk_world_size(t->world); rank++) {
        int64_t due = lk_loader_share(t->train, examples, rank).count;
        if (*offer_of(t, rank) != due)
            return lk_fail(LK_INVALID,
                           "train.bitwise deals whole micro-batches, so of %" PRId64
                           " examples rank %d must give %" PRId64 ", not %" PRId64,
                           examples, rank, due, *offer_of(t, rank));
    }
    if (examples > t->job.settings.batch_size)
        return lk_fail(LK_INVALID,
                       "train.bitwise needs a train.batch_size of at least the %" PRId64
                       " examples given",
                       examples);
    return LK_OK;
}

/* Gives the feed its place in the global batch, and makes the plans for it. */
static lk_status prepare(lk_trainer *t, int64_t *examples)
{
    LK_TRY(match_types(t));
    for (int rank = 0; rank < lk_world_size(t->world); *examples += *offer_of(t, rank++))
        if (rank == lk_world_rank(t->world))
            t->train->share.first = *examples;
    if (*examples == 0)
        return LK_OK;
    LK_TRY(t->job.model->bitwise ? check_bitwise(t, *examples) : LK_OK);
    return lk_step_prepare_given(t, *examples);
}

static lk_status try_step(lk_trainer *t, int64_t examples, lk_outcome *outcome)
{
    lk_step_inputs clock = {
        .rate = lk_model_rate(t->job.model, t->progress.step, t->job.settings.steps)};
    LK_TRY(lk_step_launch_given(t, examples, clock));
    LK_TRY(lk_step_collect(t, t->progress.step, outcome));
    return outcome->finite ? LK_OK : lk_step_release(t);
}

static lk_status step(lk_trainer *t, int64_t examples, double *loss)
{
    lk_progress *progress = &t->progress;
    lk_outcome outcome;
    double scale = progress->loss_scale;
    do
        LK_TRY(try_step(t, examples, &outcome));
    while (lk_settings_lower_scale(&t->job.settings, &outcome, progress));
    *loss = outcome.loss;
    progress->loss_scale = outcome.finite ? progress->loss_scale : scale;
    if (!outcome.finite && !t->job.settings.skip_non_finite)
        return lk_fail(LK_FAILED, "step %" PRId64 ": %s not finite, so nothing has changed",
                       progress->step + 1,
                       isfinite(outcome.loss) ? "a gradient is" : "the loss is");
    progress->loss = outcome.loss;
    progress->updates += outcome.finite != 0;
    lk_settings_count_step(&t->job.settings, progress);
    return LK_OK;
}

lk_status lk_trainer_step(lk_trainer *t, const lk_examples *batch, int count, double *loss)
{
    int64_t examples = 0;
    double result = NAN;
    LK_TRY(check_fed(t));
    lk_status entered = lk_trainer_enter(t);
    lk_status status =
        lk_world_agree(t->world, entered == LK_OK ? take_batch(t, batch, count) : entered);
    if (status == LK_OK)
        status = share_offers(t);
    if (status == LK_OK)
        status = lk_world_agree(t->world, prepare(t, &examples));
    if (status == LK_OK && examples > 0)
        status = step(t, examples, &result);
    if (entered == LK_OK)
        lk_workspace_leave(t->workspace);
    if (loss)
        *loss = result;
    return status;
}

int64_t lk_trainer_steps_done(const lk_trainer *trainer)
{
    return trainer ? trainer->progress.step : 0;
}

lk_status lk_trainer_save(lk_trainer *t, const char *path)
{
    LK_TRY(check_fed(t));
    LK_TRY(lk_world_agree(t->world, path ? lk_check_measured(t, NULL) : LK_REQUIRE(path)));
    LK_TRY(lk_snapshot_take(t));
    lk_status status = t->is_root ? lk_state_save(t, &t->progress, path) : LK_OK;
    lk_snapshot_free(t);
    return lk_world_agree(t->world, status);
}

static lk_status load(lk_trainer *t, const char *path, lk_region *region,
                      lk_checkpoint **checkpoint)
{
    lk_header header;
    LK_TRY(LK_REQUIRE(path));
    LK_TRY(lk_checkpoint_open(path, checkpoint));
    LK_TRY(lk_checkpoint_read_header(*checkpoint, region, &header));
    t->progress = header.progress;
    LK_TRY(lk_state_load_parameters(t, *checkpoint));
    return lk_state_resume_moments(t, *checkpoint, header.job);
}

lk_status lk_trainer_resume(lk_trainer *t, const char *path)
{
    LK_TRY(check_fed(t));
    lk_progress before = t->progress;
    lk_region region = {0};
    lk_checkpoint *checkpoint = NULL;
    lk_status status =
        lk_world_agree(t->world, t->is_root ? load(t, path, &region, &checkpoint) : LK_OK);
    lk_checkpoint_close(checkpoint);
    lk_region_free(&region);
    if (status != LK_OK) {
        t->progress = before;
        lk_snapshot_free(t);
        return status;
    }
    memset(t->fresh, false, t->job.model->parameter_count * sizeof(bool));
    return lk_snapshot_spread(t);
}
