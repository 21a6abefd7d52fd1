/* How parameters start. Each value follows from the seed, the parameter's name and its index. */
#ifndef LK_NN_MODEL_INIT_H
#define LK_NN_MODEL_INIT_H

#include "nn/model/model.h"

extern const lk_registry lk_inits;

/* Checks an `init` of the layer called `owner`, and spells it out. */
lk_status lk_init_check(lk_region *region, lk_tree *init, const char *owner);
bool lk_init_needs_fans(const lk_tree *init);

/* Whether its layer's `init` sets it. */
bool lk_parameter_takes_init(const lk_parameter *p);

/* Of the elements with these flat indices. It is in f64 whatever the model's type, so that an f32
 * job starts where the same job in f64 does. */
lk_value lk_initial_value(lk_graph *g, const lk_model *model, const lk_parameter *p,
                          lk_value index);

#endif
