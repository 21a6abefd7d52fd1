/* What a run does between steps: it logs, validates and saves. */
#ifndef LK_DIST_RUN_HOOKS_H
#define LK_DIST_RUN_HOOKS_H

#include "dist/run/run.h"

static inline bool lk_is_due(int64_t period, int64_t step)
{
    return period > 0 && step % period == 0;
}

/* The epoch that the last step belonged to, from 1. */
static inline int64_t lk_current_epoch(const lk_progress *progress)
{
    return progress->epoch + (progress->position > 0);
}

/* What holds once the run stands `at` a step. */
bool lk_run_is_finished(const lk_run *run, const lk_progress *at);
bool lk_run_is_told_to_stop(const lk_run *run, const lk_progress *at);
bool lk_run_validation_is_due(const lk_run *run, const lk_progress *at);
bool lk_run_save_is_due(const lk_run *run, const lk_progress *at);

/* Collective. Does what is due. At the start of a launch, that is what an earlier launch left
 * undone when it stopped. */
lk_status lk_run_after_step(lk_run *run, bool skipped);

/* Collective. Waits for the checkpoint that is being written, and shares any pending error. */
lk_status lk_run_finish_saving(lk_run *run);

/* The latest time from which there is room for so many `seconds` of work, and to save. */
double lk_run_deadline_for(const lk_run *run, double seconds);

#endif
