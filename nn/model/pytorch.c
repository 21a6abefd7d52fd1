#include "nn/model/pytorch.h"

#include "nn/model/layer.h"

#include <string.h>

typedef struct use_list {
    lk_region *region;
    lk_parameter_use *items;
    int count;
} use_list;

static lk_status add_use(use_list *list, const lk_layer *layer, const lk_parameter *p,
                         const char *name)
{
    if (!name)
        return LK_NO_MEMORY;
    LK_EACH (use, list->items, p->layer == layer ? 0 : list->count)
        if (use->parameter == p && strcmp(use->name, name) == 0)
            return LK_OK;
    if (!(list->items =
              lk_region_grow(list->region, list->items, list->count, sizeof *list->items)))
        return LK_NO_MEMORY;
    bool is_called_again = layer->shared_key && !*layer->shared_key;
    list->items[list->count++] =
        (lk_parameter_use){name, layer, p, !is_called_again && !p->is_transient};
    return LK_OK;
}

lk_status lk_model_list_uses(const lk_model *model, lk_region *region, lk_parameter_use **uses,
                             int *count)
{
    use_list list = {.region = region};
    LK_EACH (layer, model->layers, model->layer_count)
        for (int slot = 0; slot < layer->parameter_count; slot++) {
            const lk_parameter *p = &model->parameters[layer->parameters[slot]];
            const char *key = layer->keys[slot];
            const lk_tree *names = lk_layer_parameter_names(layer, key);
            if (!names)
                LK_TRY(
                    add_use(&list, layer, p, lk_region_format(region, "%s.%s", layer->name, key)));
            for (int i = 0; names && i < lk_imax(names->count, 1); i++)
                LK_TRY(add_use(&list, layer, p, lk_tree_at(names, i)->text));
        }
    *uses = list.items;
    *count = list.count;
    return LK_OK;
}
