/* Opens the splits of a job as loaders. */
#ifndef LK_DIST_DATA_SPLITS_H
#define LK_DIST_DATA_SPLITS_H

#include "dist/data/cache.h"
#include "io/job/job.h"

typedef struct lk_splits {
    const lk_runtime *runtime;
    lk_job *job;
    lk_cache_budget budget;
    lk_loader *train, *validation; /* NULL unless they are open */
} lk_splits;

/* None is open yet. */
lk_splits lk_splits_of(const lk_runtime *runtime, lk_job *job);
void lk_splits_close(lk_splits *splits);

/* Collective. Opens both splits of a parsed job, and makes its model for them. It reads no example,
 * and needs no device. */
lk_status lk_splits_open(lk_splits *splits);

/* Gives both their buffers on the device. */
lk_status lk_splits_prepare(lk_splits *splits);

/* Collective. Opens and prepares both again, divided by another partition. */
lk_status lk_splits_reopen(lk_splits *splits, lk_partition partition);

/* Collective, but a failure must still be agreed on. The split that `data` gives or names, or else
 * the job's validation set. */
lk_status lk_splits_choose(lk_splits *splits, lk_data data, lk_tree **split);

/* What a loader is to read of a split. */
typedef struct lk_split_request {
    const bool *needed;     /* for each field; NULL if all are */
    lk_shape tile, overlap; /* as in lk_data */
    const lk_field *target; /* optional: it becomes the loader's, if the split has it */
} lk_split_request;

/* Collective. A loader, yet to be prepared, for one pass. It must be closed even on failure. */
lk_status lk_splits_open_once(lk_splits *splits, lk_tree *split, lk_split_request request,
                              lk_loader **loader);

/* What the job's batches look like. It has label rules once the job has a model. */
lk_batch_format lk_job_batch_format(const lk_job *job);

static inline int64_t lk_count_examples(const lk_loader *loader)
{
    return loader ? loader->data.examples : 0;
}

#endif
