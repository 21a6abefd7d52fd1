#include "io/dataset/columns.h"

#include "io/dataset/labels.h"
#include "io/hdf5/attribute.h"

#include <inttypes.h>
#include <string.h>

static lk_status name_members(lk_region *region, const lk_element *e, lk_names *names)
{
    LK_EACH (member, e->members, e->member_count)
        for (int64_t i = 0; i < member->count; i++) {
            const char *name = member->count > 1
                                   ? lk_region_format(region, "%s[%" PRId64 "]", member->name, i)
                                   : member->name;
            LK_TRY(name ? lk_names_add(region, names, name) : LK_NO_MEMORY);
        }
    return LK_OK;
}

/* The columns of /X and of /layers/NAME are the rows of the data frame /var. */
static lk_status name_variables(lk_region *region, hid_t dataset, const char *path, lk_names *names)
{
    if (strcmp(path, "/X") != 0 && strncmp(path, "/layers/", strlen("/layers/")) != 0)
        return LK_OK;
    lk_scoped_id frame = H5Gopen2(dataset, "/var", H5P_DEFAULT);
    lk_scoped_id list = H5Dopen2(frame, lk_attribute_text(region, frame, "_index"), H5P_DEFAULT);
    return list >= 0 ? lk_read_labels(region, list, names) : LK_OK;
}

lk_status lk_columns_read(lk_region *region, hid_t dataset, const lk_shard *s, lk_names *names)
{
    const lk_array *a = &s->array;
    *names = (lk_names){0};
    if (a->element.is_record)
        LK_TRY(name_members(region, &a->element, names));
    else
        *names = lk_attribute_strings(region, dataset, "columns");
    if (!a->element.is_record && names->count == 0 && !lk_shard_is_transposed(s))
        LK_TRY(name_variables(region, dataset, a->path, names));
    if (s->shape.rank < 2 || names->count != s->shape.dims[s->shape.rank - 1])
        *names = (lk_names){0};
    return lk_names_make_utf8(region, names);
}

static lk_status find_column(const lk_tree *column, const lk_names *names, const lk_string_map *map,
                             int64_t size, int64_t *index)
{
    if (lk_column_is_name(column) && names->count)
        return (*index = lk_string_map_get(map, column->text)) >= 0
                   ? LK_OK
                   : lk_fail(LK_INVALID, "has no column '%s'; %s", column->text,
                             lk_names_hint(names, column->text).text);
    if (!lk_parse_integer(column->text, index))
        return lk_fail(LK_INVALID, "has no names for its columns, such as '%s'; use numbers",
                       column->text);
    *index += *index < 0 ? size : 0;
    return *index >= 0 && *index < size
               ? LK_OK
               : lk_fail(LK_INVALID, "has %" PRId64 " columns, so %s is out of range", size,
                         column->text);
}

static lk_status apply_key(lk_region *region, lk_data_table *t, lk_shard *s, const lk_tree *columns,
                           const lk_names *names)
{
    int last = s->shape.rank - 1;
    int64_t size = s->shape.dims[last], first = 0, stop = 0;
    if (last == 0)
        return lk_fail(LK_INVALID, "has no columns: each of its examples is one number");
    if (lk_columns_are_range(columns)) {
        LK_TRY(lk_parse_range("columns", columns->text, size, &first, &stop));
        s->first_column = first;
        s->shape.dims[last] = stop - first;
        return LK_OK;
    }
    lk_string_map *map = NULL;
    int count = (int)lk_imax(columns->count, 1);
    int64_t *picks = lk_region_alloc(&t->region, count, sizeof *picks);
    LK_TRY(picks ? lk_names_map(region, names, &map) : LK_NO_MEMORY);
    const lk_tree *column = lk_tree_at(columns, 0);
    for (int i = 0; i < count; i++, column = column->next)
        LK_TRY(find_column(column, names, map, size, &picks[i]));
    s->picks[last] = picks;
    s->shape.dims[last] = count;
    return LK_OK;
}

/* The job lists this shard's columns by name. Other names than the table's stand in for those. */
static lk_status match_listed(lk_region *region, lk_data_table *t, lk_shard *s,
                              const lk_names *chosen)
{
    const lk_names *wanted = &t->column_names;
    int last = s->shape.rank - 1;
    lk_label_search search;
    LK_TRY(lk_find_labels(region, wanted, chosen, &search));
    for (int64_t i = 0; search.lacking && i < wanted->count; i++)
        if (search.indices[i] >= 0 && search.indices[i] != i)
            return lk_fail(LK_INVALID,
                           "is asked for '%s' as column %" PRId64 ", but the model takes it as "
                           "column %" PRId64 "; list the `columns` in the model's order",
                           wanted->items[i], search.indices[i], i);
    if (search.lacking || chosen->count != wanted->count)
        return LK_OK;
    LK_EACH (index, search.indices, wanted->count)
        *index = lk_shard_column(s, *index);
    return lk_take_labels(region, t, s, last, &search, wanted, chosen);
}

static lk_status match_all(lk_region *region, lk_data_table *t, lk_shard *s, const lk_names *names,
                           const lk_names *chosen)
{
    lk_label_search search;
    LK_TRY(lk_find_labels(region, &t->column_names, names, &search));
    if (!search.lacking)
        return lk_take_labels(region, t, s, s->shape.rank - 1, &search, &t->column_names, chosen);
    return lk_fail(LK_INVALID,
                   "has %s column '%s', which the field takes; it has %s. If others stand in for "
                   "them, list those as `columns`, or add `ignore: column_names`",
                   lk_names_find(names, search.lacking) < 0 ? "no" : "more than one",
                   search.lacking, lk_names_text(names).text);
}

static lk_status check_count(const lk_data_table *t, const lk_shard *s)
{
    lk_shape example = lk_shape_example(&s->shape);
    if (t->column_names.count == 0 || lk_shape_size(&example) % t->column_names.count == 0)
        return LK_OK;
    return lk_fail(LK_INVALID, "has examples of shape %s, but the field has %d named columns",
                   lk_shape_text(example).text, t->column_names.count);
}

lk_status lk_columns_choose(lk_region *region, lk_data_table *t, lk_shard *s, const lk_names *names)
{
    const lk_tree *columns = lk_tree_get(t->spec, "columns");
    bool are_listed = lk_columns_are_named(columns),
         are_matched =
             names->count && t->column_names.count && !lk_source_ignores(t->spec, LK_COLUMN_NAMES);
    lk_status status = columns && !(are_listed && s->array.element.is_record)
                           ? apply_key(region, t, s, columns, names)
                           : LK_OK;
    if (status == LK_INVALID && are_matched && !are_listed) /* the indices are another file's */
        return match_all(region, t, s, names, &(lk_names){0});
    LK_TRY(status);
    if (names->count == 0)
        return check_count(t, s);
    lk_names chosen = {0};
    LK_TRY(lk_chosen_labels(region, s, s->shape.rank - 1, names, &chosen));
    if (t->column_names.count == 0)
        return lk_names_extend(&t->region, &t->column_names, &chosen);
    if (!are_matched || lk_same_labels(&chosen, &t->column_names))
        return LK_OK;
    return are_listed ? match_listed(region, t, s, &chosen)
                      : match_all(region, t, s, names, &chosen);
}
