/* A loss with `standardize: true` puts two layers after its input: a standardize of its target, and
 * the inverse of that on the input. The input's name then stands for the inverse, so all but that
 * loss see the target's units. */
#ifndef LK_NN_BUILDER_STANDARDIZED_LOSS_H
#define LK_NN_BUILDER_STANDARDIZED_LOSS_H

#include "nn/model/model.h"

/* After each entry of the job's `layers`, whose output is `*last`. */
lk_status lk_add_target_scaling(lk_model *model, const lk_tree *job, bool is_last_entry,
                                lk_output_id *last);

/* Moves the operands that such a loss has found by name to the standardized values. */
lk_status lk_standardize_operands(const lk_model *model, lk_criterion *loss);

#endif
