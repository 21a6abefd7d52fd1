#include "io/dataset/classes.h"

#include "io/dataset/labels.h"

#include <string.h>
#include <strings.h>

typedef struct lk_renumbering {
    int set;          /* among the table's */
    int64_t *codes;   /* the shard's, ascending */
    int64_t *indices; /* of their names in the set */
    int64_t count;
} renumbering;

static lk_status add_class(lk_region *region, lk_class_set *set, const char *name, int64_t code)
{
    int64_t index = set->names.count;
    if (code < -LK_MAX_ELEMENTS || code > LK_MAX_ELEMENTS)
        return lk_fail(LK_INVALID,
                       "has the class '%s', whose number is too large; add `ignore: "
                       "enum_names` to read its codes",
                       name);
    if (!(set->codes = lk_region_grow(region, set->codes, index, sizeof code)))
        return LK_NO_MEMORY;
    set->codes[index] = code;
    set->lowest = index ? lk_imin(set->lowest, code) : code;
    set->highest = index ? lk_imax(set->highest, code) : code;
    LK_TRY(lk_names_add(region, &set->names, name));
    return lk_string_map_set(region, &set->indices, set->names.items[index], index);
}

/* The set for one of the table's columns, or for all. `listed` is what `classes` has for it. */
static lk_status find_set(lk_data_table *t, int64_t position, const lk_tree *listed,
                          const lk_categories *own, int *index)
{
    lk_text key = lk_real_text((double)position);
    if ((*index = (int)lk_string_map_get(t->class_set_indices, key.text)) >= 0)
        return LK_OK;
    *index = t->class_set_count;
    lk_class_set set = {position, own->kind, own->is_ordered,
                        .allowed = listed ? listed->count : INT64_MAX};
    LK_EACH_CHILD (entry, listed) {
        bool has_code = listed->kind == LK_TREE_MAP;
        LK_TRY(add_class(&t->region, &set, has_code ? entry->key : entry->text,
                         has_code ? lk_as_integer(entry) : set.names.count));
    }
    LK_TRY(LK_APPEND(&t->region, t->class_sets, t->class_set_count, set));
    const char *copy = lk_region_format(&t->region, "%s", key.text);
    return copy ? lk_string_map_set(&t->region, &t->class_set_indices, copy, *index) : LK_NO_MEMORY;
}

/* New names follow the others. An enum's keep their codes where they can. */
static lk_status find_class(lk_region *region, lk_class_set *set, const lk_categories *own,
                            int64_t i, int64_t *index)
{
    if ((*index = lk_string_map_get(set->indices, own->names.items[i])) >= 0)
        return LK_OK;
    *index = set->names.count;
    bool keeps_code = *index == 0 || (own->kind == LK_ENUM && own->codes[i] > set->highest);
    return add_class(region, set, own->names.items[i],
                     keeps_code ? own->codes[i] : set->highest + 1);
}

static lk_status match_names(lk_region *region, lk_data_table *t, lk_shard *s, int64_t position,
                             const lk_tree *listed, const lk_categories *own)
{
    if (own->kind != LK_IMPORTED && lk_source_ignores(t->spec, LK_ENUM_NAMES))
        return LK_OK;
    if (!listed && lk_tree_get(t->spec, "classes")) {
        if (own->kind == LK_ENUM) /* it reads as its codes */
            return LK_OK;
        const char *column = own->column;
        return lk_fail(LK_INVALID,
                       "has classes%s%s%s, but the job's `classes` has no list for them",
                       column ? " in its column '" : "", column ? column : "", column ? "'" : "");
    }
    renumbering r = {.indices = lk_region_alloc(region, own->names.count, sizeof *r.indices),
                     .count = own->names.count};
    LK_TRY(r.indices ? find_set(t, position, listed, own, &r.set) : LK_NO_MEMORY);
    lk_class_set *set = &t->class_sets[r.set];
    set->shards++;
    bool agrees = true;
    for (int64_t i = 0; i < r.count; i++) {
        LK_TRY(find_class(&t->region, set, own, i, &r.indices[i]));
        agrees &= r.indices[i] < set->allowed && set->codes[r.indices[i]] == own->codes[i];
    }
    if (agrees)
        return LK_OK;
    r.codes = lk_region_copy(&t->region, own->codes, r.count, sizeof *r.codes);
    r.indices = lk_region_copy(&t->region, r.indices, r.count, sizeof *r.indices);
    if (!r.codes || !r.indices)
        return LK_NO_MEMORY;
    return LK_APPEND(&t->region, s->renumberings, s->renumbering_count, r);
}

/* A column of 1, 2 and 3 may have been imported once as classes, and once as numbers. */
static lk_status check_plain_column(const lk_tree *listed, const char *column)
{
    int64_t position = 0;
    LK_EACH_CHILD (name, listed && listed->kind == LK_TREE_LIST ? listed : NULL) {
        double number = strcasecmp(name->text, "true") == 0;
        bool is_number = number != 0 || strcasecmp(name->text, "false") == 0 ||
                         lk_parse_real(name->text, &number);
        if (is_number && number != (double)position)
            return lk_fail(LK_INVALID,
                           "has numbers in its column '%s', where the job has classes such as "
                           "'%s'; import it with --label %s",
                           column, name->text, lk_shell_word(column).text);
        position++;
    }
    return LK_OK;
}

static lk_status match_columns(lk_region *region, lk_data_table *t, lk_shard *s,
                               const lk_names *columns, const lk_categories *found, int count)
{
    const lk_tree *classes = lk_tree_get(t->spec, "classes");
    bool by_column = lk_classes_are_by_column(classes);
    lk_string_map *in_file = NULL;
    for (int i = 0; i < count; i++)
        if (found[i].column)
            LK_TRY(lk_string_map_set(region, &in_file, found[i].column, i));
    for (int64_t position = 0; position < s->shape.dims[s->shape.rank - 1]; position++) {
        int64_t stored = lk_shard_column(s, position);
        lk_text index = columns->count ? (lk_text){""} : lk_real_text((double)stored);
        const char *column = columns->count ? columns->items[stored] : index.text;
        int64_t own = lk_string_map_get(in_file, column);
        const lk_tree *listed =
            by_column ? lk_tree_get(classes, lk_table_column_name(t, s, position).text) : classes;
        if (own >= 0)
            LK_TRY(match_names(region, t, s, position, listed, &found[own]));
        else if (!s->array.element.is_record)
            LK_TRY(check_plain_column(listed, column));
    }
    return LK_OK;
}

lk_status lk_classes_match(lk_region *region, lk_data_table *t, lk_shard *s, hid_t dataset,
                           const lk_names *columns)
{
    const lk_tree *classes = lk_tree_get(t->spec, "classes");
    const lk_shape *stored = &s->array.shape;
    lk_categories *found = NULL;
    int count = 0;
    LK_TRY(lk_categories_read(region, dataset, s->array.path, &found, &count));
    LK_EACH (own, found, count) {
        bool names_an_axis = own->kind == LK_IMPORTED && stored->rank > 1 && /* as of logits */
                             stored->dims[stored->rank - 1] == own->names.count;
        if (!own->column && !names_an_axis)
            return match_names(region, t, s, LK_ALL_COLUMNS,
                               lk_classes_are_by_column(classes) ? NULL : classes, own);
    }
    bool has_columns =
        s->shape.rank > 1 && (s->array.element.is_record || s->axes[0] != stored->rank - 1);
    return has_columns && (count || columns->count)
               ? match_columns(region, t, s, columns, found, count)
               : LK_OK;
}

lk_status lk_classes_check_named(const lk_data_table *t, bool others_are_plain)
{
    int64_t shards = 0;
    LK_EACH (s, t->shards, t->shard_count)
        shards += s->shape.dims[0] > 0;
    LK_EACH (set, t->class_sets, lk_tree_get(t->spec, "classes") ? 0 : t->class_set_count) {
        bool meets_numbers = set->kind != LK_ENUM && (others_are_plain || set->shards < shards);
        for (int64_t i = 0; meets_numbers && i < set->names.count; i++)
            if (strcmp(set->names.items[i], lk_real_text((double)i).text) != 0)
                return lk_fail(LK_INVALID,
                               "%s has named classes such as '%s', but %s only numbers. Import "
                               "them alike, or list the names in the order of those numbers, as "
                               "this source's `classes`",
                               t->name, set->names.items[i],
                               others_are_plain ? "the training data has"
                                                : "some of its shards have");
    }
    return LK_OK;
}

static lk_status refuse_class(const lk_shard *s, const lk_class_set *set, int64_t row,
                              int64_t number)
{
    lk_names known = {set->names.items, (int)set->allowed};
    return lk_fail(LK_INVALID,
                   "%s: row %lld holds the class '%s', but the job knows only %s. Leave such rows "
                   "out, or train with a source whose `classes` lists it",
                   s->array.name, (long long)row, set->names.items[number],
                   lk_names_text(&known).text);
}

/* The index in the set of the class that a shard's value stands for, or -1. */
static int64_t class_of(const renumbering *r, double value)
{
    const int64_t *last = r->codes; /* of those that are not above it */
    for (int64_t count = r->count, half = 0; (half = count / 2) > 0; count -= half)
        last += (double)last[half] <= value ? half : 0;
    return (double)*last == value ? r->indices[last - r->codes] : -1;
}

static lk_status renumber(const lk_data_table *t, const lk_shard *s, const renumbering *r,
                          const lk_hyperslab *box, void *values)
{
    const lk_class_set *set = &t->class_sets[r->set];
    int64_t size = lk_shape_size(&box->shape), last = box->shape.rank - 1;
    int64_t first = set->position == LK_ALL_COLUMNS ? 0 : set->position - box->start[last];
    int64_t step = set->position == LK_ALL_COLUMNS ? 1 : box->shape.dims[last];
    for (int64_t i = first; first >= 0 && first < step && i < size; i += step) {
        int64_t number = class_of(r, lk_read_element(values, t->dtype, i) + t->subtract);
        if (number < 0)
            continue; /* it is missing, or is to be ignored */
        int64_t row = box->start[0] + i / (size / box->shape.dims[0]) - s->kept.start[0];
        if (number >= set->allowed && row >= 0 && row < s->kept.shape.dims[0])
            return refuse_class(s, set, s->kept.start[0] + row, number);
        double value = (double)set->codes[number] - t->subtract;
        if (lk_is_real(t->dtype))
            lk_write_real(values, t->dtype, i, value);
        else
            lk_write_integer(values, t->dtype, i, (int64_t)value);
    }
    return LK_OK;
}

lk_status lk_classes_renumber(const lk_data_table *t, const lk_shard *s, const lk_hyperslab *box,
                              void *values)
{
    LK_EACH (r, s->renumberings, s->renumbering_count)
        LK_TRY(renumber(t, s, r, box, values));
    return LK_OK;
}

static lk_status list_set(lk_region *region, const lk_class_set *set, lk_tree *tree)
{
    bool has_gaps = false;
    for (int64_t i = 0; i < set->names.count; i++)
        has_gaps |= set->codes[i] != i;
    if (!has_gaps)
        return lk_labels_to_tree(region, &set->names, tree);
    tree->kind = LK_TREE_MAP;
    for (int64_t i = 0; i < set->names.count; i++) {
        const char *name = lk_region_format(region, "%s", set->names.items[i]),
                   *text = lk_region_format(region, "%lld", (long long)set->codes[i]);
        lk_tree *code = name && text ? lk_tree_create(region, LK_TREE_SCALAR, text, tree) : NULL;
        if (!code)
            return LK_NO_MEMORY;
        lk_tree_append(tree, name, code);
    }
    return LK_OK;
}

static lk_status list_columns(lk_region *region, const lk_data_table *t, lk_tree *classes)
{
    classes->kind = LK_TREE_MAP;
    LK_EACH (set, t->class_sets, t->class_set_count) {
        lk_text name = lk_table_column_name(t, lk_table_shard_at(t, 0), set->position);
        if (lk_tree_get(classes, name.text)) /* it may be chosen twice */
            continue;
        const char *column = lk_region_format(region, "%s", name.text);
        lk_tree *list = lk_tree_create(region, LK_TREE_LIST, "", classes);
        LK_TRY(column && list ? list_set(region, set, list) : LK_NO_MEMORY);
        lk_tree_append(classes, column, list);
    }
    return LK_OK;
}

lk_status lk_classes_list(lk_region *region, const lk_data_table *t, lk_tree *classes)
{
    const lk_shape *shape = &lk_table_shard_at(t, 0)->shape;
    if (t->class_set_count == 0)
        return LK_OK;
    if (t->class_sets->position == LK_ALL_COLUMNS || shape->dims[shape->rank - 1] == 1)
        return list_set(region, t->class_sets, classes);
    return list_columns(region, t, classes);
}
