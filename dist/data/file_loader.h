/* A loader whose sources are open gathers each batch into a slot, and checks its labels. The caller
 * does that itself if the data is in memory. Otherwise the prefetcher's threads do it ahead. */
#ifndef LK_DIST_DATA_FILE_LOADER_H
#define LK_DIST_DATA_FILE_LOADER_H

#include "dist/data/loader.h"

/* Checks the sources' shapes against the fields, and allocates the buffers on the device. */
lk_status lk_loader_prepare(lk_loader *loader);

/* Collective, before the first read. Caches what fits, and gets ready to prefetch the rest. */
lk_status lk_loader_start(lk_loader *loader);

/* Reads this rank's part of the batch of `examples` from `position` on. It sets `batch` even on
 * failure. */
lk_status lk_loader_read(lk_loader *loader, const lk_sampler *sampler, int64_t position,
                         int64_t examples);

/* The same for a request that may tell the prefetcher about the next epoch. */
lk_status lk_loader_serve(lk_loader *loader, const lk_batch_request *request);

/* How many local batches of this size the prefetcher holds. */
int lk_prefetch_slots(double batch_bytes);

#endif
