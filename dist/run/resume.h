/* Decides, on rank 0, where a run begins: at the newest checkpoint in its own directory, at another
 * run's checkpoint, or anew. */
#ifndef LK_DIST_RUN_RESUME_H
#define LK_DIST_RUN_RESUME_H

#include "dist/data/splits.h"
#include "dist/train/train_state.h"
#include "io/run/run_directory.h"

/* Reads the job's tree as lk_job_read does, with what it takes over from the checkpoint that the
 * run will start from. What is wrong with that is left for lk_resume_or_start to report. */
lk_status lk_resume_read_job(lk_job *job, const char *path, const char *text, lk_names settings,
                             const lk_run_options *options);

/* Loads the state and its progress, and lists the directory's checkpoints up to that one. */
lk_status lk_resume_or_start(lk_splits *splits, lk_train_state *state,
                             const lk_run_options *options, lk_saved_steps *saved);

#endif
