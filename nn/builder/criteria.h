/* Reads a job's losses and metrics, and finds the outputs that each compares. */
#ifndef LK_NN_BUILDER_CRITERIA_H
#define LK_NN_BUILDER_CRITERIA_H

#include "nn/model/model.h"

lk_status lk_model_read_criteria(lk_model *model, const lk_tree *job);

#endif
