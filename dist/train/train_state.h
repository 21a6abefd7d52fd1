/* For the files that fill rank 0's snapshot, or write it out. */
#ifndef LK_DIST_TRAIN_TRAIN_STATE_H
#define LK_DIST_TRAIN_TRAIN_STATE_H

#include "dist/api/trainer.h"

#define LK_EACH_PARAMETER(p, model) LK_EACH (p, (model)->parameters, (model)->parameter_count)

/* A parameter's place in a buffer that is laid out as the model's parameters are. */
static inline lk_tensor lk_parameter_in(const lk_model *model, char *buffer, const lk_parameter *p)
{
    return (lk_tensor){.data = buffer + p->offset * lk_dtypes[model->dtype].size,
                       .dtype = p->dtype,
                       .shape = p->shape};
}

bool lk_array_is_finite(const lk_tensor *array);

#endif
