/* A model's parameters as the state_dict of the equivalent PyTorch module names them. */
#ifndef LK_NN_MODEL_PYTORCH_H
#define LK_NN_MODEL_PYTORCH_H

#include "nn/model/model.h"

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

#endif
