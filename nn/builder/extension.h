/* The types of layers and losses: the built-in ones, and those that the program has registered. */
#ifndef LK_NN_BUILDER_EXTENSION_H
#define LK_NN_BUILDER_EXTENSION_H

#include "nn/loss/loss.h"
#include "nn/model/layer.h"

/* NULL if there is none of that name. `suggestion` is optional. */
const lk_layer_type *lk_find_layer_type(const char *name, lk_suggestion *suggestion);

extern const lk_registry lk_losses;

#endif
