/* Refuses a run that would run out of host memory, before it has any work to lose. */
#ifndef LK_DIST_TRAIN_MEMORY_CHECK_H
#define LK_DIST_TRAIN_MEMORY_CHECK_H

#include "dist/data/splits.h"
#include "nn/train/layout.h"

/* Collective. The splits are prepared, but the state has no buffers yet. A refusal names the
 * settings with which this check passes, if there are any: a train.micro_batch_size alone if that
 * is enough, and otherwise recomputation, sharded parameters or both. A size that would change the
 * results comes last. */
lk_status lk_check_host_memory(const lk_splits *splits, const lk_buffer_layout *layout);

#endif
