#include "io/dataset/labels.h"

#include "io/hdf5/attribute.h"

#include <string.h>

lk_status lk_chosen_labels(lk_region *region, const lk_shard *shard, int axis, const lk_names *all,
                           lk_names *chosen)
{
    int count = (int)shard->shape.dims[axis];
    const char **items = lk_region_alloc(region, count, sizeof *items);
    for (int i = 0; items && i < count; i++)
        items[i] = all->items[lk_shard_index(shard, axis, i)];
    *chosen = (lk_names){items, count};
    return items ? LK_OK : LK_NO_MEMORY;
}

lk_status lk_find_labels(lk_region *region, const lk_names *wanted, const lk_names *own,
                         lk_label_search *search)
{
    lk_string_map *map = NULL;
    for (int64_t i = 0; i < own->count; i++) {
        bool is_repeated = lk_string_map_get(map, own->items[i]) >= 0;
        LK_TRY(lk_string_map_set(region, &map, own->items[i], is_repeated ? own->count : i));
    }
    *search = (lk_label_search){.indices = lk_region_alloc(region, wanted->count, sizeof(int64_t))};
    for (int64_t i = 0; search->indices && i < wanted->count; i++) {
        int64_t index = lk_string_map_get(map, wanted->items[i]);
        search->indices[i] = index < own->count ? index : -1;
        if (search->indices[i] >= 0)
            search->found++;
        else if (!search->lacking)
            search->lacking = wanted->items[i];
    }
    return search->indices ? LK_OK : LK_NO_MEMORY;
}

lk_status lk_take_labels(lk_region *region, lk_data_table *t, lk_shard *shard, int axis,
                         const lk_label_search *search, const lk_names *wanted,
                         const lk_names *chosen)
{
    lk_string_map *map = NULL;
    LK_TRY(lk_names_map(region, wanted, &map));
    for (int64_t i = 0; t->has_columns && !t->overridden_column && i < chosen->count; i++)
        if (lk_string_map_get(map, chosen->items[i]) < 0 &&
            !(t->overridden_column = lk_region_format(&t->region, "%s", chosen->items[i])))
            return LK_NO_MEMORY;
    shard->shape.dims[axis] = wanted->count;
    shard->picks[axis] =
        lk_region_copy(&t->region, search->indices, wanted->count, sizeof *search->indices);
    return shard->picks[axis] ? LK_OK : LK_NO_MEMORY;
}

/* With the digits of an f32, so that two files agree whichever type each has. */
static lk_status spell_numbers(lk_region *region, hid_t dataset, int64_t count, lk_names *labels)
{
    double *values = lk_region_alloc(region, count, sizeof *values);
    if (!values)
        return LK_NO_MEMORY;
    if (H5Dread(dataset, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, values) < 0)
        return LK_OK;
    for (int64_t i = 0; i < count; i++) {
        double x = values[i];
        bool is_rounded_zero = i > 0 && i + 1 < count && values[i - 1] * values[i + 1] < 0 &&
                               fabs(x) < 1e-6 * fabs(values[i - 1]);
        x = is_rounded_zero || x == 0 ? 0 : x == floor(x) ? x : lk_shortened((float)x);
        LK_TRY(lk_names_add(region, labels, lk_real_text(x).text));
    }
    return LK_OK;
}

lk_status lk_read_labels(lk_region *region, hid_t dataset, lk_names *labels)
{
    int64_t count = lk_hdf5_length(dataset);
    *labels = count > 0 ? lk_hdf5_read_strings(region, dataset) : (lk_names){0};
    return count <= 0 || labels->count ? lk_names_make_utf8(region, labels)
                                       : spell_numbers(region, dataset, count, labels);
}

bool lk_same_labels(const lk_names *a, const lk_names *b)
{
    for (int64_t i = 0; a->count == b->count && i < a->count; i++)
        if (strcmp(a->items[i], b->items[i]) != 0)
            return false;
    return a->count == b->count;
}

lk_status lk_labels_from_tree(lk_region *region, const lk_tree *list, lk_names *labels)
{
    LK_EACH_CHILD (label, list)
        LK_TRY(lk_names_add(region, labels, label->text));
    return list && list->kind == LK_TREE_SCALAR ? lk_names_add(region, labels, list->text) : LK_OK;
}

lk_status lk_labels_to_tree(lk_region *region, const lk_names *labels, lk_tree *list)
{
    list->kind = LK_TREE_LIST;
    LK_EACH (word, labels->items, labels->count) {
        const char *text = lk_region_format(region, "%s", *word);
        lk_tree *label = text ? lk_tree_create(region, LK_TREE_SCALAR, text, list) : NULL;
        if (!label)
            return LK_NO_MEMORY;
        label->quoted = true;
        lk_tree_append(list, NULL, label);
    }
    return LK_OK;
}
