#include "dist/train/micro_batches.h"

#include "core/base/random.h"
#include "dist/comm/watchdog.h"
#include "dist/data/file_loader.h"
#include "dist/train/bitwise.h"

static int64_t count_rounds(const lk_stepper *s, const lk_step_context *step)
{
    int64_t size = s->loader->format.micro_batch_size, largest = s->largest_local_batch;
    if (!s->state->layout.shards_parameters || size == 0)
        return lk_count_micro_batches(&step->batch);
    if (s->loader->kind != LK_LOADS_FROM_MEMORY)
        largest = lk_loader_local_batch(s->loader, step->examples, 0).count;
    return lk_imax(1, lk_ceil_div(largest, size));
}

lk_step_context lk_step_context_of(lk_stepper *s, lk_step_request request)
{
    const lk_loader *loader = s->loader;
    lk_step_context step = {s, request.examples, loader->batch, .inputs = request.inputs};
    if (loader->kind != LK_LOADS_FROM_MEMORY)
        step.batch = lk_loader_local_batch(loader, request.examples, loader->runtime->rank);
    step.rounds = count_rounds(s, &step);
    step.inputs.step = request.from->step;
    step.inputs.examples = (double)request.examples;
    step.inputs.loss_scale = request.from->loss_scale;
    return step;
}

static lk_sampler sampler_of(const lk_stepper *s, int64_t examples, int64_t epoch)
{
    const lk_model *model = s->state->model;
    lk_sampler sampler = {.examples = examples};
    /* L-BFGS reuses the gradient of the step before, so not even its rounding may change. */
    if (model->history_size)
        return sampler;
    if (s->settings->shuffle_block)
        sampler = lk_sampler_shuffled(examples, s->settings->shuffle_block, model->seed, epoch);
    sampler.patch_key = lk_philox(lk_random_key(model->seed, "/patch"), 0, epoch);
    return sampler;
}

lk_status lk_step_read(const lk_step_context *step, const lk_progress *from)
{
    const lk_stepper *s = step->stepper;
    int64_t dropped = s->settings->drop_last ? from->examples % s->settings->batch_size : 0;
    lk_batch_request request = {sampler_of(s, from->examples, from->epoch), from->position,
                                step->examples, .epoch_end = from->examples - dropped};
    if (s->loader->prefetcher)
        request.next = sampler_of(s, from->examples, from->epoch + 1);
    return lk_loader_serve(s->loader, &request);
}

lk_status lk_step_upload_inputs(const lk_step_context *step)
{
    const lk_train_state *state = step->stepper->state;
    return lk_device_upload(state->runtime->device, &state->buffers.scalars->inputs, &step->inputs,
                            sizeof step->inputs);
}

lk_status lk_step_run_micro_batch(lk_step_context *step, lk_graph_builder *build, int variant,
                                  int64_t micro_batch)
{
    lk_stepper *s = step->stepper;
    const lk_runtime *rt = s->state->runtime;
    lk_batch batch = {lk_micro_batch_rows(&step->batch, micro_batch), s->loader->fields};
    lk_plan *plan = NULL;
    LK_TRY(lk_plan_cache_get(&s->plans, (lk_plan_kind){build, variant, s}, batch, &plan));
    if (!plan || step->plan_only)
        return LK_OK;
    step->inputs.first = step->batch.first + micro_batch * step->batch.micro_batch_size;
    LK_TRY(lk_stopwatch_enter(rt->device->stopwatch, LK_PHASE_DATA));
    LK_TRY(lk_step_upload_inputs(step));
    LK_TRY(lk_loader_upload(s->loader, micro_batch));
    LK_TRY(lk_stopwatch_enter(rt->device->stopwatch, LK_PHASE_COMPUTE));
    lk_world_beat(rt->world);
    return lk_plan_run(plan);
}

/* The variant tells the builder to accumulate from the second on, and has `last_flags` for the
 * last. */
static lk_status run_all(lk_step_context *step, lk_graph_builder *build, int last_flags)
{
    for (int64_t i = 0; i < step->rounds; i++) {
        int flags =
            (i > 0 ? LK_ACCUMULATE_GRADIENTS : 0) | (i + 1 == step->rounds ? last_flags : 0);
        LK_TRY(lk_step_run_micro_batch(step, build, flags, i));
    }
    return LK_OK;
}

static bool build_counts(lk_graph *g, const lk_batch *batch, int flags, void *stepper)
{
    const lk_train_state *state = ((lk_stepper *)stepper)->state;
    return lk_build_counts(g, &state->layout, &state->buffers, batch, flags);
}

lk_status lk_step_count(lk_step_context *step)
{
    return run_all(step, build_counts, LK_EXCHANGE_GRADIENTS);
}

static bool build_gradients(lk_graph *g, const lk_batch *batch, int flags, void *stepper)
{
    const lk_train_state *state = ((lk_stepper *)stepper)->state;
    lk_build_gradients(g, &state->layout, &state->buffers, batch, flags);
    return true;
}

static bool build_idle_round(lk_graph *g, const lk_batch *batch, int flags, void *stepper)
{
    g->only_exchanges = true;
    return build_gradients(g, batch, flags, stepper);
}

lk_status lk_step_run_idle_rounds(lk_step_context *step)
{
    int64_t own = lk_ceil_div(step->batch.count, step->batch.micro_batch_size);
    for (int64_t i = own; step->stepper->state->layout.shards_parameters && i < step->rounds; i++)
        LK_TRY(lk_step_run_micro_batch(step, build_idle_round, 0, i));
    return LK_OK;
}

/* The plan of the last micro-batch starts the all-reduce of each bucket as soon as it is complete.
 */
lk_status lk_step_compute_gradients(lk_step_context *step)
{
    const lk_train_state *state = step->stepper->state;
    LK_TRY(lk_step_count(step));
    if (state->model->bitwise)
        return lk_step_sum_bitwise(step);
    bool exchanges = state->runtime->device->collective.all_reduce;
    return run_all(step, build_gradients, exchanges ? LK_EXCHANGE_GRADIENTS : 0);
}
