/* The training loop: when to log, validate, save and stop. Every rank decides alike, from the
 * step's number and from what the ranks have summed; only rank 0 writes.
 *
 * The host launches a step before it looks at the outcome of the one before, so the device never
 * waits for it. It holds back only at a step whose state it must see, to validate or save. */
#include "dist/saver.h"

#include "io/run_folder.h"

#include <inttypes.h>

enum { STEPS_BETWEEN_TRACE_WRITES = 256, SECONDS_TO_EXIT = 1, SECONDS_OF_A_QUICK_START = 2 };

typedef struct run {
    lk_trainer *t;
    const lk_settings *settings;
    const lk_run_options *options;
    lk_run_log *log;
    lk_saver saver;
    lk_run_lock *lock;
    lk_status trouble; /* a read or write has failed here, and the next collective will say so */
    int64_t last_step;
    bool saved; /* the folder holds the state as it is */

    lk_progress
        ahead; /* after the steps that were launched; the trainer's is after those collected */
    bool save_asked, stop_asked, has_skipped;

    int64_t first_step; /* of this launch */
    double examples;    /* since then */
    double started, seconds_before, saved_at;
    double last_step_ended;
    double unlogged_examples, unlogged_seconds; /* since the last line, without validations */
    double step_seconds, validation_seconds;    /* of the last ones */
} run;

static bool every(int64_t period, int64_t step)
{
    return period > 0 && step % period == 0;
}

/* The epoch that the last step belonged to, from 1. */
static int64_t current_epoch(const lk_progress *progress)
{
    return progress->epoch + (progress->position > 0);
}

static bool is_finished(const run *r, const lk_progress *at)
{
    return at->step >= r->last_step ||
           (r->settings->patience && at->stale_validations >= r->settings->patience);
}

static bool is_told_to_stop(const run *r, const lk_progress *at)
{
    bool is_there = r->options->stop && at->step >= r->options->stop_at_step;
    return (is_there || (r->stop_asked && at->step == r->ahead.step)) && !is_finished(r, at);
}

static bool validation_is_due(const run *r, const lk_progress *at)
{
    int64_t period = r->settings->validate_every;
    return r->t->validation && at->validated_step < at->step && !is_told_to_stop(r, at) &&
           (is_finished(r, at) || (period ? every(period, at->step) : at->position == 0));
}

static bool save_is_due(const run *r, const lk_progress *at)
{
    return is_finished(r, at) || is_told_to_stop(r, at) ||
           (at->step > r->first_step && every(r->settings->save_every_steps, at->step)) ||
           (r->save_asked && at->step == r->ahead.step);
}

static void write_line(run *r, const char *split, const lk_score *values, int count)
{
    const lk_progress *progress = &r->t->progress;
    lk_region region = {0};
    if (!r->log || r->trouble != LK_OK)
        return;
    lk_score *line = lk_region_alloc(&region, count + 2, sizeof *line);
    for (int i = 0; line && i < count; i++)
        line[i ? i + 2 : 1] = values[i]; /* the loss, which is first, goes before the time */
    if (line) {
        line[0] = (lk_score){"epoch", .value = (double)current_epoch(progress)};
        line[2] = (lk_score){"seconds", .value = r->seconds_before + lk_now() - r->started};
    }
    r->trouble =
        line ? lk_run_log_write(r->log, split, progress->step, line, count + 2) : LK_NO_MEMORY;
    lk_region_free(&region);
}

static lk_status log_step(run *r, bool skipped)
{
    lk_progress *progress = &r->t->progress;
    lk_phase_times times;
    lk_text late_rank = {""};
    int64_t steps = progress->step - lk_most(progress->logged_step, r->first_step);
    lk_world_begin(r->t->world, progress->step, "logging");
    LK_TRY(lk_timesheet_settle(&r->t->timesheet, steps, &times, &late_rank));
    if (*late_rank.text)
        lk_notify(r->t, "%s", late_rank.text);
    lk_score values[] = {
        {"loss", .value = progress->loss},
        {"lr", .value = lk_model_rate(r->t->job.model, progress->step - 1, r->last_step)},
        {"examples_per_second", .value = r->unlogged_examples / r->unlogged_seconds},
        {"data_seconds", .value = times.seconds[LK_PHASE_DATA]},
        {"compute_seconds", .value = times.seconds[LK_PHASE_COMPUTE]},
        {"communication_seconds", .value = times.seconds[LK_PHASE_COMMUNICATION]},
        {"update_seconds", .value = times.seconds[LK_PHASE_UPDATE]},
        {"skipped", .value = 1},
    };
    write_line(r, "train", values, LK_COUNT(values) - !skipped);
    progress->logged_step = progress->step;
    r->saved = false;
    r->unlogged_examples = r->unlogged_seconds = 0;
    return LK_OK;
}

/* NaN improves on nothing, and anything improves on NaN. */
static bool improves(const lk_trainer *t, const lk_tree *name, double *record)
{
    int index = 0;
    lk_job_find_score(&t->job, name, &index);
    double score = t->scores[index].value;
    bool better =
        lk_model_score_is_minimised(t->job.model, index) ? score < *record : score > *record;
    if (!better && (isnan(score) || !isnan(*record)))
        return false;
    *record = score;
    return true;
}

/* The latest time from which there is room for so many `seconds` of work, and to save: one write
 * may have to end before the last begins. */
static double deadline_for(const run *r, double seconds)
{
    double needed = 1.5 * (seconds + 2 * lk_saver_estimate(&r->saver)) + SECONDS_TO_EXIT;
    return r->options->time_limit > 0 ? r->t->created_at + r->options->time_limit - needed
                                      : INFINITY;
}

/* A validation that is being made up has no deadline, or no launch might ever get past it. */
static lk_status score_until_stopped(run *r, lk_scores *scores)
{
    lk_trainer *t = r->t;
    double deadline = t->progress.step > r->first_step ? deadline_for(r, 0) : INFINITY;
    lk_world_set_alarm(t->world, (lk_stop_cause){r->options->interrupt, .deadline = deadline});
    lk_world_post_lookout(t->world);
    lk_status status = lk_score_pass(&t->scoring, scores);
    lk_world_dismiss_lookout(t->world);
    lk_world_clear_alarm(t->world);
    return status;
}

static lk_status validate(run *r, lk_scores *scores)
{
    lk_trainer *t = r->t;
    lk_progress *progress = &t->progress;
    double started = lk_now();
    lk_world_begin(t->world, progress->step, "validation");
    LK_TRY(lk_world_agree(t->world, r->trouble));
    LK_TRY(score_until_stopped(r, scores));
    progress->best_score = progress->best_step ? progress->best_score : NAN;
    progress->stopping_score = progress->validated_step ? progress->stopping_score : NAN;
    if (improves(t, r->settings->best, &progress->best_score))
        progress->best_step = progress->step;
    bool improved = improves(t, r->settings->stopping, &progress->stopping_score);
    progress->stale_validations = improved ? 0 : progress->stale_validations + 1;
    progress->validated_step = progress->step;
    r->saved = false;
    r->validation_seconds = lk_now() - started;
    r->last_step_ended += r->validation_seconds;
    lk_tracer_note(&t->tracer, LK_TRACK_STEPS, "validation", progress->step, started, lk_now());
    return LK_OK;
}

/* Waits for the checkpoint that is being written, and makes any trouble every rank's. */
static lk_status catch_up(run *r)
{
    lk_world_begin(r->t->world, r->t->progress.step, "saving");
    return lk_world_agree(r->t->world,
                          r->trouble == LK_OK ? lk_saver_finish(&r->saver) : r->trouble);
}

static lk_status save(run *r)
{
    lk_trainer *t = r->t;
    double started = lk_now();
    LK_TRY(catch_up(r));
    LK_TRY(lk_check_same_parameters(t));
    LK_TRY(lk_snapshot_take(t));
    t->progress.seconds = r->seconds_before + lk_now() - r->started;
    if (t->is_root)
        lk_saver_start(&r->saver);
    r->saved = true;
    r->save_asked = false;
    r->saved_at = lk_now();
    lk_tracer_note(&t->tracer, LK_TRACK_STEPS, "snapshot", t->progress.step, started, lk_now());
    return LK_OK;
}

/* The training that went before a failed validation is sound, and must not be lost with it. */
static lk_status save_before_failing(run *r, lk_status failure)
{
    char message[LK_MESSAGE_SIZE];
    snprintf(message, sizeof message, "%s", lk_error_message());
    if (!r->saved)
        save(r);
    return lk_fail(failure, "%s", message);
}

/* Does what is due at this step. At the start of a launch, that is what an earlier launch left
 * undone when it stopped. */
static lk_status settle(run *r, bool skipped)
{
    lk_trainer *t = r->t;
    int64_t step = t->progress.step;
    lk_scores scores = {0};
    lk_status status = validation_is_due(r, &t->progress) ? validate(r, &scores) : LK_OK;
    r->stop_asked |= status == LK_STOPPED;
    bool on_schedule = step > r->first_step && every(r->settings->log_every, step);
    if (t->progress.logged_step < step && (on_schedule || skipped || is_finished(r, &t->progress)))
        LK_TRY(log_step(r, skipped));
    if (status != LK_OK && status != LK_STOPPED)
        return save_before_failing(r, status);
    if (scores.count) {
        write_line(r, "validation", scores.values, scores.count);
        if (t->is_root && t->listener.validated)
            t->listener.validated(t->listener.context, step, &scores);
    }
    bool is_best = scores.count && t->progress.best_step == step;
    return (is_best || save_is_due(r, &t->progress)) && !r->saved ? save(r) : LK_OK;
}

static void report_step(const run *r, double loss)
{
    const lk_trainer *t = r->t;
    if (!t->is_root || !t->listener.stepped)
        return;
    int64_t step = t->progress.step;
    int64_t end =
        r->options->stop ? lk_least(r->last_step, r->options->stop_at_step) : r->last_step;
    double seconds = lk_now() - r->started;
    t->listener.stepped(t->listener.context,
                        &(lk_step_report){.step = step,
                                          .steps = r->last_step,
                                          .epoch = current_epoch(&t->progress),
                                          .loss = loss,
                                          .examples_per_second = r->examples / seconds,
                                          .seconds_left = seconds * (double)(end - step) /
                                                          (double)(step - r->first_step)});
}

/* An ask takes up to three steps to be heard and obeyed, and a validation may come between them. */
static bool time_is_up(const run *r)
{
    return lk_now() > deadline_for(r, 3 * r->step_seconds + r->validation_seconds);
}

static lk_status launch(run *r)
{
    lk_trainer *t = r->t;
    r->trouble = r->trouble == LK_OK ? lk_saver_poll(&r->saver) : r->trouble;
    lk_clock clock = {.rate = lk_model_rate(t->job.model, r->ahead.step, r->last_step)};
    clock.asks[LK_ASK_SAVE] =
        t->is_root && lk_now() - r->saved_at >= r->settings->save_every_seconds;
    clock.asks[LK_ASK_STOP] = (r->options->interrupt && *r->options->interrupt) || time_is_up(r);
    /* A GPU's events take time of their own, so it times only the steps that are asked about. */
    int64_t step = r->ahead.step + 1;
    bool timed = !t->device->timer.record || r->options->trace || step == r->last_step ||
                 every(r->settings->log_every, step);
    LK_TRY(lk_step_launch(t, &r->ahead, clock, timed, &r->trouble));
    lk_settings_advance(r->settings, &r->ahead);
    return LK_OK;
}

/* Waits for the outcome of the step after the trainer's progress, with the next one under way. */
static lk_status next_outcome(run *r, lk_outcome *outcome)
{
    lk_trainer *t = r->t;
    int64_t step = t->progress.step;
    if (r->ahead.step == step) {
        r->ahead = t->progress;
        LK_TRY(launch(r));
    }
    if (!validation_is_due(r, &r->ahead) && !save_is_due(r, &r->ahead))
        LK_TRY(launch(r));
    LK_TRY(lk_step_collect(t, step, outcome));
    if (outcome->finite && outcome->asks[LK_ASK_FAIL] == 0)
        return LK_OK;

    /* The device has halted, so a step launched since has changed nothing. */
    lk_outcome ignored;
    LK_TRY(lk_step_collect(t, r->ahead.step - 1, &ignored));
    LK_TRY(lk_step_release(t));
    r->ahead = t->progress;
    return lk_world_agree(t->world, r->trouble);
}

static lk_status refuse_step(const run *r, bool loss_is_finite)
{
    lk_text place = lk_step_diagnose(r->t, loss_is_finite);
    return lk_fail(LK_FAILED,
                   "step %" PRId64
                   ": %s not finite%s; try a lower learning rate, or look for NaN in the data%s",
                   r->t->progress.step + 1, loss_is_finite ? "a gradient is" : "the loss is",
                   place.text,
                   r->settings->scales_loss
                       ? ". In f16, values beyond 65504 overflow: rescale them, or use bf16"
                       : "");
}

static void count_step(run *r)
{
    const lk_trainer *t = r->t;
    double examples = (double)lk_settings_next_batch(r->settings, &t->progress);
    r->step_seconds = t->step_ended - r->last_step_ended;
    r->last_step_ended = t->step_ended;
    r->examples += examples;
    r->unlogged_examples += examples;
    r->unlogged_seconds += r->step_seconds;
}

static lk_status advance(run *r)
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
        lk_notify(t, "skipping step %" PRId64 ", which is not finite; the log names any others",
                  progress->step + 1);
    r->has_skipped |= !outcome.finite;
    progress->loss = outcome.loss;
    count_step(r);
    progress->updates += outcome.finite != 0;
    if (!outcome.finite) /* no scale has helped, so the scale was not to blame */
        progress->loss_scale = scale;
    lk_settings_advance(r->settings, progress);
    if (!outcome.finite)
        r->ahead = *progress;
    r->saved = false;
    r->save_asked |= outcome.asks[LK_ASK_SAVE] > 0;
    r->stop_asked |= outcome.asks[LK_ASK_STOP] > 0;
    report_step(r, outcome.loss);
    if (every(STEPS_BETWEEN_TRACE_WRITES, progress->step) && r->options->trace) {
        LK_TRY(lk_world_agree(t->world, r->trouble));
        r->trouble = lk_tracer_flush(&t->tracer);
    }
    return settle(r, !outcome.finite);
}

static lk_status find_start(run *r)
{
    LK_TRY(lk_run_lock_take(r->options->folder, &r->lock));
    return lk_start_run(r->t, r->options, &r->saved);
}

static bool has_nothing_to_do(const run *r)
{
    const lk_progress *at = &r->t->progress;
    return r->saved && is_finished(r, at) && !validation_is_due(r, at) &&
           at->logged_step == at->step;
}

static lk_status open_folder(run *r)
{
    lk_trainer *t = r->t;
    const char *folder = r->options->folder;
    LK_TRY(r->saved ? lk_run_folder_link(folder, &t->progress) : LK_OK);
    if (has_nothing_to_do(r))
        return LK_OK;
    LK_TRY(lk_run_folder_prepare(folder, &r->lock));
    return lk_run_log_open(folder, r->saved ? &t->progress : &(lk_progress){0}, &r->log);
}

static void announce(const run *r)
{
    const lk_trainer *t = r->t;
    int64_t parameters = 0;
    for (int i = 0; i < t->job.model->parameter_count; i++)
        if (t->job.model->parameters[i].role == LK_TRAINED)
            parameters += lk_shape_size(&t->job.model->parameters[i].shape);
    int ranks = lk_world_size(t->world);
    if (is_finished(r, &t->progress))
        lk_notify(t, "the run in %s is finished, at step %" PRId64, r->options->folder,
                  t->progress.step);
    else
        lk_notify(t,
                  "training %" PRId64 " parameters from step %" PRId64 " to %" PRId64
                  " on %d rank%s with %s%s, into %s",
                  parameters, t->progress.step, r->last_step, ranks, ranks > 1 ? "s" : "",
                  t->device->description.text, ranks > 1 ? " each" : "", r->options->folder);
}

static lk_status start_up(run *r)
{
    lk_trainer *t = r->t;
    LK_TRY(lk_check_alike(t->world, "their options", "--stop-at-step %" PRId64 "%s",
                          r->options->stop ? r->options->stop_at_step : -1,
                          r->options->trace ? " --trace" : ""));
    LK_TRY(lk_world_agree(t->world, t->is_root ? find_start(r) : LK_OK));
    LK_TRY(lk_world_broadcast(t->world, &r->saved, sizeof r->saved));
    LK_TRY(lk_snapshot_spread(t));
    r->last_step = lk_settings_last_step(r->settings, &t->progress);
    LK_TRY(has_nothing_to_do(r) ? LK_OK : lk_survey_data(t));
    lk_world_begin(t->world, LK_NO_STEP, "planning");
    t->device->profile = r->options->profile ? &t->profile : NULL;
    lk_status prepared = lk_step_prepare(t);
    t->device->profile = NULL;
    LK_TRY(lk_world_agree(t->world, prepared));
    lk_world_begin(t->world, LK_NO_STEP, "opening the log");
    LK_TRY(lk_world_agree(t->world, t->is_root ? open_folder(r) : LK_OK));
    return r->options->trace && !has_nothing_to_do(r)
               ? lk_tracer_open(&t->tracer, t->world, r->options->trace)
               : LK_OK;
}

/* A quick start goes on in spite of a stop, which then leaves a checkpoint. */
static lk_status start_up_until_stopped(run *r)
{
    lk_world_set_alarm(r->t->world,
                       (lk_stop_cause){r->options->interrupt, INFINITY, SECONDS_OF_A_QUICK_START});
    lk_status status = start_up(r);
    lk_world_clear_alarm(r->t->world);
    return status == LK_STOPPED
               ? lk_fail(
                     LK_STOPPED,
                     "stopped while starting, with nothing new to save; the same command continues")
               : status;
}

static lk_status train(run *r)
{
    lk_trainer *t = r->t;
    LK_TRY(start_up_until_stopped(r));
    announce(r);

    r->ahead = t->progress;
    r->first_step = t->progress.step;
    r->seconds_before = t->progress.seconds;
    r->started = r->saved_at = r->last_step_ended = lk_now();
    r->saver = (lk_saver){.t = t, .folder = r->options->folder, .log = r->log};
    lk_world_set_timeout(t->world, r->settings->timeout);
    LK_TRY(settle(r, false));
    while (!is_finished(r, &t->progress) && !is_told_to_stop(r, &t->progress))
        LK_TRY(advance(r));
    return catch_up(r);
}

static lk_status conclude(run *r)
{
    lk_trainer *t = r->t;
    if (is_told_to_stop(r, &t->progress) && !r->stop_asked)
        lk_notify(t, "stopped at step %" PRId64 "; run again without --stop-at-step to continue",
                  t->progress.step);
    else if (is_finished(r, &t->progress) && t->progress.step < r->last_step)
        lk_notify(
            t, "stopped early at step %" PRId64 ": %s did not improve in %" PRId64 " validations",
            t->progress.step, r->settings->stopping->text, r->settings->patience);
    if (r->options->profile && t->is_root && t->profile.steps > 0)
        r->trouble = lk_profile_report(&t->profile, t->device,
                                       lk_is_half(t->job.model->narrow) ? t->job.model->narrow
                                                                        : t->job.model->dtype,
                                       r->options->profile, r->options->context);
    LK_TRY(lk_world_agree(t->world, r->trouble));
    return r->stop_asked && (!is_finished(r, &t->progress) || validation_is_due(r, &t->progress))
               ? lk_fail(LK_STOPPED,
                         "saved and stopped at step %" PRId64 "; the same command continues",
                         t->progress.step)
               : LK_OK;
}

/* A checkpoint that is under way is of a sound state, whatever has failed since. */
static lk_status close_folder(run *r, lk_status status)
{
    char message[LK_MESSAGE_SIZE];
    snprintf(message, sizeof message, "%s", lk_error_message());
    lk_saver_finish(&r->saver);
    lk_run_log_close(r->log);
    lk_run_lock_release(r->lock);
    return lk_fail(status, "%s", message);
}

lk_status lk_trainer_run(lk_trainer *t, const lk_run_options *options)
{
    if (t && t->job.is_fed)
        return lk_fail(
            LK_INVALID,
            "the job's fields have shapes instead of sources, so a program must feed it");
    if (!t || !t->train)
        return lk_fail(LK_INVALID, "only a trainer that was made from a job can train");
    if (!options || !options->folder || !*options->folder)
        return lk_fail(LK_INVALID, "a run needs a folder to write to");
    if (options->init && options->resume)
        return lk_fail(
            LK_INVALID,
            "--init and --resume exclude each other: a checkpoint brings its own parameters");
    run r = {.t = t, .settings = &t->job.settings, .options = options};
    lk_trainer_guard(t, "loading the parameters");
    lk_status status = close_folder(&r, train(&r));
    lk_trainer_guard(t, "finishing");
    status = lk_tracer_close(&t->tracer, status);
    return lk_world_unguard(t->world, status == LK_OK ? conclude(&r) : status);
}
