/* A loss often compares transformed values, which the last layers turn back into the data's units.
 * A metric of quantities follows those layers, and its target goes back in step with them. */
#ifndef LK_NN_METRICS_UNITS_H
#define LK_NN_METRICS_UNITS_H

#include "nn/model/model.h"

/* Moves the input and the target that the metric took from the first loss to the units of the
 * model's output. */
lk_status lk_choose_units(const lk_model *model, lk_criterion *m);

/* The field that the model's output predicts, in the field's units or as logits; or else -1. */
lk_output_id lk_model_predicted_field(const lk_model *model);

#endif
