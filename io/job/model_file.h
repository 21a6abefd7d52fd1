/* `model: FILE`, a file that holds a job's `blocks`, `layers` and `init`. */
#ifndef LK_IO_JOB_MODEL_FILE_H
#define LK_IO_JOB_MODEL_FILE_H

#include "core/config/tree.h"

enum { LK_MAX_JOB_BYTES = 16 << 20 };

/* Fails if the job has `model` beside a key that the file stands for. */
lk_status lk_model_file_check_alone(const lk_tree *job);

/* Replaces the job's `model`, if it has one, by the file's keys, with `init` as an absolute path.
 * If the file is gone, they come from the optional `earlier`, the job text of a checkpoint. */
lk_status lk_model_file_expand(lk_region *region, lk_tree *job, const char *earlier);

/* Makes a relative path absolute. */
lk_status lk_anchor_path(lk_region *region, lk_tree *path, const char *directory);

#endif
