#include "nn/builder/change.h"

#include "nn/builder/criteria.h"
#include "nn/builder/expand.h"
#include "nn/model/layer.h"

#include <string.h>

static bool is_counterpart(const lk_layer *a, const lk_layer *b)
{
    return strcmp(a->name, b->name) == 0 && strcmp(a->type->kind.name, b->type->kind.name) == 0 &&
           strcmp(lk_get_string(a->options, "share"), lk_get_string(b->options, "share")) == 0;
}

/* Layers without parameters may come and go between the others. */
static lk_status take_parameters(lk_model *model, const lk_model *trained, const lk_tree *job)
{
    lk_layer *own = model->layers, *end = own + model->layer_count;
    LK_EACH (layer, trained->layers, trained->layer_count) {
        if (layer->parameter_count == 0)
            continue;
        while (own < end && !is_counterpart(own, layer))
            own++;
        if (own == end)
            return lk_tree_fail(job,
                                "--set must leave the parameters as they are, but layer '%s' "
                                "(%s) would lose its own",
                                layer->name, layer->type->kind.name);
        own->parameters = layer->parameters;
        own->keys = layer->keys;
        own->parameter_count = layer->parameter_count;
        LK_EACH (index, layer->parameters, layer->parameter_count)
            if (trained->parameters[*index].layer == layer)
                model->parameters[*index].layer = own;
        own++;
    }
    return LK_OK;
}

lk_status lk_model_change(const lk_model *trained, const lk_tree *job, lk_model **changed)
{
    lk_model *model = *changed = lk_alloc(1, sizeof *model);
    if (!model)
        return LK_NO_MEMORY;
    *model = *trained;
    model->region = (lk_region){0};
    model->is_changed = true;
    model->layers = NULL;
    model->entries = NULL;
    model->names = NULL;
    model->classifier = model->output_classifier = NULL;
    model->layer_count = model->entry_count = model->name_count = 0;
    model->loss_count = model->metric_count = 0;
    model->class_rule_count = model->class_check_count = 0;
    model->parameters = lk_region_copy(&model->region, trained->parameters,
                                       trained->parameter_count, sizeof *model->parameters);
    LK_TRY(model->parameters ? lk_model_expand(model, job) : LK_NO_MEMORY);
    LK_TRY(lk_model_read_criteria(model, job));
    return take_parameters(model, trained, job);
}
