/* The file that a run started from, with --init, --resume or the job's `init`. On rank 0. */
#ifndef LK_DIST_RUN_ORIGIN_H
#define LK_DIST_RUN_ORIGIN_H

#include "dist/runtime/runtime.h"
#include "io/run/checkpoint.h"

/* For a new run. `job_init` may be "". */
lk_status lk_origin_record(const lk_run_options *options, const char *job_init,
                           lk_progress *progress);

/* For a run that continues: refuses any other file than the one that it started from. */
lk_status lk_origin_check(const lk_runtime *runtime, const lk_run_options *options,
                          const char *job_init, const lk_progress *progress);

#endif
