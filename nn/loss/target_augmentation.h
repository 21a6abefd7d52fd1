/* Geometric augmentation moves the targets too: a loss gives its target, mask and weight the flips
 * and crops of its input that they lack. */
#ifndef LK_NN_LOSS_TARGET_AUGMENTATION_H
#define LK_NN_LOSS_TARGET_AUGMENTATION_H

#include "nn/loss/comparison.h"

/* Gives `x`, a value of the output `id` in y's rank, the flips and crops that y has had. */
lk_value lk_move_like_output(lk_comparison *c, lk_output_id id, lk_value x);

/* 0 where a crop has shifted zeros into the target, or NULL. */
lk_value lk_uncropped_mask(lk_comparison *c);

#endif
