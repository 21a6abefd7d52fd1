#include "dist/run/run.h"

#include "core/plan/profile_report.h"
#include "dist/comm/cancel.h"
#include "dist/comm/watchdog.h"
#include "dist/data/file_loader.h"
#include "dist/eval/dataset_statistics.h"
#include "dist/eval/label_check.h"
#include "dist/eval/nonfinite_validation.h"
#include "dist/run/best.h"
#include "dist/run/hooks.h"
#include "dist/run/loop.h"
#include "dist/run/resume.h"
#include "dist/runtime/consistency.h"
#include "dist/train/state_transfer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { SECONDS_OF_A_QUICK_START = 2 };

static lk_status find_start(lk_run *r)
{
    LK_TRY(lk_run_lock_take(r->options->folder, &r->lock));
    LK_TRY(lk_resume_or_start(r->splits, r->state, r->options, &r->checkpoints));
    r->is_saved = r->checkpoints.count > 0;
    return LK_OK;
}

/* Rank 0 may have found another hold-out than the one that all have opened. */
static lk_status share_start(lk_run *r)
{
    lk_world *world = r->runtime->world;
    const lk_partition *found = &r->state->progress.partition;
    lk_partition opened = r->splits->train->data.partition;
    LK_TRY(lk_state_serve_loading(r->state, r->runtime->is_root ? find_start(r) : LK_OK));
    LK_TRY(lk_world_broadcast(world, &r->is_saved, sizeof r->is_saved));
    LK_TRY(lk_world_broadcast(world, &opened, sizeof opened));
    if (memcmp(&opened, found, sizeof opened) == 0)
        return LK_OK;
    lk_status status = lk_world_agree(world, lk_splits_reopen(r->splits, *found));
    if (status != LK_OK)
        lk_splits_close(r->splits);
    lk_stepper_set_loader(r->stepper, r->splits->train);
    return status;
}

static bool has_nothing_to_do(const lk_run *r)
{
    const lk_progress *at = &r->state->progress;
    return r->is_saved && lk_run_is_finished(r, at) && !lk_run_validation_is_due(r, at) &&
           at->logged_step == at->step;
}

/* Loads both splits, checks their labels, and measures what `standardize` needs. */
static lk_status scan_data(lk_run *r)
{
    lk_loader *loaders[] = {r->splits->train, r->splits->validation};
    int count = r->splits->validation ? 2 : 1;
    for (int i = 0; i < count; i++)
        LK_TRY(lk_loader_start(loaders[i]));
    lk_world_begin(r->runtime->world, LK_NO_STEP, "scanning the data");
    for (int i = 0; i < count; i++)
        LK_TRY(lk_check_all_labels(r->state, loaders[i], r->job->scored, true));
    return lk_measure_dataset_statistics(r->state, r->splits->train);
}

static lk_status make_plans(lk_run *r)
{
    lk_device *device = r->runtime->device;
    lk_world_begin(r->runtime->world, LK_NO_STEP, "planning");
    LK_TRY(lk_step_times_reset(&r->telemetry->step_times, r->runtime->world));
    if (r->splits->validation)
        LK_TRY(lk_evaluator_open_pass(r->evaluator, r->splits->validation, &r->validation));
    device->profile = r->options->profile ? &r->telemetry->profile : NULL;
    lk_status status = lk_stepper_plan_run(r->stepper);
    device->profile = NULL;
    return status;
}

static lk_status check_validation(lk_run *r)
{
    const lk_progress *at = &r->state->progress;
    lk_world_begin(r->runtime->world, LK_NO_STEP, "checking the validation set");
    if (!lk_run_is_told_to_stop(r, at))
        LK_TRY(lk_check_scored_data(r->state, r->splits->validation, r->job->scored));
    return at->best_step && isnan(at->best_score) ? lk_run_rescore_best(r) : LK_OK;
}

static lk_status open_directory(lk_run *r)
{
    const char *directory = r->options->folder;
    const lk_progress *at = &r->state->progress;
    if (r->is_saved)
        LK_TRY(lk_run_directory_link(directory, at, false));
    if (has_nothing_to_do(r))
        return LK_OK;
    LK_TRY(lk_run_directory_prepare(directory, &r->lock));
    return lk_run_log_open(directory, r->is_saved ? at : &(lk_progress){0}, &r->log);
}

static lk_status start_up(lk_run *r)
{
    lk_world *world = r->runtime->world;
    LK_TRY(lk_check_same(world, "their options", "--stop-at-step %" PRId64 "%s",
                         r->options->stop ? r->options->stop_at_step : -1,
                         r->options->trace ? " --trace" : ""));
    LK_TRY(share_start(r));
    r->last_step = lk_settings_last_step(&r->job->settings, &r->state->progress);
    bool has_work = !has_nothing_to_do(r);
    if (has_work)
        LK_TRY(scan_data(r));
    LK_TRY(lk_world_agree(world, make_plans(r)));
    if (has_work && r->splits->validation)
        LK_TRY(check_validation(r));
    LK_TRY(lk_runtime_share_warnings(r->runtime));
    lk_world_begin(world, LK_NO_STEP, "opening the log");
    LK_TRY(lk_world_agree(world, r->runtime->is_root ? open_directory(r) : LK_OK));
    if (has_work && r->options->trace)
        LK_TRY(lk_tracer_open(&r->telemetry->tracer, world, r->options->trace));
    return LK_OK;
}

/* A quick start goes on in spite of a stop, which then leaves a checkpoint. */
static lk_status start_up_until_stopped(lk_run *r)
{
    lk_world_arm_cancel(r->runtime->world,
                        (lk_stop_cause){r->options->interrupt, INFINITY, SECONDS_OF_A_QUICK_START});
    lk_status status = start_up(r);
    lk_world_disarm_cancel(r->runtime->world);
    if (status == LK_STOPPED)
        lk_set_message(
            "stopped while starting, with nothing new to save; the same command continues");
    return status;
}

static void announce(const lk_run *r)
{
    const lk_runtime *rt = r->runtime;
    const lk_progress *at = &r->state->progress;
    int64_t parameters = 0;
    LK_EACH (p, r->job->model->parameters, r->job->model->parameter_count)
        if (p->role == LK_TRAINED)
            parameters += lk_shape_size(&p->shape);
    if (lk_run_is_finished(r, at))
        lk_inform(rt, "the run in %s is finished, at step %" PRId64, r->options->folder, at->step);
    else
        lk_inform(rt,
                  "training %" PRId64 " parameters from step %" PRId64 " to %" PRId64
                  " on %d rank%s with %s%s, into %s",
                  parameters, at->step, r->last_step, rt->ranks, rt->ranks > 1 ? "s" : "",
                  rt->device->description.text, rt->ranks > 1 ? " each" : "", r->options->folder);
}

static lk_status train(lk_run *r)
{
    const lk_progress *at = &r->state->progress;
    LK_TRY(start_up_until_stopped(r));
    announce(r);

    r->launched = *at;
    r->first_step = at->step;
    r->seconds_before = at->seconds;
    r->started = r->saved_at = r->last_step_ended = lk_now();
    r->saver = (lk_saver){.job = r->job,
                          .state = r->state,
                          .directory = r->options->folder,
                          .log = r->log,
                          .saved = &r->checkpoints,
                          .tracer = &r->telemetry->tracer};
    lk_world_set_timeout(r->runtime->world, r->job->settings.timeout);
    LK_TRY(lk_run_after_step(r, false));
    while (!lk_run_is_finished(r, at) && !lk_run_is_told_to_stop(r, at))
        LK_TRY(lk_run_step(r));
    return lk_run_finish_saving(r);
}

static lk_status conclude(lk_run *r)
{
    const lk_runtime *rt = r->runtime;
    const lk_progress *at = &r->state->progress;
    const lk_settings *settings = &r->job->settings;
    bool is_finished = lk_run_is_finished(r, at);
    if (lk_run_is_told_to_stop(r, at) && !r->stop_requested)
        lk_inform(rt, "stopped at step %" PRId64 "; run again without --stop-at-step to continue",
                  at->step);
    else if (at->lbfgs.converged)
        lk_inform(rt, "lbfgs has converged at step %" PRId64 ": %s", at->step,
                  at->lbfgs.converged == LK_SMALL_GRADIENT ? "the gradient is within tolerance_grad"
                  : at->lbfgs.converged == LK_SMALL_CHANGE ? "the change is within tolerance_change"
                                                           : "its line search finds no lower loss");
    else if (is_finished && at->step < r->last_step)
        lk_inform(
            rt, "stopped early at step %" PRId64 ": %s did not improve in %" PRId64 " validations",
            at->step, settings->stopping->text, settings->patience);
    if (r->options->profile && rt->is_root && r->telemetry->profile.steps > 0)
        r->pending_error =
            lk_profile_report(&r->telemetry->profile, rt->device, lk_job_matmul_type(r->job),
                              r->options->profile, r->options->context);
    LK_TRY(lk_world_agree(rt->world, r->pending_error));
    LK_TRY(lk_runtime_share_warnings(rt));
    if (is_finished && at->skipped_steps > 0 && at->applied_steps == 0)
        return lk_fail(
            LK_FAILED,
            "every step was skipped because its loss or a gradient was not finite, so "
            "nothing was trained; with train.non_finite: stop, a new run names the cause");
    if (r->stop_requested && (!is_finished || lk_run_validation_is_due(r, at)))
        return lk_fail(LK_STOPPED,
                       "saved and stopped at step %" PRId64 "; the same command continues",
                       at->step);
    return LK_OK;
}

/* A checkpoint that is being written is of a valid state, whatever has failed since. */
static lk_status close_directory(lk_run *r, lk_status status)
{
    lk_saved_error error;
    lk_save_error(&error, status);
    lk_saver_finish(&r->saver);
    lk_run_log_close(r->log);
    lk_run_lock_release(r->lock);
    free(r->checkpoints.steps);
    return lk_restore_error(&error);
}

lk_status lk_run_execute(lk_run *r)
{
    lk_world *world = r->runtime->world;
    lk_world_guard(world, r->job->settings.timeout, "loading the parameters");
    lk_status status = close_directory(r, train(r));
    lk_world_guard(world, r->job->settings.timeout, "finishing");
    status = lk_tracer_close(&r->telemetry->tracer, status);
    if (status == LK_OK)
        status = conclude(r);
    return lk_world_unguard(world, lk_pass_end(&r->validation, status));
}
