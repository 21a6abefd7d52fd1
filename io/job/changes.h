/* What may change in a job between two launches of one run: whatever leaves its result alone. */
#ifndef LK_IO_JOB_CHANGES_H
#define LK_IO_JOB_CHANGES_H

#include "io/job/job.h"

/* Refuses what `now` may not change in a run of `before` that stands at `progress`. */
lk_status lk_job_check_changes(const lk_job *before, const lk_job *now,
                               const lk_progress *progress);

/* What the size of a micro-batch changes besides rounding, or NULL. A run must then keep it. */
const char *lk_micro_batch_effect(const lk_model *model);

#endif
