/* Job files, and the changes to them that a command line makes. Data paths come out absolute. */
#ifndef LK_IO_JOB_JOB_FILE_H
#define LK_IO_JOB_JOB_FILE_H

#include "core/config/tree.h"

/* From the file or, if that is NULL, from the text. Each setting is KEY=VALUE, with dots in KEY and
 * YAML in VALUE. */
lk_status lk_job_read(lk_region *region, const char *path, const char *text,
                      const char *const *settings, int count, lk_tree **job);

/* The same for a run that has a checkpoint. Its job, `earlier`, stands in for a `model` file that
 * is gone. */
lk_status lk_job_read_to_continue(lk_region *region, const char *path, const char *text,
                                  const char *const *settings, int count, const char *earlier,
                                  lk_tree **job);

/* Whether its fields have shapes instead of sources. It then needs no batch size and no length. */
bool lk_job_is_embedded(const lk_tree *job);

/* Makes a split, as under `data`, out of FIELD=SOURCE assignments. */
lk_status lk_job_read_split(lk_region *region, const char *const *assignments, int count,
                            lk_tree **split);

/* Gives each plain source of such a split the keys, but for `rows`, that its field has in the job's
 * validation data, or else in its training data. A split of the job itself is left alone. */
lk_status lk_job_complete_split(lk_region *region, const lk_tree *job, lk_tree *split);

#endif
