/* Mistakes that only the data and the model together show. */
#ifndef LK_IO_JOB_FIELD_LINT_H
#define LK_IO_JOB_FIELD_LINT_H

#include "io/dataset/split.h"
#include "nn/model/model.h"

/* Refuses classes that the model would take for quantities, and a target that is among the inputs
 * by accident. `train` has a source for each of the model's fields. */
lk_status lk_lint_fields(const lk_model *model, const lk_data_split *train);

#endif
