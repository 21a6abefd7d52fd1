/* What each layer of a model gives, holds and costs. */
#ifndef LK_NN_MODEL_STATS_H
#define LK_NN_MODEL_STATS_H

#include "lockstep/summary.h"
#include "nn/model/model.h"

/* Fills in the summary's layers and their total. Its names are the model's. */
lk_status lk_model_stats(const lk_model *model, lk_region *region, lk_summary *summary);

#endif
