#include "nn/model/pytorch.h"

#include "nn/model/layer.h"

#include <string.h>

static lk_status add_use(lk_region *region, lk_parameter_use use, const char *name,
                         lk_parameter_use **uses, int *count)
{
    if (!(use.name = name))
        return LK_NO_MEMORY;
    LK_EACH (other, *uses, use.parameter->layer == use.layer ? 0 : *count)
        if (other->parameter == use.parameter && strcmp(other->name, name) == 0)
            return LK_OK;
    return LK_APPEND(region, *uses, *count, use);
}

lk_status lk_model_list_uses(const lk_model *model, lk_region *region, lk_parameter_use **uses,
                             int *count)
{
    *uses = NULL;
    *count = 0;
    LK_EACH (layer, model->layers, model->layer_count)
        for (int slot = 0; slot < layer->parameter_count; slot++) {
            const lk_parameter *p = &model->parameters[layer->parameters[slot]];
            const char *key = layer->keys[slot];
            const lk_tree *names = lk_layer_parameter_names(layer, key);
            bool is_called_again = layer->shared_key && !*layer->shared_key;
            lk_parameter_use use = {NULL, layer, p, !is_called_again && !p->is_transient};
            if (!names)
                LK_TRY(add_use(region, use, lk_region_format(region, "%s.%s", layer->name, key),
                               uses, count));
            for (int i = 0; names && i < lk_imax(names->count, 1); i++)
                LK_TRY(add_use(region, use, lk_tree_at(names, i)->text, uses, count));
        }
    return LK_OK;
}
