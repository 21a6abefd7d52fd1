/* What an optimizer is: a formula for the next value of a stretch of parameters. */
#ifndef LK_NN_OPTIM_OPTIMIZER_H
#define LK_NN_OPTIM_OPTIMIZER_H

#include "nn/model/forward.h"

typedef struct lk_update {
    lk_graph *g;
    lk_model *model;
    const lk_train_buffers *memory;
    const lk_tree *options;
    int64_t place; /* among the moments */
    lk_value weight, gradient;
    lk_value direction;
    lk_value weight_norm, direction_norm; /* f64, of the whole parameter; NULL for a vector */
    lk_value rate, count; /* f64 scalars: the learning rate, and this update's number from 1 */
    double decay;
    lk_value unscale; /* undoes the loss scale, if there is one */
    lk_value allowed; /* 0 if the step is not to leave a trace */
} lk_update;

typedef struct lk_optimizer_type {
    lk_registry_entry kind;
    lk_value (*next_weight)(lk_update *u);
    lk_value (*direction)(lk_update *u); /* a first half, if the second needs norms */
} lk_optimizer_type;

/* State with the weight's shape, which starts at zero. lk_keep gives it its next value. */
lk_value lk_moment(lk_update *u, const char *name);
lk_value lk_keep(lk_update *u, lk_value moment, lk_value next);

#endif
