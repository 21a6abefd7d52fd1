#include "io/table.h"

#include "core/options.h"
#include "io/classes.h"
#include "io/copy.h"
#include "io/file_kind.h"
#include "io/pattern.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

const lk_tree *lk_table_names(const lk_tree *spec)
{
    return spec->kind == LK_TREE_MAP ? lk_tree_get(spec, "source") : spec;
}

static bool parse_bound(const char *text, int64_t size, int64_t *bound)
{
    if (text[strspn(text, " ")] && !lk_parse_integer(text, bound))
        return false;
    *bound += *bound < 0 ? size : 0;
    return true;
}

/* START:STOP as in Python, except that it must lie within the `size` that there are. */
static lk_status parse_range(const char *key, const char *text, int64_t size, int64_t *start,
                             int64_t *stop)
{
    lk_text first;
    const char *colon = strchr(text, ':');
    snprintf(first.text, sizeof first.text, "%.*s", (int)strcspn(text, ": "), text);
    *start = 0;
    *stop = size;
    if (!colon || text + strlen(first.text) + strspn(text + strlen(first.text), " ") != colon ||
        !parse_bound(first.text, size, start) || !parse_bound(colon + 1, size, stop))
        return lk_fail(LK_INVALID, "cannot take the %s '%s'; a range is written START:STOP", key,
                       text);
    if (*start < 0 || *start >= *stop || *stop > size)
        return lk_fail(LK_INVALID, "has %" PRId64 " %s, so '%s' is %s", size, key, text,
                       *start >= *stop ? "empty" : "out of range");
    return LK_OK;
}

static bool is_range(const lk_tree *columns)
{
    return columns->kind == LK_TREE_SCALAR && strchr(columns->text, ':');
}

static bool is_name(const lk_tree *column)
{
    return column->quoted || !lk_parse_integer(column->text, &(int64_t){0});
}

static bool has_names(const lk_tree *columns)
{
    LK_EACH_CHILD (column, columns)
        if (is_name(column))
            return true;
    return columns && columns->kind == LK_TREE_SCALAR && !is_range(columns) && is_name(columns);
}

static lk_status find_column(const lk_tree *column, const lk_words *names, int64_t size,
                             int64_t *place)
{
    if (is_name(column) && names->count == size)
        return lk_words_choose(names, "column", column->text, place);
    if (!lk_parse_integer(column->text, place))
        return lk_fail(LK_INVALID, "has no names for its columns, such as '%s'; use numbers",
                       column->text);
    *place += *place < 0 ? size : 0;
    return *place >= 0 && *place < size
               ? LK_OK
               : lk_fail(LK_INVALID, "has %" PRId64 " columns, so %s is out of range", size,
                         column->text);
}

static lk_status choose_columns(lk_data_table *t, lk_shard *s, const lk_tree *columns,
                                const lk_words *names)
{
    int64_t *size = &s->shape.dims[s->shape.rank - 1], stop = 0;
    if (s->shape.rank < 2)
        return lk_fail(LK_INVALID, "has no columns: each of its examples is one number");
    if (is_range(columns)) {
        LK_TRY(parse_range("columns", columns->text, *size, &s->first_column, &stop));
        *size = stop - s->first_column;
        return LK_OK;
    }
    int count = (int)lk_most(columns->count, 1);
    int64_t *picks = lk_region_alloc(&t->region, count, sizeof *picks);
    if (!(s->picks = picks))
        return LK_NO_MEMORY;
    for (const lk_tree *column = lk_tree_at(columns, 0); count > picks - s->picks;
         column = column->next)
        LK_TRY(find_column(column, names, *size, picks++));
    *size = count;
    return LK_OK;
}

static lk_status arrange(lk_data_table *t, lk_shard *s, const lk_words *column_names)
{
    const lk_shape *outer = &s->array.shape, *inner = &s->array.element.shape;
    const lk_tree *columns = lk_tree_get(t->spec, "columns");
    int64_t axis = lk_get_integer(t->spec, "example_axis");
    bool is_one_row = lk_get_is(t->spec, "example_axis", "none");
    if (!is_one_row && outer->rank == 0)
        return lk_fail(LK_INVALID, "holds no examples: its shape is []");
    if (!is_one_row && (axis >= outer->rank || axis < -outer->rank))
        return lk_fail(LK_INVALID, "has no axis %" PRId64 " for its examples: its shape is %s",
                       axis, lk_shape_text(*outer).text);
    s->row_axis = is_one_row ? LK_NO_AXIS : (int)(axis < 0 ? axis + outer->rank : axis);
    s->shape = LK_SHAPE(is_one_row ? 1 : outer->dims[s->row_axis]);
    for (int i = 0; i < outer->rank + inner->rank; i++)
        if (i != s->row_axis)
            s->shape.dims[s->shape.rank++] =
                i < outer->rank ? outer->dims[i] : inner->dims[i - outer->rank];
    bool are_members = s->array.element.is_record && has_names(columns);
    return columns && !are_members && s->shape.dims[0] ? choose_columns(t, s, columns, column_names)
                                                       : LK_OK;
}

static lk_status add_shard(lk_data_table *t, hid_t file, const char *file_name, const char *path)
{
    const lk_tree *columns = lk_tree_get(t->spec, "columns");
    lk_shard *shards = lk_region_grow(&t->region, t->shards, t->shard_count, sizeof *shards);
    if (!shards)
        return LK_NO_MEMORY;
    t->shards = shards;
    lk_shard *s = &shards[t->shard_count++];
    lk_region region = {0};
    hid_t dataset = H5I_INVALID_HID;
    LK_TRY(lk_hdf5_open_dataset(file, file_name, path, &dataset));
    lk_words names = lk_hdf5_read_words(s == shards ? &t->region : &region, dataset, "columns");
    t->column_names = s == shards ? names : t->column_names;
    lk_status status = lk_array_open(&t->region, dataset, file_name, path,
                                     has_names(columns) ? columns : NULL, &s->array);
    status = status == LK_OK ? arrange(t, s, &names) : status;
    if (status == LK_OK && s->shape.dims[0])
        status = lk_classes_match(t, s, dataset, &names);
    lk_hdf5_close(dataset);
    lk_region_free(&region);
    return status == LK_INVALID ? lk_fail(status, "%s %s", s->array.name, lk_error_message())
                                : status;
}

static lk_status add_shards(lk_data_table *t, const char *name)
{
    lk_words files = {0};
    LK_TRY(lk_suggest_import(lk_match_files(&t->region, name, &files), name));
    for (int64_t f = 0; f < files.count; f++) {
        hid_t file = H5I_INVALID_HID;
        lk_words paths = {0};
        LK_TRY(lk_suggest_import(lk_hdf5_open(files.items[f], &file), files.items[f]));
        lk_status status = lk_match_datasets(&t->region, file, name, &paths);
        for (int64_t p = 0; status == LK_OK && p < paths.count; p++)
            status = add_shard(t, file, files.items[f], paths.items[p]);
        lk_hdf5_close(file);
        LK_TRY(status);
    }
    return LK_OK;
}

static lk_status lay_out(lk_data_table *t)
{
    lk_shard *end = t->shards + t->shard_count;
    int64_t all = 0, stop = 0;
    for (const lk_shard *s = t->shards; s < end; all += s++->shape.dims[0])
        if (s->shape.dims[0])
            t->dtype =
                lk_dtype_joined(all ? t->dtype : s->array.element.dtype, s->array.element.dtype);
    LK_EACH (set, t->class_sets, t->class_set_count)
        t->dtype = lk_dtype_joined(t->dtype, lk_dtype_of_integers(0, (double)set->names.count - 1));
    t->dtype = lk_dtype_shifted(t->dtype, t->subtract);
    if (all == 0)
        return lk_fail(LK_INVALID, "%s holds no examples: its shape is %s", t->name,
                       lk_shape_text(t->shards->array.shape).text);
    const char *rows = lk_tree_get(t->spec, "rows") ? lk_get_word(t->spec, "rows") : ":";
    if (parse_range("rows", rows, all, &t->first_row, &stop) != LK_OK)
        return lk_fail(LK_INVALID, "%s %s", t->name, lk_error_message());
    int64_t before = 0;
    for (lk_shard *s = t->shards; s < end; before += s++->shape.dims[0]) {
        lk_box chosen = {s->shape, {t->first_row - before}};
        lk_shape row = lk_shape_example(&s->shape);
        chosen.shape.dims[0] = stop - t->first_row;
        s->kept = lk_box_overlap(&chosen, &(lk_box){.shape = s->shape});
        s->row_bytes = lk_shape_size(&row) * lk_dtypes[t->dtype].size;
        s->row = t->rows;
        s->offset = t->bytes;
        t->rows += s->kept.shape.dims[0];
        t->bytes += s->kept.shape.dims[0] * s->row_bytes;
    }
    return LK_OK;
}

lk_status lk_table_open(const lk_tree *spec, lk_data_table **table)
{
    lk_data_table *t = *table = lk_alloc(1, sizeof *t);
    if (!t)
        return LK_NO_MEMORY;
    *t = (lk_data_table){.spec = spec,
                         .has_columns = lk_tree_get(spec, "columns") != NULL,
                         .subtract = lk_get_real(spec, "subtract"),
                         .users = 1,
                         .scratch = -1};
    const lk_tree *names = lk_table_names(spec);
    LK_EACH_CHILD (name, names)
        LK_TRY(add_shards(t, name->text));
    LK_TRY(names->count ? LK_OK : add_shards(t, names->text));
    t->name = lk_region_format(&t->region, "%s%s", lk_tree_at(names, 0)->text,
                               names->count > 1 ? ", ..." : "");
    LK_TRY(t->name ? lk_classes_check_named(t, false) : LK_NO_MEMORY);
    return lay_out(t);
}

void lk_table_release(lk_data_table *t)
{
    if (!t || --t->users > 0)
        return;
    lk_copy_drop(t);
    for (int64_t i = 0; i < t->shard_count; i++)
        lk_array_close(&t->shards[i].array);
    lk_region_free(&t->region);
    free(t);
}

const lk_shard *lk_table_shard_at(const lk_data_table *t, int64_t row)
{
    const lk_shard *last = t->shards; /* of those that begin at or before the row */
    for (int64_t count = t->shard_count; count > 1; count -= count / 2)
        last += last[count / 2].row <= row ? count / 2 : 0;
    return last;
}

lk_text lk_shard_column_name(const lk_shard *shard, const lk_words *names, int64_t place)
{
    lk_text name;
    int64_t column = lk_shard_column(shard, place);
    if (column >= names->count)
        return lk_real_text((double)column);
    snprintf(name.text, sizeof name.text, "%s", names->items[column]);
    return name;
}
