/* Runs a step that was not finite once more, to see where it went wrong. */
#ifndef LK_DIST_TRAIN_NONFINITE_H
#define LK_DIST_TRAIN_NONFINITE_H

#include "dist/train/step.h"

/* Collective, for the step over files that follows the state's progress. Gives a clause that starts
 * with a comma, or "" if the cause cannot be found. */
lk_text lk_step_find_nonfinite(lk_stepper *stepper, bool loss_is_finite);

#endif
