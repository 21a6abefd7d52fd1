/* Flattens a job's layers: blocks, repeats and activations become plain layers with full names. */
#include "nn/layer.h"

#include <stdio.h>
#include <string.h>

enum { MAX_LAYERS = 20000, MAX_DEPTH = 32 };

static const lk_layer_type *const families[] = {
    lk_activation_layers, lk_linear_layers,    lk_window_layers,    lk_norm_layers,
    lk_shape_layers,      lk_random_layers,    lk_combining_layers, lk_embedding_layers,
    lk_sequence_layers,   lk_recurrent_layers, lk_attention_layers,
};

static const lk_option common_options[] = {
    {"type", LK_WORD, .required = true, .help = "a layer type or a block"},
    {"name", LK_WORD, .help = "its name; by default its position, from 0"},
    {"input", LK_WORD, .help = "an earlier layer or a field; by default the layer before"},
    {"inputs", LK_WORDS, .help = "several of them"},
    {"activation", LK_WORD_OR_MAP, .help = "applied to its output"},
    {"repeat", LK_INTEGER, .min = 1, .max = MAX_LAYERS, .help = "so many copies in a chain"},
    {"frozen", LK_FLAG, .help = "no updates, and it runs as in evaluation"},
    {"lr_scale", LK_REAL, .help = "multiplies the learning rate of its parameters"},
    {"weight_decay", LK_REAL, .help = "replaces the optimizer's for its parameters"},
    {"constraint", LK_WORD_OR_MAP, .help = "applied to its weights after each step"},
    {"init", LK_WORD_OR_MAP, .help = "how its weights start"},
    {"reinit", LK_FLAG, .help = "it starts afresh, whatever --init holds"},
    {0},
};

static const char *const inherited_keys[] = {"frozen",     "lr_scale", "weight_decay",
                                             "constraint", "init",     "reinit"};

static const lk_option block_options[] = {
    {"args", LK_MAP, .fallback = "", .help = "its arguments and their defaults"},
    {"inputs", LK_WORDS, .fallback = "input", .help = "the names of its inputs"},
    {"layers", LK_LIST, .required = true, .help = "the layers that it is made of"},
    {0},
};

/* The list of layers being expanded: the job's, or that of one use of a block. */
typedef struct scope {
    lk_model *model;
    const lk_tree *blocks;
    const char *prefix;
    const lk_tree *block, *use;
    const struct scope *outer;
    int depth;
} scope;

static const lk_name *find_name(const lk_model *model, const char *prefix, const char *name)
{
    size_t length = strlen(prefix);
    for (int i = model->name_count - 1; i >= 0; i--) {
        const char *known = model->names[i].name;
        if (strncmp(known, prefix, length) == 0 && strcmp(known + length, name) == 0)
            return &model->names[i];
    }
    return NULL;
}

static lk_status resolve(const lk_model *model, const char *prefix, const char *name,
                         lk_signal *signal)
{
    const lk_name *found = find_name(model, prefix, name);
    if (!found)
        found = find_name(model, "", name);
    if (found) {
        *signal = found->signal;
        return LK_OK;
    }
    lk_guess guess = {.word = name};
    for (int i = 0; i < model->name_count; i++) {
        const char *known = model->names[i].name;
        lk_guess_offer(&guess,
                       known + (strncmp(known, prefix, strlen(prefix)) ? 0 : strlen(prefix)));
    }
    return lk_fail(LK_INVALID, "no field or earlier layer is called '%s'; %s", name,
                   lk_guess_hint(&guess).text);
}

lk_status lk_model_find_signal(const lk_model *model, const char *name, lk_signal *signal)
{
    *signal = model->field_count + model->layer_count - 1;
    return strcmp(name, "output") == 0 && !find_name(model, "", name)
               ? LK_OK
               : resolve(model, "", name, signal);
}

static lk_status add_name(lk_model *model, const char *name, lk_signal signal, const lk_tree *place)
{
    if (!name)
        return LK_NO_MEMORY;
    const lk_name *taken = find_name(model, "", name);
    if (taken)
        return lk_tree_fail(place, "layer '%s': %s has that name already", name,
                            taken < model->names + model->field_count ? "a field"
                                                                      : "another layer");
    if (model->name_count >= 4 * MAX_LAYERS || model->layer_count > MAX_LAYERS)
        return lk_tree_fail(place, "the model has more than %d layers", MAX_LAYERS);
    model->names = lk_region_grow(&model->region, model->names, model->name_count, sizeof(lk_name));
    if (!model->names)
        return LK_NO_MEMORY;
    model->names[model->name_count++] = (lk_name){name, signal, LK_NO_LAYER};
    return LK_OK;
}

static lk_status add_layer(lk_model *model, lk_layer layer, lk_signal *output)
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
        lk_region_copy(&model->region, layer.inputs, layer.input_count, sizeof(lk_signal));
    model->layers = lk_region_grow(&model->region, model->layers, model->layer_count, sizeof layer);
    if (!layer.inputs || !model->layers)
        return LK_NO_MEMORY;
    *output = model->field_count + model->layer_count;
    model->layers[model->layer_count++] = layer;
    return LK_OK;
}

static const lk_layer_type *find_type(const char *name, lk_guess *guess)
{
    for (int family = 0; family < LK_COUNT(families); family++)
        for (const lk_layer_type *type = families[family]; type->kind.name; type++) {
            if (strcmp(type->kind.name, name) == 0)
                return type;
            if (guess)
                lk_guess_offer(guess, type->kind.name);
        }
    return NULL;
}

static lk_status unknown_type(const scope *s, const lk_tree *options, const char *name)
{
    lk_guess guess = {.word = lk_get_word(options, "type")};
    if (!*guess.word)
        return lk_tree_fail(options, "layer '%s' needs a 'type'", name);
    LK_EACH_CHILD (block, s->blocks)
        lk_guess_offer(&guess, block->key);
    find_type(guess.word, &guess);
    return lk_tree_fail(options, "layer '%s': unknown type '%s'; %s", name, guess.word,
                        lk_guess_hint(&guess).text);
}

/* Replaces each $argument under `tree` with what the block's user gave, or with the default. */
static lk_status substitute(const scope *s, lk_tree *tree)
{
    LK_EACH_CHILD (child, tree)
        LK_TRY(substitute(s, child));
    if (tree->text[0] != '$')
        return LK_OK;
    lk_guess guess = {.word = tree->text + 1};
    LK_EACH_CHILD (argument, lk_tree_get(s->block, "args")) {
        lk_guess_offer(&guess, argument->key);
        if (strcmp(argument->key, guess.word) != 0)
            continue;
        const lk_tree *given = lk_tree_get(s->use, guess.word);
        const lk_tree *value = lk_tree_copy(&s->model->region, given ? given : argument);
        if (!value)
            return LK_NO_MEMORY;
        lk_tree_replace(tree, value);
        return LK_OK;
    }
    return lk_tree_fail(tree, "block '%s' has no argument '%s'; %s", s->block->key, guess.word,
                        lk_guess_hint(&guess).text);
}

static lk_status check_layer(const scope *s, lk_layer *layer, const lk_tree *block)
{
    lk_region *region = &s->model->region;
    const lk_tree *arguments = lk_tree_get(block, "args");
    lk_option *table = lk_region_alloc(region, block ? arguments->count + 1 : 0, sizeof *table),
              *row = table;
    if (!table)
        return LK_NO_MEMORY;
    LK_EACH_CHILD (argument, arguments)
        *row++ = (lk_option){.name = argument->key, .type = LK_ANY};
    lk_text owner;
    snprintf(owner.text, sizeof owner.text, "layer '%s' (%s)", layer->name,
             lk_get_word(layer->options, "type"));
    LK_TRY(lk_options_check(region, layer->options, owner.text, common_options,
                            block ? table : layer->type->kind.options));

    const void *unused = NULL;
    lk_tree *init = lk_tree_get(layer->options, "init"),
            *constraint = lk_tree_get(layer->options, "constraint");
    LK_TRY(init ? lk_options_choose(region, init, &lk_inits, &unused) : LK_OK);
    LK_TRY(constraint ? lk_options_choose(region, constraint, &lk_constraints, &unused) : LK_OK);
    layer->inherits_init = !init;
    for (int i = 0; i < LK_COUNT(inherited_keys); i++) {
        const lk_tree *outer = lk_tree_get(s->use, inherited_keys[i]);
        if (outer && !lk_tree_get(layer->options, outer->key))
            LK_TRY(lk_tree_append_copy(region, layer->options, outer));
    }
    return LK_OK;
}

static lk_status find_inputs(const scope *s, lk_layer *layer, lk_signal previous)
{
    const lk_tree *one = lk_tree_get(layer->options, "input"),
                  *named = lk_tree_get(layer->options, "inputs");
    if (one && named)
        return lk_tree_fail(one, "layer '%s': give 'input' or 'inputs', not both", layer->name);
    named = one ? one : named;
    layer->input_count = named && named->count ? named->count : 1;
    layer->inputs = lk_region_alloc(&s->model->region, layer->input_count, sizeof(lk_signal));
    if (!layer->inputs)
        return LK_NO_MEMORY;
    layer->inputs[0] = previous;
    for (int i = 0; named && i < layer->input_count; i++)
        if (resolve(s->model, s->prefix, lk_tree_at(named, i)->text, &layer->inputs[i]) != LK_OK)
            return lk_tree_fail(named, "layer '%s': %s", layer->name, lk_error_message());
    return LK_OK;
}

static lk_status expand_list(const scope *s, const lk_tree *list, lk_signal *last);

static lk_status expand_block(const scope *s, const lk_layer *use, const lk_tree *block,
                              lk_signal *output)
{
    lk_model *model = s->model;
    for (const scope *outer = s; outer; outer = outer->outer)
        if (outer->block == block)
            return lk_tree_fail(use->options, "layer '%s': block '%s' contains itself", use->name,
                                block->key);
    if (s->depth == MAX_DEPTH)
        return lk_tree_fail(use->options, "blocks are nested more than %d deep", MAX_DEPTH);
    scope inner = {model,       s->blocks,    lk_region_format(&model->region, "%s.", use->name),
                   block,       use->options, s,
                   s->depth + 1};
    if (!inner.prefix)
        return LK_NO_MEMORY;
    const lk_tree *inputs = lk_tree_get(block, "inputs");
    if (use->input_count != lk_most(inputs->count, 1))
        return lk_tree_fail(use->options, "layer '%s': block '%s' takes %d inputs, not %d",
                            use->name, block->key, (int)lk_most(inputs->count, 1),
                            use->input_count);
    for (int i = 0; i < use->input_count; i++) {
        const char *name =
            lk_region_format(&model->region, "%s%s", inner.prefix, lk_tree_at(inputs, i)->text);
        LK_TRY(add_name(model, name, use->inputs[i], inputs));
    }
    *output = use->inputs[0];
    return expand_list(&inner, lk_tree_get(block, "layers"), output);
}

static lk_status expand_copy(const scope *s, const lk_layer *layer, const lk_tree *block,
                             lk_signal *output)
{
    static const lk_catalog activations = {"activation", lk_activation_layers,
                                           sizeof(lk_layer_type), lk_type_option};
    if (!layer->name)
        return LK_NO_MEMORY;
    LK_TRY(block ? expand_block(s, layer, block, output) : add_layer(s->model, *layer, output));
    lk_tree *activation = lk_tree_get(layer->options, "activation");
    if (activation) {
        const void *type = NULL;
        lk_signal input = *output;
        LK_TRY(lk_options_choose(&s->model->region, activation, &activations, &type));
        LK_TRY(add_layer(s->model,
                         (lk_layer){.name = layer->name,
                                    .type = type,
                                    .options = activation,
                                    .inputs = &input,
                                    .input_count = 1},
                         output));
    }
    return add_name(s->model, layer->name, *output, layer->options);
}

static lk_status read_layer(const scope *s, const lk_tree *entry, int position, lk_layer *layer)
{
    lk_region *region = &s->model->region;
    layer->options = lk_tree_copy(region, entry);
    if (!layer->options)
        return LK_NO_MEMORY;
    LK_TRY(s->block ? substitute(s, layer->options) : LK_OK);
    LK_TRY(lk_tree_spell_out(region, layer->options));
    if (layer->options->kind != LK_TREE_MAP)
        return lk_tree_fail(entry,
                            "a layer must be a word, or a map such as {type: dense, units: 10}");
    const lk_tree *given = lk_tree_get(layer->options, "name");
    layer->name = given ? lk_region_format(region, "%s%s", s->prefix, given->text)
                        : lk_region_format(region, "%s%d", s->prefix, position);
    if (!layer->name)
        return LK_NO_MEMORY;
    if (given && (!*given->text || strchr(given->text, '/') || strcmp(layer->name, ".") == 0))
        return lk_tree_fail(given, "a layer's name must be a word without '/'");
    if (strcmp(layer->name, "output") == 0 || strcmp(layer->name, "index") == 0)
        return lk_tree_fail(entry, "a layer cannot be called '%s': predictions use that name",
                            layer->name);
    return LK_OK;
}

static lk_status expand_entry(const scope *s, const lk_tree *entry, int position, lk_signal *last)
{
    lk_layer layer = {0};
    LK_TRY(read_layer(s, entry, position, &layer));
    const lk_tree *block = lk_tree_get(s->blocks, lk_get_word(layer.options, "type"));
    layer.type = find_type(lk_get_word(layer.options, "type"), NULL);
    if (!block && !layer.type)
        return unknown_type(s, layer.options, layer.name);
    LK_TRY(check_layer(s, &layer, block));
    LK_TRY(find_inputs(s, &layer, *last));

    int repeat = (int)lk_get_integer(layer.options, "repeat");
    if (!repeat)
        return expand_copy(s, &layer, block, last);
    const char *name = layer.name;
    for (int copy = 0; copy < repeat; copy++) {
        layer.name = lk_region_format(&s->model->region, "%s.%d", name, copy);
        LK_TRY(expand_copy(s, &layer, block, last));
        layer.inputs[0] = *last;
    }
    return add_name(s->model, name, *last, entry);
}

static lk_status expand_list(const scope *s, const lk_tree *list, lk_signal *last)
{
    if (list->count == 0)
        return lk_tree_fail(list, "'layers' is empty");
    int position = 0;
    LK_EACH_CHILD (entry, list)
        LK_TRY(expand_entry(s, entry, position++, last));
    return LK_OK;
}

lk_status lk_model_expand(lk_model *model, const lk_tree *job)
{
    scope top = {.model = model, .blocks = lk_tree_get(job, "blocks"), .prefix = ""};
    LK_EACH_CHILD (block, top.blocks) {
        lk_text owner;
        snprintf(owner.text, sizeof owner.text, "block '%s'", block->key);
        if (block->kind != LK_TREE_NULL)
            LK_TRY(lk_options_check(&model->region, block, owner.text, block_options, NULL));
    }
    for (int f = 0; f < model->field_count; f++)
        LK_TRY(add_name(model, model->fields[f].name, f, job));
    lk_signal last = 0;
    return expand_list(&top, lk_tree_get(job, "layers"), &last);
}
