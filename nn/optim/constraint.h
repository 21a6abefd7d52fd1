/* Constraints: what is done to a weight after each step. */
#ifndef LK_NN_OPTIM_CONSTRAINT_H
#define LK_NN_OPTIM_CONSTRAINT_H

#include "nn/model/model.h"

extern const lk_registry lk_constraints;

bool lk_parameter_takes_constraint(const lk_parameter *p);

/* The constraint of its layer if that acts on it, and otherwise NULL. */
const lk_tree *lk_constraint_of(const lk_parameter *p);

/* `weight` holds the values of a parameter that has a constraint. */
lk_value lk_constrain(lk_graph *g, const lk_parameter *p, lk_value weight);

#endif
