#include "io/hdf5/hdf5.h"

#include "io/hdf5/file_kind.h"
#include "io/hdf5/filters.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static herr_t keep_innermost(unsigned depth, const H5E_error2_t *error, void *reason)
{
    if (depth == 0 && error->desc)
        snprintf(reason, sizeof(lk_text), "%s", error->desc);
    return 0;
}

void lk_hdf5_explain(void)
{
    static const char system_error[] = "error message = '";
    lk_text reason = {"HDF5 gives no reason"};
    H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_innermost, reason.text);
    const char *inner =
        strstr(reason.text, system_error); /* amid a line of the driver's variables */
    const char *text = inner ? inner + strlen(system_error) : reason.text;
    lk_set_message("%s: %.*s", lk_error_message(), (int)strcspn(text, inner ? "'" : "\n"), text);
}

void lk_hdf5_close(hid_t id)
{
    if (id >= 0)
        H5Idec_ref(id);
}

/* Many cluster file systems lack locks. A file's access properties could say so too, but HDF5 does
 * not pass them on to the sources of a virtual dataset, and reads those that it cannot lock as
 * empty.
 */
__attribute__((constructor)) static void turn_locks_off(void)
{
    setenv("HDF5_USE_FILE_LOCKING", "FALSE", false);
}

static void start_hdf5(void)
{
    /* After a write has failed, HDF5's clean-up at exit can crash on the half-closed file. */
    H5dont_atexit();
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    lk_filters_register();
}

bool lk_hdf5_is_threadsafe(void)
{
    hbool_t is = false;
    return H5is_library_threadsafe(&is) >= 0 && is;
}

bool lk_hdf5_recognizes(const char *path)
{
#if H5_VERSION_GE(1, 12, 0)
    return H5Fis_accessible(path, H5P_DEFAULT) > 0;
#else
    return H5Fis_hdf5(path) > 0;
#endif
}

bool lk_hdf5_read_chunk(hid_t dataset, const hsize_t *start, uint32_t *skipped, void *bytes,
                        size_t size)
{
#if H5_VERSION_GE(2, 0, 0)
    size_t stored = size; /* a larger chunk is not read, and is no error */
    return H5Dread_chunk2(dataset, H5P_DEFAULT, start, skipped, bytes, &stored) >= 0 &&
           stored == size;
#else
    (void)size;
    return H5Dread_chunk(dataset, H5P_DEFAULT, start, skipped, bytes) >= 0;
#endif
}

hid_t lk_hdf5_access(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_hdf5);
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    return H5Pcreate(H5P_FILE_ACCESS);
}

static lk_status diagnose(const char *path)
{
    static const struct {
        const char *start, *what;
        const char *command, *rest; /* before and after the file's name */
    } near_misses[] = {
        {"\x1f\x8b", "is compressed with gzip; for an idx file use `lockstep import idx`, or else",
         "gunzip --keep", ""},
        {"CDF", "is netCDF-3, not HDF5; convert it:", "nccopy -k nc4", " new.nc"},
        {"\x0e\x03\x13\x01", "is HDF4, not HDF5; convert it:", "h4toh5", " new.h5"},
        {"version https://git-lfs",
         .what = "is a Git LFS pointer; fetch the file with `git lfs pull`"},
        {"MATLAB 5",
         .what = "is in an old MATLAB format; `load` it there, and `save` it with -v7.3"},
        {"\x93NUMPY", "is a NumPy file; convert it:", "lockstep import npy", " --to new.h5:/data"},
        {"PK\x03\x04", "is a zip archive; unpack it, or for an npz file use", "lockstep import npy",
         " --to new.h5:/data"},
        {"<", .what = "is a web page or XML, not HDF5; if it was downloaded, try again"},
    };
    lk_text start;
    size_t size = lk_read_start(path, start.text, sizeof start.text);
    if (size == 0 && errno)
        return lk_file_error(LK_INVALID, errno == EISDIR ? "read" : "open", path);
    if (size == 0)
        return lk_fail(LK_INVALID, "cannot read %s: it is empty", path);
    if (lk_is_safetensors(start.text, size))
        return lk_fail(LK_INVALID,
                       "%s is safetensors, which holds only parameters; make a checkpoint of it: "
                       "`lockstep train JOB --init %s --stop-at-step 0`",
                       path, lk_shell_word(path).text);
    for (int i = 0; i < LK_COUNT(near_misses); i++) {
        if (strncmp(start.text, near_misses[i].start, strlen(near_misses[i].start)) != 0)
            continue;
        lk_set_message("%s %s", path, near_misses[i].what);
        if (near_misses[i].command)
            lk_set_message("%s `%s %s%s`", lk_error_message(), near_misses[i].command,
                           lk_shell_word(path).text, near_misses[i].rest);
    }
    return LK_INVALID;
}

lk_status lk_hdf5_open(const char *path, hid_t *file)
{
    lk_scoped_id access = lk_hdf5_access();
    *file = H5Fopen(path, H5F_ACC_RDONLY, access);
    if (*file >= 0)
        return LK_OK;
    (void)lk_hdf5_fail(LK_INVALID, "cannot read %s as HDF5", path);
    return diagnose(path);
}

hid_t lk_hdf5_native_type(lk_dtype dtype)
{
    const hid_t types[LK_DTYPE_COUNT] = {
        [LK_F32] = H5T_NATIVE_FLOAT,  [LK_F64] = H5T_NATIVE_DOUBLE, [LK_I64] = H5T_NATIVE_INT64,
        [LK_I32] = H5T_NATIVE_INT32,  [LK_I16] = H5T_NATIVE_INT16,  [LK_I8] = H5T_NATIVE_INT8,
        [LK_U64] = H5T_NATIVE_UINT64, [LK_U32] = H5T_NATIVE_UINT32, [LK_U16] = H5T_NATIVE_UINT16,
        [LK_U8] = H5T_NATIVE_UINT8,   [LK_BOOL] = H5T_NATIVE_UINT8,
    };
    return types[dtype];
}

hid_t lk_hdf5_string_type(size_t size)
{
    hid_t type = H5Tcopy(H5T_C_S1);
    H5Tset_size(type, size);
    H5Tset_cset(type, H5T_CSET_UTF8);
    return type;
}

lk_status lk_hdf5_member_names(lk_region *region, hid_t type, lk_names *names)
{
    for (int i = 0; i < H5Tget_nmembers(type); i++) {
        char *name = H5Tget_member_name(type, i);
        lk_status status = name ? lk_names_add(region, names, name) : LK_NO_MEMORY;
        H5free_memory(name);
        LK_TRY(status);
    }
    return LK_OK;
}

const char *lk_hdf5_choose_dtype(hid_t type, lk_dtype *dtype)
{
    size_t size = H5Tget_size(type);
    switch (H5Tget_class(type)) {
    case H5T_FLOAT: *dtype = size <= sizeof(float) ? LK_F32 : LK_F64; return NULL;
    case H5T_INTEGER:
    case H5T_ENUM: /* h5py's bool is one */
        *dtype = (H5Tget_sign(type) == H5T_SGN_NONE ? LK_U8 : LK_I8) - (size > 1) - (size > 2) -
                 (size > 4);
        return NULL;
    case H5T_STRING: return "strings";
    case H5T_COMPOUND: return "records of a compound type";
    case H5T_VLEN: return "ragged rows";
    case H5T_ARRAY: return "elements of an array type";
    case H5T_REFERENCE: return "references to other objects";
    default: return "opaque values";
    }
}

static bool is_group(hid_t location, const char *path)
{
    lk_scoped_id group = H5Gopen2(location, path, H5P_DEFAULT);
    return group >= 0;
}

bool lk_hdf5_could_be_dataset(hid_t location, const char *path)
{
    lk_scoped_id type = H5Topen2(location, path, H5P_DEFAULT);
    return type < 0 && !is_group(location, path);
}

/* `path` is no dataset, and the message has HDF5's reason. */
static lk_status explain_absence(hid_t file, const char *file_name, const char *path)
{
    H5L_info_t link;
    lk_path inside;
    lk_scoped_region region = {0};
    lk_names known = {0};
    if (is_group(file, path)) {
        LK_TRY(lk_path_join(&inside, path, ""));
        LK_TRY(lk_hdf5_list(&region, file, inside.text, &known));
        return lk_fail(LK_INVALID, "%s:%s is a group, not a dataset; it has %s", file_name, path,
                       known.count ? lk_names_text(&known).text : "none");
    }
    bool is_linked = H5Lget_info(file, path, &link, H5P_DEFAULT) >= 0;
    const char *other_file = NULL, *other_path = NULL;
    if (is_linked && link.type == H5L_TYPE_EXTERNAL && link.u.val_size <= sizeof inside.text &&
        H5Lget_val(file, path, inside.text, sizeof inside.text, H5P_DEFAULT) >= 0 &&
        H5Lunpack_elink_val(inside.text, link.u.val_size, NULL, &other_file, &other_path) >= 0)
        return lk_fail(LK_INVALID, "%s:%s is a link to %s:%s, which cannot be opened", file_name,
                       path, other_file, other_path);
    if (is_linked)
        return lk_fail(LK_INVALID, "%s; %s", lk_error_message(),
                       link.type != H5L_TYPE_HARD ? "it is a link that leads nowhere"
                                                  : "it is damaged, or needs a newer HDF5 than "
                                                    "this one, as after h5py's libver='latest'");
    lk_suggestion guess = {.word = path};
    LK_TRY(lk_hdf5_list(&region, file, "/", &known));
    LK_EACH (name, known.items, known.count)
        lk_suggestion_offer(&guess, *name);
    bool near = lk_suggestion_is_near(&guess);
    return lk_fail(LK_INVALID, "%s has no dataset %s; %s%s has %s", file_name, path,
                   near ? lk_suggestion_hint(&guess).text : "", near ? " It" : "it",
                   guess.offered ? guess.all.text : "none");
}

lk_status lk_hdf5_open_dataset(hid_t file, const char *file_name, const char *path, hid_t *dataset)
{
    /* We ask for each chunk once. Without a cache, HDF5 reads no more of it than it must. */
    lk_scoped_id access = H5Pcreate(H5P_DATASET_ACCESS);
    H5Pset_chunk_cache(access, 0, 0, H5D_CHUNK_CACHE_W0_DEFAULT);
    *dataset = H5Dopen2(file, path, access);
    if (*dataset >= 0)
        return LK_OK;
    (void)lk_hdf5_fail(LK_INVALID, "cannot open %s:%s", file_name, path);
    return explain_absence(file, file_name, path);
}

bool lk_hdf5_has_fill_value(hid_t dataset)
{
    H5D_fill_value_t value = H5D_FILL_VALUE_UNDEFINED;
    H5D_fill_time_t time = H5D_FILL_TIME_NEVER;
    lk_scoped_id creation = H5Dget_create_plist(dataset);
    H5Pfill_value_defined(creation, &value);
    H5Pget_fill_time(creation, &time);
    return value == H5D_FILL_VALUE_USER_DEFINED && time != H5D_FILL_TIME_NEVER;
}

lk_shape lk_hdf5_shape(hid_t dataset)
{
    hsize_t dims[H5S_MAX_RANK] = {0};
    lk_scoped_id space = H5Dget_space(dataset);
    int rank = H5Sget_simple_extent_type(space) == H5S_NULL
                   ? 1
                   : H5Sget_simple_extent_dims(space, dims, NULL);
    lk_shape shape = {0};
    for (; shape.rank < lk_imin(rank, LK_MAX_RANK); shape.rank++)
        shape.dims[shape.rank] = (int64_t)dims[shape.rank];
    return shape;
}

int64_t lk_hdf5_length(hid_t dataset)
{
    lk_shape shape = lk_hdf5_shape(dataset);
    return shape.rank == 1 ? shape.dims[0] : 0;
}

hid_t lk_hdf5_space(const lk_shape *shape)
{
    hsize_t dims[LK_MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++)
        dims[axis] = shape->dims[axis];
    return shape->rank ? H5Screate_simple(shape->rank, dims, NULL) : H5Screate(H5S_SCALAR);
}

void lk_hdf5_select(hid_t space, H5S_seloper_t operation, const int64_t *start,
                    const lk_shape *shape)
{
    hsize_t first[LK_MAX_RANK], extents[LK_MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++) {
        first[axis] = start[axis];
        extents[axis] = shape->dims[axis];
    }
    if (shape->rank)
        H5Sselect_hyperslab(space, operation, first, NULL, extents, NULL);
}

hid_t lk_hdf5_create(hid_t file, const char *path, hid_t type, lk_shape shape,
                     H5D_alloc_time_t allocation)
{
    hid_t space = lk_hdf5_space(&shape), links = H5Pcreate(H5P_LINK_CREATE),
          creation = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_create_intermediate_group(links, true);
    H5Pset_char_encoding(links, H5T_CSET_UTF8);
    H5Pset_obj_track_times(creation, false);
    H5Pset_alloc_time(creation, allocation);
    hid_t dataset = H5Dcreate2(file, path, type, space, links, creation, H5P_DEFAULT);
    hid_t errors = H5Eget_current_stack(); /* closing would clear it */
    lk_hdf5_close(creation);
    lk_hdf5_close(links);
    lk_hdf5_close(space);
    H5Eset_current_stack(errors);
    return dataset;
}

bool lk_hdf5_read_number(hid_t dataset, const int64_t *at, double *value)
{
    lk_scoped_id memory = lk_hdf5_space(&LK_SHAPE(1)), file = H5Dget_space(dataset);
    lk_shape one = lk_shape_reduced(lk_hdf5_shape(dataset), LK_FIRST_AXES(LK_MAX_RANK));
    lk_hdf5_select(file, H5S_SELECT_SET, at, &one);
    return H5Dread(dataset, H5T_NATIVE_DOUBLE, memory, file, H5P_DEFAULT, value) >= 0;
}

lk_status lk_hdf5_write_box(hid_t dataset, const int64_t *start, const lk_shape *shape,
                            const void *values, const char *what)
{
    if (lk_shape_size(shape) == 0)
        return LK_OK;
    lk_scoped_id type = H5Dget_type(dataset), memory = lk_hdf5_space(shape),
                 file = H5Dget_space(dataset);
    lk_hdf5_select(file, H5S_SELECT_SET, start, shape);
    if (H5Dwrite(dataset, type, memory, file, H5P_DEFAULT, values) < 0)
        return lk_hdf5_fail(LK_FAILED, "cannot write %s", what);
    return LK_OK;
}

bool lk_hdf5_exists(hid_t file, const char *path)
{
    return H5Lexists(file, path, H5P_DEFAULT) > 0;
}

typedef struct listing {
    lk_region *region;
    const char *group;
    lk_names *paths;
} listing;

static herr_t visit_link(hid_t group, const char *name, const H5L_info_t *info, void *context)
{
    const listing *l = context;
    lk_path path;
    (void)info;
    return lk_hdf5_could_be_dataset(group, name) &&
           lk_path_format(&path, "%s%s", l->group, name) == LK_OK &&
           lk_names_add(l->region, l->paths, path.text) != LK_OK;
}

lk_status lk_hdf5_list(lk_region *region, hid_t file, const char *group, lk_names *paths)
{
    herr_t result = H5Lvisit_by_name(file, group, H5_INDEX_NAME, H5_ITER_INC, visit_link,
                                     &(listing){region, group, paths}, H5P_DEFAULT);
    return result > 0 ? LK_NO_MEMORY : LK_OK;
}
