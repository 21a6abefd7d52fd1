/* What an optimizer is: a formula for the next value of a flat range of parameters. */
#ifndef LK_NN_OPTIM_OPTIMIZER_H
#define LK_NN_OPTIM_OPTIMIZER_H

#include "nn/model/model.h"

typedef struct lk_update {
    lk_graph *g;
    const lk_model *model;
    lk_model *draft; /* the same model while its moments are being found; otherwise NULL */
    const lk_tree *options;
    void *moments[LK_MAX_MOMENTS]; /* the range's, on the device */
    lk_value weight, gradient;
    lk_value direction;
    lk_value weight_norm, direction_norm; /* f64, of the whole parameter; NULL for a vector */
    lk_value rate, count; /* f64 scalars: the learning rate, and this update's number from 1 */
    double decay;
    lk_value allowed; /* 0 if the step must change nothing */
} lk_update;

typedef struct lk_optimizer_type {
    lk_registry_entry kind;
    lk_value (*next_weight)(lk_update *u);
    lk_value (*direction)(lk_update *u); /* optional: what next_weight needs the norm of */

    /* Instead of those, for one that is no such formula: checks the job, and completes the model.
     */
    lk_status (*configure)(lk_model *model, const lk_tree *job);
} lk_optimizer_type;

extern const lk_registry lk_optimizers;

/* Whether weight decay, if there is any, acts on it. */
static inline bool lk_parameter_decays(const lk_model *model, const lk_parameter *p)
{
    return p->shape.rank > 1 ||
           lk_get_flag(lk_tree_get(model->train, "optimizer"), "decay_vectors");
}

/* Assigns `next` to `state` if the step is allowed. It returns what `state` then holds, so that
 * `next` need not outlive the assignment. */
lk_value lk_keep(lk_update *u, lk_value state, lk_value next);

/* Builds the formula once, to check its options and to find the model's moments. */
void lk_optimizer_find_moments(lk_graph *g, lk_model *model);

#endif
