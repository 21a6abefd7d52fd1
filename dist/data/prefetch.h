/* Threads that read batches into a ring of slots before they are asked for. They expect each batch
 * to be followed by the next in its order, and start over from any request that is not that. */
#ifndef LK_DIST_DATA_PREFETCH_H
#define LK_DIST_DATA_PREFETCH_H

#include "core/base/error.h"
#include "dist/data/sampler.h"

enum { LK_PREFETCH_THREADS = 4 }; /* at most; several hide a disk's latency */

typedef struct lk_batch_request {
    lk_sampler sampler;
    int64_t position, examples;

    /* Optional: the next epoch's, which follows once so many examples of this one have been read.
     */
    lk_sampler next;
    int64_t epoch_end;
} lk_batch_request;

typedef struct lk_prefetch_options {
    lk_status (*fill)(void *context, const lk_batch_request *request, int slot, int thread);
    void *context;
    int slots, threads;
    int64_t examples, batch_size; /* of an epoch, and of all batches but its last */
} lk_prefetch_options;

typedef struct lk_prefetcher lk_prefetcher;

/* It must be stopped even on failure. Stopping accepts NULL. */
lk_status lk_prefetcher_start(const lk_prefetch_options *options, lk_prefetcher **prefetcher);
void lk_prefetcher_stop(lk_prefetcher *prefetcher);

/* Waits for a batch, whose slot is left alone until the next call. A failure to read one is not
 * known before it is taken. */
lk_status lk_prefetcher_take(lk_prefetcher *prefetcher, const lk_batch_request *request, int *slot);

#endif
