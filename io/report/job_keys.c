#include "io/report/job_keys.h"

#include "io/dataset/source_keys.h"
#include "io/job/yaml.h"
#include "io/json/json.h"

#include <string.h>

enum { MOST_ITEMS = 64 };

/* A vocabulary or a grid's coordinates grow with the data. The hash shows if two such lists differ.
 */
static lk_status cut_list(lk_region *region, lk_tree *list)
{
    lk_tree *last = lk_tree_at(list, MOST_ITEMS - 1);
    uint32_t hash = 0;
    LK_EACH_CHILD (item, list)
        hash = 31 * hash + (uint32_t)(lk_hash_key(item->text) >> 32);
    last->text =
        lk_region_format(region, "… %d more (hash %08x)", list->count - MOST_ITEMS + 1, hash);
    last->next = NULL;
    list->last = last;
    list->count = MOST_ITEMS;
    return last->text ? LK_OK : LK_NO_MEMORY;
}

/* The data's own names may begin with a slash. Any other such value is taken for a path. */
static bool holds_names(const char *key)
{
    static const char *const keys[] = {"classes", "columns", "column_names", "dimensions", "units"};
    return key && lk_names_find(&(lk_names){keys, LK_COUNT(keys)}, key) >= 0;
}

static lk_status abridge(lk_region *region, lk_tree *tree, lk_short_paths *paths, bool are_names)
{
    if (!are_names && !(tree->text = lk_shorten_path(paths, tree->text)))
        return LK_NO_MEMORY;
    bool is_field = lk_tree_get(tree, "source"); /* a field itself may be called `classes` */
    LK_EACH_CHILD (child, tree)
        LK_TRY(abridge(region, child, paths, are_names || (is_field && holds_names(child->key))));
    bool is_long = tree->count > MOST_ITEMS && lk_is_list_of_scalars(tree);
    return is_long ? cut_list(region, tree) : LK_OK;
}

/* `adam` is short for {type: adam}, and a path for {source: PATH}, so both forms get one key. */
static const char *key_of(lk_region *region, const char *parent, const char *name, int index)
{
    if (!name)
        return lk_region_format(region, "%s.%d", parent, index);
    bool is_split = strcmp(parent, "data.train") == 0 || strcmp(parent, "data.validation") == 0;
    if (!is_split && (strcmp(name, "type") == 0 || strcmp(name, "source") == 0))
        return parent;
    return lk_region_format(region, "%s%s%s", parent, *parent ? "." : "", name);
}

/* What Lockstep notes of a source's files differs whenever the source does. */
static bool is_recorded(const lk_tree *parent, const lk_tree *child)
{
    static const char *const keys[] = {"dimensions", "units", "time_step"};
    return lk_tree_get(parent, "source") &&
           lk_names_find(&(lk_names){keys, LK_COUNT(keys)}, child->key) >= 0;
}

static json_t *set_keys(json_t *keys, lk_region *region, const char *key, const lk_tree *tree)
{
    if (!key) {
        json_decref(keys);
        return NULL;
    }
    if (tree->kind == LK_TREE_SCALAR)
        return lk_json_set(keys, key, lk_json_string(tree->text));
    if (lk_is_list_of_scalars(tree)) {
        json_t *items = json_array();
        LK_EACH_CHILD (item, tree)
            items = lk_json_append(items, lk_json_string(item->text));
        return lk_json_set(keys, key, items);
    }
    int index = 0;
    LK_EACH_CHILD (child, tree)
        if (!is_recorded(tree, child))
            keys = set_keys(keys, region, key_of(region, key, child->key, index++), child);
    return keys;
}

json_t *lk_set_job_keys(json_t *summary, const char *job, lk_short_paths *paths)
{
    lk_scoped_region region = {0};
    lk_tree *tree = NULL;
    char *text = NULL;
    if (lk_yaml_parse(&region, job, strlen(job), "the job", false, &tree) != LK_OK ||
        abridge(&region, tree, paths, false) != LK_OK ||
        lk_yaml_write(&region, tree, &text) != LK_OK) {
        json_decref(summary);
        return NULL;
    }
    summary = lk_json_set(summary, "job", lk_json_string(text));
    return lk_json_set(summary, "keys", set_keys(json_object(), &region, "", tree));
}
