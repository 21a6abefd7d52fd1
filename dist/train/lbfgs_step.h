/* An iteration of L-BFGS. All ranks hold the same gradient and history, so they take the same
 * decisions and exchange only gradients. */
#ifndef LK_DIST_TRAIN_LBFGS_STEP_H
#define LK_DIST_TRAIN_LBFGS_STEP_H

#include "dist/train/micro_batches.h"

/* Makes the stepper's `lbfgs`, unless it has one. */
lk_status lk_lbfgs_create(lk_stepper *stepper);

/* Accepts NULL. */
void lk_lbfgs_free(struct lk_lbfgs *lbfgs);

/* Collective. Starts from the gradient that the device holds, unless the step has failed. It waits
 * for the device, and advances the state's progress in L-BFGS. */
lk_status lk_lbfgs_iterate(lk_step_context *step);

#endif
