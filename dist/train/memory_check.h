/* Refuses a run that would run out of host memory, before it has any work to lose. */
#ifndef LK_DIST_TRAIN_MEMORY_CHECK_H
#define LK_DIST_TRAIN_MEMORY_CHECK_H

#include "dist/data/splits.h"
#include "nn/train/layout.h"

/* Collective. The splits are prepared, but the state has no buffers yet. A refusal names a
 * train.micro_batch_size with which this check passes, if there is one. */
lk_status lk_check_host_memory(const lk_splits *splits, const lk_buffer_layout *layout);

#endif
