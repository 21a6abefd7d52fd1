/* A rollout is a range of the model's layers: its state, an entry for each input in `per_step`, its
 * block's layers, and then the `rollout` itself, whose inputs are the block's output and the state.
 * The forward pass runs the first step as it runs any layers, and the `rollout` runs the others. */
#ifndef LK_NN_LAYERS_ROLLOUT_H
#define LK_NN_LAYERS_ROLLOUT_H

#include "nn/model/layer.h"

extern const lk_layer_type lk_rollout_state, lk_rollout_entry;

/* After the first pass: finds out which rollouts cannot be scans. */
void lk_choose_unrolled_rollouts(lk_forward *f);

#endif
