#include "io/dataset/table.h"

#include "io/dataset/auxiliary.h"
#include "io/dataset/classes.h"
#include "io/dataset/columns.h"
#include "io/dataset/coordinates.h"
#include "io/dataset/decoded_cache.h"
#include "io/dataset/driver.h"
#include "io/dataset/imported.h"
#include "io/dataset/labels.h"
#include "io/dataset/pairing.h"
#include "io/dataset/ragged.h"
#include "io/dataset/storage.h"
#include "io/dataset/units.h"
#include "io/dataset/variables.h"
#include "io/hdf5/file_kind.h"
#include "io/hdf5/pattern.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static bool parse_bound(const char *text, int64_t size, int64_t *bound)
{
    if (text[strspn(text, " ")] && !lk_parse_integer(text, bound))
        return false;
    *bound += *bound < 0 ? size : 0;
    return true;
}

lk_status lk_parse_range(const char *key, const char *text, int64_t size, int64_t *start,
                         int64_t *stop)
{
    const char *colon = strchr(text, ':');
    lk_text first = lk_text_format("%.*s", (int)strcspn(text, ": "), text);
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

/* A table that is being opened, and the sources that were opened before it. */
typedef struct opening {
    lk_data_table *table;
    const lk_source *others;
    int count;
    bool takes_text;
} opening;

static lk_status choose_axes(const lk_tree *spec, lk_shard *s)
{
    const lk_shape *outer = &s->array.shape;
    int64_t axis = lk_get_integer(spec, "example_axis");
    bool is_one_row = lk_source_has_one_row(spec);
    if (!is_one_row && outer->rank == 0)
        return lk_fail(LK_INVALID, "holds no examples: its shape is []");
    if (!is_one_row && (axis >= outer->rank || axis < -outer->rank))
        return lk_fail(LK_INVALID, "has no axis %" PRId64 " for its examples: its shape is %s",
                       axis, lk_shape_text(*outer).text);
    s->axes[s->shape.rank++] =
        is_one_row ? LK_NO_AXIS : (int)(axis < 0 ? axis + outer->rank : axis);
    for (int i = 0; i < outer->rank + s->array.element.shape.rank; i++)
        if (i != s->axes[0])
            s->axes[s->shape.rank++] = i;
    return LK_OK;
}

static int64_t size_along(const lk_array *a, int axis)
{
    if (axis == LK_NO_AXIS)
        return 1;
    return axis < a->shape.rank ? a->shape.dims[axis] : a->element.shape.dims[axis - a->shape.rank];
}

static lk_status arrange(const opening *o, lk_shard *s, hid_t dataset)
{
    lk_data_table *t = o->table;
    lk_scoped_region scratch = {0};
    lk_scoped_scales scales = {0};
    lk_names columns = {0};
    if (s->array.element.is_text && !o->takes_text)
        return lk_fail(LK_INVALID, "holds strings, not numbers; write them as numbers, or use "
                                   "`lockstep import` on their origin");
    if (s->array.element.is_text)
        LK_TRY(lk_array_hash_strings(&t->region, &s->array));
    LK_TRY(choose_axes(t->spec, s));
    LK_TRY(lk_dimensions_orient(&scratch, t, s, dataset, &scales, o->others, o->count));
    for (int axis = 0; axis < s->shape.rank; axis++)
        s->shape.dims[axis] = size_along(&s->array, s->axes[axis]);
    if (s->shape.dims[0] == 0)
        return LK_OK;
    const lk_shard *whole = &t->shards[t->shard_count - 1];
    int variable = whole->parts ? (int)(s - whole->parts) : 0;
    LK_TRY(lk_units_match(t, s, variable, dataset));
    if (variable == 0)
        LK_TRY(lk_auxiliaries_match(t, s, dataset, &scales));
    if (lk_source_has_channels(t->spec))
        return lk_dimensions_match(&scratch, t, s, &scales, o->others, o->count);
    LK_TRY(lk_imported_read(t, s, dataset));
    LK_TRY(lk_columns_read(&scratch, dataset, s, &columns));
    LK_TRY(lk_columns_choose(&scratch, t, s, &columns));
    LK_TRY(lk_dimensions_match(&scratch, t, s, &scales, o->others, o->count));
    return lk_classes_match(&scratch, t, s, dataset, &columns);
}

static lk_status open_array(const opening *o, hid_t file, const char *file_name, const char *path,
                            lk_shard *s)
{
    lk_data_table *t = o->table;
    if (!(path = lk_categories_find_codes(&t->region, file, path)))
        return LK_NO_MEMORY;
    lk_scoped_id dataset = H5I_INVALID_HID;
    LK_TRY(lk_hdf5_open_dataset(file, file_name, path, &dataset));
    lk_status status = lk_array_open(&t->region, dataset, file_name, path, t->spec, &s->array);
    status = status == LK_OK ? arrange(o, s, dataset) : status;
    return status == LK_INVALID ? lk_fail(status, "%s %s", s->array.name, lk_error_message())
                                : status;
}

static lk_status add_shard(const opening *o, hid_t file, const char *file_name, const char *path)
{
    lk_data_table *t = o->table;
    LK_TRY(LK_APPEND(&t->region, t->shards, t->shard_count, (lk_shard){0}));
    lk_shard *s = &t->shards[t->shard_count - 1];
    if (!lk_source_has_channels(t->spec))
        return open_array(o, file, file_name, path, s);
    LK_TRY(lk_variables_begin(t, file, path, s));
    LK_EACH (part, s->parts, s->part_count)
        LK_TRY(open_array(o, file, file_name, part->array.path, part));
    return lk_variables_stack(t, s);
}

static lk_status put_in_order(const lk_tree *spec, lk_names *matches)
{
    return lk_get_is(spec, "order", "bytewise") ? LK_OK : lk_sort_numerically(matches);
}

static lk_status add_shards(const opening *o, const char *name)
{
    lk_data_table *t = o->table;
    lk_names files = {0};
    int64_t first = t->shard_count;
    bool are_groups = lk_tree_get(t->spec, "variables");
    LK_TRY(lk_suggest_import(lk_match_files(&t->region, name, &files), name));
    LK_TRY(put_in_order(t->spec, &files));
    for (int64_t f = 0; f < files.count; f++) {
        lk_scoped_id file = H5I_INVALID_HID;
        lk_names paths = {0};
        LK_TRY(lk_suggest_import(lk_hdf5_open_data(files.items[f], &file), files.items[f]));
        LK_TRY(lk_match_objects(&t->region, file, name, are_groups, &paths));
        LK_TRY(put_in_order(t->spec, &paths));
        LK_EACH (path, paths.items, paths.count)
            LK_TRY(add_shard(o, file, files.items[f], *path));
    }
    return lk_order_matches(t, name, first);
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
        t->dtype = lk_dtype_joined(t->dtype,
                                   lk_dtype_of_integers((double)set->lowest, (double)set->highest));
    t->dtype = lk_dtype_shifted(t->dtype, t->subtract);
    if (all == 0)
        return lk_fail(LK_INVALID, "%s holds no examples: its shape is %s", t->name,
                       lk_shape_text(t->shards->array.shape).text);
    const char *rows = lk_tree_get(t->spec, "rows") ? lk_get_string(t->spec, "rows") : ":";
    if (lk_parse_range("rows", rows, all, &t->first_row, &stop) != LK_OK)
        return lk_fail(LK_INVALID, "%s %s", t->name, lk_error_message());
    int64_t before = 0;
    for (lk_shard *s = t->shards; s < end; before += s++->shape.dims[0]) {
        lk_hyperslab chosen = {s->shape, {t->first_row - before}};
        lk_shape row = lk_shape_example(&s->shape);
        chosen.shape.dims[0] = stop - t->first_row;
        s->kept = lk_hyperslab_overlap(&chosen, &(lk_hyperslab){.shape = s->shape});
        s->row_bytes = lk_shape_size(&row) * lk_dtypes[t->dtype].size;
        s->row = t->rows;
        s->offset = t->bytes;
        t->rows += s->kept.shape.dims[0];
        t->bytes += s->kept.shape.dims[0] * s->row_bytes;
    }
    return LK_OK;
}

static lk_status check_written(const lk_data_table *t)
{
    LK_EACH (s, t->shards, lk_get_flag(t->spec, "sparse") ? 0 : t->shard_count) {
        int count = 0;
        const lk_shard *leaves = lk_shard_leaves(s, &count);
        int64_t first = s->kept.start[0], end = first + s->kept.shape.dims[0];
        if (lk_shape_size(&s->kept.shape) == 0)
            continue;
        LK_EACH (leaf, leaves, count) {
            lk_hyperslab rows = {leaf->shape, {s->offsets ? s->offsets[first] : first}};
            rows.shape.dims[0] = (s->offsets ? s->offsets[end] : end) - rows.start[0];
            if (leaf->array.has_gaps && rows.shape.dims[0] > 0) {
                lk_hyperslab box = lk_shard_array_hyperslab(leaf, &rows);
                LK_TRY(lk_storage_check_written(&leaf->array, &box));
            }
        }
    }
    return LK_OK;
}

lk_status lk_table_open(const lk_tree *spec, const lk_source *others, int count, bool takes_text,
                        lk_data_table **table)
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
    opening o = {t, others, count, takes_text};
    LK_TRY(lk_labels_from_tree(&t->region, lk_tree_get(spec, "column_names"), &t->column_names));
    LK_TRY(lk_dimensions_begin(t));
    LK_EACH_CHILD (name, names)
        LK_TRY(add_shards(&o, name->text));
    if (!names->count)
        LK_TRY(add_shards(&o, names->text));
    t->name = lk_region_format(&t->region, "%s%s", lk_tree_at(names, 0)->text,
                               names->count > 1 ? ", ..." : "");
    LK_TRY(t->name ? lk_classes_check_named(t, false) : LK_NO_MEMORY);
    LK_EACH (other, others, count)
        if (other->table && other->table != t)
            LK_TRY(lk_pair_shards(t, other->table));
    if (lk_get_flag(spec, "static") && t->shard_count > 1)
        return lk_fail(LK_INVALID, "a static field is one dataset, but this source has %s and %s",
                       t->shards[0].array.name, t->shards[1].array.name);
    LK_EACH (s, t->shards, t->shard_count > LK_FEW_SHARDS ? t->shard_count : 0)
        LK_EACH (leaf, s->parts ? s->parts : s, s->parts ? s->part_count : 1)
            leaf->array.is_one_of_many = true;
    LK_TRY(lk_ragged_cut(t));
    LK_TRY(lay_out(t));
    return check_written(t);
}

static void close_shard(lk_shard *s)
{
    LK_EACH (part, s->parts, s->part_count)
        close_shard(part);
    if (!s->parts)
        lk_element_close(&s->array.element);
}

void lk_table_release(lk_data_table *t)
{
    if (!t || --t->users > 0)
        return;
    lk_cache_drop(t);
    LK_EACH (shard, t->shards, t->shard_count)
        close_shard(shard);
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

lk_text lk_table_column_name(const lk_data_table *t, const lk_shard *shard, int64_t position)
{
    if (position >= t->column_names.count)
        return lk_real_text((double)lk_shard_column(shard, position));
    return lk_text_format("%s", t->column_names.items[position]);
}
