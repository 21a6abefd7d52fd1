/* Makes a model from a job. */
#ifndef LK_NN_BUILDER_CREATE_H
#define LK_NN_BUILDER_CREATE_H

#include "nn/model/model.h"

/* `job` has checked top-level and `train` keys, and must outlive the model, as must `fields`. */
lk_status lk_model_create(lk_tree *job, const lk_field *fields, int field_count, lk_model **model);

/* A copy for evaluating examples of other shapes with the same parameters. It computes only the
 * `needed` outputs, and has losses and metrics only if it `is_scored`. The arguments must outlive
 * it, and it must be freed even on failure. */
lk_status lk_model_resize(const lk_model *model, const lk_field *fields, const bool *needed,
                          bool is_scored, lk_model **resized);

void lk_model_free(lk_model *model);

#endif
