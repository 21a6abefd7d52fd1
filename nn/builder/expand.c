#include "nn/builder/expand.h"

#include "nn/builder/extension.h"
#include "nn/builder/standardized_loss.h"
#include "nn/formula/arguments.h"
#include "nn/formula/layer.h"
#include "nn/layers/families.h"
#include "nn/layers/rollout.h"
#include "nn/model/init.h"
#include "nn/model/names.h"
#include "nn/model/noise.h"
#include "nn/optim/constraint.h"

#include <string.h>

enum { MAX_DEPTH = 32, MAX_ARGUMENTS = 256, MAX_NAME_BYTES = 1000, MAX_VALUES = 1000000 };
enum { BYTES_IN_A_VALUE = 2 }; /* of a formula's text */

const lk_option lk_layer_options[] = {
    {"type", LK_TEXT, .fallback = "formula", .help = "a layer type or a block"},
    {"name", LK_TEXT, .help = "its name; by default its position, from 0"},
    {"input", LK_TEXT, .help = "an earlier layer or a field; by default the layer before"},
    {"inputs", LK_TEXTS, .help = "several of them"},
    {"activation", LK_TEXT_OR_MAP, .help = "applied to its output"},
    {"repeat", LK_INTEGER, .min = 1, .max = LK_MAX_LAYERS, .help = "so many copies in a chain"},
    {"share", LK_TEXT,
     .help = "an earlier layer or block whose parameters it uses, or one of them"},
    {"parameter_names", LK_MAP,
     .help = "what parameters are called in place of `NAME.KEY`, as `KEY: name`"},
    {"frozen_parameters", LK_TEXTS, .help = "the keys of parameters that it does not train"},
    {"frozen", LK_FLAG, .help = "it does not train its parameters, and runs as in evaluation"},
    {"lr_scale", LK_REAL, .help = "multiplies the learning rate of its parameters"},
    {"weight_decay", LK_REAL, .help = "replaces the optimizer's for its parameters"},
    {"constraint", LK_TEXT_OR_MAP, .help = "applied to its weights after each step"},
    {"init", LK_TEXT_OR_MAP, .help = "how its weights start"},
    {"weight_noise", LK_TEXT_OR_MAP,
     .help = "disturbs its weights in training, with one draw a step"},
    {"reinit", LK_FLAG, .help = "it is reinitialized, whatever --init holds"},
    {"recompute", LK_FLAG,
     .help = "its inner values are computed again in the backward pass, instead of stored"},
    {0},
};

static const char *const inherited_keys[] = {"frozen", "lr_scale", "weight_decay", "constraint",
                                             "init",   "reinit",   "weight_noise"};

const lk_option lk_block_options[] = {
    {"args", LK_MAP, .fallback = "", .help = "its arguments and their defaults"},
    {"inputs", LK_TEXTS, .fallback = "input", .help = "the names of its inputs"},
    {"layers", LK_LIST, .required = true, .help = "the layers that it is made of"},
    {0},
};

/* The list of layers being expanded: the job's, or that of one use of a block. */
typedef struct scope {
    lk_model *model;
    const lk_tree *blocks;
    const char *prefix, *shared_block;
    const lk_tree *block, *use;
    const struct scope *outer;
    int depth;
    int64_t *values;    /* that all scopes have copied */
    const lk_tree *job; /* NULL in a block */
} scope;

lk_status lk_model_add_layer(lk_model *model, lk_layer layer, lk_output_id *output)
{
    int least = layer.type->inputs ? layer.type->inputs : 1;
    int most = least + layer.type->optional_inputs;
    if (least == LK_MANY_INPUTS && layer.input_count < 2)
        return lk_tree_fail(layer.options, "layer '%s': %s needs two or more 'inputs'", layer.name,
                            layer.type->kind.name);
    if (least != LK_MANY_INPUTS && (layer.input_count < least || layer.input_count > most))
        return lk_tree_fail(layer.options, "layer '%s': %s takes %s%d input%s, not %d", layer.name,
                            layer.type->kind.name, least < most ? "at most " : "", most,
                            most == 1 ? "" : "s", layer.input_count);
    layer.inputs =
        lk_region_copy(&model->region, layer.inputs, layer.input_count, sizeof(lk_output_id));
    *output = lk_model_output_count(model);
    return layer.inputs ? LK_APPEND(&model->region, model->layers, model->layer_count, layer)
                        : LK_NO_MEMORY;
}

static lk_status unknown_type(const scope *s, const lk_tree *options, const char *name)
{
    lk_suggestion suggestion = {.word = lk_get_string(options, "type")};
    if (!*suggestion.word)
        return lk_tree_fail(options, "layer '%s' needs a 'type' or a 'formula'", name);
    LK_EACH_CHILD (block, s->blocks)
        lk_suggestion_offer(&suggestion, block->key);
    lk_find_layer_type(suggestion.word, &suggestion);
    return lk_tree_fail(options, "layer '%s': unknown type '%s'; %s", name, suggestion.word,
                        lk_suggestion_hint(&suggestion).text);
}

static int64_t count_values(const lk_tree *tree)
{
    int64_t count = 1;
    LK_EACH_CHILD (child, tree)
        count += count_values(child);
    return count;
}

/* Blocks and their arguments multiply a job's values, as aliases do. */
static lk_status count_towards_limit(const scope *s, const lk_tree *tree, int64_t values)
{
    if ((*s->values += values) > MAX_VALUES)
        return lk_tree_fail(tree, "too large: the limit is %d values, with blocks written out",
                            MAX_VALUES);
    return LK_OK;
}

static lk_status copy_counted(const scope *s, const lk_tree *tree, lk_tree **copy)
{
    LK_TRY(count_towards_limit(s, tree, count_values(tree)));
    *copy = lk_tree_copy(&s->model->region, tree);
    return *copy ? LK_OK : LK_NO_MEMORY;
}

/* What the block's user gave, or else the default. */
static lk_status find_argument(const void *context, const lk_tree *where, const char *name,
                               const lk_tree **value)
{
    const scope *s = context;
    lk_suggestion suggestion = {.word = name};
    const lk_tree *arguments = lk_tree_get(s->block, "args");
    const lk_tree *argument = lk_tree_entry(arguments, name), *given = lk_tree_get(s->use, name);
    *value = given ? given : argument;
    if (argument)
        return LK_OK;
    LK_EACH_CHILD (other, arguments)
        lk_suggestion_offer(&suggestion, other->key);
    return lk_tree_fail(where, "block '%s' has no argument '%s'; %s", s->block->key, name,
                        lk_suggestion_hint(&suggestion).text);
}

/* Replaces each $argument under `tree`. */
static lk_status substitute(const scope *s, lk_tree *tree)
{
    LK_EACH_CHILD (child, tree)
        LK_TRY(substitute(s, child));
    if (tree->key && strcmp(tree->key, "formula") == 0 && strchr(tree->text, '$'))
        return lk_formula_substitute(&s->model->region, tree, find_argument, s);
    if (tree->text[0] != '$')
        return LK_OK;
    const lk_tree *argument = NULL;
    lk_tree *value = NULL;
    LK_TRY(find_argument(s, tree, tree->text + 1, &argument));
    LK_TRY(copy_counted(s, argument, &value));
    lk_tree_replace(tree, value);
    return LK_OK;
}

static bool is_formula(const lk_layer *layer)
{
    return layer->type == lk_formula_layers;
}

static lk_status check_choice(lk_region *region, const lk_layer *layer, const char *key,
                              const lk_registry *registry)
{
    const void *unused = NULL;
    lk_tree *choice = lk_tree_get(layer->options, key);
    return choice ? lk_options_choose(region, choice, registry, &unused) : LK_OK;
}

/* Against `common`, and against the block's arguments or else the options of the layer's type. */
static lk_status check_options(lk_region *region, const lk_layer *layer, const lk_option *common,
                               const lk_tree *block)
{
    const lk_tree *arguments = lk_tree_get(block, "args");
    if (block && arguments->count > MAX_ARGUMENTS)
        return lk_tree_fail(arguments, "a block has at most %d arguments", MAX_ARGUMENTS);
    lk_option table[MAX_ARGUMENTS + 1], *row = table;
    LK_EACH_CHILD (argument, arguments)
        *row++ = (lk_option){.name = argument->key, .type = LK_ANY};
    *row = (lk_option){0};
    lk_text owner =
        lk_text_format("layer '%s' (%s)", layer->name, lk_get_string(layer->options, "type"));
    if (is_formula(layer)) /* its `inputs` replaces the common one */
        return lk_options_check(region, layer->options, owner.text, layer->type->kind.options,
                                common);
    return lk_options_check(region, layer->options, owner.text, common,
                            block ? table : layer->type->kind.options);
}

static lk_status inherit(lk_region *region, lk_tree *options, const lk_tree *use)
{
    for (int i = 0; i < LK_COUNT(inherited_keys); i++) {
        const lk_tree *outer = lk_tree_get(use, inherited_keys[i]);
        if (outer && !lk_tree_get(options, outer->key))
            LK_TRY(lk_tree_append_copy(region, options, outer));
    }
    return LK_OK;
}

static lk_status check_layer(const scope *s, lk_layer *layer, const lk_tree *block)
{
    lk_region *region = &s->model->region;
    LK_TRY(check_options(region, layer, lk_layer_options, block));
    LK_TRY(check_choice(region, layer, "constraint", &lk_constraints));
    LK_TRY(check_choice(region, layer, "weight_noise", &lk_weight_noises));
    LK_TRY(lk_check_parameter_names(s->model, layer, block || layer->type->rolls_out));
    lk_tree *init = lk_tree_get(layer->options, "init");
    if (init)
        LK_TRY(lk_init_check(region, init, layer->name));
    layer->inherits_init = !init;
    return inherit(region, layer->options, s->use);
}

static lk_status find_inputs(const scope *s, lk_layer *layer, lk_output_id previous)
{
    const lk_tree *one = lk_tree_get(layer->options, "input"),
                  *named = lk_tree_get(layer->options, "inputs");
    if (named && named->kind == LK_TREE_MAP) /* a formula's names, which it finds itself */
        named = NULL;
    if (named && named->kind == LK_TREE_LIST && named->count == 0)
        return lk_tree_fail(named, "layer '%s': 'inputs' is an empty list", layer->name);
    if (one && named)
        return lk_tree_fail(one, "layer '%s': give 'input' or 'inputs', not both", layer->name);
    named = one ? one : named;
    layer->input_count = named && named->count ? named->count : 1;
    layer->inputs = lk_region_alloc(&s->model->region, layer->input_count, sizeof(lk_output_id));
    if (!layer->inputs)
        return LK_NO_MEMORY;
    layer->inputs[0] = previous;
    for (int i = 0; named && i < layer->input_count; i++)
        if (lk_name_resolve(s->model, s->prefix, lk_tree_at(named, i)->text, &layer->inputs[i]) !=
            LK_OK)
            return lk_tree_fail(named, "layer '%s': %s", layer->name, lk_error_message());
    return LK_OK;
}

static lk_status expand_list(const scope *s, const lk_tree *list, lk_output_id *last);

static lk_status expand_block(const scope *s, const lk_layer *use, const lk_tree *block,
                              const char *shared_block, lk_output_id *output)
{
    lk_model *model = s->model;
    for (const scope *outer = s; outer; outer = outer->outer)
        if (outer->block == block)
            return lk_tree_fail(use->options, "layer '%s': block '%s' contains itself", use->name,
                                block->key);
    if (s->depth == MAX_DEPTH)
        return lk_tree_fail(use->options, "blocks are nested more than %d deep", MAX_DEPTH);
    scope inner = {model,
                   s->blocks,
                   lk_region_format(&model->region, "%s.", use->name),
                   shared_block,
                   block,
                   use->options,
                   s,
                   s->depth + 1,
                   s->values,
                   NULL};
    if (!inner.prefix)
        return LK_NO_MEMORY;
    const lk_tree *inputs = lk_tree_get(block, "inputs");
    if (use->input_count != lk_imax(inputs->count, 1))
        return lk_tree_fail(use->options, "layer '%s': block '%s' takes %d inputs, not %d",
                            use->name, block->key, (int)lk_imax(inputs->count, 1),
                            use->input_count);
    for (int i = 0; i < use->input_count; i++) {
        const char *name =
            lk_region_format(&model->region, "%s%s", inner.prefix, lk_tree_at(inputs, i)->text);
        LK_TRY(lk_name_add(model, (lk_name){name, use->inputs[i], .layer = LK_NO_LAYER}, inputs));
    }
    *output = use->inputs[0];
    return expand_list(&inner, lk_tree_get(block, "layers"), output);
}

/* The use of a block that a rollout's `block` stands for. */
static lk_status find_rolled_block(const scope *s, const lk_layer *rollout, lk_layer *use,
                                   const lk_tree **block)
{
    lk_region *region = &s->model->region;
    LK_TRY(copy_counted(s, lk_tree_get(rollout->options, "block"), &use->options));
    LK_TRY(lk_tree_spell_out(region, use->options));
    lk_suggestion suggestion = {.word = lk_get_string(use->options, "type")};
    if (!(*block = lk_tree_get(s->blocks, suggestion.word))) {
        LK_EACH_CHILD (other, s->blocks)
            lk_suggestion_offer(&suggestion, other->key);
        return lk_tree_fail(use->options, "layer '%s': `blocks` has no '%s'; %s", use->name,
                            suggestion.word, lk_suggestion_hint(&suggestion).text);
    }
    LK_TRY(check_options(region, use, lk_type_option, *block));
    return inherit(region, use->options, rollout->options);
}

/* For the layers from `first` on. An outer block comes later, and covers those within it. */
static void mark_recomputed(const scope *s, const lk_tree *options, int first)
{
    lk_layer *layer = &s->model->layers[first];
    if (lk_get_flag(options, "recompute"))
        layer->recomputed = s->model->layer_count - first;
    if (s->job)
        layer->top_level_span = s->model->layer_count - first;
}

/* Into the layers that nn/layers/rollout.h describes. */
static lk_status expand_rollout(const scope *s, const lk_layer *rollout, const char *shared_block,
                                lk_output_id *output)
{
    lk_model *model = s->model;
    const lk_tree *per_step = lk_tree_get(rollout->options, "per_step"), *block = NULL;
    int fixed = rollout->input_count, count = fixed + (per_step ? lk_imax(per_step->count, 1) : 0);
    int first = model->layer_count;
    lk_layer use = {rollout->name, .input_count = count};
    LK_TRY(find_rolled_block(s, rollout, &use, &block));
    if (!(use.inputs = lk_region_alloc(&model->region, count, sizeof *use.inputs)))
        return LK_NO_MEMORY;
    memcpy(use.inputs, rollout->inputs, fixed * sizeof *use.inputs);
    for (int i = fixed; i < count; i++)
        if (lk_name_resolve(model, s->prefix, lk_tree_at(per_step, i - fixed)->text,
                            &use.inputs[i]) != LK_OK)
            return lk_tree_fail(per_step, "layer '%s': %s", use.name, lk_error_message());
    for (int i = 0; i < count; i = i ? i + 1 : fixed)
        LK_TRY(lk_model_add_layer(model,
                                  (lk_layer){use.name, i ? &lk_rollout_entry : &lk_rollout_state,
                                             rollout->options, .inputs = &use.inputs[i],
                                             .input_count = 1},
                                  &use.inputs[i]));
    LK_TRY(expand_block(s, &use, block, shared_block, output));
    mark_recomputed(s, rollout->options, first); /* step by step */
    return lk_model_add_layer(model,
                              (lk_layer){use.name, rollout->type, rollout->options,
                                         .inputs = (lk_output_id[]){*output, *use.inputs},
                                         .input_count = 2},
                              output);
}

static lk_status expand_copy(const scope *s, lk_layer layer, const char *copy, const lk_tree *block,
                             lk_output_id *output)
{
    static const lk_registry activations = {"activation", lk_activation_layers,
                                            sizeof(lk_layer_type), lk_type_option, NULL};
    const char *shared_block = NULL;
    bool rolls_out = !block && layer.type->rolls_out;
    int first = s->model->layer_count, index = block || rolls_out ? LK_NO_LAYER : first;
    layer.name = lk_region_format(&s->model->region, "%s%s", layer.name, copy);
    if (!layer.name)
        return LK_NO_MEMORY;
    LK_TRY(lk_name_source(s->model, (lk_name_scope){s->prefix, s->shared_block, copy}, &layer,
                          &shared_block));
    if (is_formula(&layer)) {
        const lk_tree *text = lk_tree_get(layer.options, "formula");
        LK_TRY(lk_formula_bind(s->model, s->prefix, &layer));
        LK_TRY(count_towards_limit(s, text, (int64_t)strlen(text->text) / BYTES_IN_A_VALUE));
    }
    if (block)
        LK_TRY(expand_block(s, &layer, block, shared_block, output));
    else if (rolls_out)
        LK_TRY(expand_rollout(s, &layer, shared_block, output));
    else
        LK_TRY(lk_model_add_layer(s->model, layer, output));
    lk_tree *activation = lk_tree_get(layer.options, "activation");
    if (activation) {
        const void *type = NULL;
        lk_output_id input = *output;
        LK_TRY(lk_options_choose(&s->model->region, activation, &activations, &type));
        LK_TRY(lk_model_add_layer(s->model,
                                  (lk_layer){.name = layer.name,
                                             .type = type,
                                             .options = activation,
                                             .inputs = &input,
                                             .input_count = 1},
                                  output));
    }
    if (!rolls_out)
        mark_recomputed(s, layer.options, first);
    return lk_name_add(s->model, (lk_name){layer.name, *output, .layer = index}, layer.options);
}

static lk_status read_layer(const scope *s, const lk_tree *entry, int position, lk_layer *layer)
{
    lk_region *region = &s->model->region;
    LK_TRY(copy_counted(s, entry, &layer->options));
    if (s->block)
        LK_TRY(substitute(s, layer->options));
    LK_TRY(lk_tree_spell_out(region, layer->options));
    if (layer->options->kind != LK_TREE_MAP)
        return lk_tree_fail(
            entry, "a layer must be the name of a type, or a map such as {type: dense, units: 10}");
    if (lk_tree_get(layer->options, "formula") && !lk_tree_entry(layer->options, "type")) {
        lk_tree *type = lk_tree_create(region, LK_TREE_SCALAR, "formula", layer->options);
        if (!type)
            return LK_NO_MEMORY;
        lk_tree_append(layer->options, "type", type);
    }
    const lk_tree *given = lk_tree_get(layer->options, "name");
    layer->name = given ? lk_region_format(region, "%s%s", s->prefix, given->text)
                        : lk_region_format(region, "%s%d", s->prefix, position);
    if (!layer->name)
        return LK_NO_MEMORY;
    if (strlen(layer->name) > MAX_NAME_BYTES)
        return lk_tree_fail(entry, "a layer's name has at most %d bytes, with those of its blocks",
                            MAX_NAME_BYTES);
    if (given && (!*given->text || strchr(given->text, '/') || strcmp(layer->name, ".") == 0))
        return lk_tree_fail(given, "a layer's name cannot be empty or '.', or hold '/'");
    if (strcmp(layer->name, "output") == 0 || strcmp(layer->name, "index") == 0)
        return lk_tree_fail(entry, "a layer cannot be called '%s': predictions use that name",
                            layer->name);
    return LK_OK;
}

static lk_status expand_copies(const scope *s, lk_layer layer, const lk_tree *block,
                               lk_output_id *last)
{
    int repeat = (int)lk_get_integer(layer.options, "repeat");
    if (!repeat)
        return expand_copy(s, layer, "", block, last);
    for (int copy = 0; copy < repeat; copy++) {
        LK_TRY(expand_copy(s, layer, lk_text_format(".%d", copy).text, block, last));
        layer.inputs[0] = *last;
    }
    return lk_name_add(s->model, (lk_name){layer.name, *last, .layer = LK_REPEATED}, layer.options);
}

static lk_status expand_entry(const scope *s, const lk_tree *entry, int position,
                              lk_output_id *last)
{
    lk_model *model = s->model;
    lk_layer layer = {0};
    LK_TRY(read_layer(s, entry, position, &layer));
    const lk_tree *block = lk_tree_get(s->blocks, lk_get_string(layer.options, "type"));
    layer.type = block ? NULL : lk_find_layer_type(lk_get_string(layer.options, "type"), NULL);
    if (!block && !layer.type)
        return unknown_type(s, layer.options, layer.name);
    bool names_input = lk_tree_get(layer.options, "input") || lk_tree_get(layer.options, "inputs");
    lk_layer_entry written = {layer.name,
                              layer.options,
                              block || layer.type->rolls_out,
                              layer.options->count,
                              model->layer_count,
                              .default_input = names_input || s->block ? -1 : *last};
    LK_TRY(check_layer(s, &layer, block));
    LK_TRY(find_inputs(s, &layer, *last));
    LK_TRY(expand_copies(s, layer, block, last));
    if (s->shared_block) /* its keys serve the block that it shares */
        return LK_OK;

    written.count = model->layer_count - written.first;
    if (!block && lk_formula_names_its_inputs(&model->layers[written.first]))
        written.default_input = -1;
    return LK_APPEND(&model->region, model->entries, model->entry_count, written);
}

static lk_status expand_list(const scope *s, const lk_tree *list, lk_output_id *last)
{
    if (list->count == 0)
        return lk_tree_fail(list, "'layers' is empty");
    int position = 0;
    LK_EACH_CHILD (entry, list) {
        LK_TRY(expand_entry(s, entry, position++, last));
        if (s->job)
            LK_TRY(lk_add_target_scaling(s->model, s->job, !entry->next, last));
    }
    return LK_OK;
}

lk_status lk_model_expand(lk_model *model, const lk_tree *job)
{
    scope top = {.model = model,
                 .blocks = lk_tree_get(job, "blocks"),
                 .prefix = "",
                 .values = &(int64_t){0},
                 .job = job};
    LK_EACH_CHILD (block, top.blocks) {
        lk_text owner = lk_text_format("block '%s'", block->key);
        if (block->kind != LK_TREE_NULL)
            LK_TRY(lk_options_check(&model->region, block, owner.text, lk_block_options, NULL));
    }
    for (int f = 0; f < model->field_count; f++)
        LK_TRY(lk_name_add(model, (lk_name){model->fields[f].name, f, .layer = LK_NO_LAYER}, job));
    lk_output_id last = 0;
    return expand_list(&top, lk_tree_get(job, "layers"), &last);
}
