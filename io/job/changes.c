#include "io/job/changes.h"

#include "nn/optim/schedule.h"

#include <fnmatch.h>
#include <string.h>

static const char *const free_keys[] = {
    "data", /* its shapes and its length are checked apart */
    "init", /* only a new run reads it */
    "metrics",
    "checkpoint",
    "distributed",
    "train.log_every",
    "train.validate_every",
    "train.epochs",
    "train.steps",
    "train.micro_batch_size",
    "layers.*.recompute",
    "blocks.*.layers.*.recompute",
};

static int count_dots(const char *key)
{
    int count = 0;
    for (; *key; key++)
        count += *key == '.';
    return count;
}

/* A `*` stands for one part of the key. */
static bool is_free(const char *key)
{
    LK_EACH (pattern, free_keys, LK_COUNT(free_keys))
        if (fnmatch(*pattern, key, 0) == 0 && count_dots(*pattern) == count_dots(key))
            return true;
    return false;
}

static lk_status refuse(const lk_tree *node, const char *key, const char *reason)
{
    return lk_tree_fail(node,
                        "'%s' differs from the run in this directory%s. Undo the change, or start "
                        "another directory with --out, and with --resume to keep the state",
                        key, reason);
}

static bool same_scalar(const char *a, const char *b)
{
    int64_t m = 0, n = 0;
    double x = 0, y = 0;
    bool p = false, q = false;
    if (lk_parse_integer(a, &m) && lk_parse_integer(b, &n))
        return m == n;
    if (lk_parse_real(a, &x) && lk_parse_real(b, &y))
        return x == y;
    return lk_parse_flag(a, &p) && lk_parse_flag(b, &q) ? p == q : strcmp(a, b) == 0;
}

/* `node` is the nearest node of the new job, for the message. */
static lk_status compare(const lk_tree *before, const lk_tree *now, const lk_tree *node,
                         const char *key);

static lk_status compare_child(const lk_tree *before, const lk_tree *now, const lk_tree *node,
                               const char *key, const char *name)
{
    lk_text full = lk_text_format("%s%s%s", key, *key ? "." : "", name);
    return is_free(full.text) ? LK_OK : compare(before, now, now ? now : node, full.text);
}

/* A layer such as `relu` must become a map to take a key. */
static const lk_tree *short_form(const lk_tree *tree)
{
    const lk_tree *type = lk_tree_get(tree, "type");
    return type && tree->count == 1 + (lk_tree_entry(tree, "recompute") != NULL) ? type : tree;
}

static lk_status compare(const lk_tree *before, const lk_tree *now, const lk_tree *node,
                         const char *key)
{
    if (!before && !now)
        return LK_OK;
    if (before && now && before->kind != now->kind)
        before = short_form(before), now = short_form(now);
    if (!before || !now || before->kind != now->kind || !same_scalar(before->text, now->text) ||
        (now->kind == LK_TREE_LIST && before->count != now->count))
        return refuse(node, key, "");
    int index = 0;
    for (const lk_tree *a = before->first, *b = now->first; now->kind == LK_TREE_LIST && a;
         a = a->next, b = b->next)
        LK_TRY(compare_child(a, b, node, key, lk_real_text(index++).text));
    const lk_tree *maps[] = {now, before};
    for (int side = 0; now->kind == LK_TREE_MAP && side < LK_COUNT(maps); side++)
        LK_EACH_CHILD (entry, maps[side])
            if (side == 0 || !lk_tree_get(now, entry->key))
                LK_TRY(compare_child(lk_tree_get(before, entry->key), lk_tree_get(now, entry->key),
                                     node, key, entry->key));
    return LK_OK;
}

static lk_status check_fields(const lk_job *before, const lk_job *now)
{
    const lk_tree *split = lk_job_split(now, "train");
    /* The first field is the first layer's input unless that names another. */
    if (before->field_count != now->field_count ||
        strcmp(before->fields[0].name, now->fields[0].name) != 0)
        return refuse(split, "data.train", " in its fields");
    for (const lk_field *field = now->fields; field < now->fields + now->field_count; field++) {
        const lk_field *old = before->fields;
        while (old < before->fields + before->field_count && strcmp(old->name, field->name) != 0)
            old++;
        if (old == before->fields + before->field_count)
            return refuse(split, "data.train", " in its fields");
        if (!lk_shape_equal(&old->shape, &field->shape))
            return lk_tree_fail(
                split, "field '%s' now has examples of shape %s, but this run began with %s",
                field->name, lk_shape_text(field->shape).text, lk_shape_text(old->shape).text);
        const char *key =
            lk_source_changed_key(lk_tree_get(lk_job_split(before, "train"), field->name),
                                  lk_tree_get(split, field->name));
        if (key)
            return refuse(split, key, "");
    }
    return LK_OK;
}

static bool trains_batch_norm(const lk_model *model)
{
    for (int i = 0; i < model->parameter_count; i++)
        if (model->parameters[i].role == LK_STATISTIC &&
            !lk_get_flag(model->parameters[i].layer->options, "frozen"))
            return true;
    return false;
}

const char *lk_micro_batch_effect(const lk_model *model)
{
    return model->bitwise             ? "the bits"
           : trains_batch_norm(model) ? "batch_norm's statistics"
                                      : NULL;
}

lk_status lk_job_check_changes(const lk_job *before, const lk_job *now, const lk_progress *progress)
{
    const lk_tree *train = lk_tree_get(now->tree, "train");
    LK_TRY(compare(before->tree, now->tree, now->tree, ""));
    LK_TRY(check_fields(before, now));
    if (!lk_settings_hold_out_alike(&before->settings, &now->settings))
        return refuse(lk_tree_get(now->tree, "data"), "data.validation",
                      ", which would change the training set");
    const char *effect = lk_micro_batch_effect(now->model);
    if (before->settings.micro_batch_size != now->settings.micro_batch_size && effect)
        return refuse(train, "train.micro_batch_size",
                      lk_text_format(", which would change %s", effect).text);
    if (before->settings.validate_every != now->settings.validate_every && now->settings.patience)
        return refuse(train, "train.validate_every", ", which would change when it stops early");
    if (before->settings.validate_every != now->settings.validate_every && now->settings.plateau)
        return refuse(train, "train.validate_every", ", which would change when the rate drops");
    if (lk_settings_last_step(&before->settings, progress) !=
            lk_settings_last_step(&now->settings, progress) &&
        lk_model_rate_follows_length(now->model))
        return refuse(
            train, before->settings.steps || now->settings.steps ? "train.steps" : "train.epochs",
            ", which would move the end of its schedule");
    return LK_OK;
}
