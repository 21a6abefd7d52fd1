#include "io/dataset/imported.h"

#include "io/dataset/labels.h"
#include "io/hdf5/attribute.h"

#include <inttypes.h>

/* None if there is no such attribute of integers, as other programs may use the name. */
static lk_status read_integers(lk_region *region, hid_t dataset, const char *name, int64_t **items,
                               int64_t *count)
{
    int64_t size = lk_attribute_size(dataset, name);
    if (size > 0 && !(*items = lk_region_alloc(region, size, sizeof **items)))
        return LK_NO_MEMORY;
    *count = lk_attribute_read(dataset, name, H5T_NATIVE_INT64, size, *items) ? size : 0;
    return LK_OK;
}

lk_status lk_imported_read(lk_data_table *t, lk_shard *s, hid_t dataset)
{
    int64_t *depth = NULL, count = 0;
    lk_names original = lk_attribute_strings(&t->region, dataset, LK_STANDS_FOR);
    if (original.count == 1)
        s->array.name = *original.items;
    if (!t->import_options.count)
        t->import_options = lk_attribute_strings(&t->region, dataset, LK_IMPORT_OPTIONS);
    if (s->axes[0] == 0)
        LK_TRY(read_integers(&t->region, dataset, LK_SKIPPED_ROWS, &s->gaps, &s->gap_count));
    for (int64_t i = 0; i < s->gap_count; i++)
        s->gaps[i] = lk_imax(lk_imin(s->gaps[i], LK_MAX_ELEMENTS), i) - i;
    LK_TRY(read_integers(&t->region, dataset, LK_IMAGE_DEPTH, &depth, &count));
    if (count != 1 || (*depth != 8 && *depth != 16))
        return LK_OK;
    if (!t->depth)
        t->depth = lk_tree_get(t->spec, "depth") ? lk_get_integer(t->spec, "depth") : *depth;
    if (*depth == t->depth)
        return LK_OK;
    return lk_fail(LK_INVALID,
                   "holds images of %" PRId64 " bits, but the field's `depth` is %" PRId64
                   "; import them with --depth %" PRId64,
                   *depth, t->depth, t->depth);
}

/* `first` is the shard's first row among those of all shards. */
static lk_status add_ids(lk_region *region, const lk_shard *s, int64_t first, const char **column,
                         lk_names *ids)
{
    lk_scoped_region scratch = {0};
    lk_scoped_id dataset = H5I_INVALID_HID;
    LK_TRY(lk_array_open_dataset(&s->array, &dataset));
    lk_names name = lk_attribute_strings(region, dataset, LK_ID_COLUMN);
    if (name.count != 1)
        return LK_OK;
    lk_names own = lk_attribute_strings(&scratch, dataset, LK_IDS);
    if (own.count != s->shape.dims[0])
        return lk_fail(LK_INVALID, "%s has %" PRId64 " rows, but %d IDs; import it again",
                       s->array.name, s->shape.dims[0], own.count);
    *column = *column ? *column : *name.items;
    while (ids->count < first)
        LK_TRY(lk_names_add(region, ids, ""));
    return lk_names_extend(region, ids, &own);
}

lk_status lk_imported_list_ids(lk_region *region, const lk_data_table *t, const char **column,
                               lk_names *ids)
{
    int64_t rows = 0;
    LK_EACH (s, t->shards, t->import_options.count ? t->shard_count : 0) {
        if (s->axes[0] == 0)
            LK_TRY(add_ids(region, s, rows, column, ids));
        rows += s->shape.dims[0];
    }
    while (*column && ids->count < rows)
        LK_TRY(lk_names_add(region, ids, ""));
    return LK_OK;
}

lk_status lk_imported_check_no_gaps(const lk_data_table *t)
{
    LK_EACH (s, t->shards, t->shard_count)
        LK_EACH (gap, s->gaps, s->gap_count)
            if (*gap > s->kept.start[0] && *gap < s->kept.start[0] + s->kept.shape.dims[0])
                return lk_fail(LK_INVALID,
                               "the import of %s left out rows before its row %" PRId64
                               ", so windows would skip time. Import it with --fill, or add "
                               "`ignore: gaps`",
                               s->array.name, *gap);
    return LK_OK;
}

lk_status lk_imported_list_gaps(lk_region *region, const lk_data_table *t, int64_t **gaps,
                                int64_t *count)
{
    int64_t first = 0;
    LK_EACH (s, t->shards, t->shard_count) {
        LK_EACH (gap, s->gaps, s->gap_count)
            LK_TRY(LK_APPEND(region, *gaps, *count, first + *gap));
        first += s->shape.dims[0];
    }
    return LK_OK;
}

static int64_t count_stored_rows(const lk_data_table *t)
{
    int64_t rows = 0;
    LK_EACH (s, t->shards, t->shard_count)
        rows += s->shape.dims[0];
    return rows;
}

/* A gap at the very end, such as a row of totals, moves no row. */
lk_status lk_imported_check_same_gaps(const lk_data_table *a, const lk_data_table *b)
{
    lk_scoped_region region = {0};
    int64_t *ours = NULL, *theirs = NULL, our_count = 0, their_count = 0;
    LK_TRY(lk_imported_list_gaps(&region, a, &ours, &our_count));
    LK_TRY(lk_imported_list_gaps(&region, b, &theirs, &their_count));
    int64_t end = count_stored_rows(a);
    if (!ours || !theirs || end != count_stored_rows(b))
        return LK_OK;
    for (int64_t i = 0; i < lk_imax(our_count, their_count); i++) {
        int64_t x = i < our_count ? ours[i] : end, y = i < their_count ? theirs[i] : end;
        if (x != y)
            return lk_fail(LK_INVALID,
                           "the imports of %s and %s left out different rows, so they do not line "
                           "up from row %" PRId64
                           ". Import them as one table or with --fill, or add `ignore: gaps`",
                           a->name, b->name, lk_imin(x, y));
    }
    return LK_OK;
}
