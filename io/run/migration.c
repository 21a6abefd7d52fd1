#include "io/run/migration.h"

#include "io/job/yaml.h"

#include <string.h>

/* `value` is YAML. Anything but a map is left for the job's own checks to refuse. */
static lk_status set_default(lk_region *region, lk_tree *map, const char *key, const char *value)
{
    lk_tree *parsed = NULL;
    if (!map || map->kind != LK_TREE_MAP || lk_tree_get(map, key))
        return LK_OK;
    LK_TRY(lk_yaml_parse(region, value, strlen(value), map->origin, false, &parsed));
    if (lk_tree_entry(map, key)) /* a null */
        lk_tree_replace(lk_tree_entry(map, key), parsed);
    else
        lk_tree_append(map, key, parsed);
    return LK_OK;
}

static bool is_of_type(const lk_tree *item, const char *type)
{
    return item->kind == LK_TREE_SCALAR ? strcmp(item->text, type) == 0
                                        : lk_get_is(item, "type", type);
}

static const struct layer_rule {
    const char *type, *key, *value;
} layer_rules[] = {
    {"conv_transpose2d", "output_padding", "0"}, /* `same` did not multiply the size */
    {"standardize", "exact", "false"},           /* it rounded before it subtracted */
};

static const struct layer_rule *rule_for(const lk_tree *layer)
{
    LK_EACH (rule, &layer_rules[0], LK_COUNT(layer_rules))
        if (is_of_type(layer, rule->type))
            return rule;
    return NULL;
}

static lk_status apply_rule(lk_region *region, lk_tree *layer)
{
    const struct layer_rule *rule = rule_for(layer);
    if (!rule)
        return LK_OK;
    LK_TRY(lk_tree_spell_out(region, layer));
    return set_default(region, layer, rule->key, rule->value);
}

static void fill_in(lk_tree *tree, const char *argument, const char *value)
{
    LK_EACH_CHILD (child, tree)
        fill_in(child, argument, value);
    if (tree->text[0] == '$' && strcmp(tree->text + 1, argument) == 0)
        tree->text = value;
}

/* An argument may give a layer's type, which other uses of the block need not share. So this use
 * gets a copy of the block that has the type written in. */
static lk_status specialize(lk_region *region, lk_tree *blocks, lk_tree *use, const char *argument,
                            const char *value)
{
    LK_TRY(lk_tree_spell_out(region, use));
    lk_tree *type = lk_tree_get(use, "type");
    const lk_tree *block = lk_tree_get(blocks, type->text);
    const char *name = lk_region_format(region, "%s_%s_%s", type->text, argument, value);
    if (!name)
        return LK_NO_MEMORY;
    type->text = name;
    if (lk_tree_get(blocks, name))
        return LK_OK;
    lk_tree *copy = lk_tree_copy(region, block);
    if (!copy)
        return LK_NO_MEMORY;
    fill_in(copy, argument, value);
    lk_tree_append(blocks, name, copy);
    return LK_OK;
}

static lk_status migrate_layers(lk_region *region, lk_tree *blocks, const lk_tree *owner)
{
    LK_EACH_CHILD (layer, lk_tree_get(owner, "layers")) {
        const char *type = layer->kind == LK_TREE_MAP ? lk_get_string(layer, "type") : layer->text;
        const lk_tree *arguments = lk_tree_get(lk_tree_get(blocks, type), "args");
        LK_TRY(apply_rule(region, layer));
        if (!*type || !arguments || arguments->kind != LK_TREE_MAP)
            continue;
        LK_EACH_CHILD (argument, arguments) {
            lk_tree *given = lk_tree_get(layer, argument->key), *value = given ? given : argument;
            if (value->kind == LK_TREE_MAP)
                LK_TRY(apply_rule(region, value));
            else if (rule_for(value))
                LK_TRY(specialize(region, blocks, layer, argument->key, value->text));
        }
    }
    return LK_OK;
}

/* Those of a regression were in the units of the first loss. */
static lk_status migrate_metric(lk_region *region, lk_tree *metric, const lk_tree *loss)
{
    static const char *const types[] = {"mse", "mae", "rmse", "r2", "pearson"};
    static const char *const operands[] = {"input", "target"};
    bool is_regression = false;
    for (int i = 0; i < LK_COUNT(types); i++)
        is_regression |= is_of_type(metric, types[i]);
    for (int i = 0; is_regression && i < LK_COUNT(operands); i++)
        if (lk_tree_get(loss, operands[i]) && !lk_tree_entry(metric, operands[i])) {
            LK_TRY(lk_tree_spell_out(region, metric));
            LK_TRY(lk_tree_append_copy(region, metric, lk_tree_get(loss, operands[i])));
        }
    return LK_OK;
}

/* Everything went by index, and what was never written by HDF5's zeros. A field's other data
 * inherits these keys. */
static lk_status migrate_source(lk_region *region, lk_tree *source)
{
    if (source->kind == LK_TREE_SCALAR || source->kind == LK_TREE_LIST)
        LK_TRY(lk_tree_wrap(region, source, "source"));
    if (!lk_tree_get(source, "source")) /* a program feeds it */
        return LK_OK;
    LK_TRY(set_default(region, source, "order", "bytewise"));
    LK_TRY(set_default(region, source, "sparse", "true"));
    LK_TRY(set_default(region, source, "depth", "8")); /* every image was imported so */
    return set_default(region, source, "ignore",
                       "[shard_names, lengths, column_names, dimensions, enum_names, "
                       "integer_fill, valid_range, unusable_attributes, units]");
}

lk_status lk_migrate_job(lk_region *region, lk_tree *job)
{
    const lk_tree *losses = lk_tree_get(job, "losses");
    LK_TRY(set_default(region, lk_tree_get(job, "train"), "lint", "false"));
    LK_EACH_CHILD (source, lk_tree_get(lk_tree_get(job, "data"), "train"))
        LK_TRY(migrate_source(region, source));
    lk_tree *blocks = lk_tree_get(job, "blocks");
    LK_TRY(migrate_layers(region, blocks, job));
    LK_EACH_CHILD (block, blocks) /* with the copies that this adds */
        LK_TRY(migrate_layers(region, blocks, block));
    LK_EACH_CHILD (metric, lk_tree_get(job, "metrics"))
        LK_TRY(migrate_metric(region, metric, losses ? losses->first : NULL));
    return LK_OK;
}

static void migrate_progress(const lk_tree *job, lk_progress *p)
{
    bool has_loss = p->step > p->logged_step && isfinite(p->loss);
    p->job_version = 1;
    p->origin = LK_UNKNOWN_ORIGIN;
    p->applied_steps = p->updates;
    p->skipped_steps = !isfinite(p->loss);
    p->unlogged_losses = has_loss;
    p->loss_sum = p->loss_max = has_loss ? p->loss : 0;
    lk_progress_forget_terms(p);
    p->partition = (lk_partition){.seed = lk_get_integer(lk_tree_get(job, "train"), "seed")};
    if (lk_get_real(lk_tree_get(job, "data"), "validation") > 0) {
        p->partition.training = p->examples;
        p->partition.validation = p->validation_examples;
    }
}

lk_status lk_migrate_header(lk_region *region, const char *path, lk_header *header)
{
    lk_tree *job = NULL;
    LK_TRY(lk_yaml_parse(region, header->job, strlen(header->job), path, false, &job));
    migrate_progress(job, &header->progress);
    LK_TRY(lk_migrate_job(region, job));
    return lk_yaml_write(region, job, &header->job);
}
