#include "io/dataset/labels.h"

#include <string.h>

lk_status lk_chosen_labels(lk_region *region, const lk_shard *shard, int axis,
                           const lk_strings *all, lk_strings *chosen)
{
    int64_t count = shard->shape.dims[axis];
    *chosen = (lk_strings){lk_region_alloc(region, count, sizeof(char *)), count};
    for (int64_t i = 0; chosen->items && i < count; i++)
        chosen->items[i] = all->items[lk_shard_index(shard, axis, i)];
    return chosen->items ? LK_OK : LK_NO_MEMORY;
}

lk_status lk_find_labels(lk_region *region, const lk_strings *wanted, const lk_strings *own,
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
                         const lk_label_search *search, const lk_strings *wanted,
                         const lk_strings *chosen)
{
    lk_string_map *map = NULL;
    LK_TRY(lk_strings_map(region, wanted, &map));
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
static lk_status spell_numbers(lk_region *region, hid_t dataset, int64_t count, lk_strings *labels)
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
        LK_TRY(lk_strings_add(region, labels, lk_real_text(x).text));
    }
    return LK_OK;
}

lk_status lk_read_labels(lk_region *region, hid_t dataset, lk_strings *labels)
{
    hid_t space = H5Dget_space(dataset);
    int64_t count =
        H5Sget_simple_extent_ndims(space) == 1 ? H5Sget_simple_extent_npoints(space) : 0;
    lk_hdf5_close(space);
    *labels = count > 0 ? lk_hdf5_read_strings(region, dataset) : (lk_strings){0};
    return count <= 0 || labels->count ? lk_clean_labels(region, labels)
                                       : spell_numbers(region, dataset, count, labels);
}

lk_status lk_clean_labels(lk_region *region, lk_strings *labels)
{
    LK_EACH (label, labels->items, labels->count)
        if (!(*label = lk_as_utf8(region, *label, NULL)))
            return LK_NO_MEMORY;
    return LK_OK;
}

bool lk_same_labels(const lk_strings *a, const lk_strings *b)
{
    for (int64_t i = 0; a->count == b->count && i < a->count; i++)
        if (strcmp(a->items[i], b->items[i]) != 0)
            return false;
    return a->count == b->count;
}

lk_status lk_copy_labels(lk_region *region, const lk_strings *labels, lk_strings *copy)
{
    *copy = (lk_strings){0};
    LK_EACH (label, labels->items, labels->count)
        LK_TRY(lk_strings_add(region, copy, *label));
    return LK_OK;
}

lk_status lk_labels_from_tree(lk_region *region, const lk_tree *list, lk_strings *labels)
{
    LK_EACH_CHILD (label, list)
        LK_TRY(lk_strings_add(region, labels, label->text));
    return list && list->kind == LK_TREE_SCALAR ? lk_strings_add(region, labels, list->text)
                                                : LK_OK;
}

lk_status lk_labels_to_tree(lk_region *region, const lk_strings *labels, lk_tree *list)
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
