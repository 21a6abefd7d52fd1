/* `lockstep predict`. */
#ifndef LK_DIST_EVAL_PREDICT_H
#define LK_DIST_EVAL_PREDICT_H

#include "dist/data/splits.h"
#include "dist/train/train_state.h"

/* Collective. Writes the outputs of `layers`, or of the last layer if there are none, for the split
 * that `data` gives, or else for the validation set. */
lk_status lk_predict(const lk_train_state *state, lk_splits *splits, lk_data data, lk_names layers,
                     const char *path);

#endif
