#include "io/run/checkpoint_names.h"

#include "io/dataset/labels.h"

#include <string.h>

/* `names` is a list, or a map from names to their numbers. */
static const char *name_of(const lk_tree *names, const lk_tree *entry)
{
    return names->kind == LK_TREE_MAP ? entry->key : entry->text;
}

static lk_status index_names(lk_region *region, const lk_tree *names, lk_string_map **map)
{
    int64_t count = 0;
    LK_EACH_CHILD (entry, names)
        LK_TRY(lk_string_map_set(region, map, name_of(names, entry), count++));
    return LK_OK;
}

static lk_status count_shared(lk_region *region, const lk_tree *own, const lk_tree *earlier,
                              int64_t *shared)
{
    lk_string_map *map = NULL;
    LK_TRY(index_names(region, earlier, &map));
    *shared = 0;
    LK_EACH_CHILD (entry, own)
        *shared += lk_string_map_get(map, name_of(own, entry)) >= 0;
    return LK_OK;
}

/* New names take the numbers of those that are gone, and then further ones. */
static lk_status merge_lists(lk_region *region, lk_tree *own, const lk_tree *earlier)
{
    lk_names ours = {0}, merged = {0};
    lk_label_search kept, known;
    LK_TRY(lk_labels_from_tree(region, own, &ours));
    LK_TRY(lk_labels_from_tree(region, earlier, &merged));
    LK_TRY(lk_find_labels(region, &merged, &ours, &kept));
    LK_TRY(lk_find_labels(region, &ours, &merged, &known));
    for (int64_t i = 0, next = 0; i < ours.count; i++) {
        if (known.indices[i] >= 0)
            continue;
        while (next < earlier->count && kept.indices[next] >= 0)
            next++;
        if (next < earlier->count)
            lk_names_mutable(&merged)[next++] = ours.items[i];
        else
            LK_TRY(lk_names_add(region, &merged, ours.items[i]));
    }
    lk_tree *list = lk_tree_create(region, LK_TREE_LIST, "", own);
    LK_TRY(list ? lk_labels_to_tree(region, &merged, list) : LK_NO_MEMORY);
    lk_tree_replace(own, list);
    return LK_OK;
}

static lk_status adapt_names(lk_region *region, lk_tree *own, const lk_tree *earlier, bool may_grow)
{
    int64_t shared = 0;
    if (!own || !earlier || lk_classes_are_by_column(own) != lk_classes_are_by_column(earlier))
        return LK_OK;
    if (lk_classes_are_by_column(own)) {
        LK_EACH_CHILD (column, own)
            LK_TRY(adapt_names(region, column, lk_tree_get(earlier, column->key), may_grow));
        return LK_OK;
    }
    LK_TRY(count_shared(region, own, earlier, &shared));
    if (shared == 0 || (earlier->count > own->count && !may_grow))
        return LK_OK;
    if (shared == own->count && shared <= earlier->count)
        lk_tree_replace(own, earlier);
    else if (own->kind == LK_TREE_LIST && earlier->kind == LK_TREE_LIST)
        return merge_lists(region, own, earlier);
    return LK_OK;
}

/* The same dimensions take the earlier order, and so do the same coordinates. */
static lk_status adapt_dimensions(lk_region *region, const lk_tree *spec, lk_tree *own,
                                  const lk_tree *earlier)
{
    int64_t shared = 0;
    if (!own || !earlier || earlier->kind != LK_TREE_MAP || !earlier->first ||
        own->count != earlier->count)
        return LK_OK;
    LK_TRY(count_shared(region, own, earlier, &shared));
    if (shared < own->count || (strcmp(own->first->key, earlier->first->key) != 0 &&
                                !lk_get_is(spec, "example_axis", "none")))
        return LK_OK;
    lk_tree *adapted = lk_tree_copy(region, earlier);
    if (!adapted)
        return LK_NO_MEMORY;
    LK_EACH_CHILD (coordinates, adapted) {
        const lk_tree *ours = lk_tree_get(own, coordinates->key);
        LK_TRY(count_shared(region, ours, coordinates, &shared));
        if (shared != ours->count || shared != coordinates->count)
            lk_tree_replace(coordinates, ours);
    }
    lk_tree_replace(own, adapted);
    return LK_OK;
}

static lk_status adopt_for_field(lk_region *region, lk_region *scratch, const lk_source *source,
                                 lk_tree *field, const lk_tree *earlier, bool may_grow)
{
    lk_tree *own = lk_tree_create(scratch, LK_TREE_MAP, "", field);
    LK_TRY(own ? lk_source_record_names(region, source, own, &(bool){false}) : LK_NO_MEMORY);
    LK_TRY(adapt_names(region, lk_tree_get(own, "classes"), lk_tree_get(earlier, "classes"),
                       may_grow));
    LK_TRY(adapt_names(region, lk_tree_get(own, "column_names"),
                       lk_tree_get(earlier, "column_names"), false));
    LK_TRY(adapt_dimensions(region, source->spec, lk_tree_get(own, "dimensions"),
                            lk_tree_get(earlier, "dimensions")));
    for (int i = 0; i < LK_COUNT(lk_name_keys); i++)
        if (lk_tree_get(earlier, lk_name_keys[i]))
            LK_TRY(lk_source_default(region, field, lk_name_keys[i],
                                     lk_tree_get(own, lk_name_keys[i])));
    return LK_OK;
}

static bool lacks_names(const lk_tree *fields, const lk_tree *earlier)
{
    LK_EACH_CHILD (field, fields)
        for (int i = 0; field->key && i < LK_COUNT(lk_name_keys); i++)
            if (lk_tree_get(lk_tree_get(earlier, field->key), lk_name_keys[i]) &&
                !lk_tree_get(field, lk_name_keys[i]))
                return true;
    return false;
}

lk_status lk_adopt_names(lk_region *region, lk_tree *fields, const lk_tree *earlier, bool may_grow)
{
    if (!lacks_names(fields, earlier))
        return LK_OK;
    lk_scoped_region scratch = {0};
    lk_source *sources = lk_region_alloc(&scratch, fields->count, sizeof *sources);
    lk_status status = sources ? LK_OK : LK_NO_MEMORY;
    int count = 0;
    for (lk_tree *field = fields->first; field && status == LK_OK; field = field->next, count++) {
        lk_tree *spec =
            lk_tree_copy(region, field); /* which keeps the keys that it was opened by */
        status =
            spec ? lk_source_open(region, spec, sources, count, &sources[count]) : LK_NO_MEMORY;
        if (status == LK_OK)
            status = adopt_for_field(region, &scratch, &sources[count], field,
                                     lk_tree_get(earlier, field->key), may_grow);
    }
    LK_EACH (source, sources, count)
        lk_source_close(source);
    return status == LK_INVALID ? LK_OK : status;
}

static lk_status find_moved(lk_region *region, const lk_tree *own, const lk_tree *earlier,
                            const char **moved)
{
    lk_string_map *map = NULL;
    if (!own || !earlier || lk_classes_are_by_column(own) != lk_classes_are_by_column(earlier))
        return LK_OK;
    LK_TRY(index_names(region, earlier, &map));
    bool by_column = lk_classes_are_by_column(own);
    int64_t number = 0;
    for (const lk_tree *entry = own->first; entry && !*moved; entry = entry->next, number++) {
        const lk_tree *same = lk_tree_entry(earlier, name_of(own, entry));
        int64_t index = lk_string_map_get(map, name_of(own, entry));
        if (index >= 0 && by_column)
            LK_TRY(find_moved(region, entry, same, moved));
        else if (index >= 0 && (own->kind == LK_TREE_MAP ? lk_as_integer(entry) : number) !=
                                   (earlier->kind == LK_TREE_MAP ? lk_as_integer(same) : index))
            *moved = name_of(own, entry);
    }
    return LK_OK;
}

lk_status lk_check_names_kept(const lk_tree *fields, const lk_tree *earlier, const char *path)
{
    static const char *const nouns[] = {"class", "column"};
    LK_EACH_CHILD (field, fields)
        for (int i = 0; i < LK_COUNT(nouns); i++) {
            const lk_tree *before = lk_tree_get(earlier, field->key);
            if (lk_source_same_key(field, before, lk_name_keys[i]))
                continue;
            lk_scoped_region region = {0};
            const char *moved = NULL;
            LK_TRY(find_moved(&region, lk_tree_get(field, lk_name_keys[i]),
                              lk_tree_get(before, lk_name_keys[i]), &moved));
            if (moved)
                return lk_tree_fail(field,
                                    "field '%s' gives the %s '%s' another number than %s did; give "
                                    "it the `%s` of that checkpoint's job",
                                    field->key, nouns[i], moved, path, lk_name_keys[i]);
        }
    return LK_OK;
}
