#include "core/config/options.h"

#include "core/base/text.h"

#include <string.h>
#include <strings.h>

const lk_option lk_type_option[] = {{"type", LK_TEXT, .required = true, .help = "which one"}, {0}};

/* What PyTorch and Keras call our types and keys, where no spelling would lead from one to the
 * other. */
static const char *const foreign_names[][2] = {
    {"linear", "dense"},
    {"linear", "identity"},
    {"normalize", "standardize"},
    {"normalization", "standardize"},
    {"batchnormalization", "batch_norm"},
    {"layernormalization", "layer_norm"},
    {"concat", "merge"},
    {"concatenate", "merge"},
    {"cat", "merge"},
    {"multiheadattention", "attention"},
    {"globalaveragepooling2d", "global_pool"},
    {"adaptiveavgpool2d", "global_pool"},
    {"swish", "silu"},
    {"mean_squared_error", "mse"},
    {"mean_absolute_error", "mae"},
    {"bce", "binary_cross_entropy"},
    {"bcewithlogitsloss", "binary_cross_entropy"},
    {"categorical_crossentropy", "cross_entropy"},
    {"sparse_categorical_crossentropy", "cross_entropy"},
    {"auc", "roc_auc"},
    {"auroc", "roc_auc"},
    {"acc", "accuracy"},
    {"out_features", "units"},
    {"hidden_size", "units"},
    {"filters", "channels"},
    {"kernel_size", "kernel"},
    {"pool_size", "kernel"},
    {"num_heads", "heads"},
    {"p", "rate"},
    {"learning_rate", "lr"},
};

void lk_suggestion_offer_term(lk_suggestion *suggestion, const char *term)
{
    lk_suggestion_offer(suggestion, term);
    for (int i = 0; suggestion->distance > 0 && i < LK_COUNT(foreign_names); i++)
        if (strcasecmp(foreign_names[i][0], suggestion->word) == 0 &&
            strcmp(foreign_names[i][1], term) == 0) {
            suggestion->distance = 0;
            suggestion->nearest = lk_text_format("%s", term);
        }
}

static lk_status mistyped(const lk_tree *value, const char *owner, const lk_option *option)
{
    static const char *const expected[] = {
        [LK_FLAG] = "true or false",
        [LK_INTEGER] = "a whole number",
        [LK_REAL] = "a number",
        [LK_TEXT] = "a word",
        [LK_INTEGERS] = "a whole number or a list of them",
        [LK_REALS] = "a number or a list of them",
        [LK_TEXTS] = "a name or a list of them",
        [LK_LIST] = "a list",
        [LK_MAP] = "a map",
        [LK_TEXT_OR_MAP] = "a word or a map",
    };
    static const char *const found[] = {
        [LK_TREE_NULL] = "null", [LK_TREE_LIST] = "a list", [LK_TREE_MAP] = "a map"};
    if (value->kind == LK_TREE_SCALAR)
        return lk_tree_fail(value, "%s: '%s' must be %s, not '%s'", owner, option->name,
                            expected[option->type], value->text);
    return lk_tree_fail(value, "%s: '%s' must be %s, not %s", owner, option->name,
                        expected[option->type], found[value->kind]);
}

static lk_status check_range(const lk_tree *value, const char *owner, const lk_option *option,
                             double number, double largest)
{
    double min = fmax(option->min, -largest);
    double max = option->max != 0 ? option->max : largest;
    if (number < min || (option->above_min && number == min))
        return lk_tree_fail(value, "%s: '%s' must be %s %s, not %s", owner, option->name,
                            option->above_min ? "above" : "at least", lk_real_text(min).text,
                            value->text);
    if (number > max || (option->below_max && number == max))
        return lk_tree_fail(value, "%s: '%s' must be %s %s, not %s", owner, option->name,
                            option->below_max ? "below" : "at most", lk_real_text(max).text,
                            value->text);
    return LK_OK;
}

static lk_status check_scalar(const lk_tree *value, const char *owner, const lk_option *option)
{
    lk_option_type type = option->type;
    bool flag = false;
    int64_t integer = 0;
    double real = 0;
    if (value->kind != LK_TREE_SCALAR)
        return mistyped(value, owner, option);
    if ((type == LK_INTEGER || type == LK_INTEGERS) && lk_parse_integer(value->text, &integer))
        return check_range(value, owner, option, (double)integer, INT32_MAX);
    if ((type == LK_REAL || type == LK_REALS) && lk_parse_real(value->text, &real))
        return check_range(value, owner, option, real, INFINITY);
    if (option->choices && (value->key || type == LK_TEXTS)) { /* never in a list of numbers */
        lk_suggestion suggestion = {.word = value->text};
        for (const char *const *choice = option->choices; *choice; choice++) {
            if (strcmp(*choice, value->text) == 0)
                return LK_OK;
            lk_suggestion_offer(&suggestion, *choice);
        }
        return lk_tree_fail(value, "%s: '%s' cannot be '%s'; %s", owner, option->name, value->text,
                            lk_suggestion_hint(&suggestion).text);
    }
    if (type == LK_TEXT || type == LK_TEXTS ||
        (type == LK_FLAG && lk_parse_flag(value->text, &flag)))
        return LK_OK;
    return mistyped(value, owner, option);
}

static lk_status check_value(const lk_tree *value, const char *owner, const lk_option *option)
{
    switch (option->type) {
    case LK_ANY: return LK_OK;
    case LK_LIST: return value->kind == LK_TREE_LIST ? LK_OK : mistyped(value, owner, option);
    case LK_MAP: return value->kind == LK_TREE_MAP ? LK_OK : mistyped(value, owner, option);
    case LK_TEXT_OR_MAP:
        return value->kind != LK_TREE_LIST ? LK_OK : mistyped(value, owner, option);
    case LK_INTEGERS:
    case LK_REALS:
    case LK_TEXTS:
        if (value->kind != LK_TREE_LIST)
            break;
        if (value->count == 0)
            return lk_tree_fail(value, "%s: '%s' is an empty list", owner, option->name);
        LK_EACH_CHILD (item, value)
            LK_TRY(check_scalar(item, owner, option));
        return LK_OK;
    default: break;
    }
    return check_scalar(value, owner, option);
}

static lk_status check_entry(const lk_tree *entry, const char *owner, const lk_option *tables[2])
{
    for (int t = 0; t < 2; t++)
        for (const lk_option *option = tables[t]; option && option->name; option++)
            if (strcmp(option->name, entry->key) == 0)
                return entry->kind == LK_TREE_NULL ? LK_OK : check_value(entry, owner, option);
    lk_suggestion suggestion = {.word = entry->key};
    for (int t = 0; t < 2; t++)
        for (const lk_option *option = tables[t]; option && option->name; option++)
            lk_suggestion_offer_term(&suggestion, option->name);
    return lk_tree_fail(entry, "%s: unknown key '%s'; %s", owner, entry->key,
                        lk_suggestion_hint(&suggestion).text);
}

static lk_status complete(lk_region *region, lk_tree *map, const char *owner,
                          const lk_option *option)
{
    if (lk_tree_get(map, option->name))
        return LK_OK;
    if (option->required)
        return lk_tree_fail(map, "%s needs '%s': %s", owner, option->name, option->help);
    if (!option->fallback)
        return LK_OK;
    lk_tree_kind kind = option->type == LK_MAP ? LK_TREE_MAP : LK_TREE_SCALAR;
    lk_tree *fallback = lk_tree_create(region, kind, option->fallback, map);
    if (!fallback)
        return LK_NO_MEMORY;
    lk_tree_append(map, option->name, fallback);
    return LK_OK;
}

lk_status lk_options_check(lk_region *region, lk_tree *map, const char *owner,
                           const lk_option *table, const lk_option *more)
{
    const lk_option *tables[2] = {table, more};
    if (map->kind != LK_TREE_MAP)
        return lk_tree_fail(map, "%s must be a map of keys and values", owner);
    LK_EACH_CHILD (entry, map)
        LK_TRY(check_entry(entry, owner, tables));
    for (int t = 0; t < 2; t++)
        for (const lk_option *option = tables[t]; option && option->name; option++)
            LK_TRY(complete(region, map, owner, option));
    return LK_OK;
}

const lk_registry_entry *lk_registry_find(const lk_registry *registry, const char *name,
                                          lk_suggestion *suggestion)
{
    for (const char *next = registry->rows; ((const lk_registry_entry *)next)->name;
         next += registry->row_size) {
        const lk_registry_entry *kind = (const lk_registry_entry *)next;
        if (strcmp(kind->name, name) == 0)
            return kind;
        if (suggestion)
            lk_suggestion_offer_term(suggestion, kind->name);
    }
    return registry->find_more ? registry->find_more(name, suggestion) : NULL;
}

lk_status lk_options_choose(lk_region *region, lk_tree *tree, const lk_registry *registry,
                            const void **row)
{
    LK_TRY(lk_tree_spell_out(region, tree));
    const lk_tree *type = lk_tree_get(tree, "type");
    const char *fallback = registry->common->fallback ? registry->common->fallback : "";
    lk_suggestion suggestion = {.word = type ? type->text : fallback};
    const lk_registry_entry *kind = *row = lk_registry_find(registry, suggestion.word, &suggestion);
    if (kind) {
        lk_text owner = lk_text_format("%s %s", registry->noun, kind->name);
        return lk_options_check(region, tree, owner.text, kind->options, registry->common);
    }
    if (!type)
        return lk_tree_fail(tree, "the %s needs a 'type'; %s", registry->noun,
                            lk_suggestion_hint(&suggestion).text);
    return lk_tree_fail(type, "unknown %s '%s'; %s", registry->noun, type->text,
                        lk_suggestion_hint(&suggestion).text);
}

int64_t lk_as_integer(const lk_tree *scalar)
{
    int64_t value = 0;
    return scalar && lk_parse_integer(scalar->text, &value) ? value : 0;
}

double lk_as_real(const lk_tree *scalar)
{
    double value = 0;
    return scalar && lk_parse_real(scalar->text, &value) ? value : 0;
}

const char *lk_get_string(const lk_tree *map, const char *key)
{
    const lk_tree *value = lk_tree_get(map, key);
    return value ? value->text : "";
}

bool lk_get_is(const lk_tree *map, const char *key, const char *word)
{
    return strcmp(lk_get_string(map, key), word) == 0;
}

bool lk_get_flag(const lk_tree *map, const char *key)
{
    bool value = false;
    return lk_parse_flag(lk_get_string(map, key), &value) && value;
}

int64_t lk_get_integer(const lk_tree *map, const char *key)
{
    return lk_as_integer(lk_tree_get(map, key));
}

double lk_get_real(const lk_tree *map, const char *key)
{
    return lk_get_real_or(map, key, 0);
}

double lk_get_real_or(const lk_tree *map, const char *key, double otherwise)
{
    const lk_tree *value = lk_tree_get(map, key);
    return value ? lk_as_real(value) : otherwise;
}
