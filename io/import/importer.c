#include "io/import/importer.h"

#include "io/fs/file.h"
#include "io/hdf5/pattern.h"

#include <string.h>

void lk_import_begin_stage(lk_importer *im, double fraction)
{
    im->stage_start += im->stage_fraction;
    im->stage_fraction = fraction;
}

lk_status lk_import_progress(const lk_importer *im, int64_t done, int64_t total)
{
    const lk_import_options *o = im->options;
    double fraction = (double)lk_imin(done, total) / (double)lk_imax(total, 1);
    return !o->progress || o->progress(o->context, im->stage_start + im->stage_fraction * fraction)
               ? LK_OK
               : lk_fail(LK_FAILED, "the import was stopped; %s is as it was", im->file_name);
}

lk_status lk_import_path(const lk_importer *im, const char *name, lk_path *path)
{
    if (!name && im->path[strlen(im->path) - 1] == '/')
        return lk_fail(LK_INVALID, "the destination is written FILE:/dataset, not '%s'",
                       im->options->to);
    return name ? lk_path_join(path, im->path, name) : lk_path_format(path, "%s", im->path);
}

lk_status lk_import_make_room(lk_importer *im, const char *name)
{
    lk_path path;
    LK_TRY(lk_import_path(im, name, &path));
    if (!lk_hdf5_exists(im->file->id, path.text))
        return LK_OK;
    return im->options->replace
               ? lk_row_file_remove(im->file, path.text)
               : lk_fail(LK_INVALID, "%s has %s already; pass --replace, or choose another name",
                         im->file_name, path.text);
}

lk_status lk_import_add(lk_importer *im, lk_region *region, const char *name, lk_dtype dtype,
                        lk_shape shape, lk_row_writer *w)
{
    lk_path path;
    LK_TRY(lk_import_path(im, name, &path));
    LK_TRY(lk_import_make_room(im, name));
    LK_TRY(lk_row_file_add(im->file, path.text, dtype, shape));
    lk_shape row = lk_shape_example(&shape);
    *w = (lk_row_writer){im->file, im->file->count - 1, shape.rank ? shape.dims[0] : 1,
                         .row_bytes = lk_shape_size(&row) * lk_dtypes[dtype].size};
    w->room = lk_imax(1, lk_imin(w->rows, LK_IMPORT_BLOCK_BYTES / w->row_bytes));
    w->block = lk_region_alloc(region, w->rows ? w->room : 0, w->row_bytes);
    return w->block ? LK_OK : LK_NO_MEMORY;
}

char *lk_writer_next(const lk_row_writer *w)
{
    return w->block + w->pending * w->row_bytes;
}

lk_status lk_writer_advance(lk_row_writer *w, int64_t rows)
{
    w->pending += rows;
    if (w->pending < w->room && w->written + w->pending < w->rows)
        return LK_OK;
    LK_TRY(lk_row_file_write(w->file, w->dataset, w->written, w->pending, w->block));
    w->written += w->pending;
    w->pending = 0;
    return LK_OK;
}

lk_status lk_import_number_classes(lk_importer *im, const char *attribute, const lk_names *classes,
                                   lk_names *numbered, lk_string_map **numbers)
{
    enum { MOST_SHOWN = 12 };
    *numbered = lk_row_file_find_strings(im->file, &im->region, attribute);
    int64_t known = numbered->count;
    LK_TRY(lk_names_map(&im->region, numbered, numbers));
    LK_EACH (class, classes->items, classes->count)
        if (lk_string_map_get(*numbers, *class) < 0) {
            LK_TRY(lk_string_map_set(&im->region, numbers, *class, numbered->count));
            LK_TRY(lk_names_add(&im->region, numbered, *class));
        }
    lk_names shown = {numbered->items, numbered->count > MOST_SHOWN ? 3 : numbered->count};
    lk_import_inform(im, "%s, from 0 to %lld%s: %s%s", attribute, (long long)numbered->count - 1,
                     known ? " as elsewhere in the file" : "", lk_names_text(&shown).text,
                     shown.count < numbered->count ? ", ..." : "");
    return LK_OK;
}

static lk_status check_options(const lk_import_options *o)
{
    bool for_csv = o->columns.count || o->labels.count || o->encoding || o->delimiter ||
                   o->decimal || o->header || o->fills.count || o->drop_missing ||
                   o->missing.count || o->totals || o->skips.count || o->id || o->not_missing.count;
    bool for_images = o->size || o->channels || o->depth || o->background || o->excludes.count;
    if (for_csv && strcmp(o->format, "csv") != 0)
        return lk_fail(LK_INVALID,
                       "--skip, --id, --not-missing, "
                       "--column, --label, --missing, --fill, --drop-missing, --totals, "
                       "--encoding, --delimiter, --decimal and --header are for csv");
    if (for_images && strcmp(o->format, "images") != 0)
        return lk_fail(LK_INVALID,
                       "--depth, --background, --exclude, --size and --channels are for images");
    return LK_OK;
}

static lk_status keep_waiting(void *context)
{
    lk_importer *im = context;
    if (!im->has_waited)
        lk_import_inform(im, "waiting for another import into %s", im->file_name);
    im->has_waited = true;
    return lk_import_progress(im, 0, 1);
}

static lk_status run(lk_importer *im, lk_status (*import)(lk_importer *))
{
    const char *to = im->options->to, *separator = lk_source_separator(to);
    LK_TRY(check_options(im->options));
    if (!separator || separator == to)
        return lk_fail(LK_INVALID, "the destination is written FILE:/dataset, not '%s'", to);
    im->path = separator + 1;
    if (!(im->file_name = lk_region_format(&im->region, "%.*s", (int)(separator - to), to)))
        return LK_NO_MEMORY;
    LK_TRY(lk_row_file_extend(im->file_name, keep_waiting, im, &im->file));
    return import(im);
}

lk_status lk_import_run(const lk_import_options *options, const struct lk_csv_template *like,
                        lk_status (*import)(lk_importer *))
{
    lk_importer im = {options, options->sources.items, options->sources.count, .like = like};
    lk_status status = run(&im, import);
    lk_region_free(&im.region);
    return lk_row_file_finish(im.file, status);
}

lk_status lk_import(const lk_import_options *options)
{
    static const struct {
        const char *name;
        lk_status (*import)(lk_importer *);
    } formats[] = {{"idx", lk_import_idx}, {"npy", lk_import_npy},   {"npz", lk_import_npy},
                   {"csv", lk_import_csv}, {"text", lk_import_text}, {"images", lk_import_images}};
    if (!options || !options->format || options->sources.count < 1 || !options->to)
        return lk_fail(LK_INVALID, "importing needs a format, a source and a destination");
    lk_suggestion guess = {.word = options->format};
    for (int i = 0; i < LK_COUNT(formats); i++) {
        lk_suggestion_offer(&guess, formats[i].name);
        if (strcmp(formats[i].name, options->format) == 0)
            return lk_import_run(options, NULL, formats[i].import);
    }
    return lk_fail(LK_INVALID, "cannot import '%s'; %s", options->format,
                   lk_suggestion_hint(&guess).text);
}
