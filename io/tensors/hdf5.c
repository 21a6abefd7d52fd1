/* A tensor as a dataset, in the types that h5py uses. */
#include "io/hdf5/hdf5.h"
#include "io/hdf5/row_file.h"
#include "io/tensors/formats.h"

#include <string.h>

static hid_t half_type(size_t fraction_bits)
{
    hid_t type = H5Tcopy(H5T_NATIVE_FLOAT);
    H5Tset_fields(type, 15, fraction_bits, 15 - fraction_bits, 0, fraction_bits);
    H5Tset_size(type, 2);
    H5Tset_ebias(type, (1U << (14 - fraction_bits)) - 1);
    return type;
}

static hid_t new_type(lk_dtype dtype)
{
    if (lk_is_half(dtype))
        return half_type(dtype == LK_F16 ? 10 : 7);
    if (dtype == LK_UTF8)
        return lk_hdf5_string_type(H5T_VARIABLE);
    if (dtype != LK_BOOL)
        return H5Tcopy(lk_hdf5_native_type(dtype));
    hid_t type = H5Tenum_create(H5T_NATIVE_INT8);
    H5Tenum_insert(type, "FALSE", &(int8_t){0});
    H5Tenum_insert(type, "TRUE", &(int8_t){1});
    return type;
}

static lk_status write_dataset(hid_t file, const char *path, const lk_tensor *x)
{
    lk_scoped_id type = new_type(x->dtype);
    lk_scoped_id old =
        lk_hdf5_exists(file, path) ? H5Dopen2(file, path, H5P_DEFAULT) : H5I_INVALID_HID;
    if (old >= 0) /* a dataset is replaced, but never a group */
        H5Ldelete(file, path, H5P_DEFAULT);
    lk_scoped_id dataset = lk_hdf5_create(file, path, type, x->shape, H5D_ALLOC_TIME_DEFAULT);
    if (dataset < 0)
        return lk_hdf5_fail(LK_INVALID, "cannot create the dataset %s", path);
    if (H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, x->data) < 0)
        return lk_hdf5_fail(LK_FAILED, "cannot write %s", path);
    return LK_OK;
}

lk_status lk_hdf5_save(const lk_tensor *x, const char *path, const char *dataset)
{
    lk_row_file *file = NULL;
    lk_status status = lk_row_file_extend(path, NULL, NULL, &file);
    return lk_row_file_finish(file, status == LK_OK ? write_dataset(file->id, dataset, x) : status);
}

static const char *choose_dtype(hid_t stored, lk_dtype *dtype)
{
    for (*dtype = LK_BOOL; *dtype < LK_UTF8; ++*dtype) {
        lk_scoped_id type = new_type(*dtype);
        if (H5Tequal(type, stored) > 0)
            return NULL;
    }
    return H5Tget_class(stored) == H5T_STRING ? NULL : lk_hdf5_choose_dtype(stored, dtype);
}

/* In the file's own type, since HDF5 converts neither between encodings nor between these kinds. */
static lk_status read_strings(lk_workspace *w, hid_t dataset, hid_t type, lk_tensor *x)
{
    bool varies = H5Tis_variable_str(type) > 0;
    int64_t count = lk_shape_size(&x->shape), size = (int64_t)H5Tget_size(type);
    char *stored = varies ? x->data : lk_workspace_alloc(w, lk_shape_size(&LK_SHAPE(count, size)));
    if (!stored || H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, stored) < 0)
        return stored ? LK_INVALID : LK_NO_MEMORY;
    lk_status status = LK_OK;
    for (char **string = x->data; count-- > 0; string++, stored += size) {
        char *from = varies ? *string : stored;
        size_t length = !from ? 0 : varies ? strlen(from) : strnlen(from, size);
        while (!varies && H5Tget_strpad(type) == H5T_STR_SPACEPAD && length > 0 &&
               from[length - 1] == ' ')
            length--;
        if ((*string = lk_workspace_alloc(w, (int64_t)length + 1)))
            snprintf(*string, length + 1, "%.*s", (int)length, from ? from : "");
        else
            status = LK_NO_MEMORY;
        if (varies)
            H5free_memory(from);
    }
    return status;
}

static lk_status read_dataset(lk_workspace *w, hid_t dataset, hid_t stored, lk_tensor **x)
{
    lk_scoped_id space = H5Dget_space(dataset);
    lk_shape shape = lk_hdf5_shape(dataset);
    shape.rank = (int)lk_imax(shape.rank, H5Sget_simple_extent_ndims(space)); /* to refuse more */
    lk_dtype dtype = LK_F32;
    const char *content = choose_dtype(stored, &dtype);
    LK_TRY(content ? lk_fail(LK_INVALID, "it holds %s", content) : lk_check_form(dtype, &shape));
    if (!(*x = lk_handle_allocate(w, dtype, shape)))
        return LK_NO_MEMORY;
    lk_scoped_id type = new_type(dtype);
    lk_status status = dtype == LK_UTF8 ? read_strings(w, dataset, stored, *x)
                       : H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, (*x)->data) < 0
                           ? LK_INVALID
                           : LK_OK;
    return status == LK_INVALID ? lk_hdf5_fail(status, "it cannot be read") : status;
}

lk_status lk_hdf5_load(lk_workspace *w, const char *path, const char *name, lk_tensor **x)
{
    lk_scoped_id file = H5I_INVALID_HID, dataset = H5I_INVALID_HID;
    LK_TRY(lk_hdf5_open(path, &file));
    LK_TRY(lk_hdf5_open_dataset(file, path, name, &dataset));
    lk_scoped_id type = H5Dget_type(dataset);
    lk_status status = read_dataset(w, dataset, type, x);
    return status == LK_OK ? LK_OK : lk_fail(status, "%s:%s: %s", path, name, lk_error_message());
}
