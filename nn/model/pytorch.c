#include "nn/model/pytorch.h"

lk_status lk_model_list_uses(const lk_model *model, lk_region *region, lk_parameter_use **uses,
                             int *count)
{
    *count = 0;
    for (int i = 0; i < model->layer_count; i++)
        *count += model->layers[i].parameter_count;
    lk_parameter_use *use = *uses = lk_region_alloc(region, *count, sizeof *use);
    if (!use)
        return LK_NO_MEMORY;
    for (const lk_layer *layer = model->layers; layer < model->layers + model->layer_count; layer++)
        for (int slot = 0; slot < layer->parameter_count; slot++, use++) {
            use->layer = layer;
            use->parameter = &model->parameters[layer->parameters[slot]];
            use->name = lk_region_format(region, "%s.%s", layer->name, use->parameter->key);
            use->in_state_dict = !layer->shared_key || *layer->shared_key;
            if (!use->name)
                return LK_NO_MEMORY;
        }
    return LK_OK;
}
