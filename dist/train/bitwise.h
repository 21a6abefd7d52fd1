/* train.bitwise: gradients that are bitwise identical on any number of ranks. */
#ifndef LK_DIST_TRAIN_BITWISE_H
#define LK_DIST_TRAIN_BITWISE_H

#include "dist/train/micro_batches.h"

/* Computes the gradients of the step's micro-batches, and adds them over all ranks. */
lk_status lk_step_sum_bitwise(lk_step_context *step);

#endif
