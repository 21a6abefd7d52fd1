#include "io/hdf5/row_file.h"

#include "io/hdf5/attribute.h"
#include "io/hdf5/file_kind.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static lk_status check_extensible(const char *path)
{
    lk_scoped_id existing = H5I_INVALID_HID;
    if (lk_file_has_results(path))
        return lk_fail(LK_INVALID,
                       "%s holds results, which the next ones replace; choose another file", path);
    LK_TRY(lk_hdf5_open(path, &existing));
    return access(path, W_OK) == 0 ? LK_OK : lk_file_error(LK_INVALID, "write", path);
}

/* A symbolic link stays one. */
static lk_status create(const char *path, lk_path *real, lk_row_file **file)
{
    if (!(*file = lk_alloc(1, sizeof **file)))
        return LK_NO_MEMORY;
    (*file)->id = H5I_INVALID_HID;
    return realpath(path, real->text) ? LK_OK : lk_path_format(real, "%s", path);
}

/* An empty temporary file becomes a new HDF5 file, and a copy is added to. */
static lk_status open_for_writing(lk_row_file *f, bool is_new)
{
    lk_scoped_id access = lk_hdf5_access();
    H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_LATEST); /* for long attributes */
    f->id = is_new ? H5Fcreate(f->atomic.path.text, H5F_ACC_TRUNC, H5P_DEFAULT, access)
                   : H5Fopen(f->atomic.path.text, H5F_ACC_RDWR, access);
    return f->id < 0 ? lk_hdf5_fail(LK_FAILED, "cannot write %s", f->atomic.final.text) : LK_OK;
}

lk_status lk_row_file_begin(const char *path, lk_row_file **file)
{
    lk_path real;
    LK_TRY(create(path, &real, file));
    LK_TRY(lk_atomic_file_begin(&(*file)->atomic, real.text));
    return open_for_writing(*file, true);
}

lk_status lk_row_file_extend(const char *path, lk_waiting *waiting, void *context,
                             lk_row_file **file)
{
    lk_path real;
    LK_TRY(create(path, &real, file));
    lk_row_file *f = *file;
    f->extends = true;
    LK_TRY(lk_lock_for_update(real.text, waiting, context, &f->lock));
    f->original = lk_file_stamp_of(real.text);
    bool exists = f->original.size >= 0;
    if (exists)
        LK_TRY(check_extensible(path));
    LK_TRY(lk_atomic_file_begin(&f->atomic, real.text));
    if (exists)
        LK_TRY(lk_atomic_file_copy(&f->atomic, path));
    return open_for_writing(f, !exists);
}

/* Other programs do not take the lock, and a suspended process may lose it. */
static lk_status check_unchanged(const lk_row_file *file)
{
    lk_file_stamp now = lk_file_stamp_of(file->atomic.final.text);
    if (now.size < 0 || memcmp(&now, &file->original, sizeof now) == 0)
        return LK_OK;
    return lk_fail(LK_INVALID,
                   "another program wrote to %s meanwhile, so nothing was added; try again",
                   file->atomic.final.text);
}

/* An external link leads to a file that has not been copied, where a failure could not be undone.
 */
static bool is_in_copy(const lk_row_file *file, const char *group_name)
{
    lk_path owner = {""};
    lk_scoped_id group = H5Gopen2(file->id, group_name, H5P_DEFAULT);
    H5Fget_name(group, owner.text, sizeof owner.text);
    return lk_same_file(owner.text, file->atomic.path.text);
}

lk_status lk_row_file_remove(lk_row_file *file, const char *name)
{
    const char *path = file->atomic.final.text;
    if (!lk_hdf5_could_be_dataset(file->id, name))
        return lk_fail(LK_INVALID, "%s:%s is not a dataset, so it is not replaced", path, name);
    if (!is_in_copy(file, lk_path_directory(name).text))
        return lk_fail(LK_INVALID, "%s:%s lies in another file; replace it there", path, name);
    return H5Ldelete(file->id, name, H5P_DEFAULT) < 0
               ? lk_hdf5_fail(LK_FAILED, "cannot replace %s in %s", name, path)
               : LK_OK;
}

static lk_status check_unused(const lk_row_file *file, const char *name)
{
    return lk_hdf5_exists(file->id, name)
               ? lk_fail(LK_INVALID, "%s has %s already; choose another name or another file",
                         file->atomic.final.text, name)
               : LK_OK;
}

lk_status lk_row_file_add(lk_row_file *file, const char *name, lk_dtype dtype, lk_shape shape)
{
    LK_TRY(check_unused(file, name));
    hid_t *datasets = lk_region_grow(&file->region, file->datasets, file->count, sizeof *datasets);
    if (!datasets)
        return LK_NO_MEMORY;
    file->datasets = datasets;
    datasets[file->count] =
        lk_hdf5_create(file->id, name, lk_hdf5_native_type(dtype), shape, H5D_ALLOC_TIME_DEFAULT);
    if (datasets[file->count] < 0)
        return lk_hdf5_fail(LK_INVALID, "%s: cannot create the dataset %s", file->atomic.final.text,
                            name);
    file->count++;
    return LK_OK;
}

lk_status lk_row_file_write(lk_row_file *file, int dataset, int64_t first, int64_t count,
                            const void *rows)
{
    lk_shape shape = lk_hdf5_shape(file->datasets[dataset]);
    shape.dims[0] = count;
    return lk_row_file_write_box(file, dataset, (int64_t[LK_MAX_RANK]){first}, &shape, rows);
}

lk_status lk_row_file_write_box(lk_row_file *file, int dataset, const int64_t *start,
                                const lk_shape *shape, const void *values)
{
    return lk_hdf5_write_box(file->datasets[dataset], start, shape, values,
                             file->atomic.final.text);
}

/* Closing writes out what HDF5 has held back. */
lk_status lk_row_file_close_datasets(lk_row_file *file, int kept, lk_status status)
{
    while (file->count > kept)
        if (H5Dclose(file->datasets[--file->count]) < 0 && status == LK_OK)
            status = lk_hdf5_fail(LK_FAILED, "cannot write %s", file->atomic.final.text);
    return status;
}

lk_status lk_row_file_add_strings(lk_row_file *file, const char *name, const lk_names *strings)
{
    LK_TRY(check_unused(file, name));
    lk_scoped_id type = lk_hdf5_string_type(H5T_VARIABLE);
    lk_scoped_id dataset =
        lk_hdf5_create(file->id, name, type, LK_SHAPE(strings->count), H5D_ALLOC_TIME_DEFAULT);
    return dataset < 0 || H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, strings->items) < 0
               ? lk_hdf5_fail(LK_FAILED, "cannot write %s to %s", name, file->atomic.final.text)
               : LK_OK;
}

static lk_status write_attribute(lk_row_file *file, int dataset, const char *name, hid_t type,
                                 const void *items, int64_t count)
{
    hid_t owner = dataset == LK_WHOLE_FILE ? file->id : file->datasets[dataset];
    if (!lk_attribute_write(owner, name, type, LK_SHAPE(count), items))
        return lk_fail(LK_FAILED, "cannot write '%s' to %s: %s", name, file->atomic.final.text,
                       lk_error_message());
    return LK_OK;
}

lk_status lk_row_file_set_strings(lk_row_file *file, int dataset, const char *name,
                                  const lk_names *strings)
{
    lk_scoped_id type = lk_hdf5_string_type(H5T_VARIABLE);
    return write_attribute(file, dataset, name, type, strings->items, strings->count);
}

lk_status lk_row_file_set_integers(lk_row_file *file, int dataset, const char *name,
                                   const int64_t *integers, int64_t count)
{
    return write_attribute(file, dataset, name, H5T_NATIVE_INT64, integers, count);
}

lk_names lk_row_file_find_strings(lk_row_file *file, lk_region *region, const char *name)
{
    lk_names paths = {0}, longest = {0};
    lk_hdf5_list(region, file->id, "/", &paths);
    LK_EACH (path, paths.items, paths.count) {
        lk_scoped_id dataset = H5Dopen2(file->id, *path, H5P_DEFAULT);
        lk_names strings = lk_attribute_strings(region, dataset, name);
        longest = strings.count > longest.count ? strings : longest;
    }
    return longest;
}

lk_status lk_row_file_finish(lk_row_file *file, lk_status status)
{
    if (!file)
        return status;
    status = lk_row_file_close_datasets(file, 0, status);
    if (file->id >= 0 && H5Fclose(file->id) < 0 && status == LK_OK)
        status = lk_hdf5_fail(LK_FAILED, "cannot write %s", file->atomic.final.text);
    if (status == LK_OK && file->extends)
        status = check_unchanged(file);
    status = lk_atomic_file_finish(&file->atomic, status);
    lk_run_lock_release(file->lock);
    lk_region_free(&file->region);
    free(file);
    return status;
}
