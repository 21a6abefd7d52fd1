#include "io/source.h"

#include "core/options.h"
#include "io/hdf5.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct reader {
    lk_source source;
    lk_dataset dataset;
} reader;

const lk_option lk_source_options[] = {
    {"source", LK_WORD, .required = true, .help = "FILE:/dataset"},
    {"window", LK_INTEGER, .min = 1, .help = "an example is so many consecutive rows"},
    {"stride", LK_INTEGER, .min = 1,
     .help = "rows from one window to the next; by default `window`"},
    {"shift", LK_INTEGER, .help = "the row where the first window starts; by default 0"},
    {0},
};

const char *lk_source_separator(const char *text)
{
    const char *last = NULL;
    for (const char *at = strstr(text, ":/"); at; at = strstr(at + 1, ":/"))
        last = at;
    return last;
}

bool lk_source_reads(const lk_tree *spec, const char *path)
{
    const char *name = spec->kind == LK_TREE_MAP ? lk_get_word(spec, "source") : spec->text;
    const char *separator = lk_source_separator(name);
    lk_path file;
    return separator && lk_path_format(&file, "%.*s", (int)(separator - name), name) == LK_OK &&
           lk_same_file(file.text, path);
}

static int64_t stride_of(const lk_tree *spec)
{
    return lk_get_integer(spec, lk_tree_get(spec, "stride") ? "stride" : "window");
}

const char *lk_source_changed_key(const lk_tree *before, const lk_tree *now)
{
    if (lk_get_integer(before, "window") != lk_get_integer(now, "window"))
        return "window";
    if (lk_get_integer(before, "shift") != lk_get_integer(now, "shift"))
        return "shift";
    return stride_of(before) != stride_of(now) ? "stride" : NULL;
}

static lk_status cut_examples(lk_source *source, const lk_tree *spec, lk_shape shape)
{
    source->windowed = lk_tree_get(spec, "window") != NULL;
    if (!source->windowed && (lk_tree_get(spec, "stride") || lk_tree_get(spec, "shift")))
        return lk_fail(LK_INVALID, "'stride' and 'shift' need a 'window'");
    source->window = lk_most(lk_get_integer(spec, "window"), 1);
    source->stride = lk_most(stride_of(spec), 1);
    source->shift = lk_get_integer(spec, "shift");
    source->rows = shape.dims[0];
    if (source->shift + source->window > source->rows)
        return lk_fail(LK_INVALID,
                       "%s has %" PRId64 " rows, too few for a window of %" PRId64
                       " from row %" PRId64,
                       source->name, source->rows, source->window, source->shift);
    if (source->windowed && shape.rank == LK_MAX_RANK)
        return lk_fail(LK_INVALID, "%s has too many axes for windows: its shape is %s",
                       source->name, lk_shape_text(shape).text);
    shape.dims[0] = source->window;
    source->shape = source->windowed ? shape : lk_shape_example(&shape);
    source->examples = (source->rows - source->shift - source->window) / source->stride + 1;
    source->example_bytes = lk_shape_size(&shape) * lk_dtypes[source->dtype].size;
    source->row_bytes = source->example_bytes / source->window;
    return LK_OK;
}

/* Its stored numbers are not its values, and training on them would be wrong in silence. */
static lk_status refuse_if_packed(const reader *r)
{
    static const char *const attributes[] = {"scale_factor", "add_offset", "_Unsigned"};
    for (int i = 0; i < LK_COUNT(attributes); i++)
        if (H5Aexists(r->dataset.id, attributes[i]) > 0)
            return lk_fail(
                LK_INVALID,
                "%s is packed with the attribute '%s'; write its values to a plain dataset",
                r->source.name, attributes[i]);
    return LK_OK;
}

static lk_status open_dataset(reader *r, const lk_tree *spec)
{
    lk_source *source = &r->source;
    hid_t file = H5I_INVALID_HID;
    LK_TRY(lk_hdf5_open(source->file, &file));
    lk_status status =
        lk_dataset_open(file, source->file, lk_source_separator(source->name) + 1, &r->dataset);
    lk_hdf5_close(file); /* it stays open for as long as the dataset does */
    LK_TRY(status);
    if (r->dataset.shape.rank == 0 || lk_shape_size(&r->dataset.shape) == 0)
        return lk_fail(LK_INVALID, "%s holds no examples: its shape is %s", source->name,
                       lk_shape_text(r->dataset.shape).text);
    LK_TRY(refuse_if_packed(r));
    source->dtype = r->dataset.dtype;
    return cut_examples(source, spec, r->dataset.shape);
}

lk_status lk_source_open(lk_region *region, lk_tree *spec, lk_source **source)
{
    const char *field = spec->key, *name = spec->text;
    if (spec->kind == LK_TREE_MAP) {
        LK_TRY(lk_options_check(region, spec, "a source", lk_source_options, NULL));
        name = lk_get_word(spec, "source");
    }
    const char *separator = lk_source_separator(name);
    if (!separator)
        return lk_tree_fail(spec, "field '%s': a source is written FILE:/dataset%s%s%s", field,
                            *name ? ", not '" : "", name, *name ? "'" : "");
    reader *r = lk_region_alloc(region, 1, sizeof *r);
    const char *file = lk_region_format(region, "%.*s", (int)(separator - name), name);
    if (!r || !file)
        return LK_NO_MEMORY;
    r->source = (lk_source){.name = name, .file = file};
    *source = &r->source;
    lk_status status = open_dataset(r, spec);
    return status == LK_INVALID ? lk_tree_fail(spec, "field '%s': %s", field, lk_error_message())
                                : status;
}

void lk_source_close(lk_source *source)
{
    if (!source)
        return;
    lk_dataset_close(&((reader *)source)->dataset);
    free((void *)source->cache);
    source->cache = NULL;
}

static lk_status read_rows(const lk_source *source, int64_t first, int64_t count, void *rows)
{
    if (lk_dataset_read_rows(&((const reader *)source)->dataset, first, count, rows) >= 0)
        return LK_OK;
    return lk_hdf5_fail(LK_INVALID, "cannot read rows %" PRId64 ":%" PRId64 " of %s", first,
                        first + count, source->name);
}

lk_status lk_source_cache(lk_source *source, int64_t *budget)
{
    if (source->rows * source->row_bytes > *budget)
        return LK_OK;
    void *cache = lk_alloc(source->rows, source->row_bytes);
    if (!cache)
        return LK_NO_MEMORY;
    source->cache = cache;
    *budget -= source->rows * source->row_bytes;
    return read_rows(source, 0, source->rows, cache);
}

lk_status lk_source_read(lk_source *source, const int64_t *indices, int64_t count, void *examples)
{
    for (int64_t i = 0, run = 0; i < count; i += run) {
        int64_t first = lk_source_first_row(source, indices[i]), rows = source->window;
        for (run = 1;
             i + run < count && lk_source_first_row(source, indices[i + run]) == first + rows;
             run++)
            rows += source->window;
        char *to = (char *)examples + i * source->example_bytes;
        if (source->cache)
            memcpy(to, source->cache + first * source->row_bytes, rows * source->row_bytes);
        else
            LK_TRY(read_rows(source, first, rows, to));
    }
    return LK_OK;
}
