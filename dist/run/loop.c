#include "dist/run/loop.h"

#include "dist/run/hooks.h"
#include "dist/train/nonfinite.h"
#include "nn/optim/schedule.h"

#include <inttypes.h>

enum { STEPS_BETWEEN_TRACE_WRITES = 256 };

static void report_step(lk_run *r, double loss)
{
    const lk_listener *listener = &r->runtime->listener;
    if (!r->runtime->is_root || !listener->stepped)
        return;
    int64_t step = r->state->progress.step;
    int64_t end = r->options->stop ? lk_imin(r->last_step, r->options->stop_at_step) : r->last_step;
    double now = lk_now(), seconds = now - r->started;
    if (step < end && now - r->reported_at < listener->step_interval)
        return;
    r->reported_at = now;
    listener->stepped(listener->context,
                      &(lk_step_report){.step = step,
                                        .steps = r->last_step,
                                        .epoch = lk_current_epoch(&r->state->progress),
                                        .loss = loss,
                                        .examples_per_second = r->examples / seconds,
                                        .seconds_left = seconds * (double)(end - step) /
                                                        (double)(step - r->first_step)});
}

/* A request to stop takes up to three steps to have effect, and a validation may come between. */
static bool time_is_up(const lk_run *r)
{
    return lk_now() > lk_run_deadline_for(r, 3 * r->step_seconds + r->validation_seconds);
}

static lk_status launch(lk_run *r)
{
    const lk_settings *settings = &r->job->settings;
    if (r->pending_error == LK_OK)
        r->pending_error = lk_saver_poll(&r->saver);
    lk_step_request request = {&r->launched, lk_settings_next_batch(settings, &r->launched),
                               .inputs.rate = lk_model_rate(r->job->model, &r->launched.plateau,
                                                            r->launched.step, r->last_step)};
    request.inputs.control_flags[LK_CONTROL_SAVE] =
        r->runtime->is_root && lk_now() - r->saved_at >= settings->save_every_seconds;
    request.inputs.control_flags[LK_CONTROL_STOP] =
        (r->options->interrupt && *r->options->interrupt) || time_is_up(r);
    /* A GPU's events take time of their own, so it times only the steps that are asked about. */
    int64_t step = r->launched.step + 1;
    request.is_timed = !r->runtime->device->timer.record || r->options->trace ||
                       step == r->last_step || lk_is_due(settings->log_every, step);
    LK_TRY(lk_step_launch(r->stepper, request, &r->pending_error));
    lk_settings_advance(settings, &r->launched);
    return LK_OK;
}

/* Waits for the step after the state's progress, with the next one under way. */
static lk_status attempt_step(void *run, lk_outcome *outcome)
{
    lk_run *r = run;
    if (r->launched.step == r->state->progress.step) {
        r->launched = r->state->progress;
        LK_TRY(launch(r));
    }
    if (!r->stepper->lbfgs && !lk_run_validation_is_due(r, &r->launched) &&
        !lk_run_save_is_due(r, &r->launched))
        LK_TRY(launch(r));
    LK_TRY(lk_step_wait(r->stepper, outcome));
    if (!lk_step_has_failed(outcome))
        return LK_OK;
    r->launched = r->state->progress;
    return lk_world_agree(r->runtime->world, r->pending_error);
}

static lk_status refuse_step(void *run, bool loss_is_finite)
{
    const lk_run *r = run;
    lk_text cause = lk_step_find_nonfinite(r->stepper, loss_is_finite);
    return lk_fail(LK_FAILED,
                   "step %" PRId64
                   ": %s not finite%s; try a lower learning rate, or look for NaN in the data%s",
                   r->state->progress.step + 1, loss_is_finite ? "a gradient is" : "the loss is",
                   cause.text,
                   r->job->settings.scales_loss
                       ? ". In f16, values beyond 65504 overflow: rescale them, or use bf16"
                       : "");
}

static void count_throughput(lk_run *r)
{
    double examples = (double)lk_settings_next_batch(&r->job->settings, &r->state->progress);
    r->step_seconds = r->telemetry->step_ended - r->last_step_ended;
    r->last_step_ended = r->telemetry->step_ended;
    r->examples += examples;
    r->unlogged_examples += examples;
    r->unlogged_seconds += r->step_seconds;
}

static void count_outcome(lk_progress *p, const lk_outcome *outcome)
{
    p->applied_steps += outcome->finite != 0;
    p->skipped_steps += !outcome->finite;
    if (!isfinite(p->loss))
        return;
    p->loss_sum = p->unlogged_losses ? p->loss_sum + p->loss : p->loss;
    p->loss_max = p->unlogged_losses ? fmax(p->loss_max, p->loss) : p->loss;
    for (int i = 0; i < LK_LOGGED_TERMS; i++)
        p->term_sums[i] = (p->unlogged_losses ? p->term_sums[i] : 0) + outcome->terms[i];
    p->unlogged_losses++;
}

lk_status lk_run_step(lk_run *r)
{
    lk_progress *progress = &r->state->progress;
    lk_outcome outcome;
    LK_TRY(lk_step_drive(r->stepper, (lk_step_callbacks){attempt_step, refuse_step, r}, &outcome));
    if (!outcome.finite && !r->has_skipped)
        lk_warn(r->runtime,
                "skipping step %" PRId64 ", which is not finite; the log names any others",
                progress->step + 1);
    r->has_skipped |= !outcome.finite;
    count_outcome(progress, &outcome);
    count_throughput(r);
    lk_settings_advance(&r->job->settings, progress);
    if (!outcome.finite)
        r->launched = *progress;
    r->is_saved = false;
    r->save_requested |= outcome.control_flags[LK_CONTROL_SAVE] > 0;
    r->stop_requested |= outcome.control_flags[LK_CONTROL_STOP] > 0;
    report_step(r, outcome.loss);
    if (lk_is_due(STEPS_BETWEEN_TRACE_WRITES, progress->step) && r->options->trace) {
        LK_TRY(lk_world_agree(r->runtime->world, r->pending_error));
        r->pending_error = lk_tracer_flush(&r->telemetry->tracer);
    }
    return lk_run_after_step(r, !outcome.finite);
}
