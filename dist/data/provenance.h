/* What a run's checkpoints record of its data, and the checks that rest on it. All on rank 0. */
#ifndef LK_DIST_DATA_PROVENANCE_H
#define LK_DIST_DATA_PROVENANCE_H

#include "dist/data/splits.h"

/* Fingerprints the splits into the job's provenance. Without `must_read`, a damaged source gets
 * none, so that the run can continue once it has been restored. */
lk_status lk_provenance_fingerprint(const lk_splits *splits, bool must_read);

/* The first of the loader's sources whose fingerprint differs from `before`, or NULL. */
const lk_source *lk_find_changed_source(const lk_loader *loader, const lk_fingerprints *before,
                                        const lk_fingerprints *now);

/* Divides rank 0's splits anew, which then serve only for these checks until they are reopened. */
lk_status lk_provenance_hold_out(const lk_splits *splits, lk_partition partition);

/* The checkpoint that a run takes its first weights from. */
typedef struct lk_ancestor {
    const char *path;
    const lk_job *job;
    const lk_progress *progress;
} lk_ancestor;

/* Lists the rows that a new run trains on, with those that the weights of `earlier` have seen, and
 * refuses a validation set that has any. Where the earlier hold-out would have none, the run takes
 * that over instead. `earlier` may be NULL. */
lk_status lk_provenance_start(const lk_splits *splits, const lk_ancestor *earlier);

/* The same for a run that continues from a checkpoint with this provenance. */
lk_status lk_provenance_continue(const lk_splits *splits, const lk_provenance *before,
                                 bool is_new_validation);

/* Refuses a split with rows that the job's checkpoint was trained on. */
lk_status lk_provenance_check_unseen(lk_job *job, const lk_loader *loader);

/* For the validation set of a job that was read from a checkpoint. */
lk_status lk_provenance_check_validation(lk_job *job, const lk_loader *loader);

#endif
