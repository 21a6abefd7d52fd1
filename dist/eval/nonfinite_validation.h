/* Refuses data whose NaN or infinity spoils a score. One in masked padding does not. */
#ifndef LK_DIST_EVAL_NONFINITE_VALIDATION_H
#define LK_DIST_EVAL_NONFINITE_VALIDATION_H

#include "dist/data/loader.h"
#include "dist/train/train_state.h"

/* Collective. The loader has started. `scored` flags the outputs that scores depend on. */
lk_status lk_check_scored_data(const lk_train_state *state, lk_loader *loader, const bool *scored);

#endif
