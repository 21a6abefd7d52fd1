/* Makes a model from a job. */
#ifndef LK_NN_BUILDER_CREATE_H
#define LK_NN_BUILDER_CREATE_H

#include "nn/model/model.h"

/* `job` has checked top-level and `train` keys, and must outlive the model, as must `fields`. */
lk_status lk_model_create(lk_tree *job, const lk_field *fields, int field_count, lk_model **model);
void lk_model_free(lk_model *model);

#endif
