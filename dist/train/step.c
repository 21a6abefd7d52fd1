#include "dist/train/step.h"

#include "dist/comm/watchdog.h"
#include "dist/train/lbfgs_step.h"

#include <stdlib.h>

void lk_stepper_free(lk_stepper *s)
{
    if (!s->state)
        return;
    lk_device *device = s->state->runtime->device;
    lk_plan_cache_clear(&s->plans);
    lk_plan_free(s->update);
    lk_plan_free(s->constraints);
    lk_plan_free(s->average);
    lk_lbfgs_free(s->lbfgs);
    for (int i = 0; i < LK_MAX_PARTIAL_SUMS; i++)
        lk_device_release(device, s->partial_sums[i]);
    free(s->tree_scratch.bytes);
    lk_device_release(device, s->nonfinite);
}

void lk_stepper_set_loader(lk_stepper *s, lk_loader *loader)
{
    lk_plan_cache_clear(&s->plans);
    s->loader = loader;
}

static lk_status plan_once(const lk_train_state *state,
                           void (*build)(lk_graph *, const lk_buffer_layout *,
                                         const lk_train_buffers *),
                           lk_plan **plan)
{
    lk_scoped_graph g = {0};
    if (*plan)
        return LK_OK;
    build(&g, &state->layout, &state->buffers);
    return lk_plan_create(state->runtime->device, &g, plan);
}

lk_status lk_stepper_plan_batch(lk_stepper *s, int64_t examples)
{
    lk_step_context step =
        lk_step_context_of(s, (lk_step_request){&s->state->progress, .examples = examples});
    step.plan_only = true;
    if (examples > 0)
        LK_TRY(lk_step_compute_gradients(&step));
    LK_TRY(plan_once(s->state, lk_build_update, &s->update));
    if (s->state->buffers.history)
        LK_TRY(lk_lbfgs_create(s));
    if (s->state->buffers.average)
        LK_TRY(plan_once(s->state, lk_build_average, &s->average));
    return plan_once(s->state, lk_build_constraints, &s->constraints);
}

lk_status lk_stepper_plan_run(lk_stepper *s)
{
    int64_t examples = s->loader->data.examples, size = s->settings->batch_size;
    /* A full batch, and the last of an epoch: of a whole one, and of the one under way. */
    const int64_t sizes[] = {lk_imin(size, examples), examples % size,
                             (examples - s->state->progress.position) % size};
    LK_TRY(lk_lbfgs_check_batch(s->state->model, examples)); /* the hold-out may have changed */
    for (int i = 0; i < (s->settings->drop_last ? 1 : LK_COUNT(sizes)); i++)
        LK_TRY(lk_stepper_plan_batch(s, sizes[i]));
    return LK_OK;
}

static lk_status queue_step(lk_step_context *step, const lk_progress *from,
                            lk_status *pending_error)
{
    _Static_assert(sizeof(lk_outcome) <= LK_READBACK_BYTES, "an outcome must fit a readback slot");
    lk_stepper *s = step->stepper;
    lk_world *world = s->state->runtime->world;
    lk_device *device = s->state->runtime->device;
    lk_world_begin(world, s->launched, "the sum of the gradients");
    LK_TRY(lk_stopwatch_enter(device->stopwatch, LK_PHASE_DATA));
    bool has_gradient = s->state->has_gradient; /* and then it has the batch too */
    if (*pending_error == LK_OK && !has_gradient && s->loader->kind != LK_LOADS_FROM_MEMORY)
        *pending_error = lk_step_read(step, from);
    else /* the first failure keeps its message */
        s->loader->batch = step->batch;
    step->inputs.control_flags[LK_CONTROL_FAIL] = *pending_error != LK_OK;

    if (step->batch.count == 0 || has_gradient) /* it may have no micro-batch to run */
        LK_TRY(lk_step_upload_inputs(step));
    if (!has_gradient)
        LK_TRY(lk_step_compute_gradients(step));
    lk_world_begin(world, s->launched, "the update");
    LK_TRY(lk_stopwatch_enter(device->stopwatch, LK_PHASE_UPDATE));
    LK_TRY(lk_plan_run(s->update));
    LK_TRY(s->lbfgs ? lk_lbfgs_iterate(step) : lk_plan_run(s->constraints));
    if (s->average)
        LK_TRY(lk_plan_run(s->average));
    LK_TRY(lk_stopwatch_enter(device->stopwatch, LK_PHASE_COUNT));
    return device->backend->start_readback(device, (int)(s->launched % LK_READBACK_SLOTS),
                                           &s->state->buffers.scalars->outcome, sizeof(lk_outcome));
}

lk_status lk_step_launch(lk_stepper *s, lk_step_request request, lk_status *pending_error)
{
    const lk_runtime *rt = s->state->runtime;
    lk_step_context step = lk_step_context_of(s, request);
    s->launched = request.from->step + 1;
    lk_stopwatch *watch = lk_telemetry_begin_step(s->telemetry, s->launched, rt->device->timer);
    rt->device->stopwatch = request.is_timed ? watch : NULL;
    lk_status status = queue_step(&step, request.from, pending_error);
    rt->device->stopwatch = NULL;
    return lk_world_leave_on_failure(rt->world, status);
}

static lk_status read_outcome(lk_stepper *s, int64_t step, lk_outcome *outcome)
{
    const lk_runtime *rt = s->state->runtime;
    lk_world_begin(rt->world, step, "the work on the device");
    LK_TRY(rt->device->backend->finish_readback(rt->device, (int)(step % LK_READBACK_SLOTS),
                                                outcome, sizeof *outcome));
    return lk_telemetry_end_step(s->telemetry, step);
}

/* A step that fails halts the device, until the host has seen that. */
static lk_status wait_and_recover(lk_stepper *s, lk_outcome *outcome)
{
    const lk_train_state *state = s->state;
    int64_t step = state->progress.step + 1;
    LK_TRY(read_outcome(s, step, outcome));
    if (!lk_step_has_failed(outcome))
        return LK_OK;
    if (s->launched > step)
        LK_TRY(read_outcome(s, s->launched, &(lk_outcome){0}));
    return lk_device_upload(state->runtime->device, &state->buffers.scalars->halted, &(double){0},
                            sizeof(double));
}

lk_status lk_step_wait(lk_stepper *s, lk_outcome *outcome)
{
    return lk_world_leave_on_failure(s->state->runtime->world, wait_and_recover(s, outcome));
}

lk_status lk_step_drive(lk_stepper *s, lk_step_callbacks callbacks, lk_outcome *outcome)
{
    lk_progress *progress = &s->state->progress;
    double scale = progress->loss_scale;
    do
        LK_TRY(callbacks.attempt(callbacks.context, outcome));
    while (lk_settings_lower_scale(s->settings, outcome, progress));
    if (!outcome->finite) {
        lk_status status = s->settings->skip_non_finite
                               ? LK_OK
                               : callbacks.refuse(callbacks.context, isfinite(outcome->loss));
        progress->loss_scale = scale; /* no scale has helped, so the scale was not to blame */
        LK_TRY(status);
    }
    progress->loss = outcome->loss;
    progress->updates += outcome->finite != 0;
    return LK_OK;
}
