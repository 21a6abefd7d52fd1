/* One step: count, then forward and backward for each micro-batch, then exchange, then update.
 * Every rank runs the same collectives in the same order, with or without examples or errors. */
#include "dist/trainer.h"

/* A builder's variant is the micro-batch's standing. */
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
    bool exchanges = t->device->collective.sum && piece + 1 == lk_share_pieces(share);
    int standing = (piece > 0 ? LK_ACCUMULATE_SUMS : 0) | (exchanges ? LK_EXCHANGE_SUMS : 0);
    return lk_feed_plan(t->train, build, standing, lk_share_rows(share, piece), t, plan);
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

/* Runs one kind of plan over the rank's pieces. The last one sums over the ranks as it goes. */
static lk_status run_pass(lk_trainer *t, lk_graph_builder *build, lk_clock clock)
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
    return LK_OK;
}

static lk_status queue_step(lk_trainer *t, lk_clock clock, int mailbox)
{
    _Static_assert(sizeof(lk_outcome) <= LK_MAILBOX_BYTES, "an outcome must fit in a mailbox");
    lk_profile_begin_step(&t->profile);
    LK_TRY(run_pass(t, build_counts, clock));
    LK_TRY(run_pass(t, build_gradients, clock));
    LK_TRY(lk_plan_run(t->update));
    return t->device->backend->post(t->device, mailbox, &t->memory.registers->outcome,
                                    sizeof(lk_outcome));
}

lk_status lk_step_launch(lk_trainer *t, const lk_progress *from, lk_clock clock, int mailbox,
                         lk_status *trouble)
{
    int64_t examples = lk_settings_next_batch(&t->job.settings, from);
    lk_order order = {.examples = from->examples};
    if (t->job.settings.shuffle_block)
        order = lk_order_shuffled(from->examples, t->job.settings.shuffle_block, t->job.model->seed,
                                  from->epoch);
    if (*trouble == LK_OK)
        *trouble = lk_feed_read(t->train, &order, from->position, examples);
    else /* the first failure keeps its message */
        t->train->share = lk_feed_share(t->train, examples, lk_world_rank(t->world));

    clock.step = from->step;
    clock.examples = (double)examples;
    clock.loss_scale = from->loss_scale;
    clock.asks[LK_ASK_FAIL] = *trouble != LK_OK;
    return lk_world_leave_on_failure(t->world, queue_step(t, clock, mailbox));
}

lk_status lk_step_collect(lk_trainer *t, int mailbox, lk_outcome *outcome)
{
    return lk_world_leave_on_failure(
        t->world, t->device->backend->collect(t->device, mailbox, outcome, sizeof *outcome));
}

lk_status lk_step_release(lk_trainer *t)
{
    lk_status status =
        lk_device_upload(t->device, &t->memory.registers->halted, &(double){0}, sizeof(double));
    return lk_world_leave_on_failure(t->world, status);
}
