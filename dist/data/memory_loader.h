/* Batches from the calling program's memory. Nothing here is collective. */
#ifndef LK_DIST_DATA_MEMORY_LOADER_H
#define LK_DIST_DATA_MEMORY_LOADER_H

#include "dist/data/loader.h"
#include "lockstep/steps.h"

/* Checks the `count` fields of a batch, and makes those that are `needed` the loader's local batch.
 * Any copies go into `w`. If the device's buffers had to be replaced, for more rows or other types,
 * it sets `has_moved`, even on failure: plans that read them are then void. */
lk_status lk_loader_take(lk_loader *loader, lk_workspace *w, const lk_examples *batch, int count,
                         const bool *needed, bool *has_moved);

#endif
