#include "io/dataset/source_keys.h"

#include "core/base/tensor.h"
#include "io/fs/strings.h"

#include <string.h>

#define MANY 0x1p53

const lk_option lk_source_options[] = {
    {"source", LK_TEXTS, .required = true,
     .help = "FILE:/dataset, with wildcards in either part; the shards are joined"},
    {"order", LK_TEXT, .choices = LK_CHOICES("numeric", "bytewise"),
     .help = "of a wildcard's matches; by default `numeric`, where x_2 precedes x_10"},
    {"rows", LK_TEXT, .help = "START:STOP, counted after joining and before windows are cut"},
    {"columns", LK_TEXTS, .help = "START:STOP, indices or names in an example's last axis"},
    {"example_axis", LK_INTEGER, .min = -LK_MAX_RANK, .max = LK_MAX_RANK,
     .choices = LK_CHOICES("none"), .help = "by default 0; with `none`, a dataset is one example"},
    {"static", LK_FLAG, .help = "the whole dataset is one value, which every example gets"},
    {"variables", LK_TEXTS,
     .help = "the source is a group, and these datasets in it become the channels of a last axis"},
    {"channels", LK_TEXT,
     .help = "a dimension, or an axis of an example, whose entries become channels too"},
    {"levels", LK_TEXTS, .help = "the coordinates to take along `channels`; by default all"},
    {"lengths", LK_TEXTS,
     .help = "the examples lie end to end, and this source has the number of rows of each"},
    {"max_length", LK_INTEGER, .min = 1,
     .help = "examples differ in their first axis, and are padded to this length and masked"},
    {"patch", LK_INTEGERS, .min = 1,
     .help = "the size of a random box that is read of each example, along its first axes"},
    {"window", LK_INTEGER, .min = 1, .help = "an example is so many consecutive rows"},
    {"stride", LK_INTEGER, .min = 1, .max = MANY,
     .help = "rows from one window to the next; by default `window`"},
    {"shift", LK_INTEGER, .max = MANY,
     .help = "the row where the first window starts; by default 0"},
    {"window_axis", LK_INTEGER, .min = -LK_MAX_RANK, .max = LK_MAX_RANK,
     .help = "windows slide along this axis of each example, and not over the rows"},
    {"subtract", LK_REAL, .min = -INFINITY, .help = "is taken off every value"},
    {"classes", LK_ANY,
     .help = "the names that its numbers stand for, as a list or as {NAME: NUMBER}, or such an "
             "entry for each column that has some; by default those of the training data"},
    {"ordinal", LK_FLAG,
     .help = "its classes are ordered, so that their numbers may be used as quantities"},
    {"column_names", LK_TEXTS,
     .help = "its columns, which are found by name in every file that has names; by default "
             "those of the training data"},
    {"dimensions", LK_MAP,
     .help = "its netCDF dimensions in order, each with a list of coordinates that may be empty; "
             "by default those of the training data"},
    {"units", LK_TEXTS,
     .help = "that its files must state, for each variable; by default those of the training data"},
    {"time_step", LK_REAL, .above_min = true,
     .help = "the seconds between the rows of a window; by default those of the training data"},
    {"depth", LK_INTEGER, .min = 8, .max = 16,
     .help = "the bits that imported images must have; by default those of the training data"},
    {"import_options", LK_TEXTS,
     .help =
         "how `eval` and `predict` read a CSV file; by default as the training data was imported"},
    {"sparse", LK_FLAG,
     .help = "parts of a dataset that were never written, and have no fill value, are zeros"},
    {"ignore", LK_TEXTS,
     .help = "any of `shard_names`, `lengths`, `column_names`, `dimensions`, `enum_names`, "
             "`integer_fill`, `valid_range`, `unusable_attributes`, `gaps` and `units`"},
    {0},
};

static const char *const ignorable[] = {
    [LK_SHARD_NAMES] = "shard_names",
    [LK_LENGTHS] = "lengths",
    [LK_COLUMN_NAMES] = "column_names",
    [LK_DIMENSIONS] = "dimensions",
    [LK_ENUM_NAMES] = "enum_names",
    [LK_INTEGER_FILL] = "integer_fill",
    [LK_VALID_RANGE] = "valid_range",
    [LK_UNUSABLE_ATTRIBUTES] = "unusable_attributes",
    [LK_GAPS] = "gaps",
    [LK_UNITS] = "units",
};

const char *const lk_name_keys[] = {"classes", "column_names", "dimensions"};

bool lk_source_ignores(const lk_tree *spec, lk_ignorable what)
{
    const lk_tree *words = lk_tree_get(spec, "ignore");
    LK_EACH_CHILD (word, words)
        if (strcmp(word->text, ignorable[what]) == 0)
            return true;
    return words && strcmp(words->text, ignorable[what]) == 0;
}

static lk_status check_ignorable(const char *word)
{
    lk_names known = {ignorable, LK_COUNT(ignorable)};
    if (lk_names_find(&known, word) >= 0)
        return LK_OK;
    return lk_fail(LK_INVALID, "cannot ignore '%s'; %s", word, lk_names_hint(&known, word).text);
}

bool lk_is_list_of_scalars(const lk_tree *list)
{
    bool is = list->kind == LK_TREE_LIST;
    LK_EACH_CHILD (item, list)
        is &= item->kind == LK_TREE_SCALAR;
    return is;
}

static bool are_classes(const lk_tree *classes)
{
    bool are_numbered = classes->kind == LK_TREE_MAP;
    LK_EACH_CHILD (number, classes)
        are_numbered &= lk_parse_integer(number->text, &(int64_t){0});
    return classes->count > 0 && (are_numbered || lk_is_list_of_scalars(classes));
}

bool lk_classes_are_by_column(const lk_tree *classes)
{
    return classes && classes->kind == LK_TREE_MAP && !are_classes(classes);
}

static lk_status check_classes(const lk_tree *classes)
{
    bool by_column = lk_classes_are_by_column(classes);
    LK_EACH_CHILD (column, classes)
        by_column &= are_classes(column);
    return !classes || by_column || are_classes(classes)
               ? LK_OK
               : lk_fail(LK_INVALID, "'classes' must be a list of names such as [cat, dog], a map "
                                     "such as {cat: 1, dog: 5}, or a map from columns to those");
}

static bool has_key(const lk_tree *spec, const char *key)
{
    return strcmp(key, "static") == 0 ? lk_get_flag(spec, key) : lk_tree_get(spec, key) != NULL;
}

static lk_status check_combinations(const lk_tree *spec)
{
    static const char *const exclusive[][2] = {
        {"static", "rows"},       {"static", "window"},     {"static", "example_axis"},
        {"static", "max_length"}, {"static", "lengths"},    {"patch", "max_length"},
        {"patch", "lengths"},     {"columns", "variables"}, {"columns", "channels"},
    };
    for (int i = 0; i < LK_COUNT(exclusive); i++)
        if (has_key(spec, exclusive[i][0]) && has_key(spec, exclusive[i][1]))
            return lk_fail(LK_INVALID, "'%s' cannot be combined with '%s'", exclusive[i][0],
                           exclusive[i][1]);
    if (has_key(spec, "levels") && !has_key(spec, "channels"))
        return lk_fail(LK_INVALID, "'levels' needs 'channels', which names their dimension");
    if (has_key(spec, "lengths") && lk_source_has_one_row(spec))
        return lk_fail(LK_INVALID, "'lengths' cannot be combined with `example_axis: none`");
    if (has_key(spec, "lengths") && !has_key(spec, "max_length") && !has_key(spec, "window"))
        return lk_fail(LK_INVALID, "'lengths' needs a 'max_length' to pad the examples to, or a "
                                   "'window' with `window_axis: 0`");
    if (has_key(spec, "window") && (has_key(spec, "lengths") || has_key(spec, "max_length")) &&
        (!has_key(spec, "window_axis") || lk_get_integer(spec, "window_axis") != 0))
        return lk_fail(LK_INVALID, "windows slide within each ragged example, so they need "
                                   "`window_axis: 0`");
    return LK_OK;
}

lk_status lk_source_check_keys(const lk_tree *spec)
{
    LK_TRY(check_combinations(spec));
    LK_EACH_CHILD (name, lk_table_names(spec))
        if (name->kind != LK_TREE_SCALAR)
            return lk_fail(LK_INVALID, "a list holds plain sources; keys go beside it, as in "
                                       "{source: [a, b], rows: ...}");
    if (!lk_tree_get(spec, "window") &&
        (lk_tree_get(spec, "stride") || lk_tree_get(spec, "shift") ||
         lk_tree_get(spec, "window_axis")))
        return lk_fail(LK_INVALID, "'stride', 'shift' and 'window_axis' need a 'window'");
    const lk_tree *ignored = lk_tree_get(spec, "ignore");
    for (int i = 0; ignored && i < lk_imax(ignored->count, 1); i++)
        LK_TRY(check_ignorable(lk_tree_at(ignored, i)->text));
    const lk_tree *dimensions = lk_tree_get(spec, "dimensions");
    LK_EACH_CHILD (coordinates, dimensions)
        if (!lk_is_list_of_scalars(coordinates) || dimensions->count >= LK_MAX_RANK)
            return lk_fail(LK_INVALID,
                           "'dimensions' must map at most %d names to lists of coordinates, as in "
                           "{time: [], level: [500, 850]}",
                           LK_MAX_RANK - 1);
    return check_classes(lk_tree_get(spec, "classes"));
}

const lk_tree *lk_table_names(const lk_tree *spec)
{
    return spec->kind == LK_TREE_MAP ? lk_tree_get(spec, "source") : spec;
}

bool lk_source_has_one_row(const lk_tree *spec)
{
    return lk_get_flag(spec, "static") || lk_get_is(spec, "example_axis", "none");
}

bool lk_source_has_channels(const lk_tree *spec)
{
    return has_key(spec, "variables") || has_key(spec, "channels");
}

bool lk_source_is_padded(const lk_tree *spec)
{
    return has_key(spec, "max_length") && !has_key(spec, "window");
}

int lk_source_window_axis(const lk_tree *spec, int rank)
{
    int axis = (int)lk_get_integer(spec, "window_axis");
    return has_key(spec, "window_axis") ? axis + (axis < 0 ? rank : 1) : 0;
}

lk_shape lk_source_patch(const lk_tree *spec)
{
    const lk_tree *sizes = lk_tree_get(spec, "patch");
    lk_shape patch = {sizes ? (int)lk_imin(lk_imax(sizes->count, 1), LK_MAX_RANK) : 0, {0}};
    for (int i = 0; i < patch.rank; i++)
        patch.dims[i] = lk_as_integer(lk_tree_at(sizes, i));
    return patch;
}

int64_t lk_source_stride(const lk_tree *spec)
{
    return lk_get_integer(spec, lk_tree_get(spec, "stride") ? "stride" : "window");
}

bool lk_columns_are_range(const lk_tree *columns)
{
    return columns->kind == LK_TREE_SCALAR && strchr(columns->text, ':');
}

bool lk_column_is_name(const lk_tree *column)
{
    return column->quoted || !lk_parse_integer(column->text, &(int64_t){0});
}

bool lk_columns_are_named(const lk_tree *columns)
{
    LK_EACH_CHILD (column, columns)
        if (lk_column_is_name(column))
            return true;
    return columns && columns->kind == LK_TREE_SCALAR && !lk_columns_are_range(columns) &&
           lk_column_is_name(columns);
}

static bool same_key(const lk_tree *a, const lk_tree *b)
{
    return a->key && b->key ? strcmp(a->key, b->key) == 0 : a->key == b->key;
}

static bool same_value(const lk_tree *a, const lk_tree *b)
{
    if (!a || !b || a->count != b->count || strcmp(a->text, b->text) != 0)
        return a == b;
    for (a = a->first, b = b->first; a && same_value(a, b) && same_key(a, b);)
        a = a->next, b = b->next;
    return !a;
}

bool lk_source_same_key(const lk_tree *a, const lk_tree *b, const char *key)
{
    return same_value(lk_tree_get(a, key), lk_tree_get(b, key));
}

bool lk_source_same_names(const lk_tree *a, const lk_tree *b)
{
    return same_value(lk_table_names(a), lk_table_names(b));
}

static const char *changed_table_key(const lk_tree *a, const lk_tree *b)
{
    static const char *const keys[] = {"rows",   "columns", "variables", "channels",
                                       "levels", "patch",   "max_length"};
    for (int i = 0; i < LK_COUNT(keys); i++)
        if (!lk_source_same_key(a, b, keys[i]))
            return keys[i];
    if (lk_get_flag(a, "static") != lk_get_flag(b, "static"))
        return "static";
    if (lk_get_is(a, "order", "bytewise") != lk_get_is(b, "order", "bytewise"))
        return "order";
    for (int i = 0; i < LK_COUNT(ignorable); i++)
        if (lk_source_ignores(a, i) != lk_source_ignores(b, i))
            return "ignore";
    if (lk_get_integer(a, "example_axis") != lk_get_integer(b, "example_axis") ||
        lk_get_is(a, "example_axis", "none") != lk_get_is(b, "example_axis", "none"))
        return "example_axis";
    return lk_get_real(a, "subtract") != lk_get_real(b, "subtract") ? "subtract" : NULL;
}

bool lk_source_same_table(const lk_tree *a, const lk_tree *b)
{
    for (int i = 0; i < LK_COUNT(lk_name_keys); i++)
        if (!lk_source_same_key(a, b, lk_name_keys[i]))
            return false;
    return !changed_table_key(a, b) && lk_get_flag(a, "sparse") == lk_get_flag(b, "sparse") &&
           lk_source_same_names(a, b) && lk_source_same_key(a, b, "lengths");
}

const char *lk_source_changed_key(const lk_tree *before, const lk_tree *now)
{
    if (lk_get_integer(before, "window") != lk_get_integer(now, "window"))
        return "window";
    if (lk_get_integer(before, "shift") != lk_get_integer(now, "shift"))
        return "shift";
    if (!lk_source_same_key(before, now, "window_axis"))
        return "window_axis";
    for (int i = 0; i < LK_COUNT(lk_name_keys); i++) /* numbers may gain names */
        if (lk_tree_get(before, lk_name_keys[i]) &&
            !lk_source_same_key(before, now, lk_name_keys[i]))
            return lk_name_keys[i];
    return lk_source_stride(before) != lk_source_stride(now) ? "stride"
                                                             : changed_table_key(before, now);
}

lk_status lk_source_default(lk_region *region, lk_tree *spec, const char *key, const lk_tree *value)
{
    if (!spec || !value || lk_tree_get(spec, key))
        return LK_OK;
    lk_tree *copy = lk_tree_copy(region, value);
    if (!copy)
        return LK_NO_MEMORY;
    if (spec->kind != LK_TREE_MAP)
        LK_TRY(lk_tree_wrap(region, spec, "source"));
    lk_tree_remove(spec, lk_tree_entry(spec, key)); /* a null */
    lk_tree_append(spec, key, copy);
    return LK_OK;
}

lk_status lk_source_inherit(lk_region *region, lk_tree *spec, const lk_tree *trained)
{
    static const char *const reading_keys[] = {"order",  "sparse", "ignore",
                                               "depth",  "units",  "time_step",
                                               "static", "patch",  "max_length"};
    for (int i = 0; i < LK_COUNT(lk_name_keys); i++) {
        const lk_tree *own = lk_tree_get(spec, lk_name_keys[i]),
                      *known = lk_tree_get(trained, lk_name_keys[i]);
        if (own && known && !same_value(own, known))
            return lk_tree_fail(own,
                                "field '%s' lists other `%s` than it does for training; leave "
                                "them out here, as they are matched by name",
                                spec->key, lk_name_keys[i]);
        LK_TRY(lk_source_default(region, spec, lk_name_keys[i], known));
    }
    for (int i = 0; i < LK_COUNT(reading_keys); i++)
        LK_TRY(lk_source_default(region, spec, reading_keys[i],
                                 lk_tree_get(trained, reading_keys[i])));
    return LK_OK;
}
