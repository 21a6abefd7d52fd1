/* Each output carries the flips and crops that it has been through, so that a loss can give its
 * target the same ones. */
#ifndef LK_NN_MODEL_AUGMENTATION_H
#define LK_NN_MODEL_AUGMENTATION_H

#include "nn/model/layer.h"

typedef struct lk_move {
    const lk_layer *layer; /* whose draws it uses */
    const struct lk_move *previous;
} lk_move;

/* Those of the layer's output `y`. */
lk_moves lk_layer_moves(const lk_call *c, lk_value y);

/* Compares the earlier moves too. */
bool lk_same_moves(const lk_move *a, const lk_move *b);

/* Whether `x` has the size of `other` along each axis that is moved. */
bool lk_same_moved_sizes(const lk_move *move, lk_value x, lk_value other);

#endif
