#include "nn/pytorch.h"

#include "nn/layer.h"

#include <string.h>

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

static bool is_a(const lk_layer *layer, const char *type)
{
    return strcmp(layer->type->kind.name, type) == 0;
}

/* Whether PyTorch has the channels of the layer's output first, given that of each earlier signal.
 */
static bool has_channels_first(const lk_layer *layer, const bool *signals)
{
    for (const lk_layer_type *type = lk_window_layers; type->kind.name; type++)
        if (layer->type == type)
            return true;
    bool inherited = false;
    for (int i = 0; i < layer->input_count; i++)
        inherited |= signals[layer->inputs[i]];
    /* What works on the last axis there has had the channels moved to it. */
    return inherited && !is_a(layer, "dense") && !is_a(layer, "permute") &&
           !is_a(layer, "reshape") && !is_a(layer, "attention") && !is_a(layer, "rnn") &&
           !is_a(layer, "gru") && !is_a(layer, "lstm");
}

/* With a single place or a single channel, both orders are the same. */
static bool mixes_channels(const lk_layer *layer, lk_value x, lk_value y)
{
    bool rearranges = is_a(layer, "reshape") ||
                      (is_a(layer, "flatten") && !lk_tree_get(layer->options, "channels_first"));
    return rearranges && lk_dim(x, -1) > 1 && lk_example_size(x) > lk_dim(x, -1) &&
           lk_dim(y, -1) != lk_dim(x, -1);
}

lk_status lk_model_find_unlike_order(lk_model *model, const lk_layer **unlike)
{
    enum { IMAGE_AXES = 3 };
    lk_graph g = {0};
    lk_trace t = {.g = &g, .model = model, .memory = &(lk_memory){0}};
    lk_tensor *fields = lk_graph_alloc(&g, model->field_count, sizeof *fields);
    bool *first = lk_graph_alloc(&g, model->field_count + model->layer_count, sizeof *first);
    bool traced = fields && first && lk_trace_forward(&t, &(lk_batch){1, fields});
    *unlike = NULL;
    for (int f = 0; traced && f < model->field_count; f++)
        first[f] = model->fields[f].shape.rank >= IMAGE_AXES;
    for (int i = 0; traced && !*unlike && i < model->layer_count; i++) {
        const lk_layer *layer = &model->layers[i];
        lk_signal input = layer->inputs[0], output = model->field_count + i;
        first[output] = has_channels_first(layer, first);
        if (first[input] && mixes_channels(layer, t.signals[input], t.signals[output]))
            *unlike = layer;
    }
    lk_status status = g.status;
    lk_graph_free(&g);
    return status;
}
