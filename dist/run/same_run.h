/* On rank 0: compares the open splits and their job with the `earlier` job, of a checkpoint whose
 * progress is `at`. */
#ifndef LK_DIST_RUN_SAME_RUN_H
#define LK_DIST_RUN_SAME_RUN_H

#include "dist/data/splits.h"

/* Refuses to continue the run if the job or its data has changed in a way that changes the result.
 */
lk_status lk_check_same_run(const lk_splits *splits, const lk_progress *at, const lk_job *earlier);

/* Whether the validation set has the examples that it had. */
bool lk_validates_alike(const lk_splits *splits, const lk_progress *at, const lk_job *earlier);

/* Whether, besides, the same score picks the best checkpoint. */
bool lk_ranks_alike(const lk_splits *splits, const lk_progress *at, const lk_job *earlier);

/* Whether, besides, early stopping watches the same score. */
bool lk_stops_alike(const lk_splits *splits, const lk_progress *at, const lk_job *earlier);

/* Whether, besides, the schedule `plateau` of both watches the same score. */
bool lk_plateaus_alike(const lk_splits *splits, const lk_progress *at, const lk_job *earlier);

#endif
