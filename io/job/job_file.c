#include "io/job/job_file.h"

#include "core/config/options.h"
#include "io/dataset/source_keys.h"
#include "io/fs/file.h"
#include "io/hdf5/pattern.h"
#include "io/job/model_file.h"
#include "io/job/settings.h"
#include "io/job/yaml.h"

#include <ctype.h>
#include <string.h>

enum { MAX_KEY_PARTS = 32 };

/* Takes any part of `data`. A name of a column or a class may look like a source. */
static lk_status anchor_sources(lk_region *region, lk_tree *tree, const char *directory)
{
    lk_tree *source = lk_tree_get(tree, "source");
    LK_EACH_CHILD (child, tree)
        if (!source || child == source || child == lk_tree_get(tree, "lengths"))
            LK_TRY(anchor_sources(region, child, directory));
    return tree && lk_source_separator(tree->text) ? lk_anchor_path(region, tree, directory)
                                                   : LK_OK;
}

static lk_status anchor_job(lk_region *region, const lk_tree *job, const char *directory)
{
    lk_tree *scratch = lk_tree_get(lk_tree_get(job, "distributed"), "scratch");
    if (scratch && *scratch->text && strcmp(scratch->text, "none") != 0)
        LK_TRY(lk_anchor_path(region, scratch, directory));
    LK_TRY(lk_anchor_path(region, lk_tree_get(job, "init"), directory));
    return anchor_sources(region, lk_tree_get(job, "data"), directory);
}

/* An assignment from the command line. Its key may be cut up. */
typedef struct assignment {
    lk_tree location;
    char *key;
    const char *value;
} assignment;

static lk_status split_assignment(lk_region *region, const char *flag, const char *text,
                                  const char *form, assignment *a)
{
    const char *equals = strchr(text, '=');
    if (!equals || equals == text)
        return lk_fail(LK_INVALID, "%s takes %s, not '%s'", flag, form, text);
    a->key = lk_region_format(region, "%.*s", (int)(equals - text), text);
    a->value = lk_region_format(region, "%s", equals + 1);
    a->location =
        (lk_tree){.origin = lk_region_format(region, "%s %.*s", flag, (int)(equals - text), text)};
    return a->key && a->value && a->location.origin ? LK_OK : LK_NO_MEMORY;
}

/* The item of a list with the longest `name` that the key begins with. A name may hold dots. */
static lk_tree *take_named_item(const lk_tree *list, char **key)
{
    if (list->kind != LK_TREE_LIST || isdigit((unsigned char)**key))
        return NULL;
    lk_tree *found = NULL;
    size_t longest = 0;
    LK_EACH_CHILD (item, list) {
        const char *name = lk_get_string(item, "name");
        size_t length = strlen(name);
        if (length > longest && strncmp(*key, name, length) == 0 && strchr(".", (*key)[length]))
            found = item, longest = length;
    }
    if (found)
        *key = (*key)[longest] ? *key + longest + 1 : NULL;
    return found;
}

/* FILE:/dataset, or a list of those. */
static bool is_plain_source(const lk_tree *tree)
{
    const lk_tree *first = lk_tree_at(tree, 0);
    return tree->kind != LK_TREE_MAP && first && lk_source_separator(first->text);
}

static lk_status append_null(lk_region *region, const assignment *a, lk_tree *parent,
                             const char *key, lk_tree **child)
{
    if (!(*child = lk_tree_create(region, LK_TREE_NULL, "", &a->location)))
        return LK_NO_MEMORY;
    lk_tree_append(parent, key, *child);
    return LK_OK;
}

/* Finds the child `key` of `parent`, and makes it in a map that lacks it if `create` is set. */
static lk_status descend(lk_region *region, const assignment *a, lk_tree *parent, const char *key,
                         bool create, lk_tree **child)
{
    int64_t index = 0;
    if (strcmp(key, "+") == 0 && create &&
        (parent->kind == LK_TREE_LIST || parent->kind == LK_TREE_NULL)) {
        parent->kind = LK_TREE_LIST;
        return append_null(region, a, parent, NULL, child);
    }
    if (create && is_plain_source(parent) && !lk_parse_integer(key, &index))
        LK_TRY(lk_tree_wrap(region, parent, "source"));
    if (parent->kind == LK_TREE_LIST) {
        if (!lk_parse_integer(key, &index) || index < 0 || index >= parent->count)
            return lk_tree_fail(&a->location,
                                "'%s' is not a position from 0 to %d in the list before it, nor "
                                "the 'name' of an item",
                                key, parent->count - 1);
        *child = lk_tree_at(parent, (int)index);
        return LK_OK;
    }
    *child = lk_tree_entry(parent, key);
    if (*child || !create)
        return LK_OK;
    LK_TRY(lk_tree_spell_out(region, parent));
    parent->kind = LK_TREE_MAP;
    *child = lk_tree_get(parent, key);
    return *child ? LK_OK : append_null(region, a, parent, key, child);
}

static lk_status apply_setting(lk_region *region, lk_tree *job, const char *setting);

/* With each index below `count` in place of the `*` at setting[star]. */
static lk_status apply_to_each(lk_region *region, lk_tree *job, const char *setting, int star,
                               int count)
{
    for (int i = 0; i < count; i++) {
        const char *own =
            lk_region_format(region, "%.*s%d%s", star, setting, i, setting + star + 1);
        LK_TRY(own ? apply_setting(region, job, own) : LK_NO_MEMORY);
    }
    return LK_OK;
}

static lk_status apply_setting(lk_region *region, lk_tree *job, const char *setting)
{
    assignment a;
    lk_tree *value = NULL, *parent = NULL, *target = job;
    LK_TRY(split_assignment(region, "--set", setting, "KEY=VALUE", &a));
    LK_TRY(lk_yaml_parse(region, a.value, strlen(a.value), a.location.origin, false, &value));
    bool removes = value->kind == LK_TREE_NULL;
    const char *start = a.key;
    for (int parts = 1; a.key && target; parts++) {
        parent = target;
        if (parent->kind == LK_TREE_LIST && strncmp(a.key, "*.", 2) == 0)
            return apply_to_each(region, job, setting, (int)(a.key - start), parent->count);
        if ((target = take_named_item(parent, &a.key)))
            continue;
        const char *key = strsep(&a.key, ".");
        if (!*key || parts > MAX_KEY_PARTS)
            return lk_tree_fail(&a.location, "a key is up to %d words with dots between them",
                                MAX_KEY_PARTS);
        LK_TRY(descend(region, &a, parent, key, !removes, &target));
    }
    if (target && removes)
        lk_tree_remove(parent, target);
    else if (target)
        lk_tree_replace(target, value);
    /* `steps` and `epochs` say the same thing, so setting one replaces the other. */
    lk_tree *train = lk_tree_get(job, "train");
    const lk_tree *steps = lk_tree_entry(train, "steps"), *epochs = lk_tree_entry(train, "epochs");
    if (!removes && steps && epochs && (target == steps || target == epochs))
        lk_tree_remove(train, target == steps ? epochs : steps);
    return LK_OK;
}

static bool sets_model(const char *setting)
{
    return strncmp(setting, "model=", strlen("model=")) == 0;
}

static lk_status parse_job(lk_region *region, const char *path, const char *text, size_t size,
                           lk_tree **job)
{
    const char *origin = lk_region_format(region, "%s", path ? path : "the job");
    LK_TRY(origin ? lk_yaml_parse(region, text, size, origin, true, job) : LK_NO_MEMORY);
    if (!path && (*job)->kind == LK_TREE_NULL) /* settings will build it */
        (*job)->kind = LK_TREE_MAP;
    if ((*job)->kind != LK_TREE_MAP)
        return lk_tree_fail(*job,
                            "a job must be a map with the keys data, layers, losses and train");
    return path ? anchor_job(region, *job, lk_path_directory(path).text) : LK_OK;
}

lk_status lk_job_read(lk_region *region, const char *path, const char *text,
                      const char *const *settings, int count, lk_tree **job)
{
    return lk_job_read_to_continue(region, path, text, settings, count, NULL, job);
}

lk_status lk_job_read_to_continue(lk_region *region, const char *path, const char *text,
                                  const char *const *settings, int count, const char *earlier,
                                  lk_tree **job)
{
    size_t size = path ? 0 : strlen(text);
    if (path)
        LK_TRY(lk_read_file(region, path, LK_MAX_JOB_BYTES, (char **)&text, &size));
    if (path && strncmp(text, "\x89HDF", 4) == 0)
        return lk_fail(LK_INVALID, "%s is an HDF5 file, but a job is YAML", path);
    LK_TRY(parse_job(region, path, text, size, job));
    LK_TRY(lk_model_file_check_alone(*job));
    /* The model comes first, so that the other settings can change its layers. */
    if (path)
        LK_TRY(lk_anchor_path(region, lk_tree_get(*job, "model"), lk_path_directory(path).text));
    for (int i = 0; i < count; i++)
        if (sets_model(settings[i]))
            LK_TRY(apply_setting(region, *job, settings[i]));
    LK_TRY(lk_model_file_expand(region, *job, earlier));
    for (int i = 0; i < count; i++)
        if (!sets_model(settings[i]))
            LK_TRY(apply_setting(region, *job, settings[i]));
    bool is_embedded = lk_job_is_embedded(*job),
         has_length = lk_tree_get(lk_tree_get(*job, "train"), "steps");
    if (is_embedded && !lk_tree_get(lk_tree_get(*job, "train"), "batch_size"))
        LK_TRY(apply_setting(region, *job, "train.batch_size=1024"));
    if (is_embedded && !has_length && !lk_tree_get(lk_tree_get(*job, "train"), "epochs"))
        LK_TRY(apply_setting(region, *job, "train.epochs=1"));
    return anchor_job(region, *job, ".");
}

bool lk_job_is_embedded(const lk_tree *job)
{
    LK_EACH_CHILD (field, lk_tree_get(lk_tree_get(job, "data"), "train"))
        if (lk_tree_get(field, "shape") && !lk_tree_get(field, "source"))
            return true;
    return false;
}

lk_status lk_job_read_split(lk_region *region, const char *const *assignments, int count,
                            lk_tree **split)
{
    *split = lk_tree_create(region, LK_TREE_MAP, "", &(lk_tree){.origin = "--data"});
    if (!*split)
        return LK_NO_MEMORY;
    for (int i = 0; i < count; i++) {
        assignment a;
        lk_tree *source = NULL;
        LK_TRY(split_assignment(region, "--data", assignments[i], "FIELD=SOURCE", &a));
        if (a.value[0] == '{' || a.value[0] == '[')
            LK_TRY(
                lk_yaml_parse(region, a.value, strlen(a.value), a.location.origin, false, &source));
        else if (!(source = lk_tree_create(region, LK_TREE_SCALAR, a.value, &a.location)))
            return LK_NO_MEMORY;
        if (lk_tree_get(*split, a.key))
            return lk_tree_fail(source, "this field is given twice");
        lk_tree_append(*split, a.key, source);
    }
    return anchor_sources(region, *split, ".");
}

/* The job's keys for a plain source of another split, or NULL. */
static const lk_tree *keys_for(const lk_tree *data, const lk_tree *field)
{
    const lk_tree *validation = lk_tree_get(data, "validation");
    const lk_tree *known =
        validation && !lk_is_fraction(validation) ? lk_tree_get(validation, field->key) : NULL;
    known = known ? known : lk_tree_get(lk_tree_get(data, "train"), field->key);
    return field->kind == LK_TREE_SCALAR ? known : NULL;
}

/* Without their `rows`, a field that lags behind another would have the same rows as that. */
static lk_status check_no_lag(const lk_tree *data, const lk_tree *split)
{
    LK_EACH_CHILD (a, split)
        for (const lk_tree *b = a->next; b && keys_for(data, a); b = b->next) {
            const lk_tree *ours = keys_for(data, a), *theirs = keys_for(data, b);
            if (theirs && strcmp(a->text, b->text) == 0 &&
                !lk_source_same_key(ours, theirs, "rows") && lk_source_same_names(ours, theirs))
                return lk_tree_fail(b,
                                    "the job gives fields '%s' and '%s' different `rows` of one "
                                    "dataset, which a plain source would lose; write each as "
                                    "{source: ..., rows: ...} with its other keys",
                                    a->key, b->key);
        }
    return LK_OK;
}

/* Lengths that lay in the file of the old source lie in that of the new one. */
static lk_status move_lengths(lk_region *region, lk_tree *spec, const lk_tree *field)
{
    lk_tree *lengths = lk_tree_get(spec, "lengths");
    const char *old = lk_get_string(spec, "source"), *colon = lk_source_separator(old),
               *new_colon = lk_source_separator(field->text);
    if (!lengths || !new_colon)
        return LK_OK;
    if (!colon || strncmp(old, lengths->text, colon - old + 1) != 0)
        return lk_tree_fail(field,
                            "field '%s' needs its lengths too; write it as {source: ..., "
                            "lengths: ...} with its other keys",
                            field->key);
    lengths->text = lk_region_format(region, "%.*s%s", (int)(new_colon - field->text), field->text,
                                     lengths->text + (colon - old));
    return lengths->text ? LK_OK : LK_NO_MEMORY;
}

lk_status lk_job_complete_split(lk_region *region, const lk_tree *job, lk_tree *split)
{
    const lk_tree *data = lk_tree_get(job, "data");
    if (split == lk_tree_get(data, "train") || split == lk_tree_get(data, "validation"))
        return LK_OK;
    LK_TRY(check_no_lag(data, split));
    LK_EACH_CHILD (field, split) {
        const lk_tree *known = keys_for(data, field);
        if (!lk_tree_get(known, "source"))
            continue;
        lk_tree *whole = lk_tree_copy(region, known);
        if (!whole)
            return LK_NO_MEMORY;
        LK_TRY(move_lengths(region, whole, field));
        lk_tree_replace(lk_tree_get(whole, "source"), field);
        lk_tree_remove(whole, lk_tree_entry(whole, "rows"));
        whole->origin = field->origin;
        whole->line = field->line;
        lk_tree_replace(field, whole);
    }
    return LK_OK;
}
