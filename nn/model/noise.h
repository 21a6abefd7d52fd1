/* The random numbers of a step. Each follows from the seed, the step, a name and an index in the
 * global batch. */
#ifndef LK_NN_MODEL_NOISE_H
#define LK_NN_MODEL_NOISE_H

#include "nn/model/layer.h"

/* The layer whose draws this one uses: the one that `like` leads to, or else itself. */
const lk_layer *lk_layer_leader(const lk_call *c);

typedef lk_value lk_distribution(lk_graph *g, lk_dtype dtype, lk_value key, lk_value stream,
                                 lk_value index);

/* `shape` is that of a batch. */
lk_value lk_layer_draw(lk_call *c, lk_distribution *from, lk_shape shape);

/* A formula's draws, which are numbered by `call`. In evaluation they follow from the example's
 * index in its data, and not from the step. */
lk_value lk_formula_draw(lk_call *c, lk_distribution *from, lk_dtype dtype, int call,
                         lk_shape shape);

extern const lk_registry lk_weight_noises;

/* `weight` itself, unless the layer trains and has `weight_noise`. */
lk_value lk_add_weight_noise(lk_call *c, const lk_parameter *p, lk_value weight);

#endif
