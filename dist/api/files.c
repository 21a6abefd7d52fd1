/* The trainer's calls that work on data files: training, evaluation and prediction. */
#include "dist/api/trainer.h"
#include "dist/comm/watchdog.h"
#include "dist/eval/evaluate.h"
#include "dist/eval/predict.h"
#include "dist/run/run.h"
#include "lockstep/report.h"

static lk_status check_options(const lk_run_options *options)
{
    if (!options || !options->folder || !*options->folder)
        return lk_fail(LK_INVALID, "a run needs a directory to write to");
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
    if (!t || t->mode != LK_TRAINS_FROM_FILES)
        return lk_fail(LK_INVALID, "only a trainer that was made from a job can train");
    if (!t->splits.train)
        return lk_fail(LK_INVALID, "the trainer could not open its data again; make a new one");
    lk_run run = {.options = options,
                  .runtime = &t->runtime,
                  .job = &t->job,
                  .splits = &t->splits,
                  .state = &t->state,
                  .stepper = &t->stepper,
                  .evaluator = &t->evaluator,
                  .telemetry = &t->telemetry};
    return lk_run_execute(&run);
}

int64_t lk_trainer_best_step(const lk_trainer *t, lk_score *score)
{
    if (t && score)
        *score = lk_job_best_score(&t->job, &t->state.progress);
    return t ? t->state.progress.best_step : 0;
}

lk_names lk_trainer_class_names(lk_trainer *t)
{
    return t ? lk_job_class_names(&t->job.region, &t->job) : (lk_names){0};
}

static lk_status begin_pass(const lk_trainer *t, lk_data data, bool has_arguments)
{
    LK_TRY(lk_trainer_check_ready(t, has_arguments && data.count >= 0 &&
                                         (data.fields || !data.count)));
    /* A program that supplies the batches has no timeout, since its ranks may come at any time. */
    lk_world_guard(t->runtime.world, t->job.is_embedded ? 0 : t->job.settings.timeout,
                   "opening the data");
    return LK_OK;
}

lk_status lk_trainer_evaluate_each(lk_trainer *t, lk_data data, const char *path, lk_scores *scores)
{
    LK_TRY(begin_pass(t, data, scores));
    return lk_world_unguard(t->runtime.world,
                            lk_evaluate(&t->evaluator, &t->splits, data, path, scores));
}

lk_status lk_trainer_evaluate(lk_trainer *t, lk_data data, lk_scores *scores)
{
    return lk_trainer_evaluate_each(t, data, NULL, scores);
}

lk_status lk_trainer_predict(lk_trainer *t, lk_data data, const char *const *layers,
                             int layer_count, const char *path)
{
    LK_TRY(begin_pass(t, data, path && layer_count >= 0 && (layers || !layer_count)));
    return lk_world_unguard(t->runtime.world, lk_predict(&t->state, &t->splits, data,
                                                         (lk_names){layers, layer_count}, path));
}
