/* What the all-reduce would cost on several nodes. bench/simulate.py checks it. */
#ifndef LK_DIST_TRAIN_ALL_REDUCE_ESTIMATE_H
#define LK_DIST_TRAIN_ALL_REDUCE_ESTIMATE_H

#include "io/job/job.h"
#include "lockstep/summary.h"

/* Sets the summary's `all_reduces`, which go into the job's region. */
lk_status lk_estimate_all_reduces(lk_job *job, int ranks, lk_summary *summary);

#endif
