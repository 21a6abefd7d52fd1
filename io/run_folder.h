/* The folder that a run writes: checkpoints/, latest.h5, best.h5 and the log. */
#ifndef LK_IO_RUN_FOLDER_H
#define LK_IO_RUN_FOLDER_H

#include "io/checkpoint.h"
#include "io/file.h"
#include "io/run_lock.h"

/* Creates and locks the folder, and removes the drafts of a run that was killed. */
lk_status lk_run_folder_prepare(const char *folder, lk_run_lock **lock);
lk_status lk_run_folder_checkpoint(const char *folder, int64_t step, lk_path *path);

/* The newest checkpoint before `step`, or -1. */
int64_t lk_run_folder_step_before(const char *folder, int64_t step);

/* Points latest.h5, and best.h5 if it is the best, at the checkpoint of progress->step. */
lk_status lk_run_folder_link(const char *folder, const lk_progress *progress);

/* Removes all but the newest `keep` checkpoints up to progress->step, and the best. */
lk_status lk_run_folder_prune(const char *folder, const lk_progress *progress, int64_t keep);

#endif
