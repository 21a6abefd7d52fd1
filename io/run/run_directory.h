/* The directory that a run writes: checkpoints/, latest.h5, best.h5 and the log. */
#ifndef LK_IO_RUN_RUN_DIRECTORY_H
#define LK_IO_RUN_RUN_DIRECTORY_H

#include "io/fs/file.h"
#include "io/fs/lock.h"
#include "io/run/checkpoint.h"

/* Creates and locks the directory, and removes the temporary files of a run that was killed. */
lk_status lk_run_directory_prepare(const char *directory, lk_run_lock **lock);
lk_status lk_run_directory_checkpoint(const char *directory, int64_t step, lk_path *path);

/* The steps that have a checkpoint, ascending. A run lists them once and then keeps count, so that
 * a save takes no longer beside many. */
typedef struct lk_saved_steps {
    int64_t *steps; /* to be freed */
    int64_t count, capacity;
} lk_saved_steps;

lk_status lk_run_directory_list(const char *directory, lk_saved_steps *saved);

/* Points latest.h5, and best.h5 if it is the best, at the checkpoint of progress->step. Unless the
 * checkpoint `is_new`, it calls HDF5 to see whether they do so already. */
lk_status lk_run_directory_link(const char *directory, const lk_progress *progress, bool is_new);

/* Adds progress->step, which is the newest, and removes all but `keep` of them and the best. */
lk_status lk_run_directory_prune(const char *directory, const lk_progress *progress, int64_t keep,
                                 lk_saved_steps *saved);

#endif
