#include "nn/builder/standardized_loss.h"

#include "nn/builder/expand.h"
#include "nn/layers/families.h"
#include "nn/model/names.h"

#include <string.h>

static bool is_scaled(const lk_model *model, lk_output_id id)
{
    const lk_layer *layer = lk_model_layer(model, id);
    return layer && layer->type == &lk_unstandardize_prediction;
}

static bool reads(const lk_model *model, const lk_tree *loss, bool is_last_entry, lk_output_id last)
{
    const lk_tree *input = lk_tree_get(loss, "input");
    lk_output_id id = -1;
    if (input && lk_name_find(model, "", input->text, &id))
        return id == last;
    return is_last_entry && (!input || strcmp(input->text, "output") == 0);
}

static lk_status set_flag(lk_region *region, lk_tree *options, const char *key)
{
    lk_tree *flag = lk_tree_create(region, LK_TREE_SCALAR, "true", options);
    if (!flag)
        return LK_NO_MEMORY;
    lk_tree_append(options, key, flag);
    return LK_OK;
}

/* `layer` has its type and input. Its errors blame the loss. */
static lk_status add(lk_model *model, const lk_tree *loss, const char *stem, const char *suffix,
                     lk_layer layer, lk_output_id *output)
{
    layer.name = lk_region_format(&model->region, "%s.%s", stem, suffix);
    layer.options = lk_tree_create(&model->region, LK_TREE_MAP, "", loss);
    layer.input_count = 1;
    if (!layer.name || !layer.options)
        return LK_NO_MEMORY;
    LK_TRY(set_flag(&model->region, layer.options, "exact"));
    if (lk_get_flag(loss, "ignore_nan"))
        LK_TRY(set_flag(&model->region, layer.options, "ignore_nan"));
    LK_TRY(lk_model_add_layer(model, layer, output));
    return lk_name_add(model, (lk_name){layer.name, *output, .layer = model->layer_count - 1},
                       loss);
}

static lk_status add_layers(lk_model *model, const lk_tree *loss, lk_output_id *last)
{
    const char *stem = model->entries[model->entry_count - 1].name;
    const lk_layer *end = lk_model_layer(model, *last);
    lk_output_id input = *last, target = -1;
    if (!lk_name_find(model, "", lk_get_string(loss, "target"), &target))
        return lk_tree_fail(loss,
                            "with `standardize`, a loss's target must be a field or a layer before "
                            "'%s', which '%s' is not",
                            stem, lk_get_string(loss, "target"));
    if (end && (end->type->clips || end->type->decodes) && model->lint)
        return lk_tree_fail(loss,
                            "layer '%s' ends in %s, so it cannot give every standardized value; "
                            "name a layer before that as the loss's `input`",
                            stem, end->type->kind.name);
    lk_layer forward = {.type = &lk_standardize_target, .inputs = &target};
    lk_layer inverse = {.type = &lk_unstandardize_prediction,
                        .inputs = &input,
                        .source = model->layer_count,
                        .shared_key = ""};
    LK_TRY(add(model, loss, stem, "standardize", forward, last));
    LK_TRY(add(model, loss, stem, "unstandardize", inverse, last));
    LK_EACH (name, model->names, model->name_count)
        if (name->output == input && input >= model->field_count)
            name->output = *last;
    return LK_OK;
}

lk_status lk_add_target_scaling(lk_model *model, const lk_tree *job, bool is_last_entry,
                                lk_output_id *last)
{
    LK_EACH_CHILD (loss, lk_tree_get(job, "losses"))
        if (lk_get_flag(loss, "standardize") && reads(model, loss, is_last_entry, *last) &&
            !is_scaled(model, *last))
            return add_layers(model, loss, last);
    return LK_OK;
}

lk_status lk_standardize_operands(const lk_model *model, lk_criterion *loss)
{
    if (!lk_get_flag(loss->options, "standardize"))
        return LK_OK;
    if (!is_scaled(model, loss->input))
        return lk_tree_fail(loss->options,
                            "%s: with `standardize`, its input must be the output of an entry in "
                            "the job's `layers`, which '%s' is not",
                            loss->name, lk_model_output_name(model, loss->input));
    const lk_layer *inverse = lk_model_layer(model, loss->input),
                   *forward = &model->layers[inverse->source];
    if (*forward->inputs != loss->target)
        return lk_tree_fail(loss->options,
                            "%s: another loss gives its input the units of '%s', so it cannot "
                            "standardize another target",
                            loss->name, lk_model_output_name(model, *forward->inputs));
    loss->input = *inverse->inputs;
    loss->target = lk_model_output_of(model, forward);
    return LK_OK;
}
