/* For the files that fill rank 0's snapshot, or write it out. */
#ifndef LK_DIST_TRAIN_TRAIN_STATE_H
#define LK_DIST_TRAIN_TRAIN_STATE_H

#include "dist/api/trainer.h"

#define LK_EACH_PARAMETER(p, model) LK_EACH (p, (model)->parameters, (model)->parameter_count)

bool lk_array_is_finite(const lk_tensor *array);

#endif
