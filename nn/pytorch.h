/* Where a model differs from the PyTorch module that one would write for it. */
#ifndef LK_NN_PYTORCH_H
#define LK_NN_PYTORCH_H

#include "nn/model.h"

/* One of the names of a parameter, which has one for each layer that uses it. */
typedef struct lk_parameter_use {
    const char *name;
    const lk_layer *layer;
    const lk_parameter *parameter;
    bool in_state_dict; /* a layer that shares all of another is one module, called twice */
} lk_parameter_use;

/* In the order of the layers, so that a parameter's owner comes first. */
lk_status lk_model_list_uses(const lk_model *model, lk_region *region, lk_parameter_use **uses,
                             int *count);

/* The first `reshape`, or `flatten` with `channels_first` unset, that mixes places with channels
 * which PyTorch has first, and so gives the values another order; or NULL. */
lk_status lk_model_find_unlike_order(lk_model *model, const lk_layer **unlike);

#endif
