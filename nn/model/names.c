/* The names of fields and layers, and how one layer refers to another. */
#include "nn/model/layer.h"

#include <stdio.h>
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

lk_status lk_name_resolve(const lk_model *model, const char *prefix, const char *name,
                          lk_output_id *signal)
{
    const lk_name *found = find_name(model, prefix, name);
    if (!found)
        found = find_name(model, "", name);
    if (found) {
        *signal = found->signal;
        return LK_OK;
    }
    lk_suggestion guess = {.word = name};
    for (int i = 0; i < model->name_count; i++) {
        const char *known = model->names[i].name;
        lk_suggestion_offer(&guess,
                            known + (strncmp(known, prefix, strlen(prefix)) ? 0 : strlen(prefix)));
    }
    return lk_fail(LK_INVALID, "no field or earlier layer is called '%s'; %s", name,
                   lk_suggestion_hint(&guess).text);
}

lk_status lk_model_find_output(const lk_model *model, const char *name, lk_output_id *signal)
{
    *signal = model->field_count + model->layer_count - 1;
    return !name || (strcmp(name, "output") == 0 && !find_name(model, "", name))
               ? LK_OK
               : lk_name_resolve(model, "", name, signal);
}

lk_status lk_name_add(lk_model *model, lk_name name, const lk_tree *place)
{
    if (!name.name)
        return LK_NO_MEMORY;
    const lk_name *taken = find_name(model, "", name.name);
    if (taken)
        return lk_tree_fail(place, "layer '%s': %s has that name already", name.name,
                            taken < model->names + model->field_count ? "a field"
                                                                      : "another layer");
    if (model->name_count >= 4 * LK_MAX_LAYERS || model->layer_count > LK_MAX_LAYERS)
        return lk_tree_fail(place, "the model has more than %d layers", LK_MAX_LAYERS);
    model->names = lk_region_grow(&model->region, model->names, model->name_count, sizeof(lk_name));
    if (!model->names)
        return LK_NO_MEMORY;
    name.hash = hash_on(0, name.name);
    model->names[model->name_count++] = name;
    return LK_OK;
}

static lk_status take_source(const lk_model *model, const lk_name *name, const lk_tree *place,
                             lk_layer *layer)
{
    if (name->layer < 0)
        return lk_tree_fail(place, "layer '%s': '%s' must name a single layer, which '%s' is not",
                            layer->name, place->key, name->name);
    layer->source = name->layer;
    const char *ours = layer->type->kind.name, *theirs = model->layers[name->layer].type->kind.name;
    const char *wanted = strcmp(place->key, "of") == 0     ? "standardize"
                         : strcmp(place->key, "like") == 0 ? ours
                                                           : theirs;
    if (strcmp(theirs, wanted) != 0)
        return lk_tree_fail(place, "layer '%s': '%s' must name a %s, but '%s' is a %s", layer->name,
                            place->key, wanted, name->name, theirs);
    return LK_OK;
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

/* `share` may name a parameter, whose key follows one of the dots. */
static lk_status find_referent(const lk_model *model, const char *prefix, const char *copy,
                               const lk_tree *place, lk_layer *layer, const lk_name **found)
{
    lk_text name;
    snprintf(name.text, sizeof name.text, "%s", place->text);
    layer->shared_key = strcmp(place->key, "like") == 0 ? layer->shared_key : "";
    while (!(*found = find_visible(model, prefix, name.text, copy))) {
        char *dot = strrchr(name.text, '.');
        if (!dot || strcmp(place->key, "share") != 0) {
            lk_output_id unused = 0;
            lk_name_resolve(model, prefix, name.text, &unused);
            return lk_tree_fail(place, "layer '%s': %s", layer->name, lk_error_message());
        }
        *dot = '\0';
        layer->shared_key = place->text + (dot + 1 - name.text);
    }
    return LK_OK;
}

lk_status lk_name_source(const lk_model *model, lk_names_in names, lk_layer *layer,
                         const char **twin)
{
    const lk_tree *place = lk_tree_get(layer->options, "like");
    const lk_name *found = NULL;
    if (!place && names.twin) {
        found = find_name(model, names.twin, layer->name + strlen(names.prefix) - 1);
        if (!found)
            return lk_tree_fail(layer->options, "layer '%s': '%s', which it shares, has no '%s'",
                                layer->name, names.twin, layer->name + strlen(names.prefix));
        layer->source = found->layer;
        layer->shared_key = found->layer < 0 ? NULL : "";
        *twin = found->name;
        return LK_OK;
    }
    place = place ? place : lk_tree_get(layer->options, "of");
    place = place ? place : lk_tree_get(layer->options, "share");
    if (!place)
        return LK_OK;
    LK_TRY(find_referent(model, names.prefix, names.copy, place, layer, &found));
    *twin = found->name;
    if (layer->type)
        return take_source(model, found, place, layer);
    return *layer->shared_key
               ? lk_tree_fail(place, "layer '%s': a block can share only a whole block, not '%s'",
                              layer->name, place->text)
               : LK_OK;
}
