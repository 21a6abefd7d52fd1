#include "nn/model/outputs.h"

#include "nn/model/names.h"

#include <string.h>

static lk_status add(const lk_model *model, const char *layer, lk_outputs *outputs)
{
    const char *name = layer ? layer : "output";
    for (int i = 0; i < outputs->count; i++)
        if (strcmp(outputs->names[i], name) == 0)
            return LK_OK;
    lk_output_id *id = &outputs->ids[outputs->count];
    if (lk_model_find_output(model, layer, id) != LK_OK)
        return lk_fail(LK_INVALID, "--layer: %s", lk_error_message());
    outputs->needed[*id] = true;
    outputs->names[outputs->count++] = name;
    return LK_OK;
}

lk_status lk_model_choose_outputs(const lk_model *model, const char *const *layers, int count,
                                  lk_region *region, lk_outputs *outputs)
{
    *outputs =
        (lk_outputs){.names = lk_region_alloc(region, count + 1, sizeof *outputs->names),
                     .ids = lk_region_alloc(region, count + 1, sizeof *outputs->ids),
                     .needed = lk_region_alloc(region, lk_model_output_count(model), sizeof(bool))};
    if (!outputs->names || !outputs->ids || !outputs->needed)
        return LK_NO_MEMORY;
    LK_TRY(add(model, NULL, outputs));
    for (int i = 0; i < count; i++)
        LK_TRY(add(model, layers[i], outputs));
    lk_model_needs(model, outputs->needed);
    return LK_OK;
}
