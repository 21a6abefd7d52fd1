#include "io/results/result_file.h"

#include "io/dataset/auxiliary.h"
#include "io/dataset/imported.h"
#include "io/hdf5/attribute.h"
#include "io/hdf5/file_kind.h"
#include "io/hdf5/pattern.h"
#include "io/hdf5/row_file.h"
#include "io/results/netcdf_file.h"
#include "io/results/result_csv.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *format = LK_RESULTS_FORMAT;

struct lk_result_file {
    lk_results results;
    int64_t written, with_nan, first_with_nan;
    lk_row_file *hdf5;
    lk_netcdf_file *netcdf; /* optional: it lays out that file */
    int index_dataset;
    lk_buffer buffer; /* for a tile's inner part, or for rows' numbers */
    int64_t last_with_nan;

    FILE *csv;
    lk_atomic_file atomic;

    lk_region region;
    lk_origins origins;
    lk_names ids; /* of the examples so far, for HDF5 */
};

static bool has_content(const char *path)
{
    struct stat existing;
    return stat(path, &existing) == 0 && S_ISREG(existing.st_mode) && existing.st_size > 0;
}

static lk_status refuse_to_replace(const char *path, const char *kind)
{
    return lk_fail(LK_INVALID, "%s exists, and is not %s; remove it, or choose another name", path,
                   kind);
}

lk_shape lk_result_shape(const lk_results *r, const lk_result *item)
{
    if (!r->tiling)
        return item->shape;
    lk_tile first = lk_tile_at(r->tiling, 0);
    return lk_tile_of_value(&first, &item->shape, &item->tile_axes).extent;
}

/* Each example then has datasets of its own. */
static bool differ_in_size(const lk_results *r)
{
    return r->tiling && !r->tiling->is_uniform;
}

static lk_status add_datasets(lk_result_file *f)
{
    const lk_results *r = &f->results;
    LK_EACH (item, r->items, differ_in_size(r) ? 0 : r->count) {
        lk_shape shape = lk_result_shape(r, item);
        LK_TRY(
            lk_row_file_add(f->hdf5, item->name, item->dtype, lk_shape_batch(r->examples, &shape)));
    }
    f->index_dataset = f->hdf5->count;
    LK_TRY(lk_row_file_add(f->hdf5, "index", LK_I64, LK_SHAPE(r->examples)));
    if (f->origins.gap_count)
        LK_TRY(lk_row_file_add(f->hdf5, "row", LK_I64, LK_SHAPE(r->examples)));
    return r->classes.count && !differ_in_size(r)
               ? lk_row_file_set_strings(f->hdf5, 0, "classes", &r->classes)
               : LK_OK;
}

static lk_status begin_hdf5(lk_result_file *f, const char *path)
{
    const lk_results *r = &f->results;
    if (lk_is_netcdf_name(path) && differ_in_size(r))
        return lk_fail(LK_INVALID, "the examples differ in size, so they fit no netCDF variable; "
                                   "write HDF5, or predict one example at a time");
    if (has_content(path) && !lk_file_has_results(path))
        return refuse_to_replace(path, "an HDF5 file of earlier results");
    LK_TRY(lk_row_file_begin(path, &f->hdf5));
    LK_TRY(lk_row_file_set_strings(f->hdf5, LK_WHOLE_FILE, "format", &(lk_names){&format, 1}));
    if (!lk_is_netcdf_name(path))
        return add_datasets(f);
    f->origins.gap_count = 0;
    return lk_netcdf_file_begin(f->hdf5, r, &f->netcdf, &f->index_dataset);
}

static lk_status add_file_names(lk_region *region, const lk_array *images, lk_names *files)
{
    lk_scoped_id opened = H5I_INVALID_HID;
    LK_TRY(lk_array_open_dataset(images, &opened));
    lk_scoped_id dataset = lk_open_beside(opened, images, "files");
    lk_names names = lk_hdf5_read_strings(region, dataset);
    return lk_names_extend(region, files, &names);
}

/* `lockstep import images` leaves their names beside the images. */
static lk_names find_files(lk_region *region, const lk_source *source)
{
    lk_names files = {0};
    for (int64_t i = 0; source && i < source->table->shard_count; i++) {
        const lk_shard *shard = &source->table->shards[i];
        int64_t end = files.count + shard->shape.dims[0];
        if (strcmp(strrchr(shard->array.path, '/'), "/images") != 0 ||
            add_file_names(region, &shard->array, &files) != LK_OK || files.count != end)
            return (lk_names){0};
    }
    return files;
}

/* Reads past `index`, and past `row`, which depends on the data and not on the model. */
static bool skip_indices(FILE *file)
{
    static const char both[] = "index,row,";
    char start[sizeof both] = "";
    size_t index = strlen("index,");
    bool has_row = fgets(start, sizeof start, file) && strcmp(start, both) == 0;
    return has_row || (strncmp(start, both, index) == 0 && fseek(file, (long)index, SEEK_SET) == 0);
}

static bool have_same_columns(const char *a, const char *b)
{
    lk_scoped_file *first = fopen(a, "rbe"), *second = fopen(b, "rbe");
    bool same = first && second && skip_indices(first) && skip_indices(second);
    for (int c = 0; same && c != '\n';)
        same = (c = getc(first)) == getc(second) && c != EOF;
    return same;
}

static lk_status cannot_write(const lk_result_file *f)
{
    return lk_file_error(LK_FAILED, "write", f->atomic.final.text);
}

/* Only its header tells earlier results from a user's own table. */
static lk_status begin_csv(lk_result_file *f, const char *path)
{
    if (f->results.tiling)
        return lk_fail(LK_INVALID, "tiles cannot be written to CSV; write HDF5 or netCDF");
    lk_path real; /* a symbolic link stays one */
    LK_TRY(lk_atomic_file_begin(&f->atomic, realpath(path, real.text) ? real.text : path));
    if (!(f->csv = fopen(f->atomic.path.text, "we")))
        return lk_atomic_file_finish(&f->atomic, cannot_write(f));
    f->origins.files = find_files(&f->region, f->results.source);
    LK_TRY(lk_csv_put_header(f->csv, &f->results, &f->origins));
    if (fflush(f->csv) != 0)
        return cannot_write(f);
    return has_content(path) && !have_same_columns(path, f->atomic.path.text)
               ? refuse_to_replace(path, "a table of earlier results with these columns")
               : LK_OK;
}

static lk_status find_origins(lk_region *region, const lk_results *r, lk_origins *o)
{
    LK_EACH (source, r->split->sources, r->split->count)
        if (source->table && !o->id_column) {
            LK_TRY(lk_imported_list_ids(region, source->table, &o->id_column, &o->ids));
            o->id_shift = source->table->first_row - r->source->table->first_row;
        }
    return lk_imported_list_gaps(region, r->source->table, &o->gaps, &o->gap_count);
}

lk_status lk_result_file_begin(const char *path, const lk_results *results, lk_result_file **file)
{
    const char *separator = lk_source_separator(path);
    if (separator && access(lk_path_directory(path).text, F_OK) != 0)
        return lk_fail(LK_INVALID, "results take a whole file, so write %.*s without '%s'",
                       (int)(separator - path), path, separator);
    if (!(*file = lk_alloc(1, sizeof **file)))
        return LK_NO_MEMORY;
    (*file)->results = *results;
    if (results->source)
        LK_TRY(find_origins(&(*file)->region, results, &(*file)->origins));
    return lk_has_extension(path, ".csv") ? begin_csv(*file, path) : begin_hdf5(*file, path);
}

static bool has_nan(const lk_result *item, int64_t row)
{
    bool has = false;
    for (int64_t i = 0, size = lk_shape_size(&item->shape); i < size && !has; i++)
        has = isnan(lk_read_element(item->rows, item->dtype, row * size + i));
    return has;
}

static lk_status write_indices(lk_result_file *f, int64_t first, int64_t count,
                               const int64_t *indices)
{
    for (int64_t i = 0; f->origins.id_column && i < count; i++)
        LK_TRY(lk_names_add(&f->region, &f->ids, lk_origins_id(&f->origins, indices[i])));
    LK_TRY(lk_row_file_write(f->hdf5, f->index_dataset, first, count, indices));
    if (!f->origins.gap_count)
        return LK_OK;
    LK_TRY(lk_buffer_reserve(&f->buffer, count * (int64_t)sizeof *indices));
    for (int64_t i = 0; i < count; i++)
        ((int64_t *)f->buffer.bytes)[i] = lk_origins_row(&f->origins, indices[i]);
    return lk_row_file_write(f->hdf5, f->index_dataset + 1, first, count, f->buffer.bytes);
}

/* The first axis of the box counts the examples. */
static lk_status write_box(lk_result_file *f, int item, const lk_hyperslab *box, const void *values)
{
    return f->netcdf ? lk_netcdf_file_write(f->netcdf, item, box, values)
                     : lk_row_file_write_box(f->hdf5, item, box->start, &box->shape, values);
}

static lk_status write_examples(lk_result_file *f, int64_t count)
{
    const lk_results *r = &f->results;
    for (int i = 0; i < r->count && count > 0; i++) {
        lk_hyperslab box = {lk_shape_batch(count, &r->items[i].shape), {f->written}};
        LK_TRY(write_box(f, i, &box, r->items[i].rows));
    }
    return write_indices(f, f->written, count, r->indices);
}

/* NAME/INDEX, which says where its example came from. */
static lk_status add_own_dataset(lk_result_file *f, int item, const lk_tile *tile, int64_t index)
{
    const lk_results *r = &f->results;
    lk_scoped_region region = {0};
    int dataset = f->hdf5->count;
    const char *name = lk_region_format(&region, "%s/%" PRId64, r->items[item].name, index);
    const char *source = lk_source_describe(&region, r->tiling->source, &tile->ref, -1);
    LK_TRY(name ? lk_row_file_add(f->hdf5, name, r->items[item].dtype, tile->extent)
                : LK_NO_MEMORY);
    if (item == 0 && r->classes.count)
        LK_TRY(lk_row_file_set_strings(f->hdf5, dataset, "classes", &r->classes));
    return lk_row_file_set_strings(f->hdf5, dataset, "source", &(lk_names){&source, 1});
}

static lk_status write_tile(lk_result_file *f, int64_t row)
{
    const lk_results *r = &f->results;
    lk_tile tile = lk_tile_at(r->tiling, f->written + row);
    int own_datasets = f->index_dataset + 1 + (f->origins.gap_count > 0);
    for (int i = 0; i < r->count; i++) {
        const lk_result *item = &r->items[i];
        lk_tile own = lk_tile_of_value(&tile, &item->shape, &item->tile_axes);
        int64_t size = lk_dtypes[item->dtype].size;
        const char *values = (const char *)item->rows + row * lk_shape_size(&item->shape) * size;
        LK_TRY(lk_buffer_reserve(&f->buffer, lk_shape_size(&own.inner.shape) * size));
        lk_hyperslab_copy(&own.box, values, &own.inner, f->buffer.bytes, size);
        lk_hyperslab box = {lk_shape_batch(1, &own.inner.shape), {tile.example}};
        memcpy(box.start + 1, own.inner.start, own.inner.shape.rank * sizeof *box.start);
        if (differ_in_size(r) && tile.is_first)
            LK_TRY(add_own_dataset(f, i, &own, r->indices[row]));
        if (differ_in_size(r))
            LK_TRY(lk_row_file_write_box(f->hdf5, own_datasets + i, own.inner.start,
                                         &own.inner.shape, f->buffer.bytes));
        else
            LK_TRY(write_box(f, i, &box, f->buffer.bytes));
    }
    if (differ_in_size(r) && tile.is_last)
        LK_TRY(lk_row_file_close_datasets(f->hdf5, own_datasets, LK_OK));
    return tile.is_first ? write_indices(f, tile.example, 1, &r->indices[row]) : LK_OK;
}

/* The tiles of an example follow one another. */
static void note_nan(lk_result_file *f, int64_t index)
{
    if (f->with_nan == 0)
        f->first_with_nan = index;
    f->with_nan += f->with_nan == 0 || index != f->last_with_nan;
    f->last_with_nan = index;
}

lk_status lk_result_file_write(lk_result_file *f, int64_t count)
{
    const lk_results *r = &f->results;
    for (int64_t row = 0; row < count; row++) {
        if (has_nan(r->items, row))
            note_nan(f, r->indices[row]);
        if (f->csv)
            lk_csv_put_example(f->csv, r, &f->origins, row);
        else if (r->tiling)
            LK_TRY(write_tile(f, row));
    }
    if (f->hdf5 && !r->tiling)
        LK_TRY(write_examples(f, count));
    f->written += count;
    return f->csv && ferror(f->csv) ? cannot_write(f) : LK_OK;
}

int64_t lk_result_file_count_nan(const lk_result_file *f, int64_t *first)
{
    *first = f->first_with_nan;
    return f->with_nan;
}

lk_status lk_result_file_finish(lk_result_file *f, lk_status status)
{
    if (!f)
        return status;
    if (f->csv) {
        bool is_whole = fclose(f->csv) == 0;
        status = lk_atomic_file_finish(&f->atomic,
                                       is_whole || status != LK_OK ? status : cannot_write(f));
    }
    if (f->ids.count && status == LK_OK)
        status = lk_row_file_add_strings(f->hdf5, "id", &f->ids);
    if (f->ids.count && f->netcdf && status == LK_OK)
        status = lk_netcdf_file_attach(f->netcdf, "id");
    lk_netcdf_file_free(f->netcdf);
    free(f->buffer.bytes);
    status = lk_row_file_finish(f->hdf5, status);
    lk_region_free(&f->region);
    free(f);
    return status;
}
