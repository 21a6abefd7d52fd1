/* Measures the mean and the deviation that each `standardize` layer needs. */
#ifndef LK_DIST_EVAL_DATASET_STATISTICS_H
#define LK_DIST_EVAL_DATASET_STATISTICS_H

#include "dist/data/loader.h"
#include "dist/train/train_state.h"

/* Collective. Sets those that no file has given, from a pass over the training set for each. */
lk_status lk_measure_dataset_statistics(lk_train_state *state, lk_loader *train);

#endif
