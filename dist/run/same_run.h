/* On rank 0: compares the open splits and their job with the `earlier` job, of a checkpoint whose
 * progress is `at`. */
#ifndef LK_DIST_RUN_SAME_RUN_H
#define LK_DIST_RUN_SAME_RUN_H

#include "dist/data/splits.h"

/* Refuses to continue the run if the job or its data has changed in a way that changes the result.
 */
lk_status lk_check_same_run(const lk_splits *splits, const lk_progress *at, const lk_job *earlier);

/* What is as it was. No score is the same on another validation set. */
typedef struct lk_likeness {
    bool validation;              /* the set has the examples that it had */
    bool best, stopping, plateau; /* the score that each of these watches */
} lk_likeness;

lk_likeness lk_compare_runs(const lk_splits *splits, const lk_progress *at, const lk_job *earlier);

#endif
