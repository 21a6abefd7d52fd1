/* A run from its start-up to its last word. */
#include "dist/run/run.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { SECONDS_OF_A_QUICK_START = 2 };

static lk_status find_start(lk_run *r)
{
    LK_TRY(lk_run_lock_take(r->options->folder, &r->lock));
    LK_TRY(lk_start_run(r->t, r->options, &r->checkpoints));
    r->saved = r->checkpoints.count > 0;
    return LK_OK;
}

/* Rank 0 may have found another hold-out than the one that all have opened. */
static lk_status share_start(lk_run *r)
{
    lk_trainer *t = r->t;
    lk_partition opened = t->train->data.partition;
    LK_TRY(lk_world_agree(t->world, t->is_root ? find_start(r) : LK_OK));
    LK_TRY(lk_world_broadcast(t->world, &r->saved, sizeof r->saved));
    LK_TRY(lk_snapshot_spread(t));
    LK_TRY(lk_world_broadcast(t->world, &opened, sizeof opened));
    return memcmp(&opened, &t->progress.partition, sizeof opened) == 0
               ? LK_OK
               : lk_world_agree(t->world, lk_job_reopen(t, t->progress.partition));
}

static bool has_nothing_to_do(const lk_run *r)
{
    const lk_progress *at = &r->t->progress;
    return r->saved && lk_run_is_finished(r, at) && !lk_run_validation_is_due(r, at) &&
           at->logged_step == at->step;
}

static lk_status open_folder(lk_run *r)
{
    lk_trainer *t = r->t;
    const char *folder = r->options->folder;
    LK_TRY(r->saved ? lk_run_directory_link(folder, &t->progress) : LK_OK);
    if (has_nothing_to_do(r))
        return LK_OK;
    LK_TRY(lk_run_directory_prepare(folder, &r->lock));
    return lk_run_log_open(folder, r->saved ? &t->progress : &(lk_progress){0}, &r->log);
}

static void announce(const lk_run *r)
{
    const lk_trainer *t = r->t;
    int64_t parameters = 0;
    for (int i = 0; i < t->job.model->parameter_count; i++)
        if (t->job.model->parameters[i].role == LK_TRAINED)
            parameters += lk_shape_size(&t->job.model->parameters[i].shape);
    int ranks = lk_world_size(t->world);
    if (lk_run_is_finished(r, &t->progress))
        lk_inform(t, "the run in %s is finished, at step %" PRId64, r->options->folder,
                  t->progress.step);
    else
        lk_inform(t,
                  "training %" PRId64 " parameters from step %" PRId64 " to %" PRId64
                  " on %d rank%s with %s%s, into %s",
                  parameters, t->progress.step, r->last_step, ranks, ranks > 1 ? "s" : "",
                  t->device->description.text, ranks > 1 ? " each" : "", r->options->folder);
}

static lk_status prepare_validation(lk_run *r)
{
    lk_trainer *t = r->t;
    if (!t->validation || has_nothing_to_do(r))
        return LK_OK;
    lk_world_begin(t->world, LK_NO_STEP, "checking the validation set");
    LK_TRY(lk_run_is_told_to_stop(r, &t->progress) ? LK_OK : lk_run_check_validation_data(t));
    return t->progress.best_step && isnan(t->progress.best_score) ? lk_run_rescore_best(r) : LK_OK;
}

static lk_status start_up(lk_run *r)
{
    lk_trainer *t = r->t;
    LK_TRY(lk_check_alike(t->world, "their options", "--stop-at-step %" PRId64 "%s",
                          r->options->stop ? r->options->stop_at_step : -1,
                          r->options->trace ? " --trace" : ""));
    LK_TRY(share_start(r));
    r->last_step = lk_settings_last_step(r->settings, &t->progress);
    LK_TRY(has_nothing_to_do(r) ? LK_OK : lk_scan_data(t));
    lk_world_begin(t->world, LK_NO_STEP, "planning");
    t->device->profile = r->options->profile ? &t->profile : NULL;
    lk_status prepared = lk_step_prepare(t);
    t->device->profile = NULL;
    LK_TRY(lk_world_agree(t->world, prepared));
    LK_TRY(prepare_validation(r));
    LK_TRY(lk_devices_share_warnings(t));
    lk_world_begin(t->world, LK_NO_STEP, "opening the log");
    LK_TRY(lk_world_agree(t->world, t->is_root ? open_folder(r) : LK_OK));
    return r->options->trace && !has_nothing_to_do(r)
               ? lk_tracer_open(&t->tracer, t->world, r->options->trace)
               : LK_OK;
}

/* A quick start goes on in spite of a stop, which then leaves a checkpoint. */
static lk_status start_up_until_stopped(lk_run *r)
{
    lk_world_arm_cancel(r->t->world,
                        (lk_stop_cause){r->options->interrupt, INFINITY, SECONDS_OF_A_QUICK_START});
    lk_status status = start_up(r);
    lk_world_disarm_cancel(r->t->world);
    return status == LK_STOPPED
               ? lk_fail(
                     LK_STOPPED,
                     "stopped while starting, with nothing new to save; the same command continues")
               : status;
}

static lk_status train(lk_run *r)
{
    lk_trainer *t = r->t;
    LK_TRY(start_up_until_stopped(r));
    announce(r);

    r->ahead = t->progress;
    r->first_step = t->progress.step;
    r->seconds_before = t->progress.seconds;
    r->started = r->saved_at = r->last_step_ended = lk_now();
    r->saver =
        (lk_saver){.t = t, .folder = r->options->folder, .log = r->log, .saved = &r->checkpoints};
    lk_world_set_timeout(t->world, r->settings->timeout);
    LK_TRY(lk_run_after_step(r, false));
    while (!lk_run_is_finished(r, &t->progress) && !lk_run_is_told_to_stop(r, &t->progress))
        LK_TRY(lk_run_advance(r));
    return lk_run_catch_up(r);
}

static lk_status conclude(lk_run *r)
{
    lk_trainer *t = r->t;
    if (lk_run_is_told_to_stop(r, &t->progress) && !r->stop_asked)
        lk_inform(t, "stopped at step %" PRId64 "; run again without --stop-at-step to continue",
                  t->progress.step);
    else if (lk_run_is_finished(r, &t->progress) && t->progress.step < r->last_step)
        lk_inform(
            t, "stopped early at step %" PRId64 ": %s did not improve in %" PRId64 " validations",
            t->progress.step, r->settings->stopping->text, r->settings->patience);
    if (r->options->profile && t->is_root && t->profile.steps > 0)
        r->trouble = lk_profile_report(&t->profile, t->device,
                                       lk_is_half(t->job.model->autocast) ? t->job.model->autocast
                                                                          : t->job.model->dtype,
                                       r->options->profile, r->options->context);
    LK_TRY(lk_world_agree(t->world, r->trouble));
    LK_TRY(lk_devices_share_warnings(t));
    if (lk_run_is_finished(r, &t->progress) && t->progress.skipped_steps > 0 &&
        t->progress.applied_steps == 0)
        return lk_fail(
            LK_FAILED,
            "every step was skipped because its loss or a gradient was not finite, so "
            "nothing was trained; with train.non_finite: stop, a new run names the cause");
    return r->stop_asked && (!lk_run_is_finished(r, &t->progress) ||
                             lk_run_validation_is_due(r, &t->progress))
               ? lk_fail(LK_STOPPED,
                         "saved and stopped at step %" PRId64 "; the same command continues",
                         t->progress.step)
               : LK_OK;
}

/* A checkpoint that is under way is of a sound state, whatever has failed since. */
static lk_status close_folder(lk_run *r, lk_status status)
{
    char message[LK_MESSAGE_SIZE];
    snprintf(message, sizeof message, "%s", lk_error_message());
    lk_saver_finish(&r->saver);
    lk_run_log_close(r->log);
    lk_run_lock_release(r->lock);
    free(r->checkpoints.steps);
    return lk_fail(status, "%s", message);
}

static lk_status check_options(const lk_run_options *options)
{
    if (!options || !options->folder || !*options->folder)
        return lk_fail(LK_INVALID, "a run needs a folder to write to");
    if (options->init && options->resume)
        return lk_fail(
            LK_INVALID,
            "--init and --resume exclude each other: a checkpoint brings its own parameters");
    if (options->stop ? options->stop_at_step < 0 : options->stop_at_step != 0)
        return lk_fail(LK_INVALID, "stop_at_step needs `stop` to be set, and cannot be negative");
    return LK_OK;
}

lk_status lk_trainer_run(lk_trainer *t, const lk_run_options *options)
{
    LK_TRY(check_options(options));
    if (t && t->job.is_embedded)
        return lk_fail(
            LK_INVALID,
            "the job's fields have shapes instead of sources, so a program must feed it");
    if (!t || !t->train)
        return lk_fail(LK_INVALID, "only a trainer that was made from a job can train");
    lk_run r = {.t = t, .settings = &t->job.settings, .options = options};
    lk_trainer_guard(t, "loading the parameters");
    lk_status status = close_folder(&r, train(&r));
    lk_trainer_guard(t, "finishing");
    status = lk_tracer_close(&t->tracer, status);
    return lk_world_unguard(t->world, status == LK_OK ? conclude(&r) : status);
}
