/* One step: count, then forward and backward for each micro-batch, then exchange, then update.
 * Every rank runs the same collectives in the same order, with or without examples or errors. */
#include "dist/train/step.h"

/* A builder's variant is the micro-batch's standing. */
static bool build_counts(lk_graph *g, const lk_batch *batch, int variant, void *context)
{
    lk_trainer *t = context;
    return lk_build_counts(g, &t->layout, &t->memory, batch, variant);
}

static bool build_gradients(lk_graph *g, const lk_batch *batch, int variant, void *context)
{
    lk_trainer *t = context;
    lk_build_gradients(g, &t->layout, &t->memory, batch, variant);
    return true;
}

static lk_status enter(const lk_step_context *w, lk_phase phase)
{
    return lk_stopwatch_enter(w->t->device->stopwatch, phase);
}

static lk_status set_clock(const lk_step_context *w)
{
    return lk_device_upload(w->t->device, &w->t->memory.scalars->inputs, &w->clock,
                            sizeof w->clock);
}

lk_status lk_step_run_micro_batch(lk_step_context *w, lk_graph_builder *build, int variant,
                                  int64_t piece)
{
    lk_trainer *t = w->t;
    lk_plan *plan = NULL;
    LK_TRY(
        lk_loader_plan(t->train, build, variant, lk_local_batch_rows(&w->share, piece), t, &plan));
    if (!plan || w->is_rehearsal)
        return LK_OK;
    w->clock.first = w->share.first + piece * w->share.piece;
    LK_TRY(enter(w, LK_PHASE_DATA));
    LK_TRY(set_clock(w));
    LK_TRY(lk_loader_upload(t->train, piece));
    LK_TRY(enter(w, LK_PHASE_COMPUTE));
    lk_world_beat(t->world);
    return lk_plan_run(plan);
}

/* Runs one kind of plan over the rank's pieces. The last one stands as `last` says. */
static lk_status run_pieces(lk_step_context *w, lk_graph_builder *build, int last)
{
    for (int64_t piece = 0, pieces = lk_count_micro_batches(&w->share); piece < pieces; piece++) {
        int standing = (piece > 0 ? LK_ACCUMULATE_GRADIENTS : 0) | (piece + 1 == pieces ? last : 0);
        LK_TRY(lk_step_run_micro_batch(w, build, standing, piece));
    }
    return LK_OK;
}

lk_status lk_step_count(lk_step_context *w)
{
    return run_pieces(w, build_counts, LK_EXCHANGE_GRADIENTS);
}

static lk_status sum_gradients(lk_step_context *w)
{
    LK_TRY(lk_step_count(w));
    return w->t->job.model->bitwise
               ? lk_step_sum_bitwise(w)
               : run_pieces(w, build_gradients,
                            w->t->device->collective.all_reduce ? LK_EXCHANGE_GRADIENTS : 0);
}

static lk_step_context walk_over(lk_trainer *t, int64_t examples)
{
    return (lk_step_context){
        t, examples,
        .share = t->job.is_embedded ? t->train->share
                                    : lk_loader_share(t->train, examples, lk_world_rank(t->world))};
}

static lk_status plan_once(lk_trainer *t,
                           void (*build)(lk_graph *, const lk_buffer_layout *,
                                         const lk_train_buffers *),
                           lk_plan **plan)
{
    lk_graph g = {0};
    if (*plan)
        return LK_OK;
    build(&g, &t->layout, &t->memory);
    lk_status status = lk_plan_create(t->device, &g, plan);
    lk_graph_free(&g);
    return status;
}

static lk_status plan_update(lk_trainer *t)
{
    LK_TRY(plan_once(t, lk_build_update, &t->update));
    LK_TRY(plan_once(t, lk_build_constraints, &t->constraints));
    return lk_step_times_create(t->world, &t->region, &t->timesheet);
}

lk_status lk_step_prepare(lk_trainer *t)
{
    const lk_settings *settings = &t->job.settings;
    int64_t examples = t->train->examples, size = settings->batch_size;
    /* A full batch, and the last of an epoch: of a whole one, and of the one under way. */
    const int64_t batches[] = {lk_imin(size, examples), examples % size,
                               (examples - t->progress.position) % size};
    for (int i = 0; i < (settings->drop_last ? 1 : LK_COUNT(batches)); i++) {
        lk_step_context rehearsal = walk_over(t, batches[i]);
        rehearsal.is_rehearsal = true;
        LK_TRY(batches[i] > 0 ? sum_gradients(&rehearsal) : LK_OK);
    }
    return plan_update(t);
}

lk_status lk_step_prepare_given(lk_trainer *t, int64_t examples)
{
    lk_step_context rehearsal = walk_over(t, examples);
    rehearsal.is_rehearsal = true;
    LK_TRY(sum_gradients(&rehearsal));
    return t->constraints ? LK_OK : plan_update(t);
}

lk_step_context lk_step_context_from(lk_trainer *t, const lk_progress *from, int64_t examples,
                                     lk_step_inputs clock)
{
    lk_step_context w = walk_over(t, examples);
    w.clock = clock;
    w.clock.step = from->step;
    w.clock.examples = (double)examples;
    w.clock.loss_scale = from->loss_scale;
    return w;
}

lk_status lk_step_read(lk_step_context *w, const lk_progress *from)
{
    const lk_job *job = &w->t->job;
    lk_sampler order = {.examples = from->examples};
    if (job->settings.shuffle_block)
        order = lk_sampler_shuffled(from->examples, job->settings.shuffle_block, job->model->seed,
                                    from->epoch);
    return lk_loader_read(w->t->train, &order, from->position, w->examples);
}

static lk_status queue_step(lk_step_context *w, const lk_progress *from, lk_status *trouble)
{
    _Static_assert(sizeof(lk_outcome) <= LK_READBACK_BYTES, "an outcome must fit in a mailbox");
    lk_trainer *t = w->t;
    lk_world_begin(t->world, from->step + 1, "the sum of the gradients");
    LK_TRY(enter(w, LK_PHASE_DATA));
    if (*trouble == LK_OK && !t->job.is_embedded)
        *trouble = lk_step_read(w, from);
    else /* the first failure keeps its message */
        t->train->share = w->share;
    w->clock.control_flags[LK_CONTROL_FAIL] = *trouble != LK_OK;

    lk_profile_begin_step(&t->profile);
    LK_TRY(w->share.count == 0 ? set_clock(w) : LK_OK); /* it may have no piece to run */
    LK_TRY(sum_gradients(w));
    lk_world_begin(t->world, from->step + 1, "the update");
    LK_TRY(enter(w, LK_PHASE_UPDATE));
    LK_TRY(lk_plan_run(t->update));
    LK_TRY(lk_plan_run(t->constraints));
    LK_TRY(enter(w, LK_PHASE_COUNT));
    return t->device->backend->post(t->device, (int)(from->step % LK_READBACK_SLOTS),
                                    &t->memory.scalars->outcome, sizeof(lk_outcome));
}

static lk_status launch(lk_step_context w, const lk_progress *from, bool timed, lk_status *trouble)
{
    lk_trainer *t = w.t;
    t->launched_step = from->step + 1;

    lk_stopwatch *watch = &t->watches[from->step % LK_READBACK_SLOTS];
    watch->timer = t->device->timer;
    watch->count = 0;
    t->device->stopwatch = timed ? watch : NULL;
    lk_status status = queue_step(&w, from, trouble);
    t->device->stopwatch = NULL;
    return lk_world_leave_on_failure(t->world, status);
}

lk_status lk_step_launch(lk_trainer *t, const lk_progress *from, lk_step_inputs clock, bool timed,
                         lk_status *trouble)
{
    int64_t examples = lk_settings_next_batch(&t->job.settings, from);
    return launch(lk_step_context_from(t, from, examples, clock), from, timed, trouble);
}

lk_status lk_step_launch_given(lk_trainer *t, int64_t examples, lk_step_inputs clock)
{
    return launch(lk_step_context_from(t, &t->progress, examples, clock), &t->progress, false,
                  &(lk_status){LK_OK});
}

static lk_status collect(lk_trainer *t, int64_t done, lk_outcome *outcome)
{
    int mailbox = (int)(done % LK_READBACK_SLOTS);
    lk_stopwatch *watch = &t->watches[mailbox];
    lk_world_begin(t->world, done + 1, "the work on the device");
    LK_TRY(t->device->backend->collect(t->device, mailbox, outcome, sizeof *outcome));
    LK_TRY(lk_stopwatch_read(watch));
    t->step_ended = watch->count > 0 ? watch->laps[watch->count - 1].start : lk_now();
    lk_step_times_add(&t->timesheet, watch);
    for (int i = 0; i + 1 < watch->count; i++)
        lk_tracer_note(&t->tracer, LK_TRACK_STEPS, lk_phase_names[watch->laps[i].phase], done + 1,
                       watch->laps[i].start, watch->laps[i + 1].start);
    watch->count = 0;
    return LK_OK;
}

lk_status lk_step_collect(lk_trainer *t, int64_t done, lk_outcome *outcome)
{
    return lk_world_leave_on_failure(t->world, collect(t, done, outcome));
}

lk_status lk_step_release(lk_trainer *t)
{
    lk_status status =
        lk_device_upload(t->device, &t->memory.scalars->halted, &(double){0}, sizeof(double));
    return lk_world_leave_on_failure(t->world, status);
}
