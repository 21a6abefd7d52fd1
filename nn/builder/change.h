/* A trained model with other options for its layers, such as a rollout's `steps`. */
#ifndef LK_NN_BUILDER_CHANGE_H
#define LK_NN_BUILDER_CHANGE_H

#include "nn/model/model.h"

/* Reads the layers, losses and metrics of `job`, and gives them the parameters of `trained`, which
 * must outlive the result. They need not fit the training data's shapes, so the result runs only
 * through lk_model_resize. It must be freed even on failure. */
lk_status lk_model_change(const lk_model *trained, const lk_tree *job, lk_model **changed);

#endif
