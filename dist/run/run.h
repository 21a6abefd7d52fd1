/* A job that is run whole, from its files into its folder. Every rank decides alike, from the
 * step's number and from what the ranks have summed; only rank 0 writes. */
#ifndef LK_DIST_RUN_RUN_H
#define LK_DIST_RUN_RUN_H

#include "dist/run/saver.h"

typedef struct lk_run {
    lk_trainer *t;
    const lk_settings *settings;
    const lk_run_options *options;
    lk_run_log *log;
    lk_saver saver;
    lk_run_lock *lock;
    lk_saved_steps checkpoints;
    lk_status trouble; /* a read or write has failed here, and the next collective will say so */
    int64_t last_step;
    bool saved; /* the folder holds the state as it is */

    /* After the steps that were launched; the trainer's is after those that were collected. */
    lk_progress ahead;
    bool save_asked, stop_asked, has_skipped;

    int64_t first_step; /* of this launch */
    double examples;    /* since then */
    double started, seconds_before, saved_at;
    double last_step_ended;
    double unlogged_examples, unlogged_seconds; /* since the last line, without validations */
    double step_seconds, validation_seconds;    /* of the last ones */
} lk_run;

static inline bool lk_is_due(int64_t period, int64_t step)
{
    return period > 0 && step % period == 0;
}

/* The epoch that the last step belonged to, from 1. */
static inline int64_t lk_current_epoch(const lk_progress *progress)
{
    return progress->epoch + (progress->position > 0);
}

/* dist/run/resume.c, on rank 0: the state that a run begins with, and its folder's checkpoints up
 * to that one. */
lk_status lk_start_run(lk_trainer *t, const lk_run_options *options, lk_saved_steps *saved);

/* dist/run/origin.c. The first is for a new run. The second refuses --init or --resume with any
 * other file for one that continues. */
lk_status lk_origin_record(const lk_run_options *options, lk_progress *progress);
lk_status lk_origin_check(const lk_trainer *t, const lk_run_options *options);

/* dist/eval/nonfinite_validation.c, collective: refuses validation data that makes a score NaN or
 * infinite. */
lk_status lk_run_check_validation_data(lk_trainer *t);

/* dist/run/best.c, collective: gives the best checkpoint a score that new ones can be compared
 * with.
 */
lk_status lk_run_rescore_best(lk_run *r);

/* dist/run/hooks.c: what is due once the run stands `at` a step. */
bool lk_run_is_finished(const lk_run *r, const lk_progress *at);
bool lk_run_is_told_to_stop(const lk_run *r, const lk_progress *at);
bool lk_run_validation_is_due(const lk_run *r, const lk_progress *at);
bool lk_run_save_is_due(const lk_run *r, const lk_progress *at);

/* Does it. At the start of a launch, that is what an earlier launch left undone when it stopped. */
lk_status lk_run_after_step(lk_run *r, bool skipped);

/* Waits for the checkpoint that is being written, and makes any trouble every rank's. */
lk_status lk_run_catch_up(lk_run *r);

/* The latest time from which there is room for so many `seconds` of work, and to save. */
double lk_run_deadline_for(const lk_run *r, double seconds);

/* dist/run/loop.c: takes one step, and settles it. */
lk_status lk_run_advance(lk_run *r);

#endif
