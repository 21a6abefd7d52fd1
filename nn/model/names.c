#include "nn/model/names.h"

#include "nn/model/layer.h"

#include <string.h>

/* After FNV-1a. Comparing the names themselves takes seconds in the largest models. */
static uint64_t hash_on(uint64_t hash, const char *text)
{
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * 0x100000001b3;
    return hash;
}

static const lk_name *find_name(const lk_model *model, const char *prefix, const char *name)
{
    size_t length = strlen(prefix);
    uint64_t hash = hash_on(hash_on(0, prefix), name);
    for (int i = model->name_count - 1; i >= 0; i--) {
        const lk_name *known = &model->names[i];
        if (known->hash == hash && strncmp(known->name, prefix, length) == 0 &&
            strcmp(known->name + length, name) == 0)
            return known;
    }
    return NULL;
}

/* Copy 1 of a repeated layer refers to copy 1 of another, and to the whole of any other. */
static const lk_name *find_visible(const lk_model *model, const char *prefix, const char *name,
                                   const char *copy)
{
    const lk_name *found = find_name(model, prefix, name);
    found = found ? found : find_name(model, "", name);
    const lk_name *same_copy =
        found && found->layer == LK_REPEATED ? find_name(model, found->name, copy) : NULL;
    return same_copy ? same_copy : found;
}

bool lk_name_find(const lk_model *model, const char *prefix, const char *name, lk_output_id *id)
{
    const lk_name *found = find_visible(model, prefix, name, "");
    if (found)
        *id = found->output;
    return found;
}

void lk_name_offer_all(const lk_model *model, const char *prefix, lk_suggestion *suggestion)
{
    for (int i = 0; i < model->name_count; i++) {
        const char *known = model->names[i].name;
        lk_suggestion_offer(suggestion,
                            known + (strncmp(known, prefix, strlen(prefix)) ? 0 : strlen(prefix)));
    }
}

lk_status lk_name_resolve(const lk_model *model, const char *prefix, const char *name,
                          lk_output_id *id)
{
    if (lk_name_find(model, prefix, name, id))
        return LK_OK;
    lk_suggestion suggestion = {.word = name};
    lk_name_offer_all(model, prefix, &suggestion);
    return lk_fail(LK_INVALID, "no field or earlier layer is called '%s'; %s", name,
                   lk_suggestion_hint(&suggestion).text);
}

lk_status lk_model_find_output(const lk_model *model, const char *name, lk_output_id *id)
{
    *id = lk_model_output_count(model) - 1;
    return !name || (strcmp(name, "output") == 0 && !find_name(model, "", name))
               ? LK_OK
               : lk_name_resolve(model, "", name, id);
}

lk_status lk_name_add(lk_model *model, lk_name name, const lk_tree *node)
{
    if (!name.name)
        return LK_NO_MEMORY;
    const lk_name *taken = find_name(model, "", name.name);
    if (taken)
        return lk_tree_fail(node, "layer '%s': %s has that name already", name.name,
                            taken < model->names + model->field_count ? "a field"
                                                                      : "another layer");
    if (model->name_count >= 4 * LK_MAX_LAYERS || model->layer_count > LK_MAX_LAYERS)
        return lk_tree_fail(node, "the model has more than %d layers", LK_MAX_LAYERS);
    name.hash = hash_on(0, name.name);
    return LK_APPEND(&model->region, model->names, model->name_count, name);
}

static lk_status take_source(const lk_model *model, const lk_name *name, const lk_tree *node,
                             lk_layer *layer)
{
    if (name->layer < 0)
        return lk_tree_fail(node, "layer '%s': '%s' must name a single layer, which '%s' is not",
                            layer->name, node->key, name->name);
    layer->source = name->layer;
    const char *ours = layer->type->kind.name, *theirs = model->layers[name->layer].type->kind.name;
    const char *wanted = strcmp(node->key, "of") == 0 && layer->type->inverse_of
                             ? layer->type->inverse_of
                         : strcmp(node->key, "like") == 0 ? ours
                                                          : theirs;
    if (strcmp(theirs, wanted) != 0)
        return lk_tree_fail(node, "layer '%s': '%s' must name a %s, but '%s' is a %s", layer->name,
                            node->key, wanted, name->name, theirs);
    return LK_OK;
}

/* `share` may name a parameter, whose key follows one of the dots. */
static lk_status find_referent(const lk_model *model, const char *prefix, const char *copy,
                               const lk_tree *node, lk_layer *layer, const lk_name **found)
{
    lk_text name = lk_text_format("%s", node->text);
    layer->shared_key = strcmp(node->key, "like") == 0 ? layer->shared_key : "";
    while (!(*found = find_visible(model, prefix, name.text, copy))) {
        char *dot = strrchr(name.text, '.');
        if (!dot || strcmp(node->key, "share") != 0) {
            lk_output_id unused = 0;
            lk_name_resolve(model, prefix, name.text, &unused);
            return lk_tree_fail(node, "layer '%s': %s", layer->name, lk_error_message());
        }
        *dot = '\0';
        layer->shared_key = node->text + (dot + 1 - name.text);
    }
    return LK_OK;
}

lk_status lk_name_source(const lk_model *model, lk_name_scope names, lk_layer *layer,
                         const char **shared_block)
{
    const lk_tree *node = lk_tree_get(layer->options, "like");
    const lk_name *found = NULL;
    if (!node && names.shared_block) {
        found = find_name(model, names.shared_block, layer->name + strlen(names.prefix) - 1);
        if (!found)
            return lk_tree_fail(layer->options, "layer '%s': '%s', which it shares, has no '%s'",
                                layer->name, names.shared_block,
                                layer->name + strlen(names.prefix));
        layer->source = found->layer;
        layer->shared_key = found->layer < 0 ? NULL : "";
        *shared_block = found->name;
        return LK_OK;
    }
    node = node ? node : lk_tree_get(layer->options, "of");
    node = node ? node : lk_tree_get(layer->options, "share");
    if (!node)
        return LK_OK;
    LK_TRY(find_referent(model, names.prefix, names.copy, node, layer, &found));
    *shared_block = found->name;
    if (layer->type && !layer->type->rolls_out)
        return take_source(model, found, node, layer);
    return *layer->shared_key
               ? lk_tree_fail(node, "layer '%s': a block can share only a whole block, not '%s'",
                              layer->name, node->text)
               : LK_OK;
}

static bool is_parameter_name(const lk_tree *name)
{
    return name && *name->text && !strchr(name->text, '/') && strcmp(name->text, ".") != 0;
}

lk_status lk_check_parameter_names(lk_model *model, const lk_layer *layer, bool is_block)
{
    const lk_tree *all = lk_tree_get(layer->options, "parameter_names");
    const lk_tree *given = all ? all : lk_tree_get(layer->options, "frozen_parameters");
    if (given && is_block)
        return lk_tree_fail(given, "layer '%s': '%s' belongs on a layer inside the block",
                            layer->name, given->key);
    LK_EACH_CHILD (names, all)
        for (int i = 0; i < lk_imax(names->count, 1); i++)
            if (names->kind == LK_TREE_MAP || !is_parameter_name(lk_tree_at(names, i)))
                return lk_tree_fail(names,
                                    "layer '%s': 'parameter_names' needs a name without '/' for "
                                    "'%s', or a list of those",
                                    layer->name, names->key);
    model->names_parameters |= all != NULL;
    return LK_OK;
}
