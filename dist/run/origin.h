/* The file that a run started from, with --init or --resume. On rank 0. */
#ifndef LK_DIST_RUN_ORIGIN_H
#define LK_DIST_RUN_ORIGIN_H

#include "dist/runtime/runtime.h"
#include "io/run/checkpoint.h"

/* For a new run. */
lk_status lk_origin_record(const lk_run_options *options, lk_progress *progress);

/* For a run that continues: refuses --init or --resume with any other file. */
lk_status lk_origin_check(const lk_runtime *runtime, const lk_run_options *options,
                          const lk_progress *progress);

#endif
