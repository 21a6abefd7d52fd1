#include "io/results/result_file.h"

#include "io/dataset/imported.h"
#include "io/hdf5/attribute.h"
#include "io/hdf5/file_kind.h"
#include "io/hdf5/pattern.h"
#include "io/hdf5/row_file.h"
#include "io/results/result_csv.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *format = LK_RESULTS_FORMAT;

struct lk_result_file {
    lk_results results;
    int64_t written, with_nan, first_with_nan;
    lk_row_file *hdf5;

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

static lk_status begin_hdf5(lk_result_file *f, const char *path)
{
    const lk_results *r = &f->results;
    if (has_content(path) && !lk_file_has_results(path))
        return refuse_to_replace(path, "an HDF5 file of earlier results");
    LK_TRY(lk_row_file_begin(path, &f->hdf5));
    LK_TRY(lk_row_file_set_strings(f->hdf5, LK_WHOLE_FILE, "format", &(lk_names){&format, 1}));
    LK_EACH (item, r->items, r->count)
        LK_TRY(lk_row_file_add(f->hdf5, item->name, item->dtype,
                               lk_shape_batch(r->examples, &item->shape)));
    LK_TRY(lk_row_file_add(f->hdf5, "index", LK_I64, LK_SHAPE(r->examples)));
    if (f->origins.gap_count)
        LK_TRY(lk_row_file_add(f->hdf5, "row", LK_I64, LK_SHAPE(r->examples)));
    return r->classes.count ? lk_row_file_set_strings(f->hdf5, 0, "classes", &r->classes) : LK_OK;
}

static lk_status add_file_names(lk_region *region, const lk_array *images, lk_names *files)
{
    lk_path path;
    lk_scoped_id file = H5I_INVALID_HID;
    LK_TRY(lk_path_format(&path, "%s/files", lk_path_directory(images->path).text));
    LK_TRY(lk_hdf5_open(images->file, &file));
    lk_scoped_id dataset = H5Dopen2(file, path.text, H5P_DEFAULT);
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

static lk_status write_source_rows(lk_result_file *f, int64_t count)
{
    int64_t *rows = lk_alloc(count, sizeof *rows);
    if (!rows)
        return LK_NO_MEMORY;
    for (int64_t i = 0; i < count; i++)
        rows[i] = lk_origins_row(&f->origins, f->results.indices[i]);
    lk_status status = lk_row_file_write(f->hdf5, f->results.count + 1, f->written, count, rows);
    free(rows);
    return status;
}

lk_status lk_result_file_write(lk_result_file *f, int64_t count)
{
    const lk_results *r = &f->results;
    for (int64_t row = 0; row < count; row++) {
        if (has_nan(r->items, row) && f->with_nan++ == 0)
            f->first_with_nan = r->indices[row];
        if (f->csv)
            lk_csv_put_example(f->csv, r, &f->origins, row);
        else if (f->origins.id_column)
            LK_TRY(lk_names_add(&f->region, &f->ids, lk_origins_id(&f->origins, r->indices[row])));
    }
    for (int i = 0; f->hdf5 && i <= r->count; i++)
        LK_TRY(lk_row_file_write(f->hdf5, i, f->written, count,
                                 i < r->count ? r->items[i].rows : r->indices));
    if (f->hdf5 && f->origins.gap_count)
        LK_TRY(write_source_rows(f, count));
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
    status = lk_row_file_finish(f->hdf5, status);
    lk_region_free(&f->region);
    free(f);
    return status;
}
