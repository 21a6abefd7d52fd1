/* A loss often compares transformed values, which the last layers turn back into the data's units.
 * A metric of quantities follows those layers, and its target goes back in step with them. */
#ifndef LK_NN_METRICS_UNITS_H
#define LK_NN_METRICS_UNITS_H

#include "nn/model/model.h"

/* Moves the input and the target that the metric took from the first loss to the units of the
 * model's output. */
lk_status lk_choose_units(const lk_model *model, lk_criterion *m);

#endif
