/* The host launches a step before it looks at the outcome of the one before, so the device never
 * waits for it. It holds back only at a step whose state it must see, to validate or save. */
#include "dist/run/run.h"

#include <inttypes.h>

enum { STEPS_BETWEEN_TRACE_WRITES = 256 };

static void report_step(const lk_run *r, double loss)
{
    const lk_trainer *t = r->t;
    if (!t->is_root || !t->listener.stepped)
        return;
    int64_t step = t->progress.step;
    int64_t end = r->options->stop ? lk_imin(r->last_step, r->options->stop_at_step) : r->last_step;
    double seconds = lk_now() - r->started;
    t->listener.stepped(t->listener.context,
                        &(lk_step_report){.step = step,
                                          .steps = r->last_step,
                                          .epoch = lk_current_epoch(&t->progress),
                                          .loss = loss,
                                          .examples_per_second = r->examples / seconds,
                                          .seconds_left = seconds * (double)(end - step) /
                                                          (double)(step - r->first_step)});
}

/* An ask takes up to three steps to be heard and obeyed, and a validation may come between them. */
static bool time_is_up(const lk_run *r)
{
    return lk_now() > lk_run_deadline_for(r, 3 * r->step_seconds + r->validation_seconds);
}

static lk_status launch(lk_run *r)
{
    lk_trainer *t = r->t;
    r->trouble = r->trouble == LK_OK ? lk_saver_poll(&r->saver) : r->trouble;
    lk_step_inputs clock = {.rate = lk_model_rate(t->job.model, r->ahead.step, r->last_step)};
    clock.control_flags[LK_CONTROL_SAVE] =
        t->is_root && lk_now() - r->saved_at >= r->settings->save_every_seconds;
    clock.control_flags[LK_CONTROL_STOP] =
        (r->options->interrupt && *r->options->interrupt) || time_is_up(r);
    /* A GPU's events take time of their own, so it times only the steps that are asked about. */
    int64_t step = r->ahead.step + 1;
    bool timed = !t->device->timer.record || r->options->trace || step == r->last_step ||
                 lk_is_due(r->settings->log_every, step);
    LK_TRY(lk_step_launch(t, &r->ahead, clock, timed, &r->trouble));
    lk_settings_advance(r->settings, &r->ahead);
    return LK_OK;
}

/* Waits for the outcome of the step after the trainer's progress, with the next one under way. */
static lk_status next_outcome(lk_run *r, lk_outcome *outcome)
{
    lk_trainer *t = r->t;
    int64_t step = t->progress.step;
    if (r->ahead.step == step) {
        r->ahead = t->progress;
        LK_TRY(launch(r));
    }
    if (!lk_run_validation_is_due(r, &r->ahead) && !lk_run_save_is_due(r, &r->ahead))
        LK_TRY(launch(r));
    LK_TRY(lk_step_collect(t, step, outcome));
    if (outcome->finite && outcome->control_flags[LK_CONTROL_FAIL] == 0)
        return LK_OK;

    /* The device has halted, so a step launched since has changed nothing. */
    lk_outcome ignored;
    LK_TRY(lk_step_collect(t, r->ahead.step - 1, &ignored));
    LK_TRY(lk_step_release(t));
    r->ahead = t->progress;
    return lk_world_agree(t->world, r->trouble);
}

static lk_status refuse_step(const lk_run *r, bool loss_is_finite)
{
    lk_text place = lk_step_find_nonfinite(r->t, loss_is_finite);
    return lk_fail(LK_FAILED,
                   "step %" PRId64
                   ": %s not finite%s; try a lower learning rate, or look for NaN in the data%s",
                   r->t->progress.step + 1, loss_is_finite ? "a gradient is" : "the loss is",
                   place.text,
                   r->settings->scales_loss
                       ? ". In f16, values beyond 65504 overflow: rescale them, or use bf16"
                       : "");
}

static void count_step(lk_run *r)
{
    const lk_trainer *t = r->t;
    double examples = (double)lk_settings_next_batch(r->settings, &t->progress);
    r->step_seconds = t->step_ended - r->last_step_ended;
    r->last_step_ended = t->step_ended;
    r->examples += examples;
    r->unlogged_examples += examples;
    r->unlogged_seconds += r->step_seconds;
}

static void count_outcome(lk_progress *p, const lk_outcome *outcome)
{
    p->loss = outcome->loss;
    p->updates += outcome->finite != 0;
    p->applied_steps += outcome->finite != 0;
    p->skipped_steps += !outcome->finite;
    if (!isfinite(outcome->loss))
        return;
    p->loss_sum = p->unlogged_losses ? p->loss_sum + p->loss : p->loss;
    p->loss_max = p->unlogged_losses ? fmax(p->loss_max, p->loss) : p->loss;
    p->unlogged_losses++;
}

lk_status lk_run_advance(lk_run *r)
{
    lk_trainer *t = r->t;
    lk_progress *progress = &t->progress;
    lk_outcome outcome;
    double scale = progress->loss_scale;
    do
        LK_TRY(next_outcome(r, &outcome));
    while (lk_settings_lower_scale(r->settings, &outcome, progress));
    if (!outcome.finite && !r->settings->skip_non_finite)
        return refuse_step(r, isfinite(outcome.loss));

    if (!outcome.finite && !r->has_skipped)
        lk_warn(t, "skipping step %" PRId64 ", which is not finite; the log names any others",
                progress->step + 1);
    r->has_skipped |= !outcome.finite;
    count_outcome(progress, &outcome);
    count_step(r);
    if (!outcome.finite) /* no scale has helped, so the scale was not to blame */
        progress->loss_scale = scale;
    lk_settings_advance(r->settings, progress);
    if (!outcome.finite)
        r->ahead = *progress;
    r->saved = false;
    r->save_asked |= outcome.control_flags[LK_CONTROL_SAVE] > 0;
    r->stop_asked |= outcome.control_flags[LK_CONTROL_STOP] > 0;
    report_step(r, outcome.loss);
    if (lk_is_due(STEPS_BETWEEN_TRACE_WRITES, progress->step) && r->options->trace) {
        LK_TRY(lk_world_agree(t->world, r->trouble));
        r->trouble = lk_tracer_flush(&t->tracer);
    }
    return lk_run_after_step(r, !outcome.finite);
}
