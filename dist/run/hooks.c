#include "dist/run/hooks.h"

#include "dist/comm/cancel.h"
#include "dist/comm/watchdog.h"
#include "dist/runtime/consistency.h"
#include "nn/metrics/score.h"
#include "nn/optim/schedule.h"

enum { SECONDS_TO_EXIT = 1 };

bool lk_run_is_finished(const lk_run *r, const lk_progress *at)
{
    return at->step >= r->last_step || at->lbfgs.converged ||
           (r->job->settings.patience && at->stale_validations >= r->job->settings.patience);
}

bool lk_run_is_told_to_stop(const lk_run *r, const lk_progress *at)
{
    bool is_there = r->options->stop && at->step >= r->options->stop_at_step;
    return (is_there || (r->stop_requested && at->step == r->launched.step)) &&
           !lk_run_is_finished(r, at);
}

static bool is_regular_validation(const lk_run *r, const lk_progress *at)
{
    int64_t period = r->job->settings.validate_every;
    return period ? lk_is_due(period, at->step) : at->position == 0;
}

bool lk_run_validation_is_due(const lk_run *r, const lk_progress *at)
{
    return r->splits->validation && at->validated_step < at->step &&
           !lk_run_is_told_to_stop(r, at) &&
           (lk_run_is_finished(r, at) || is_regular_validation(r, at));
}

bool lk_run_save_is_due(const lk_run *r, const lk_progress *at)
{
    return lk_run_is_finished(r, at) || lk_run_is_told_to_stop(r, at) ||
           (at->step > r->first_step && lk_is_due(r->job->settings.save_every_steps, at->step)) ||
           (r->save_requested && at->step == r->launched.step);
}

static void write_line(lk_run *r, const char *split, const lk_score *values, int count)
{
    const lk_progress *progress = &r->state->progress;
    lk_scoped_region region = {0};
    if (r->pending_error == LK_OK)
        r->pending_error = lk_run_lock_check(r->lock);
    if (!r->log || r->pending_error != LK_OK)
        return;
    lk_score *line = lk_region_alloc(&region, count + 2, sizeof *line);
    for (int i = 0; line && i < count; i++)
        line[i ? i + 2 : 1] = values[i]; /* the loss, which is first, goes before the time */
    if (line) {
        line[0] = (lk_score){"epoch", .value = (double)lk_current_epoch(progress)};
        line[2] = (lk_score){"seconds", .value = r->seconds_before + lk_now() - r->started};
    }
    r->pending_error =
        line ? lk_run_log_write(r->log, split, progress->step, line, count + 2) : LK_NO_MEMORY;
}

/* Of the steps since the last line. Returns how many values that makes. */
static int list_losses(const lk_run *r, lk_score *values)
{
    const lk_progress *progress = &r->state->progress;
    double steps = progress->unlogged_losses ? (double)progress->unlogged_losses : NAN;
    int terms = lk_layout_term_count(&r->state->layout);
    values[0] = (lk_score){"loss", .value = progress->loss_sum / steps};
    values[1] = (lk_score){"loss_max", .value = isnan(steps) ? NAN : progress->loss_max};
    for (int i = 0; i < terms; i++)
        values[2 + i] =
            (lk_score){r->job->model->losses[i].log_key, .value = progress->term_sums[i] / steps};
    return 2 + terms;
}

static lk_status log_step(lk_run *r, bool skipped)
{
    lk_progress *progress = &r->state->progress;
    lk_phase_times times;
    lk_text straggler = {""};
    int64_t steps = progress->step - lk_imax(progress->logged_step, r->first_step);
    lk_world_begin(r->runtime->world, progress->step, "logging");
    LK_TRY(lk_step_times_reduce(&r->telemetry->step_times, steps, &times, &straggler));
    if (*straggler.text)
        lk_warn(r->runtime, "%s", straggler.text);
    const lk_score timings[] = {
        {"examples_per_second", .value = r->unlogged_examples / r->unlogged_seconds},
        {"data_seconds", .value = times.seconds[LK_PHASE_DATA]},
        {"compute_seconds", .value = times.seconds[LK_PHASE_COMPUTE]},
        {"communication_seconds", .value = times.seconds[LK_PHASE_COMMUNICATION]},
        {"update_seconds", .value = times.seconds[LK_PHASE_UPDATE]},
    };
    lk_score values[4 + LK_LOGGED_TERMS + LK_COUNT(timings)];
    int count = list_losses(r, values);
    values[count++] = (lk_score){"lr", .value = lk_model_rate(r->job->model, &progress->plateau,
                                                              progress->step - 1, r->last_step)};
    /* A later launch does not know the timings of a line that it writes late. */
    LK_EACH (timing, &timings[0], steps > 0 ? LK_COUNT(timings) : 0)
        values[count++] = *timing;
    if (skipped)
        values[count++] = (lk_score){"skipped", .value = 1};
    write_line(r, "train", values, count);
    progress->logged_step = progress->step;
    progress->unlogged_losses = 0;
    r->is_saved = false;
    r->unlogged_examples = r->unlogged_seconds = 0;
    return LK_OK;
}

/* NaN improves on nothing, and anything improves on NaN. */
static bool improves(const lk_run *r, const lk_tree *name, double *record)
{
    int index = 0;
    lk_job_find_score(r->job, name, &index);
    double score = r->evaluator->scores[index].value;
    bool better =
        lk_model_score_is_minimised(r->job->model, index) ? score < *record : score > *record;
    if (!better && (isnan(score) || !isnan(*record)))
        return false;
    *record = score;
    return true;
}

/* The extra validation at a run's end does not count, so that a run which is extended is the run
 * that would have been longer. */
static void watch_for_plateau(lk_run *r)
{
    lk_progress *progress = &r->state->progress;
    int index = 0;
    if (!r->job->settings.plateau || !is_regular_validation(r, progress))
        return;
    lk_job_find_score(r->job, r->job->settings.plateau, &index);
    lk_plateau_observe(r->job->model, &progress->plateau, progress->step,
                       r->evaluator->scores[index].value,
                       lk_model_score_is_minimised(r->job->model, index));
}

/* One write may have to end before the last begins. */
double lk_run_deadline_for(const lk_run *r, double seconds)
{
    double needed = 1.5 * (seconds + 2 * lk_saver_estimate(&r->saver)) + SECONDS_TO_EXIT;
    return r->options->time_limit > 0 ? r->runtime->created_at + r->options->time_limit - needed
                                      : INFINITY;
}

/* A validation that an earlier launch left undone has no deadline, or no launch might ever get past
 * it. */
static lk_status score_until_stopped(lk_run *r, lk_scores *scores)
{
    double deadline =
        r->state->progress.step > r->first_step ? lk_run_deadline_for(r, 0) : INFINITY;
    lk_world_arm_cancel(r->runtime->world,
                        (lk_stop_cause){r->options->interrupt, .deadline = deadline});
    lk_world_start_heartbeat(r->runtime->world);
    lk_status status = lk_evaluator_run(r->evaluator, &r->validation, scores);
    lk_world_stop_heartbeat(r->runtime->world);
    lk_world_disarm_cancel(r->runtime->world);
    return status;
}

static lk_status validate(lk_run *r, lk_scores *scores)
{
    lk_progress *progress = &r->state->progress;
    double started = lk_now();
    lk_world_begin(r->runtime->world, progress->step, "validation");
    LK_TRY(lk_world_agree(r->runtime->world, r->pending_error));
    LK_TRY(score_until_stopped(r, scores));
    progress->best_score = progress->best_step ? progress->best_score : NAN;
    progress->stopping_score = progress->validated_step ? progress->stopping_score : NAN;
    if (improves(r, r->job->settings.best, &progress->best_score))
        progress->best_step = progress->step;
    bool improved = improves(r, r->job->settings.stopping, &progress->stopping_score);
    progress->stale_validations = improved ? 0 : progress->stale_validations + 1;
    progress->validated_step = progress->step;
    r->is_saved = false;
    r->validation_seconds = lk_now() - started;
    r->last_step_ended += r->validation_seconds;
    lk_tracer_note(&r->telemetry->tracer, LK_TRACK_STEPS, "validation", progress->step, started,
                   lk_now());
    return LK_OK;
}

lk_status lk_run_finish_saving(lk_run *r)
{
    lk_world_begin(r->runtime->world, r->state->progress.step, "saving");
    if (r->pending_error == LK_OK)
        r->pending_error = lk_run_lock_check(r->lock);
    return lk_world_agree(r->runtime->world, r->pending_error == LK_OK ? lk_saver_finish(&r->saver)
                                                                       : r->pending_error);
}

static lk_status check_replicas(const lk_train_state *s)
{
    int64_t sharded = lk_layout_bytes(&s->layout, s->layout.replicated_offset);
    return lk_check_same_parameters(s->runtime, (char *)s->buffers.parameters + sharded,
                                    lk_state_parameter_bytes(s) - sharded, s->progress.step);
}

static lk_status save(lk_run *r)
{
    double started = lk_now();
    LK_TRY(lk_run_finish_saving(r));
    LK_TRY(check_replicas(r->state));
    r->state->progress.seconds = r->seconds_before + lk_now() - r->started;
    LK_TRY(lk_saver_start(&r->saver));
    r->is_saved = true;
    r->save_requested = false;
    r->saved_at = lk_now();
    lk_tracer_note(&r->telemetry->tracer, LK_TRACK_STEPS, "snapshot", r->state->progress.step,
                   started, lk_now());
    return LK_OK;
}

/* The training that went before a failed validation is valid, and must not be lost with it. */
static lk_status save_before_failing(lk_run *r, lk_status status)
{
    lk_saved_error failure;
    lk_save_error(&failure, status);
    if (!r->is_saved)
        save(r);
    return lk_restore_error(&failure);
}

lk_status lk_run_after_step(lk_run *r, bool skipped)
{
    int64_t step = r->state->progress.step;
    lk_scores scores = {0};
    lk_status status =
        lk_run_validation_is_due(r, &r->state->progress) ? validate(r, &scores) : LK_OK;
    r->stop_requested |= status == LK_STOPPED;
    bool on_schedule = step > r->first_step && lk_is_due(r->job->settings.log_every, step);
    if (r->state->progress.logged_step < step &&
        (on_schedule || skipped || lk_run_is_finished(r, &r->state->progress)))
        LK_TRY(log_step(r, skipped));
    if (status != LK_OK && status != LK_STOPPED)
        return save_before_failing(r, status);
    if (scores.count) {
        watch_for_plateau(r);                        /* after the log has the rate of this step */
        lk_world_start_heartbeat(r->runtime->world); /* tables of many classes take long */
        write_line(r, "validation", scores.values, scores.count);
        if (r->runtime->is_root && r->runtime->listener.validated)
            r->runtime->listener.validated(r->runtime->listener.context, step, &scores);
        lk_world_stop_heartbeat(r->runtime->world);
    }
    bool is_best = scores.count && r->state->progress.best_step == step;
    return (is_best || lk_run_save_is_due(r, &r->state->progress)) && !r->is_saved ? save(r)
                                                                                   : LK_OK;
}
