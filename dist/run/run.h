/* A job that is run whole, from its files into its directory. Every rank decides alike, from the
 * step's number and from what the ranks have summed. Only rank 0 writes. */
#ifndef LK_DIST_RUN_RUN_H
#define LK_DIST_RUN_RUN_H

#include "dist/data/splits.h"
#include "dist/eval/evaluator.h"
#include "dist/run/saver.h"
#include "dist/train/step.h"

typedef struct lk_run {
    /* The caller sets these. */
    const lk_run_options *options;
    const lk_runtime *runtime;
    lk_job *job;
    lk_splits *splits;
    lk_train_state *state;
    lk_stepper *stepper;
    lk_evaluator *evaluator;
    lk_telemetry *telemetry;

    lk_pass validation;
    lk_run_log *log;
    lk_saver saver;
    lk_run_lock *lock;
    lk_saved_steps checkpoints;
    lk_status pending_error; /* of a read or write here, which the next collective will share */
    int64_t last_step;
    bool is_saved; /* the directory holds the state as it is */

    /* After the steps that were launched. The state's progress is after those that have ended. */
    lk_progress launched;
    bool save_requested, stop_requested, has_skipped;

    int64_t first_step; /* of this launch */
    double examples;    /* since then */
    double started, seconds_before, saved_at, reported_at;
    double last_step_ended;
    double unlogged_examples, unlogged_seconds; /* since the last line, without validations */
    double step_seconds, validation_seconds;    /* of the last ones */
} lk_run;

/* Collective. Starts or resumes the run, and trains until it is finished or told to stop. */
lk_status lk_run_execute(lk_run *run);

#endif
