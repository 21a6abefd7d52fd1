/* One step: count, then forward and backward for each micro-batch, then exchange, then update.
 * Every rank runs the same collectives in the same order, with or without examples or errors. */
#include "dist/trainer.h"

/* A builder's variant says whether it accumulates. */
static bool build_counts(lk_graph *g, const lk_batch *batch, int variant, void *context)
{
    lk_trainer *t = context;
    return lk_build_counts(g, t->job.model, &t->memory, batch, variant);
}

static bool build_gradients(lk_graph *g, const lk_batch *batch, int variant, void *context)
{
    lk_trainer *t = context;
    lk_build_gradients(g, t->job.model, &t->memory, batch, variant);
    return true;
}

static lk_status plan_piece(lk_trainer *t, lk_graph_builder *build, const lk_share *share,
                            int64_t piece, lk_plan **plan)
{
    return lk_feed_plan(t->train, build, piece > 0, lk_share_rows(share, piece), t, plan);
}

lk_status lk_step_prepare(lk_trainer *t)
{
    const lk_settings *settings = &t->job.settings;
    int64_t examples = t->train->examples, size = settings->batch_size;
    /* A full batch, and the last of an epoch: of a whole one, and of the one under way. */
    const int64_t batches[] = {lk_least(size, examples), examples % size,
                               (examples - t->progress.position) % size};
    for (int i = 0; i < (settings->drop_last ? 1 : LK_COUNT(batches)); i++) {
        lk_share share = lk_feed_share(t->train, batches[i], lk_world_rank(t->world));
        for (int64_t piece = 0; batches[i] > 0 && piece < lk_share_pieces(&share); piece++) {
            lk_plan *plan = NULL;
            LK_TRY(plan_piece(t, build_counts, &share, piece, &plan));
            LK_TRY(plan_piece(t, build_gradients, &share, piece, &plan));
        }
    }
    if (t->update)
        return LK_OK;
    lk_graph g = {0};
    lk_build_update(&g, t->job.model, &t->memory);
    lk_status status = lk_plan_create(t->device, &g, &t->update);
    lk_graph_free(&g);
    return status;
}

/* Runs one kind of plan over the rank's pieces, then sums what they wrote over the ranks. */
static lk_status run_pass(lk_trainer *t, lk_graph_builder *build, lk_clock clock, void *sums,
                          lk_dtype dtype, int64_t count)
{
    const lk_share *share = &t->train->share;
    for (int64_t piece = 0; piece < lk_share_pieces(share); piece++) {
        lk_plan *plan = NULL;
        LK_TRY(plan_piece(t, build, share, piece, &plan));
        if (!plan)
            return LK_OK;
        clock.first = share->first + piece * share->piece;
        LK_TRY(lk_device_upload(t->device, &t->memory.registers->clock, &clock, sizeof clock));
        LK_TRY(lk_feed_upload(t->train, piece));
        LK_TRY(lk_plan_run(plan));
    }
    return lk_device_all_sum(t->device, sums, dtype, count);
}

lk_status lk_step(lk_trainer *t, lk_status status, lk_clock clock, lk_outcome *outcome)
{
    const lk_model *model = t->job.model;
    lk_progress *progress = &t->progress;
    int64_t examples = lk_settings_next_batch(&t->job.settings, progress);
    lk_order order = {.examples = progress->examples};
    if (t->job.settings.shuffle)
        order = lk_order_shuffled(progress->examples, model->seed, progress->epoch);
    lk_status read = lk_feed_read(t->train, &order, progress->position, examples);
    status = read != LK_OK ? read : status;

    clock.step = progress->step;
    clock.examples = (double)examples;
    clock.asks[LK_ASK_FAIL] = status != LK_OK;
    LK_TRY(run_pass(t, build_counts, clock, t->memory.counts, LK_F64, model->loss_count));
    LK_TRY(run_pass(t, build_gradients, clock, t->memory.sums, model->dtype, model->sums_size));
    LK_TRY(lk_plan_run(t->update));
    LK_TRY(lk_device_download(t->device, outcome, &t->memory.registers->outcome, sizeof *outcome));
    if (outcome->asks[LK_ASK_FAIL] > 0)
        return lk_world_agree(t->world, status);
    progress->updates += outcome->finite != 0;
    lk_settings_advance(&t->job.settings, progress);
    return LK_OK;
}
